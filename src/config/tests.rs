use std::fs;
use std::path::Path;
use std::time::Duration;

use clap::Parser;

use super::*;
use crate::source::failover::Protocol;
use crate::source::settings::UpstreamSettings;

type PoolSettings = UpstreamSettings<Protocol>;

const POOL: &str = "[[pool]]\nurl = \"stratum+tcp://pool.example:3333\"\nuser = \"wallet.rig1\"\n";

#[derive(Parser)]
struct Line {
    #[command(flatten)]
    global: GlobalFlags,
    #[command(flatten)]
    pools: PoolFlags,
    #[command(flatten)]
    daemon: DaemonFlags,
}

fn flags(words: &str) -> Flags {
    let Line { global, pools, daemon } =
        Line::parse_from(["hashloom"].into_iter().chain(words.split_whitespace()));
    Flags { global, pools: Some(pools), daemon, ..Flags::default() }
}

/// Goes through a real file, which has a password file beside it.
fn load(bytes: impl AsRef<[u8]>, words: &str) -> Result<Config, String> {
    let folder = tempfile::tempdir().unwrap();
    let mut flags = flags(words);
    fs::write(flags.global.config.insert(folder.path().join("rig.toml")), bytes).unwrap();
    fs::write(folder.path().join("secret"), "\u{feff}from a file \r\n").unwrap();
    Config::load(&flags)
}

fn pools(text: &str, words: &str) -> Vec<PoolSettings> {
    load(text, words).unwrap().failover.upstreams
}

fn password(pool: &PoolSettings) -> &str {
    pool.login.password.expose()
}

#[track_caller]
fn assert_refused(bytes: impl AsRef<[u8]>, words: &str, place: &str, hint: &str) {
    let message = load(bytes, words).err().expect("a refusal");
    assert!(message.contains(place) && message.contains(hint), "{message}");
    assert!(!message.contains("hunter2") && !message.contains("86753"), "{message}");
}

#[test]
fn every_example_loads_and_what_check_prints_loads_to_the_same() {
    let examples = fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("config")).unwrap();
    let examples: Vec<_> = examples.map(|file| fs::read(file.unwrap().path()).unwrap()).collect();
    assert!(!examples.is_empty());
    for example in examples {
        let check = |text: &str| {
            Config::parse(text, Path::new(""), &Flags { is_check: true, ..flags("") })
                .unwrap()
                .shown
        };
        let shown = check(str::from_utf8(&example).unwrap());
        assert_eq!(check(&shown), shown);
    }
}

#[test]
fn every_key_reaches_its_setting_and_is_in_the_manual() {
    let text = include_str!("every_key.toml");
    let config = load(text, "").unwrap();
    let manual = include_str!("../../docs/configuration.md");
    for line in text.lines().filter(|line| line.contains(" = ")) {
        assert!(config.shown.lines().any(|shown| shown == line), "{line}\n{}", config.shown);
        let key = line.split(' ').next().unwrap();
        assert!(manual.contains(&format!("`{key}`")), "{key}");
    }
    assert_eq!(config.failover.upstreams[0].endpoint.reply_timeout, Duration::from_millis(2500));
    let Protocol::Solo(node) = &config.failover.upstreams[1].protocol else { panic!() };
    assert_eq!(node.coinbase_script, Some(vec![0x51]));
}

#[test]
fn a_file_as_people_save_it_means_the_same() {
    let clean = "algorithm = 'mine'\ndevices = ['cuda:0', 'cpu']\n[algorithms.mine]\n\
                 chain = 'sha256+luffa-512'\ncompare_order = 'big'\n\
                 [[pool]]\nurl = 'stratum+tcp://pool.example:3333'\ndialect = 'template'\n";
    let untidy = "\u{feff}Algorithm = ' MINE '\r\ndevices = '0, CPU'\r\n[ALGORITHMS.mine]\r\n\
                  chain = 'SHA256 + Luffa-512'\r\ncompare-order = 'Big'\r\n\
                  [Pool]\r\nURL = ' Stratum+TCP://Pool.Example:3333 '\r\ndialect = 'Template'";
    assert_eq!(load(untidy, "").unwrap().shown, load(clean, "").unwrap().shown);
}

#[test]
fn a_windows_path_gets_its_line_column_and_a_hint() {
    let file = |path: &str| format!("\u{feff}# é\r\n[log]\r\nfile = {path}\r\n");
    assert_refused(file(r#""D:\Mining\out.log""#), "", "rig.toml:3:12: ", "single quotes");
    // These escapes happen to be valid.
    assert_refused(file(r#""D:\temp\new.log""#), "", "rig.toml:3:8: ", "single quotes");
    let path = load(file(r"'D:\Mining\out.log'"), "").unwrap().log.file.unwrap();
    assert!(path.to_str().unwrap().ends_with(r"D:\Mining\out.log"));
}

#[test]
fn an_error_gives_the_place_and_the_way_out_and_no_secret() {
    for (line, place, hint) in [
        ("pasword = 'hunter2'", ":4:1: ", "did you mean `password`?"),
        ("timeout_for_replies = 1", ":4:1: ", "the nearest is `"),
        ("password = hunter2", ":4:12: ", "quotes"),
        ("password = 8675309", ":4:12: ", "text in quotes"),
        ("password = \"hunter2", ":4:", "quotes"),
        ("password = “hunter2”", ":4:12: ", "straight quotes"),
        ("password_env = 'hunter2'", ":4:16: ", "not set"),
        ("password = 'hunter2'\npassword_env = 'A'", ":5:16: ", "only one"),
        ("password_file = 'absent'", ":4:17: ", "cannot read"),
        ("proxy = 'socks5://me:hunter2@'", ":4:9: ", "proxy"),
        ("threads = 2", ":4:1: ", "above the first [table]"),
        ("password = 'x'\rdialect = 'sia'", ":4:", "line endings"),
        ("user = 'again'", ":4:1: ", "once"),
        ("USER = 'again'", ":4:1: ", "twice"),
        ("dialect = 'stratum'", ":4:11: ", r#""bitcoin", "sia", "decred", "tari", "template""#),
        ("algorithm = 'x99'", ":4:13: ", "sha256d"),
        ("algorithm = 'nano'\ndialect = 'bitcoin'", ":5:11: ", "template"),
        ("reply_timeout = '30s'", ":4:17: ", "seconds"),
        ("reply_timeout = 1e300", ":4:17: ", "year"),
        ("reply_timeout = nan", ":4:17: ", "seconds"),
        ("reply_timeout = 0", ":4:17: ", "at least"),
        ("tls_pin = 'abcd'", ":4:11: ", "64 hex digits"),
        ("[[pool]]\nuri = 'a:1'", ":5:1: ", "did you mean `url`?"),
        ("[[pool]]\nuser = 'a'", ":4:1: ", "needs a line such as url"),
        ("[[pool]]\nurl = 'ftp://me:hunter2@host:1'", ":5:7: ", "stratum+tcp://"),
        ("[[pools]]", ":4:3: ", "did you mean `pool`?"),
        ("[algorithms.a]\nchain = 'sha256'\nnonce_offset = 77", ":6:16: ", "at most 76"),
        ("[algorithms]\na = 'sha256'", ":5:5: ", "[algorithms.NAME]"),
        ("[temperature]\npause_at = 80\nresume_at = 80", ":6:13: ", "below pause_at"),
        ("[temperature]\npause_at = 176", ":5:12: ", "°C"),
        ("[watchdog]\nslow_fraction = 25", ":5:17: ", "0.25"),
        ("[api]\nlisten = 'rig:4067'", ":5:10: ", "127.0.0.1:4067"),
    ] {
        assert_refused(format!("{POOL}{line}"), "", place, hint);
    }
    assert_refused("url = 'a:1'", "", ":1:1: ", "under a line [[pool]]");
    assert_refused("threads = 100000", "", ":1:11: ", "1 to 4096");
    assert_refused(b"\xff\xfea\0", "", ":1:1: ", "UTF-8");
    assert_refused("{\"url\": \"a:1\"}", "", ":1:1: ", "not JSON");
    assert_refused(" ".repeat((1 << 20) + 1), "", "rig.toml", "1 MiB");
    assert_refused("", "-o ftp://me:hunter2@host:1", "-o: ", "stratum+tcp://");
    assert_refused("", "-o a:1 -o b:1 -o c:1 -p hunter2 -p x", "-p: ", "once for each");
    assert_refused(POOL, "-x http://me:hunter2@proxy:1", "-x: ", "SOCKS5");
    assert_refused(POOL, "--tls on", "--tls: ", "stratum+ssl://");
    assert_refused("", "-o ssl://me:hunter2@a:1 --tls off", "--tls: ", "says otherwise");
    assert_refused(POOL, "--tls-ca any.pem", "--tls-ca: ", "no pool has TLS");
    assert_refused(POOL, "--max-temp 70 --resume-temp 70", "--resume-temp: ", "above it");
    assert_refused(POOL, "--coinbase-addr 1abc", "--coinbase-addr: ", "node");
    assert_refused(POOL, "--coinbase-tag mine", "--coinbase-tag: ", "node");
}

#[test]
fn no_damaged_file_panics() {
    let (text, mut random) = (include_str!("every_key.toml"), fastrand::Rng::with_seed(6));
    let pieces = ["", "\n", "\"", "[", "]", "=", ".", "-", "é", "\\", "99999999999999999999", "{"];
    let refused = (0..500).filter(|_| {
        let (mut damaged, at) = (text.to_owned(), random.usize(..text.len() - 3));
        damaged.replace_range(at..at + random.usize(..3), random.choice(pieces).unwrap());
        Config::parse(&damaged, Path::new("rig.toml"), &flags("")).is_err()
    });
    assert!(refused.count() > 100);
}

#[test]
fn a_password_comes_from_a_flag_a_file_the_environment_or_the_url() {
    let from_file = format!("{POOL}password_file = 'secret'");
    assert_eq!(password(&pools(&from_file, "")[0]), "from a file ");
    assert_eq!(password(&pools(&from_file, "-p -flag")[0]), "-flag");
    let from_variable = pools(&format!("{POOL}password_env = 'PATH'"), "");
    assert_eq!(password(&from_variable[0]), std::env::var("PATH").unwrap());
    let in_url = &pools(POOL, "-o ws://me:hunter2@other.example/path")[0];
    assert_eq!((in_url.login.user.as_str(), password(in_url)), ("me", "hunter2"));

    let proxied = format!("{POOL}proxy = 'socks5://me@proxy:1080'\nproxy_password_file = 'secret'");
    let login = pools(&proxied, "").remove(0).endpoint.proxy.unwrap().login.unwrap();
    assert_eq!(login.password.expose(), "from a file ");
}

#[test]
fn a_flag_for_a_pool_that_is_left_out_is_no_error() {
    let text = POOL.repeat(pools::MAX_POOLS) + "[[pool]]\nurl = 'http://node:1'";
    let doubts = Vec::from_iter(load(&text, "--coinbase-tag mine").unwrap().doubts());
    assert_eq!(doubts, ["only the first 1000 pools are used, and 1 more are not"]);
}

#[test]
fn a_relative_path_starts_at_the_files_folder() {
    let text = "log.file = 'log'\n[pool]\nurl = 'http://a:1'\ncoinbase_script = '51'\n\
                cookie_file = 'cookie'\nstate_dir = 'state'";
    let shown = Config::parse(text, Path::new("etc/rig.toml"), &flags("-a sha256d")).unwrap().shown;
    assert_eq!(shown.matches("etc").count(), 3, "{shown}");
    assert_refused("pool = { url = 'ssl://a:1', tls_ca = 'secret' }", "", ":1:", "holds no PEM");
}

#[test]
fn a_password_that_is_given_once_goes_to_the_nodes_only() {
    let both = format!("[[pool]]\nurl = 'http://node:1'\ncoinbase_script = '51'\n{POOL}");
    let logins = |text: &str, words| {
        let login = |pool: &PoolSettings| format!("{} {}", pool.login.user, password(pool));
        Vec::from_iter(pools(text, words).iter().map(login))
    };
    assert_eq!(logins(&both, "-u me -p hunter2"), ["me hunter2", "me x"]);
    assert_refused(&both, "-u me:hunter2", "-u: ", "once for each");
    assert_eq!(logins(&both, "-u me -p hunter2 -p own"), ["me hunter2", "me own"]);
    let with_own = format!("{both}password = 'own'");
    assert_eq!(logins(&with_own, "-u me -p hunter2"), ["me hunter2", "me own"]);
    let typed_in = both.replace("coinbase_script", "user = 'me:hunter2'\ncoinbase_script");
    assert_eq!(logins(&typed_in, "-o other:1"), ["wallet.rig1 x"]);
    assert_eq!(logins("", "-o a:1,b:1 -u me -p both"), ["me both", "me both"]);
}

#[test]
fn check_hides_a_password_that_is_typed_into_the_user_but_not_a_prefixed_address() {
    let shown = |url: &str, user: &str| {
        let text = format!("[pool]\nurl = '{url}'\nuser = '{user}'\ncoinbase_script = '51'");
        load(text, "").unwrap().shown
    };
    let long = format!("me:{}", "hunter2".repeat(6));
    for (url, user) in [("http://a:1", &*long), ("a:1", "me:hunter2"), ("a:1", "me -p hunter2")] {
        assert!(shown(url, user).contains("user = \"me") && !shown(url, user).contains("hunter2"));
    }
    let address = "bitcoincash:qpm2qsznhks23z7629mms6s4cwef74vcwvy22gdx6a.rig";
    assert!(shown("a:1", address).contains(address));
}

#[test]
fn check_hides_every_secret() {
    let text = "[[pool]]\nurl = 'wss://me:hunter2@pool.example/hunter2?key=hunter2'\n\
                password = 'hunter2'\nproxy = 'socks5://me:hunter2@proxy.example:1080'";
    let shown = load(text, "").unwrap().shown;
    assert!(shown.contains("proxy.example") && !shown.contains("hunter2"), "{shown}");
}

#[test]
fn flags_override_the_file() {
    let text =
        format!("threads = 4\n{POOL}algorithm = 'luffa'\n[api]\n[failover]\nretry_limit = 9");
    let words = "-a sha256d -t 1 -u me --dialect template -r 0 -P --api 80 --exit-on-fatal-fault";
    let config = load(text, words).unwrap();
    let pool = &config.failover.upstreams[0];
    assert_eq!((&*pool.algorithm.name, pool.login.user.as_str()), ("sha256d", "me"));
    let Protocol::Stratum(stratum) = &pool.protocol else { panic!() };
    assert_eq!((stratum.dialect.name(), config.failover.retry_limit), ("template", Some(0)));
    assert_eq!(config.devices.threads.map(usize::from), Some(1));
    assert_eq!(config.api, "127.0.0.1:80".parse().ok());
    assert!(config.failover.log_wire && config.watchdog.exit_on_fatal_fault);
}

#[test]
fn a_flight_sheets_flags_mean_what_the_keys_do() {
    let pin = "ab".repeat(32);
    let words = format!(
        "-a sha256d -o a:1,b:2 --tls on --tls off --tls-pin {pin} -u me -w rig -x c:3 -f 256 -T 9 \
         --suggest-difficulty 8 --no-extranonce --user-agent mine/1 --max-temp 80 --resume-temp 75 \
         --status-interval 0 --log-file /out.log --api 1 --api 2"
    );
    let keys = "user = 'me.rig'\nproxy = 'c:3'\ndifficulty_multiplier = 256\nsilence_timeout = 9\n\
                suggest_difficulty = 8\nextranonce_subscribe = false\nuser_agent = 'mine/1'";
    let text = format!(
        "algorithm = 'sha256d'\napi.listen = 2\ntemperature = {{ pause_at = 80, resume_at = 75 }}\n\
         log = {{ status_interval = 0, file = '/out.log' }}\n\
         [[pool]]\nurl = 'ssl://a:1'\ntls_pin = '{pin}'\n{keys}\n[[pool]]\nurl = 'b:2'\n{keys}"
    );
    assert_eq!(load("", &words).unwrap().shown, load(text, "").unwrap().shown);
}

#[test]
fn a_worker_is_named_once_and_only_to_a_pool() {
    let users = |words| Vec::from_iter(pools(POOL, words).into_iter().map(|pool| pool.login.user));
    assert_eq!(users("-w rig1"), ["wallet.rig1"]);
    assert_eq!(users("-o a:1,tcp://me:x@b:2 -w one -w two"), ["wallet.rig1.one", "me.two"]);
    let node = "[[pool]]\nurl = 'http://rpc:x@a:1'\ncoinbase_script = '51'";
    assert_eq!(pools(node, "-w rig1")[0].login.user, "rpc");
}

#[test]
fn the_worker_key_is_as_its_flag() {
    let text = format!("{POOL}worker = '7'");
    let user = |words| pools(&text, words).remove(0).login.user;
    assert_eq!(
        [user(""), user("-o b:1 -u me"), user("-w own")],
        ["wallet.rig1.7", "me.7", "wallet.rig1.own"]
    );
}

#[test]
fn the_cookie_flag_is_for_nodes_and_starts_at_the_working_folder() {
    let node = "[[pool]]\nurl = 'http://a:1'\ncoinbase_script = '51'\ncookie_file = 'old'";
    let Protocol::Solo(solo) = pools(node, "--cookie-file .cookie").remove(0).protocol else {
        panic!()
    };
    assert_eq!(solo.cookie_file, Some(".cookie".into()));
    assert_refused(POOL, "--cookie-file .cookie", "--cookie-file", "for a node");
}

#[test]
fn the_cookie_flag_goes_to_one_node() {
    let words = "-o p:1,http://me:own@a:1,http://b:1,http://c:1 --cookie-file .cookie \
                 --coinbase-addr 1BitcoinEaterAddressDontSendf59kuE";
    let has_cookie =
        |it: PoolSettings| matches!(it.protocol, Protocol::Solo(it) if it.cookie_file.is_some());
    let listed = Vec::from_iter(pools("", words).into_iter().map(has_cookie));
    assert_eq!(listed, [false, false, true, false]);
}

#[test]
fn a_password_in_a_nodes_user_does_not_go_to_the_flags_node() {
    let text = "[[pool]]\nurl = 'http://a:1'\nuser = 'rpc:hunter2'";
    let words = "-o http://a:1,http://b:1 --coinbase-addr 1BitcoinEaterAddressDontSendf59kuE";
    let listed = pools(text, words);
    let logins = Vec::from_iter(listed.iter().map(|it| (it.login.user.as_str(), password(it))));
    assert_eq!(logins, [("rpc", "hunter2"), ("rpc", "x")]);
}

#[test]
fn the_files_proxy_password_does_not_go_to_the_flags_proxy() {
    let text = format!("{POOL}proxy = 'socks5://me@proxy:1080'\nproxy_password = 'hunter2'");
    let proxy = pools(&text, "-x you:own@other:1").remove(0).endpoint.proxy.unwrap();
    assert_eq!((proxy.host.as_str(), proxy.login.unwrap().password.expose()), ("other", "own"));
}

#[test]
fn temperature_flags_override_the_file_and_zero_turns_the_limit_off() {
    let limits = |words| {
        let limits = load("temperature = { pause_at = 80, resume_at = 75 }", words).unwrap();
        limits.temperature.map(|it| (it.pause_at, it.resume_at))
    };
    assert_eq!(limits("--max-temp 90"), Some((90, 75)));
    assert_eq!(limits("--max-temp 70"), Some((70, 60)));
    assert_eq!(limits("--resume-temp 50"), Some((80, 50)));
    assert_eq!(limits("--max-temp 0 --resume-temp 0"), None);
}

#[test]
fn a_url_flag_keeps_the_user_and_proxy_but_sends_no_password_to_another_host() {
    let text = format!("{POOL}password = 'hunter2'\nproxy = 'socks5://proxy.example:1080'");
    let listed = pools(&text, "-o other.example:1 -o pool.example:3333");
    assert_eq!((listed[0].login.user.as_str(), password(&listed[0])), ("wallet.rig1", "x"));
    assert!(listed[0].endpoint.proxy.is_some());
    assert_eq!(listed[1..], pools(&text, ""));

    let paired = pools("", "-o a:1 -u first -o b:1 -u second");
    assert_eq!([&paired[0].login.user, &paired[1].login.user], ["first", "second"]);
}

#[test]
fn a_url_flag_finds_its_table_even_past_the_limit_of_the_list() {
    let text = POOL.repeat(pools::MAX_POOLS) + "[[pool]]\nurl = 'last:1'\npassword = 'hunter2'";
    assert_eq!(password(&pools(&text, "-o last:1")[0]), "hunter2");
}

#[test]
fn the_api_is_off_unless_asked_for_and_then_on_loopback() {
    assert_eq!(load(POOL, "").unwrap().api, None);
    assert_eq!(load("[api]", "").unwrap().api, "127.0.0.1:4067".parse().ok());
    assert_eq!(load("api.listen = 9000", "").unwrap().api, "127.0.0.1:9000".parse().ok());
}

#[test]
fn a_command_without_pools_does_not_need_their_secrets() {
    let text = format!("{POOL}password_file = 'only-root-reads-this'");
    assert!(Config::parse(&text, Path::new("rig.toml"), &Flags::default()).is_ok());
}

#[test]
fn the_apis_token_is_one_word_that_is_never_shown() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let config = load(format!("api.token_file = '{}'", file.path().display()), "").unwrap();
    for (text, is_taken) in
        [(" hunter2\n", true), ("\n", false), ("hunter2\nhunter2", false), ("hunter2é", false)]
    {
        std::fs::write(&file, text).unwrap();
        match config.api_token() {
            Ok(token) => assert!(is_taken && token.unwrap().expose() == "hunter2"),
            Err(problem) => assert!(!is_taken && !problem.contains("hunter2"), "{problem}"),
        }
    }
    assert!(load("", "--api-token-file token").err().unwrap().contains("give --api too"));
}
