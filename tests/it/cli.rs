//! The command line: help, exit statuses, messages and the config file.

use std::fs;
use std::net::TcpListener;

use crate::support::{BuiltInPool, Folder, Process, free_port, hashloom, repository};

fn run(arguments: &[&str]) -> (Option<i32>, Process) {
    let mut process = Process::spawn(&mut hashloom(arguments));
    (process.wait().code(), process)
}

#[track_caller]
fn stdout(arguments: &[&str]) -> String {
    let (status, process) = run(arguments);
    assert_eq!(status, Some(0), "{}", process.stderr());
    process.stdout()
}

#[test]
fn with_no_arguments_it_prints_help_that_points_to_the_demo() {
    assert!(stdout(&[]).contains("hashloom demo"));
    assert!(stdout(&["--version"]).contains(env!("CARGO_PKG_VERSION")));
}

#[test]
fn algorithms_lists_each_name_with_its_dialect_and_network_and_the_stages() {
    let folder = Folder::new();
    let own = "[algorithms.tari]\nchain = 'sha256'\nheader_bytes = 180\nnonce_offset = 140";
    let listed = stdout(&["algorithms", "-c", &folder.write("own.toml", own)]);
    let rows: Vec<String> =
        listed.lines().map(|line| Vec::from_iter(line.split_whitespace()).join(" ")).collect();
    for row in [
        "decred blake3_decred decred Decred blake3",
        "luffa doom bitcoin - luffa-512",
        // The file's name wins over an alias, and its layout alone does not make it Decred.
        "sha3x - tari Tari sha3-256+sha3-256+sha3-256",
        "tari - template - sha256",
    ] {
        assert!(rows.contains(&row.into()), "no {row} in {listed}");
    }
    assert!(listed.contains("keccak-") && listed.contains("bls12-381-reduce"));
}

#[test]
fn an_algorithms_conventions_reach_pools_and_nodes_unless_these_say_otherwise() {
    let folder = Folder::new();
    let check = |name, table: &str| {
        stdout(&[
            "check",
            "-a",
            name,
            "-c",
            &folder.write("rig.toml", format!("[[pool]]\n{table}")),
        ])
    };
    let (pool, node) = ("url = 'a:1'\n", "url = 'http://a:1'\ncoinbase_script = '51'\n");
    for upstream in [pool, node] {
        assert!(check("sha3d", upstream).contains(r#"coinbase_hash = "sha3d""#));
        let own = check("sha3d", &format!("{upstream}coinbase_hash = 'sha256d'"));
        assert!(own.contains(r#"coinbase_hash = "sha256d""#));
    }
    assert!(check("decred", pool).contains("difficulty_multiplier = 1.0000152"));
    assert!(check("decred", &format!("{pool}difficulty_multiplier = 256")).contains("= 256.0"));
}

#[test]
fn no_usage_error_repeats_a_secret() {
    for line in [
        "stratum+tcp://me:s3cret-word@pool.example:1",
        "check -o a:1 -u me s3cret-word",
        "check -o a:1 -u me -p two s3cret-word",
        "check -o a:1 --api http://me:s3cret-word@pool.example",
        "check -a wss://pool.example/s3cret-word",
        "check -d me:s3cret-word@pool.example:1",
        "check --config=https://files.example/rig.toml?key=s3cret-word",
        "hash --userpass=me:s3cret-word",
    ] {
        let (status, process) = run(&line.split(' ').collect::<Vec<_>>());
        let error = process.stderr();
        assert!(status == Some(2) && error.starts_with("error: "), "{line}: {error}");
        assert!(!error.contains("s3cret"), "{line}: {error}");
    }
    assert!(run(&["bnech"]).1.stderr().contains("'bnech'"));
}

/// Runs a command with a commented, read-only config file, which has to come out untouched.
fn run_with_read_only_config(folder: &Folder, arguments: &[&str]) -> String {
    let text = fs::read(repository("config/custom-chain.toml")).unwrap();
    let path = folder.write("mine.toml", &text);
    let mut permissions = fs::metadata(&path).unwrap().permissions();
    permissions.set_readonly(true);
    fs::set_permissions(&path, permissions).unwrap();
    let modified = || fs::metadata(&path).unwrap().modified().unwrap();
    let before = modified();

    let mut command = hashloom(&["-c", &path]);
    command.args(arguments).env("XDG_CACHE_HOME", folder.path("cache"));
    let mut process = Process::spawn(&mut command);
    assert!(process.wait().success());
    assert_eq!((fs::read(&path).unwrap(), modified()), (text, before));
    process.stdout()
}

#[test]
fn the_demo_mines_a_configured_chain_and_leaves_the_file_alone() {
    let arguments = ["-d", "cpu", "demo", "-t", "1", "--shares", "3"];
    let result = run_with_read_only_config(&Folder::new(), &arguments);
    assert!(result.contains(" accepted, 0 rejected"), "{result}");
}

#[test]
#[ignore = "needs PoCL"]
fn tuning_goes_to_the_cache_and_leaves_the_file_alone() {
    let folder = Folder::new();
    let arguments = ["tune", "-a", "nano", "-d", "opencl:0", "--seconds", "0.01"];
    run_with_read_only_config(&folder, &arguments);
    assert_eq!(fs::read_dir(folder.path("cache/hashloom")).unwrap().count(), 1);
}

#[test]
fn global_flags_go_before_or_after_the_command() {
    let shown = stdout(&["-a", "Luffa", "-d", "cpu,1", "check", "-t", "3"]);
    assert!(shown.contains("algorithm = \"luffa\"\ndevices = [\"cpu\", \"cuda:1\"]\nthreads = 3"));
    assert_eq!(stdout(&["-t", "3", "check", "-a", "luffa", "-d", "cpu,1"]), shown);
}

#[test]
fn bad_usage_is_status_2_with_the_cause_and_the_way_out() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let taken = taken.local_addr().unwrap().to_string();
    let folder = Folder::new();
    let typo = folder.write("typo.toml", "\n  algoritm = 'bsl'");
    for (arguments, words) in [
        (&["run"][..], "give -o URL"),
        (&["-a", "scrypt", "demo"], "use one of"),
        (&["demo", "-d", "gtx"], "hashloom devices"),
        (&["demo", "--api", &taken], "choose another"),
        (&["-c", "absent.toml"], "cannot read absent.toml"),
        (&["check", "-c", &typo], "typo.toml:2:3: unknown key `algoritm`"),
        (&["-o", "127.0.0.1:1", "demo"], "before the command"),
        (&["-o", "127.0.0.1:1", "--time-limit", "1e99"], "seconds"),
        (&["nano", "-a", "bsl"], "only one algorithm"),
    ] {
        let (status, process) = run(arguments);
        assert_eq!((status, process.stdout().as_str()), (Some(2), ""), "{arguments:?}");
        assert!(process.stderr().contains(words), "{arguments:?}: {}", process.stderr());
    }
}

#[test]
fn an_unreachable_pool_is_named_and_the_retry_limit_is_status_3() {
    let url = format!("127.0.0.1:{}", free_port());
    let (status, process) = run(&["-o", &url, "-u", "me", "-d", "cpu", "-t", "1", "-r", "1"]);
    assert_eq!(status, Some(3));
    let log = process.stderr();
    let last = log.lines().last().unwrap();
    assert!(last.contains(&url) && last.contains("refused"), "{log}");
}

#[test]
fn the_share_and_time_limits_end_it_with_a_summary() {
    let pool = BuiltInPool::start("stratum+tcp://127.0.0.1:0", &["--difficulty", "1e-6"]);
    for limit in [["--shares-limit", "3"], ["--time-limit", "0.2"]] {
        let flags = ["-o", &pool.url, "-u", "me", "-d", "cpu", "-t", "1", limit[0], limit[1]];
        let (status, process) = run(&flags);
        assert_eq!((status, process.stdout().as_str()), (Some(0), ""));
        assert!(process.stderr().contains("H/s over "), "{}", process.stderr());
    }
}

#[test]
fn completions_and_the_manual_cover_the_commands() {
    for shell in ["bash", "zsh", "fish", "powershell", "elvish"] {
        assert!(stdout(&["completions", shell]).contains("shares-limit"), "{shell}");
    }
    let manual = stdout(&["man"]);
    for words in [".TH hashloom 1", "HASHLOOM POOL", r"\-\-difficulty", "EXIT STATUS"] {
        assert!(manual.contains(words), "{words}");
    }
}

#[test]
fn a_closed_pipe_ends_it_quietly() {
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let output = hashloom(&["man"]).stdout(writer).output().unwrap();
    assert_eq!((output.status.code(), output.stderr), (Some(0), Vec::new()));
}

#[test]
fn one_file_names_each_rig_of_a_farm_after_its_host() {
    let folder = Folder::new();
    folder.write("farm.toml", "[[pool]]\nurl = 'a:1'\nuser = 'wallet'\nworker = 'gpu-{hostname}'");
    for (flags, user) in [
        (&[][..], "wallet.gpu-rig7"),
        (&["-w", "{HostName}"], "wallet.rig7"),
        (&["-u", "me.{hostname}", "-w", ""], "me.rig7"),
    ] {
        let mut command = hashloom(&["check", "-c", &folder.path("farm.toml")]);
        let shown = command.args(flags).env("HASHLOOM_HOSTNAME", "rig7.farm.example").output();
        let shown = String::from_utf8(shown.unwrap().stdout).unwrap();
        assert!(shown.contains(&format!("user = {user:?}")), "{shown}");
    }
}
