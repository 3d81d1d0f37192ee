//! The files in `deploy/`, with the programs that read them.

use std::fs;
use std::process::Command;

use serde_json::Value;

use super::{Daemon, request};
use crate::support::{Folder, Process, eventually, free_port, hashloom, repository};

const UNITS: [&str; 3] = ["hashloom.service", "hashloom-nano.service", "hashloom-pool.service"];

fn deployed(name: &str) -> String {
    fs::read_to_string(repository("deploy").join(name)).unwrap()
}

#[track_caller]
fn assert_passes(command: &mut Command) -> Process {
    let mut process = Process::spawn(command);
    assert!(process.wait().success());
    process
}

#[test]
#[ignore = "needs prometheus"]
fn prometheus_scrapes_the_daemon_and_answers_a_query_for_its_rate() {
    let (daemon, folder) = (Daemon::mining("me", "hello"), Folder::new());
    folder.write("alerts.yml", deployed("alerts.yml"));
    let config = format!(
        "global: {{ scrape_interval: 1s }}\nrule_files: [alerts.yml]\n\
         scrape_configs: [{{ job_name: hashloom, static_configs: [{{ targets: ['{}'] }}] }}]",
        daemon.api
    );
    let address = format!("127.0.0.1:{}", free_port());
    let _prometheus = Process::spawn(Command::new("prometheus").args([
        format!("--config.file={}", folder.write("prometheus.yml", config)),
        format!("--storage.tsdb.path={}", folder.path("data")),
        format!("--web.listen-address={address}"),
    ]));
    for query in ["hashloom_hashes_per_second", "rate(hashloom_device_hashes_total[10s])"] {
        eventually(query, || {
            let (_, body) = request(&address, "GET", &format!("/api/v1/query?query={query}"), "")?;
            let answer: Value = serde_json::from_str(&body).ok()?;
            let rate: f64 = answer["data"]["result"][0]["value"][1].as_str()?.parse().ok()?;
            (rate > 0.0).then_some(())
        });
    }

    let pool = Daemon::start(&["pool", "--listen", "127.0.0.1:0"]);
    let rig = Daemon::start(&["-o", pool.status()["listen"].as_str().unwrap(), "-u", "me"]);
    rig.wait_for_more_shares();
    for process in [daemon, pool] {
        let metrics = fs::File::open(folder.write("metrics", process.get("/metrics").1)).unwrap();
        let lint = Command::new("promtool").args(["check", "metrics"]).stdin(metrics).output();
        assert!(lint.as_ref().unwrap().status.success(), "{lint:?}");
    }
}

#[test]
#[ignore = "needs promtool"]
fn promtool_accepts_the_rules_and_they_fire() {
    let rules = repository("deploy/alerts.yml");
    assert_passes(Command::new("promtool").args(["check", "rules"]).arg(rules));
    let cases = repository("tests/it/service/alert_cases.yml");
    assert_passes(Command::new("promtool").args(["test", "rules"]).arg(cases));
}

#[test]
#[ignore = "needs systemd-analyze"]
fn systemd_accepts_the_units() {
    let folder = Folder::new();
    for name in UNITS {
        // It wants the program to exist.
        let unit =
            deployed(name).replace("/usr/local/bin/hashloom", env!("CARGO_BIN_EXE_hashloom"));
        let arguments = ["verify", "--recursive-errors=no", "--man=no", &folder.write(name, unit)];
        let process = assert_passes(Command::new("systemd-analyze").args(arguments));
        assert!(!process.stderr().contains(name), "{}", process.stderr());
    }
}

#[test]
fn the_units_and_the_daemon_set_give_flags_and_settings_that_exist() {
    for unit in UNITS.map(deployed) {
        let command = unit.lines().find(|line| line.starts_with("ExecStart=")).unwrap();
        let arguments: Vec<&str> = command.split(' ').skip(1).collect();
        assert_passes(hashloom(&arguments).arg("--help"));
        assert!(unit.contains("\nRestartPreventExitStatus=2\n"));
        assert_eq!(unit.contains("nvidia* rwm\n"), command.contains("-d gpu"));
        // For Ubuntu 18.04's systemd 237.
        assert!(unit.contains("\nSystemCallFilter=~") && unit.contains("_DIRECTORY=/var/"));
    }
    let (manifest, folder) = (deployed("daemonset.yaml"), Folder::new());
    let config = manifest.split_once("config.toml: |").unwrap().1.split_once("---").unwrap().0;
    let flags = manifest.lines().filter_map(|line| line.trim().strip_prefix("- "));
    let flags = flags.filter(|flag| flag.starts_with("--") && !flag.starts_with("--config"));
    let mut check = hashloom(&["check", "-c", &folder.write("config.toml", config)]);
    let shown =
        assert_passes(check.args(flags).env("HASHLOOM_HOSTNAME", "gpu1.example.com")).stdout();
    assert!(manifest.contains("- name: HASHLOOM_HOSTNAME\n"));
    // dcrpool refuses a login with two dots.
    assert!(shown.contains("exit_on_fatal_fault = true") && shown.contains("\"wallet.gpu1\""));
}

/// Its root is read-only, so a folder without a volume could not be written.
#[test]
fn the_daemon_set_mounts_the_folders_that_the_image_names() {
    let (image, manifest) = (deployed("Containerfile"), deployed("daemonset.yaml"));
    for variable in ["STATE_DIRECTORY=", "CACHE_DIRECTORY="] {
        let folder = image.split_whitespace().find_map(|word| word.strip_prefix(variable)).unwrap();
        assert!(manifest.contains(&format!("mountPath: {folder} }}")), "{folder}");
    }
}
