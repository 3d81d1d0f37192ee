//! Command lines that were written for other miners.

use std::fs;

use crate::support::{BuiltInPool, Folder, Process, hashloom};

/// The exit status, the settings and the messages.
fn run(line: &str) -> (i32, String, String) {
    let mut process = Process::spawn(&mut hashloom(&Vec::from_iter(line.split_whitespace())));
    (process.wait().code().unwrap(), process.stdout(), process.stderr())
}

/// The lines have the form of those on pools' help pages (yiimp, zpool, 2Miners, WoolyPooly) and in
/// the miners' own READMEs and start scripts, with made-up hosts, and algorithms that we have.
#[test]
fn usual_lines_mean_what_they_meant() {
    for (theirs, ours) in [
        // ccminer
        (
            "-r 0 -a sha256t -o stratum+tcp://a.example:3339 -u W -p rig,sha256t,c=BTC --no-color -q",
            "-r 0 -a sha256t -o a.example:3339 -u W -p x --status-interval 0",
        ),
        (
            "-q -s 1 -t 4 -a sha256d -o stratum+tcp://a.example:5333/ -u W.1 -p x -i 28.5,20 -R 5",
            "-t 4 -a sha256d -o a.example:5333 -u W.1 --status-interval 0",
        ),
        (
            "--algo=doom --url=stratum+tcp://a.example:1 --userpass=W:x:y -i20 -r -1 -qD -m 0.25 \
             --cpu-priority=3 -b 0.0.0.0 --max-temp=83 -x socks5://proxy.example:1080",
            "-a luffa -o a.example:1 -u W --status-interval 0 --log-level debug -f 4 \
             --api 0.0.0.0:4068 --max-temp 83 -x proxy.example",
        ),
        ("-a sha256d -o a.example:1 -u W -p -i -b 0", "-a sha256d -o a.example:1 -u W"),
        // T-Rex
        (
            "-a sha256t -o stratum+tcp://a.example:2020 -u W -p x -w rig0 \
             -o stratum+ssl://b.example:5555 -u V -p x -w rig1",
            "-a sha256t -o a.example:2020,ssl://b.example:5555 -u W.rig0 -u V.rig1",
        ),
        (
            "-a sha256q -o stratum+tcp://a.example:1 -u W.rig0/me@mail.example -p x --no-watchdog \
             --api-bind-http 127.0.0.1:4067 --api-bind-telnet 0 --temperature-limit 70 \
             --temperature-start 40 --gpu-report-interval 30 -l out.log --exit-on-cuda-error",
            "-a sha256q -o a.example:1 -u W.rig0/me@mail.example --api 4067 --max-temp 70 \
             --resume-temp 40 --status-interval 30 --log-file out.log --exit-on-fatal-fault",
        ),
        // lolMiner
        (
            "--algo RADIANT --pool a.example:3122 --user W.lolMinerWorker --watchdog exit --nocolor",
            "-a sha512256d -o a.example:3122 -u W.lolMinerWorker --exit-on-fatal-fault",
        ),
        (
            "--algo SHA3X --pool a.example:6118 --user W --pass x --tls on --worker rig --devices ALL \
             --apiport 8020 --apihost 0.0.0.0 --log on --logfile out.log --tstop 0 --timeprint \
             --longstats 60 --shortstats 15 --socks5 127.0.0.1:9050",
            "-a sha3x -o ssl://a.example:6118 -u W.rig -d gpu --api 0.0.0.0:8020 --log-file out.log \
             --status-interval 15 -x 127.0.0.1:9050",
        ),
        (
            "-a sha3x --pool a.example:1 -u W --apiport 8020",
            "-a sha3x -o a.example:1 -u W --api 8020",
        ),
        // As RainbowMiner starts lolMiner, Rigel, SRBMiner, ccminer's forks and T-Rex.
        (
            "--pool a.example:1 --user W --pass x --tls off --worker rig --devices 0,1 --apiport 4000 \
             --digits 2 --longstats 60 --shortstats 5 --connectattempts 3 --watchdog exit --algo RADIANT",
            "-a sha512256d -o a.example:1 -u W.rig -d 0,1 --api 4000 --status-interval 5 \
             --exit-on-fatal-fault",
        ),
        (
            "--api-bind 127.0.0.1:4000 -d 0,1 -a sha3x -o stratum+ssl://a.example:1 -u W -p x -w rig \
             --no-tui --no-watchdog --dag-reset-mclock off",
            "-a sha3x -o ssl://a.example:1 -u W.rig -d 0,1 --api 4000",
        ),
        (
            "--algorithm blake3_decred --gpu-id 0,1 --pool a.example:1 --wallet W --worker rig \
             --password x --tls true --nicehash false --retry-time 10 --disable-startup-monitor \
             --disable-cpu --disable-gpu-amd --disable-gpu-intel --autotune-no-load --api-enable \
             --api-port 4000 --api-rig-name rig",
            "-a decred -o ssl://a.example:1 -u W.rig -d 0,1 --api 4000",
        ),
        (
            "-R 1 -b 4000 -d 0 -a rad -q -o stratum+tcp://a.example:1 -u W -p x -N 1 --no-cpu-verify \
             --no-donation",
            "-a sha512256d -o a.example:1 -u W -d 0 --api 4000 --status-interval 0",
        ),
        (
            "-N 10 -r 5 --api-bind-http 127.0.0.1:4000 -d 0 -a sha256t -o stratum+ssl://a.example:1 \
             -u W -w rig -p x --no-strict-ssl --no-color --watchdog-exit-mode 10:5:e -b 0",
            "-a sha256t -o ssl://a.example:1 -u W.rig -d 0 --api 4000 -r 5",
        ),
        // Rigel's and SRBMiner's own
        (
            "-a sha3x -o a.example:1 --username W --temp-limit tc[60-70] --dns-over-https --no-colour",
            "-a sha3x -o a.example:1 -u W --resume-temp 60 --max-temp 70",
        ),
        (
            "--disable-cpu --algorithm sha3d --pool a.example:1,b.example:2 --wallet W,V --api-enable",
            "-a sha3d -o a.example:1,b.example:2 -u W -u V -d gpu --api 21550",
        ),
        (
            "--algorithm sha3d --pool a.example:1 --wallet W --disable-gpu --cpu-threads 3",
            "-a sha3d -o a.example:1 -u W -d cpu -t 3",
        ),
    ] {
        let (status, settings, messages) = run(&format!("check {theirs}"));
        assert_eq!(
            (status, settings),
            (0, run(&format!("check {ours}")).1),
            "{theirs}\n{messages}"
        );
    }
}

#[test]
fn a_ccminer_line_mines_and_its_log_says_what_was_ignored() {
    let arguments = ["-a", "sha256d", "--difficulty", "1e-6"];
    let (pool, folder) =
        (BuiltInPool::start("stratum+tcp://127.0.0.1:0", &arguments), Folder::new());
    let (url, log) = (&pool.url, folder.path("out.log"));
    let line =
        format!("-a sha256d -o {url},{url} -O me:x -w rig7 -i 20 -P -d cpu -t 1 --shares-limit 2");
    let mut command = hashloom(&Vec::from_iter(line.split(' ')));
    assert!(Process::spawn(command.args(["--log-file", &log])).wait().success());
    let log = fs::read_to_string(log).unwrap();
    assert!(log.contains("-i is ignored: ") && log.contains(r#"["me.rig7","#), "{log}");
}

/// From ccminer 2.3.1's option table, and T-Rex's and lolMiner's READMEs.
const THEIR_FLAGS: &str = "\
    -a -b -B -c -d -D -f -i -J -k -l -L -m -n -N -o -O -p -P -q -r -R -s -S -t -T -u -v -w -x \
    --algo --api-bind --api-remote --api-allow --api-groups --api-mcast --background --benchmark --cert \
    --config --cputest --cpu-affinity --cpu-priority --cuda-schedule --debug --intensity --ndevs --no-color \
    --no-extranonce --no-gbt --no-longpoll --no-stratum --no-autotune --interactive --lookup-gap \
    --texture-cache --launch-config --scratchpad --bfactor --max-temp --max-diff --max-rate --resume-diff \
    --resume-rate --resume-temp --pass --pool-name --pool-algo --pool-scantime --pool-shares-limit \
    --pool-time-limit --pool-max-diff --pool-max-rate --pool-disabled --protocol-dump --proxy --quiet \
    --retries --retry-pause --scantime --show-diff --submit-stale --hide-diff --statsavg --gpu-clock \
    --mem-clock --pstate --plimit --keep-clocks --tlimit --led --max-log-rate --syslog --syslog-prefix \
    --shares-limit --time-limit --threads --vote --trust-pool --timeout --url --user --userpass --devices \
    --diff-multiplier --diff-factor --diff \
    --coin --extra-dag-epoch --nonce-start --nonce-range-size --pci-indexing --ab-indexing --devices-info \
    --low-load --dual-algo --dual-algo-mode --profit-per-mh --lhr-tune --lhr-autotune-mode --lhr-low-power \
    --kernel --gpu-init-mode --dag-build-mode --dataset-mode --keep-gpu-busy --url2 --user2 --pass2 --worker \
    --worker2 --dns-https-server --temperature-color --temperature-color-mem --temperature-limit \
    --temperature-start --api-bind-telnet --api-bind-http --api-https --api-key --api-read-only \
    --api-generate-key --api-webserver-cert --api-webserver-pkey --json-response --hashrate-avr \
    --sharerate-avr --gpu-report-interval --gpu-report-interval-s --hide-date --send-stales \
    --validate-shares --no-hashrate-report --no-new-block-info --no-nvml --no-strict-ssl --no-sni \
    --no-watchdog --watchdog-exit-mode --benchmark-epoch --benchmark-block --log-path --autoupdate \
    --back-to-main-pool-sec --exit-on-cuda-error --exit-on-connection-lost --exit-on-high-power \
    --reconnect-on-fail-shares --fork-at --script-start --script-exit --script-epoch-change --script-crash \
    --script-low-hash --pl --lock-cclock --mt --fan --cclock --mclock --cv --lock-cv \
    --json --profile --nocolor --basecolor --list-coins --list-algos --list-devices --pool --tls \
    --dns-over-https --devicesbypcie --pers --keepfree --socks5 --max-latency --apiport --apihost \
    --longstats --shortstats --statsformat --hstats --vstats --help-format --digits --timeprint \
    --compactaccept --log --logfile --ethstratum --mode --lhrv3boost --lhrtune --lhrwait \
    --disable-dag-verify --dagdelay --enablezilcache --benchepoch --dualmode --dualpool --dualuser \
    --dualpass --dualworker --dualtls --dualdevices --dualfactor --watchdog --watchdogscript --singlethread \
    --tstart --tstop --tmode --ergo-prebuild --cclk --coff --mclk --moff --no-oc-reset";

#[test]
fn every_flag_of_theirs_is_taken_or_answered() {
    for flag in THEIR_FLAGS.split(' ') {
        // One of the two suits it. Neither may leave the parser with a flag that it does not know.
        for value in ["", "1"] {
            let output =
                hashloom(&["check", flag]).args(value.split_terminator(' ')).output().unwrap();
            let messages = String::from_utf8(output.stderr).unwrap();
            assert!(matches!(output.status.code(), Some(0 | 2)), "{flag} {value}: {messages}");
            assert!(!messages.contains("unexpected argument '-"), "{flag} {value}: {messages}");
        }
    }
}

#[test]
fn refusals_come_together_with_the_way_out_and_without_secrets() {
    for (line, ways_out) in [
        (
            "-o a:1 --pl 120 --fan=70 -n",
            &["--pl: ", "--fan: ", "nvidia-smi", "hashloom devices"][..],
        ),
        ("-o a:1 -m DsAddress.rig1 -n s3cret-word", &["user, use -u", "password use -p"]),
        ("-c RXD --pool a:1", &["for lolMiner's coin, use -a"]),
        ("--gpu-id 0 --disable-gpu-nvidia", &["opencl:N"]),
        ("--pool a:1 --disable-gpu-amd", &["give -d the cards"]),
        ("--temp-limit tc[60-70]tm[105-115]", &["--max-temp"]),
        ("-a sha256d --benchmark", &["hashloom bench"]),
        (
            "--pool a:1 --dualpass s3cret-word --api-key=s3cret",
            &["no dual mining", "--api-token-file"],
        ),
        ("-a sha3x -p me:s3cret-word@a.example:1 -u W", &["for lolMiner's -p, write -o"]),
        ("-o a:1 -O s3cret-word", &["USER:PASSWORD"]),
        ("-o a:1 -i -p s3cret-word", &["-i: it needs a value"]),
        ("-o a:1 -x http://me:s3cret-word@proxy.example", &["SOCKS5"]),
        ("-o a:1 --tstop me:s3cret-word@b:2", &["°C"]),
        ("--api tcp://me:s3cret@a:1,tcp://me:s3cret@b:2", &["127.0.0.1:4067"]),
        ("--pool a:1 s3cret-word", &["[hidden]"]),
    ] {
        let (status, _, messages) = run(line);
        assert!(status == 2 && !messages.contains("s3cret"), "{line}: {messages}");
        assert!(ways_out.iter().all(|words| messages.contains(words)), "{line}: {messages}");
    }
}

#[test]
fn commands_that_they_lack_keep_their_own_flags() {
    assert!(run("hash -i 20").2.contains("unexpected argument '-i'"));
}

#[test]
fn a_single_sha256_on_a_pool_or_a_node_gets_a_warning() {
    let warns = |line: &str| run(&format!("check {line}")).2.contains("ccminer means sha256d");
    assert!(warns("-a SHA256 -o a:1"));
    assert!(!warns("-a sha256d -o a:1") && !warns("-a sha256"));
    let node = "-o http://a:1 --coinbase-addr bcrt1qw508d6qejxtdg4y5r3zarvary0c5xw7kygt080";
    assert!(warns(&format!("-a sha256 {node}")));
}
