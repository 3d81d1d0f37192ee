//! The commands that need no work source.

mod assembly;
#[cfg(target_os = "linux")]
pub(crate) mod driver;
mod genesis;
mod hash;
mod portable_c;
mod scripts;
mod search;

use std::io::Write;
use std::process::Stdio;

use serde_json::Value;

use crate::support::hashloom;

pub(crate) struct Ran {
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

pub(crate) fn run(arguments: &[&str], input: impl Into<Vec<u8>>) -> Ran {
    let mut child = hashloom(arguments)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let (mut stdin, input) = (child.stdin.take().unwrap(), input.into());
    std::thread::spawn(move || stdin.write_all(&input));
    let output = child.wait_with_output().unwrap();
    let [stdout, stderr] =
        [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    Ran { status: output.status.code().unwrap(), stdout, stderr }
}

impl Ran {
    #[track_caller]
    pub(crate) fn results(self) -> String {
        assert_eq!(self.status, 0, "{}{}", self.stdout, self.stderr);
        self.stdout
    }

    #[track_caller]
    pub(crate) fn json_lines(self) -> Vec<Value> {
        self.results().lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    #[track_caller]
    fn assert_refused(self, status: i32, cause: &str) {
        assert!(
            self.status == status && self.stderr.contains(cause),
            "{}: {}",
            self.status,
            self.stderr
        );
    }
}

pub(crate) fn built_in_names() -> Vec<String> {
    let listed: Vec<serde_json::Value> =
        serde_json::from_str(&run(&["algorithms", "--json"], "").results()).unwrap();
    listed.iter().map(|algorithm| algorithm["name"].as_str().unwrap().into()).collect()
}

#[test]
fn bench_prints_a_json_line_for_each_algorithm() {
    let lines =
        run(&["bench", "-d", "cpu", "-t", "1", "--seconds", "0.05", "--json"], "").json_lines();
    let names: Vec<&str> = lines.iter().map(|line| line["algorithm"].as_str().unwrap()).collect();
    assert_eq!(names, built_in_names());
    assert!(
        lines.iter().all(
            |line| line["hashes_per_second"].as_f64().unwrap() > 0.0 && line["watts"].is_null()
        )
    );
}

#[test]
fn the_cpu_is_listed_and_passes_its_self_test() {
    let devices = run(&["devices", "-d", "cpu", "-t", "3"], "").results();
    assert!(devices.lines().any(|line| line.starts_with("cpu       yes  3 threads")), "{devices}");
    let report = run(&["selftest", "-d", "cpu"], "").results();
    assert!(report.ends_with(" passed, 0 failed\n"), "{report}");
    assert!(
        built_in_names().iter().all(|name| report.contains(&format!("ok      search {name}\n")))
    );
}

#[test]
fn a_missing_device_or_algorithm_is_named() {
    run(&["bench", "-d", "cuda:99"], "").assert_refused(2, "there is no device cuda:99");
    run(&["emit", "-a", "scrypt"], "").assert_refused(2, "use one of blake2b, ");
    run(&["emit", "--arch", "hopper"], "").assert_refused(2, "such as sm_90");
}

#[test]
#[ignore = "needs an OpenCL runtime"]
fn opencl_passes_its_self_test() {
    let report = run(&["selftest", "-d", "opencl:0"], "").results();
    assert!(report.ends_with(" passed, 0 failed\n"), "{report}");
    assert!(["search bsl", "every stage", "batch "].iter().all(|check| report.contains(check)));
}

#[test]
#[ignore = "needs an OpenCL runtime"]
fn tuning_fills_the_cache_that_later_runs_read() {
    let cache = tempfile::tempdir().unwrap();
    let run = |command: &str| {
        let arguments =
            [command, "-d", "opencl:0", "-a", "nano", "--seconds", "0.05", "--log-level", "debug"];
        let output = hashloom(&arguments).env("XDG_CACHE_HOME", cache.path()).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stderr).unwrap()
    };
    assert!(!run("bench").contains("using the tuned"));
    run("tune");
    assert!(run("bench").contains("using the tuned"));
}
