# For `promtool test rules`: rig a is well, rig b has every fault, and rig c is paused.
rule_files: [../../../deploy/alerts.yml]
tests:
  - interval: 1m
    input_series:
      - { series: 'up{job="hashloom",instance="a"}', values: 1+0x30 }
      - { series: 'up{job="hashloom",instance="b"}', values: 0+0x30 }
      - { series: 'hashloom_healthy{instance="a"}', values: 1+0x28 0 1 }
      - { series: 'hashloom_healthy{instance="b"}', values: 0+0x30 }
      - { series: 'hashloom_device_state{instance="a",state="set-aside"}', values: 0+0x30 }
      - { series: 'hashloom_device_state{instance="b",state="set-aside"}', values: 0+0x28 1 0 }
      - { series: 'hashloom_device_state{instance="a",state="paused"}', values: 0+0x28 1 0 }
      - { series: 'hashloom_device_state{instance="b",state="paused"}', values: 1+0x30 }
      - { series: 'hashloom_uptime_seconds{instance="a"}', values: 0+60x30 }
      - { series: 'hashloom_uptime_seconds{instance="b"}', values: 0+60x9 0+60x9 0+60x9 0 }
      - { series: 'hashloom_pool_state{instance="a",pool="0",state="mining"}', values: 1+0x30 }
      - { series: 'hashloom_pool_state{instance="b",pool="0",state="mining"}', values: 0+0x30 }
      - { series: 'hashloom_shares_total{instance="a",outcome="accepted"}', values: 0+99x30 }
      - { series: 'hashloom_pool_unpaid{instance="a",pool="0"}', values: 0+0x30 }
      - { series: 'hashloom_pool_unpaid{instance="a",pool="1"}', values: 1+0x30 }
      - { series: 'hashloom_pool_unpaid{instance="b",pool="0"}', values: 1+0x30 }
      - { series: 'hashloom_shares_total{instance="a",outcome="surplus"}', values: 0+500x30 }
      - { series: 'hashloom_shares_total{instance="a",outcome="stale"}', values: 0+1x30 }
      - { series: 'hashloom_shares_total{instance="b",outcome="accepted"}', values: 0+90x30 }
      - { series: 'hashloom_shares_total{instance="b",outcome="rejected"}', values: 0+10x30 }
      - { series: 'hashloom_paused{instance="c"}', values: 1+0x30 }
      - { series: 'hashloom_device_state{instance="c",state="paused"}', values: 1+0x30 }
      - { series: 'hashloom_pool_unpaid{instance="c",pool="0"}', values: 1+0x30 }
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples: [{ labels: '{instance="b"}', value: 8 }]
