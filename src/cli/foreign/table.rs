//! What becomes of each flag of another program that is not ours too.
//!
//! A flag is ignored only if the rig earns the same without it, and is as safe. So a power limit
//! or a second coin is refused.

use self::Treatment::{
    ApiHost, ApiOn, ApiPort, Convert, Ignore, NeedsDevices, OnlyGpus, Refuse, Rename,
};
use super::convert::{
    Converted, api, inverse_factor, login, no_colour, temperature_range, wallets, watchdog,
};

#[derive(Clone, Copy)]
pub(super) enum Treatment {
    /// Our flag, to which any value is joined.
    Rename(&'static str),
    Convert(fn(&str) -> Converted),
    ApiHost,
    ApiPort,
    /// The API is on, at this port unless another is given.
    ApiOn(&'static str),
    /// `-d gpu`, unless the line names its devices.
    OnlyGpus,
    /// It leaves some cards out, which is so already if the line names its devices.
    NeedsDevices,
    /// With the reason.
    Ignore(&'static str),
    /// With what to use instead.
    Refuse(&'static str),
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Takes {
    Nothing,
    Value,
    OptionalValue,
}

/// A name ends in `=` if the flag takes a value, and in `?` if it may. A refused one need not say.
type Flags = &'static [(&'static str, Treatment)];

pub(super) const GENESIS_H0: Flags = &[
    ("-z= --timestamp=", Refuse("type --message for the text, and --time for the time")),
    ("-n= --nonce=", Refuse("type --start")),
    ("-p=", Refuse("type --pubkey")),
    ("-v= --value=", Refuse("type --reward")),
    ("-b=", Refuse("type --bits")),
];

#[rustfmt::skip]
pub(super) const MINERS: Flags = &[
    ("--socks5=", Rename("--proxy=")),
    ("--username=", Rename("--user=")),
    ("--a1=", Rename("--algorithm=")),
    ("--gpu-id=", Rename("--devices=")),
    ("--disable-gpu", Rename("--devices=cpu")),
    ("--cpu-threads=", Rename("--threads=")),
    ("--disable-extranonce-subscribe", Rename("--no-extranonce")),
    ("--log-network", Rename("--log-wire")),
    ("--no-colour", Rename("--no-color")),
    ("--cert=", Rename("--tls-ca=")),
    ("--diff=", Rename("--diff-factor=")),
    ("--temperature-limit= --tstop= --gpu-off-temperature=", Rename("--max-temp=")),
    ("--temperature-start= --tstart=", Rename("--resume-temp=")),
    ("-l= --log-path= --logfile=", Rename("--log-file=")),
    ("--max-log-rate= --gpu-report-interval= --shortstats= --stats-interval=", Rename("--status-interval=")),
    ("-q --quiet", Rename("--status-interval=0")),
    ("-D --debug", Rename("--log-level=debug")),
    ("--exit-on-cuda-error", Rename("--exit-on-fatal-fault")),
    ("--exit-on-connection-lost", Rename("--retry-limit=0")),
    ("-O= --userpass=", Convert(login)),
    ("-m= --diff-multiplier=", Convert(inverse_factor)),
    ("--pooluser=", Rename("--user=")),
    ("--poolpass=", Rename("--password=")),
    ("-b= --api-bind= --api-bind-http=", Convert(api)),
    ("--nocolor?", Convert(no_colour)),
    ("--watchdog=", Convert(watchdog)),
    ("--wallet=", Convert(wallets)),
    ("--temp-limit=", Convert(temperature_range)),
    ("--apihost=", ApiHost),
    ("--apiport= --api-port=", ApiPort),
    ("--api-enable", ApiOn("21550")),
    ("--disable-cpu", OnlyGpus),
    ("--disable-gpu-amd --disable-gpu-intel", NeedsDevices),

    ("-i= --intensity= --batch-size= --launch-config= --no-autotune --cuda-schedule= --kernel= --mode= \
      --gpu-init-mode= --keepfree= --gpu-intensity= --gpu-auto-tune= --autotune-no-load",
        Ignore("hashloom sizes its own launches; --tune says what it aims for")),
    ("-R= --retry-pause= --retry-time=", Ignore("retries back off by themselves")),
    ("--back-to-main-pool-sec= --main-pool-reconnect=",
        Ignore("work returns to a better pool once that is steady; see hold_time in the config file")),
    ("-s= --scantime= --pool-scantime= --no-longpoll --no-stratum --no-gbt --no-getwork --segwit \
      --nicehash? --keepalive?",
        Ignore("the URL chooses the protocol, and new work is taken as it comes")),
    ("--submit-stale --send-stales? --validate-shares --cpu-check --no-cpu-verify",
        Ignore("every share is checked, and sent for as long as its job stands")),
    ("--reconnect-on-fail-shares= --max-latency= --connectattempts= --give-up-limit=",
        Ignore("hashloom has its own rules for leaving a pool; see docs/pools.md")),
    ("-N= --statsavg= --hashrate-avr= --sharerate-avr= --hashrate-avg= --power-avg=",
        Ignore("the rate is over ten seconds")),
    ("--longstats= --gpu-report-interval-s= --statsformat= --hstats? --vstats? --digits= \
      --timeprint? --compactaccept? --basecolor? --hide-date --hide-diff --show-diff \
      --no-new-block-info --temperature-color= --temperature-color-mem= --pool-name= --no-tui \
      --long-timestamps --no-pool-url --extended-log --log-file-mode=",
        Ignore("the log has one layout; see --status-interval, --log-level and --log-format")),
    ("--log?", Ignore("the log goes to a file only if --log-file names one")),
    ("--api-bind-telnet= -J --json-response --api-remote --api-read-only",
        Ignore("--api turns on the API, and --api-token-file its pause, resume and reload")),
    ("--api-rig-name=", Ignore("the rig is named after its worker, or else its host")),
    ("--no-strict-ssl",
        Ignore("certificates are always checked; for a self-signed one, give --tls-pin")),
    ("--dns-over-https?", Ignore("names are looked up by the system, or by the proxy of -x")),
    ("--no-watchdog --watchdog-exit-mode= --watchdogscript= --disable-worker-watchdog \
      --disable-startup-monitor --reboot-script-gpu-watchdog=",
        Ignore("a faulty card is set aside, and --exit-on-fatal-fault ends the run for a supervisor")),
    ("--cpu-priority= --cpu-affinity= --cpu-threads-priority= --miner-priority=",
        Ignore("use nice or taskset")),
    ("--pci-indexing", Ignore("cards are always numbered by their PCI address")),
    ("--no-hashrate-report --no-oc-reset --keep-clocks --keep-gpu-busy --autoupdate --trust-pool \
      --no-donation --dag-reset-mclock= --randomx-use-1gb-pages",
        Ignore("hashloom has nothing of the kind")),

    ("-n", Refuse("for gominer's password use -p; for ccminer's list of cards, `hashloom devices`")),
    ("--ndevs --list-devices --devices-info", Refuse("use `hashloom devices`")),
    ("--list-algos --list-coins --list-algorithms", Refuse("use `hashloom algorithms`")),
    ("--benchmark --benchmark-epoch --benchmark-block --benchepoch",
        Refuse("use `hashloom bench -a ALGO`")),
    ("-B", Refuse("for T-Rex's benchmark use `hashloom bench`; for ccminer's background, systemd or nohup")),
    ("--background -S --syslog --syslog-prefix",
        Refuse("run it under systemd, or with nohup and --log-file; see docs/install.md")),
    ("--cputest", Refuse("use `hashloom selftest`")),
    ("-v", Refuse("use -V for the version, or --log-level debug for a fuller log")),
    ("--help-format", Refuse("the log has one layout; --log-format json gives its figures as numbers")),
    ("--coin", Refuse("name the algorithm with -a; `hashloom algorithms` gives each one's network")),
    ("--json --profile", Refuse("use -c with a TOML file; see docs/configuration.md")),
    ("--pool-algo", Refuse("use -a, or `algorithm` in each [[pool]] of the config file")),
    ("--pool-disabled", Refuse("leave that pool out")),
    ("--pool-time-limit --pool-shares-limit",
        Refuse("pools do not take turns; --time-limit and --shares-limit end the whole run")),
    ("--max-diff --max-rate --resume-diff --resume-rate --pool-max-diff --pool-max-rate --fork-at",
        Refuse("hashloom does not switch by itself; have a script edit the config file and send SIGHUP")),
    ("--script-start --script-exit --script-epoch-change --script-crash --script-low-hash \
      --exit-on-high-power",
        Refuse("have your own script read the exit status, or /api/status of --api")),
    ("--gpu-clock --mem-clock --pstate --plimit --tlimit --led --pl --lock-cclock --cclock --mclock \
      --cv --lock-cv --mt --fan --cclk --mclk --coff --moff --lock-mclock --fan-control \
      --reset-oc --gpu-cclock0 --gpu-mclock0 --gpu-coffset0 --gpu-moffset0 --gpu-plimit0 --gpu-fan0",
        Refuse("hashloom never changes a card's settings; use nvidia-smi or your system's overclocking")),
    ("--low-load --eco", Refuse("use --tune efficiency, or a power limit set with nvidia-smi")),
    ("--shutdown-temperature", Refuse("use --max-temp, which pauses the card")),
    ("--job-timeout", Refuse("use job_timeout in the config file, or -T for any silence")),
    ("--disable-gpu-nvidia",
        Refuse("leave it out, and give -d the opencl:N or PCI addresses that `hashloom devices` lists")),
    ("--tmode", Refuse("leave it out; --max-temp goes by the core's temperature")),
    ("--no-nvml", Refuse("leave it out; sensors are only read, and only if the driver has them")),
    ("--ab-indexing --devicesbypcie --singlethread --no-cl",
        Refuse("give -d the numbers or PCI addresses, such as 01:00.0, that `hashloom devices` lists")),
    ("--api-allow --api-groups --api-key --api-generate-key --api-https --api-webserver-cert \
      --api-webserver-pkey --api-mcast --api-mcast-addr --api-mcast-code --api-mcast-port \
      --api-mcast-des",
        Refuse("anyone who reaches the API can read it, so keep --api on loopback; to control it, use --api-token-file")),
    ("--dns-https-server", Refuse("leave it out; with -x, the proxy looks names up")),
    ("--no-sni", Refuse("give the pool's IP address, for which no name is sent, and --tls-pin")),
    ("--nonce-start --nonce-range-size",
        Refuse("the pool hands out the range; `hashloom search` takes --start and --count")),
    ("--dual-algo --dual-algo-mode --profit-per-mh --url2 --user2 --pass2 --worker2 --dualmode \
      --dualpool --dualuser --dualpass --dualworker --dualtls --dualdevices --dualfactor \
      --dual-mode --a2 --a3 --gpu-dual-max-loss --algorithm-gpu --algorithm-cpu",
        Refuse("there is no dual mining; run a second hashloom, and share the cards out with -d")),
    ("-k --scratchpad -L --lookup-gap --texture-cache --interactive --bfactor --vote --pers \
      --yescrypt-param --yescrypt-key --ethstratum --extra-dag-epoch --dag-build-mode --dataset-mode \
      --dagdelay --disable-dag-verify --enablezilcache --ergo-prebuild --lhr-algo --lhr-tune \
      --lhr-autotune-mode --lhr-autotune-step-size --lhr-autotune-interval --lhr-low-power \
      --lhrtune --lhrwait --lhrv3boost --ton-mode --esm --mallob-endpoint --verthash-dat-path \
      --gpu-table-slow-build --enable-ethash-leak-fix --zil",
        Refuse("leave it out; it is for an algorithm that `hashloom algorithms` does not list")),
];

pub(super) fn find(flags: Flags, flag: &str) -> Option<(Takes, Treatment)> {
    let takes = |name: &str| match name.strip_prefix(flag)? {
        "" => Some(Takes::Nothing),
        "=" => Some(Takes::Value),
        "?" => Some(Takes::OptionalValue),
        _ => None,
    };
    flags
        .iter()
        .find_map(|&(names, treatment)| Some((names.split(' ').find_map(takes)?, treatment)))
}
