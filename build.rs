//! Stamps the commit, when there is one to read. Needs neither git nor a CUDA toolkit.

use std::path::Path;
use std::process::Command;

fn git(arguments: &[&str]) -> Option<String> {
    let output = Command::new("git").args(arguments).output().ok()?;
    let text = String::from_utf8(output.stdout).ok()?;
    output.status.success().then(|| text.trim().to_owned())
}

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    // Without this test, a copy inside someone else's repository would take their commit.
    let commit =
        Path::new(".git").exists().then(|| git(&["rev-parse", "--short=10", "HEAD"])).flatten();
    let version = env!("CARGO_PKG_VERSION");
    match commit {
        Some(commit) => {
            if let Some(log) =
                git(&["rev-parse", "--git-path", "logs/HEAD"]).filter(|log| Path::new(log).exists())
            {
                println!("cargo::rerun-if-changed={log}");
            }
            println!("cargo::rustc-env=HASHLOOM_VERSION={version} ({commit})");
        }
        None => println!("cargo::rustc-env=HASHLOOM_VERSION={version}"),
    }
}
