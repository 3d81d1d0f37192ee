//! Signals, reloads, logs and systemd's notifications.

use std::fs;
use std::net::TcpListener;
use std::os::unix::net::UnixDatagram;
use std::time::{Duration, Instant};

use serde_json::Value;

use super::{Daemon, start_pool};
use crate::support::{BuiltInPool, Folder, PATIENCE, Process, eventually, free_port, hashloom};

fn pool_table(url: &str) -> String {
    format!("[[pool]]\nurl = '{url}'\nuser = 'me'\ndialect = 'template'\n")
}

#[test]
fn sigint_and_sigterm_end_it_in_two_seconds_with_status_0() {
    for signal in ["INT", "TERM"] {
        let mut daemon = Daemon::mining("me", "hello");
        daemon.process.signal(signal);
        let began = Instant::now();
        assert_eq!(daemon.process.wait().code(), Some(0));
        assert!(began.elapsed() < Duration::from_secs(2));
        let summary = daemon.process.wait_for_line("summary: ");
        assert!(summary.contains(" accepted, 0 rejected, 0 stale"), "{summary}");

        let mut pool = BuiltInPool::start("stratum+tcp://127.0.0.1:0", &[]);
        pool.process.signal(signal);
        assert_eq!(pool.process.wait().code(), Some(0));
    }
}

#[test]
fn a_log_that_nobody_reads_stalls_neither_mining_nor_the_exit() {
    let folder = Folder::new();
    let tables = format!("log.status_interval = 0.1\n{}", pool_table(&start_pool("hello")));
    let (_unread, pipe) = std::io::pipe().unwrap();
    let mut filler = pipe.try_clone().unwrap();
    std::thread::spawn(move || std::io::copy(&mut std::io::repeat(b' '), &mut filler));
    let config = folder.write("rig.toml", tables);
    let flags = ["-c", &config, "-d", "cpu", "-t", "1", "-P", "--shares-limit", "5"];
    let mut daemon = hashloom(&flags).stderr(pipe).spawn().unwrap();
    let status = eventually("the exit", || daemon.try_wait().unwrap());
    assert!(status.success());
}

#[test]
fn sighup_keeps_an_unchanged_connection_and_a_bad_file_changes_nothing() {
    // Each pool takes one connection, so mining would stop if a reload dropped it.
    let (first, second) = (pool_table(&start_pool("hello")), pool_table(&start_pool("hello")));
    let folder = Folder::new();
    let mut daemon = Daemon::start(&["-c", &folder.write("rig.toml", &first)]);
    daemon.wait_for_more_shares();
    let reload = |daemon: &mut Daemon, text: &str, answer: &str| {
        folder.write("rig.toml", text);
        daemon.process.signal("HUP");
        daemon.process.wait_for_line(answer)
    };
    let wait_for_states = |daemon: &Daemon, states: &[&str]| {
        eventually("the pools' states", || {
            let pools = daemon.status()["pools"].as_array()?.clone();
            pools.iter().map(|pool| &pool["state"]).eq(states).then_some(())
        });
        daemon.wait_for_more_shares();
    };

    let more = format!("{first}{second}algorithm = 'new'\n[algorithms.new]\nchain = 'luffa-256'");
    reload(&mut daemon, &more, "reloaded");
    wait_for_states(&daemon, &["mining", "standby"]);

    let refusal = reload(&mut daemon, &format!("{second}pasword = 'x'"), "reload refused");
    assert!(refusal.contains("rig.toml:5:1: unknown key `pasword`"), "{refusal}");
    reload(&mut daemon, "", "reload refused");
    wait_for_states(&daemon, &["mining", "standby"]);

    reload(&mut daemon, &more.replace(&first, "log.format = 'json'\n"), "log.format takes effect");
    wait_for_states(&daemon, &["mining"]);
    eventually("the new algorithm", || (daemon.status()["algorithm"] == "new").then_some(()));
}

#[test]
fn a_json_log_has_figures_and_its_file_can_be_rotated() {
    let folder = Folder::new();
    let log = "[log]\nformat = 'json'\nfile = 'rig.log'\nstatus_interval = 0.1";
    let config = folder.write("rig.toml", pool_table(&start_pool("\"quoted\"\nline")) + log);
    let mut daemon = Daemon::start(&["-c", &config]);
    daemon.wait_for_more_shares();
    fs::rename(folder.path("rig.log"), folder.path("old.log")).unwrap();
    daemon.process.signal("HUP");
    daemon.process.wait_for_line("reloaded");
    daemon.process.wait_for_line("H/s bsl | ");
    daemon.process.signal("TERM");
    daemon.process.wait();

    let [old, new] =
        ["old.log", "rig.log"].map(|name| fs::read_to_string(folder.path(name)).unwrap());
    assert_eq!(old + &new, daemon.process.stderr());
    let log = daemon.process.stderr();
    let lines: Vec<Value> = log.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let summary = lines.last().unwrap();
    assert!(new.contains("summary: "));
    assert!(summary["stats.accepted"].as_u64().unwrap() > 0, "{summary}");
    assert!(summary["stats.hashes_per_second"].as_f64().unwrap() > 0.0, "{summary}");
}

#[test]
fn the_built_in_pool_outlives_the_rotation_of_its_log() {
    let folder = Folder::new();
    let mut pool = BuiltInPool::start("127.0.0.1:0", &["--log-file", &folder.path("pool.log")]);
    eventually("the log", || fs::rename(folder.path("pool.log"), folder.path("old.log")).ok());
    pool.process.signal("HUP");
    pool.process.wait_for_line("reloaded");
    pool.process.signal("TERM");
    assert!(pool.process.wait().success());
    assert!(fs::read_to_string(folder.path("pool.log")).unwrap().contains("reloaded"));
}

#[test]
fn the_log_file_is_rotated_even_while_the_config_has_an_error() {
    let folder = Folder::new();
    let config = pool_table(&start_pool("hello")) + "[log]\nfile = 'rig.log'\n";
    let daemon = Daemon::start(&["-c", &folder.write("rig.toml", &config)]);
    folder.write("rig.toml", config + "oops");
    fs::rename(folder.path("rig.log"), folder.path("old.log")).unwrap();
    daemon.process.signal("HUP");
    eventually("the refusal in the new file", || {
        fs::read_to_string(folder.path("rig.log")).ok()?.contains("reload refused").then_some(())
    });
}

#[test]
fn a_log_file_that_cannot_be_opened_stops_neither_a_start_nor_a_reload() {
    let folder = Folder::new();
    let config = pool_table(&start_pool("hello")) + "[log]\nfile = 'late/rig.log'\n";
    let mut daemon = Daemon::start(&["-c", &folder.write("rig.toml", config)]);
    daemon.wait_for_more_shares();
    daemon.process.signal("HUP");
    daemon.process.wait_for_line("reloaded");
    assert!(daemon.process.stderr().contains("cannot write to the log file"));
    fs::create_dir(folder.path("late")).unwrap();
    daemon.process.signal("TERM");
    assert!(daemon.process.wait().success());
    assert!(fs::read_to_string(folder.path("late/rig.log")).unwrap().contains("summary: "));
}

#[test]
#[cfg(target_os = "linux")]
fn a_full_disk_gets_one_warning() {
    let folder = Folder::new();
    let config = pool_table(&start_pool("hello")) + "[log]\nfile = '/dev/full'";
    let mut daemon = Daemon::start(&["-c", &folder.write("rig.toml", config)]);
    daemon.wait_for_more_shares();
    daemon.process.signal("TERM");
    assert!(daemon.process.wait().success());
    assert_eq!(daemon.process.stderr().matches("cannot write to the log file").count(), 1);
}

#[test]
fn a_taken_port_is_a_status_that_the_units_restart() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let taken = taken.local_addr().unwrap().to_string();
    for flags in
        [&["nano", "--listen"][..], &["pool", "--listen"], &["-o", &start_pool("hello"), "--api"]]
    {
        let mut daemon = Process::spawn(hashloom(flags).args([&taken, "-d", "cpu", "-t", "1"]));
        assert_eq!(daemon.wait().code(), Some(5));
        assert!(daemon.stderr().contains("choose another"));
    }
}

#[test]
fn a_pool_cannot_forge_a_log_line_or_steer_the_terminal() {
    let daemon = Daemon::mining("me", "first\nERROR forged \u{1b}[2J last");
    daemon.process.wait_until("one line", |lines| {
        lines.iter().any(|line| line.contains("first") && line.contains("last")).then_some(())
    });
    assert!(!daemon.process.stderr().contains('\u{1b}'));
}

#[test]
fn systemd_hears_of_readiness_and_life_while_the_pool_is_down() {
    let folder = Folder::new();
    let socket = UnixDatagram::bind(folder.path("notify")).unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    let next = || {
        let mut message = [0; 4096];
        let length = socket.recv(&mut message).unwrap();
        String::from_utf8_lossy(&message[..length]).into_owned()
    };
    let mut command = Daemon::command(&["-o", &format!("127.0.0.1:{}", free_port()), "-u", "me"]);
    command.env("NOTIFY_SOCKET", folder.path("notify")).env("WATCHDOG_USEC", "600000");
    let mut daemon = Process::spawn(&mut command);
    assert_eq!(next(), "READY=1\n");
    for _ in 0..2 {
        let message = next();
        assert!(message.starts_with("WATCHDOG=1\nSTATUS=") && message.contains("no pool has work"));
    }
    daemon.signal("TERM");
    while next() != "STOPPING=1\n" {}
    assert!(daemon.wait().success());
}
