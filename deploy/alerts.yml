# Prometheus alert rules. Name this file under `rule_files`, and the scrape job `hashloom`.
groups:
  - name: hashloom
    rules:
      - alert: HashloomDown
        expr: up{job="hashloom"} == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} does not answer"

      - alert: HashloomUnhealthy
        expr: hashloom_healthy == 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} is unhealthy; its /healthz says why"

      # A pool accepts under half of the work, and no better one is being mined.
      - alert: HashloomEarnsNothing
        expr: |
          hashloom_pool_unpaid == 1 unless on (job, instance)
            (hashloom_pool_unpaid == 0 and ignoring (state) hashloom_pool_state{state="mining"} == 1)
            unless on (job, instance) hashloom_paused == 1
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} earns too little on {{ $labels.url }}; its /healthz gives the likely cause"

      # A card is tried again after each rest, so its state alone would flap.
      - alert: HashloomCardSetAside
        expr: max_over_time(hashloom_device_state{state=~"set-aside|failed"}[5m]) == 1
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.device }} on {{ $labels.instance }}: {{ $labels.state }}"

      - alert: HashloomCardTooHot
        expr: |
          avg_over_time(hashloom_device_state{state="paused"}[15m]) > 0.2
            unless on (job, instance) max_over_time(hashloom_paused[15m]) == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.device }} on {{ $labels.instance }} often pauses to cool"

      # A fatal card fault ends the process before a scrape can see it.
      - alert: HashloomRestarting
        expr: resets(hashloom_uptime_seconds[1h]) >= 3
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} keeps restarting"

      - alert: HashloomFirstPoolDown
        expr: hashloom_pool_state{pool="0", state="mining"} == 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} is not mining on {{ $labels.url }}"

      - alert: HashloomSharesLost
        expr: |
          sum without (outcome) (increase(hashloom_shares_total{outcome!~"accepted|surplus"}[30m]))
            > 5 + 0.05 * sum without (outcome) (increase(hashloom_shares_total{outcome!="surplus"}[30m]))
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "over 5 % of the shares of {{ $labels.instance }} are not accepted"
