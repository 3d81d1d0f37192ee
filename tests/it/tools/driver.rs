//! What the program asks of NVIDIA's driver, seen through a stand-in for it.

use std::process::Command;

use crate::support::{BuiltInPool, Folder, hashloom, repository};

/// The exit status, and both streams together.
fn on_the_stand_in(defines: &[&str], arguments: &[&str]) -> (i32, String) {
    let folder = tempfile::tempdir().unwrap();
    let mut compiler = Command::new("cc");
    compiler
        .args(defines)
        .args(["-Wall", "-Wextra", "-Werror", "-shared", "-fPIC", "-o"])
        .arg(folder.path().join("libcuda.so"));
    assert!(compiler.arg(repository("tests/it/tools/driver.c")).status().unwrap().success());
    let output = hashloom(arguments).env("LD_LIBRARY_PATH", folder.path()).output().unwrap();
    (
        output.status.code().unwrap(),
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap(),
    )
}

#[test]
fn cards_are_numbered_in_pci_order_and_told_to_wait_without_spinning() {
    const BLOCKING_SYNC: u32 = 4;
    for (name, card) in [
        ("0", 1),
        ("1", 0),
        ("0a:00.0", 0),
        ("GPU-02020202-0202-0202-0202-020202020202", 1),
        ("MIG-11111111-1111-1111-1111-111111111111", 0),
    ] {
        let (_, output) = on_the_stand_in(&[], &["bench", "-a", "nano", "-d", name]);
        assert!(
            output.contains(&format!("card-{card} has flags {BLOCKING_SYNC}\n")),
            "{name}: {output}"
        );
    }
}

#[test]
fn an_unknown_chip_gets_old_ptx_and_a_refusal_names_both_versions() {
    let (status, output) = on_the_stand_in(&[], &["bench", "-a", "nano", "-d", "0"]);
    assert_eq!(status, 4, "{output}");
    assert!(
        output.contains("asked for .target sm_75") && output.contains("PTX 6.3 on CUDA 11.2"),
        "{output}"
    );
}

#[test]
fn a_chip_that_is_too_old_is_not_chosen_and_says_why_if_it_is_named() {
    let why = "its compute capability is 3.0, and 5.0 (Maxwell) or later is needed";
    let (status, output) = on_the_stand_in(&["-DMAJOR=3"], &["devices"]);
    assert!(status == 0 && output.contains("cuda:0    no") && output.contains(why), "{output}");
    let (status, output) = on_the_stand_in(&["-DMAJOR=3"], &["bench", "-d", "0"]);
    assert!(status == 4 && output.contains(why), "{output}");
}

fn mine_on_the_stand_in(defines: &[&str]) -> (i32, String) {
    let (pool, folder) = (BuiltInPool::start("stratum+tcp://127.0.0.1:0", &[]), Folder::new());
    let config = folder.write("rig.toml", "watchdog.retry_after = 0.01");
    let flags = ["-c", &config, "-o", &pool.url, "-u", "me", "-d", "0", "--time-limit", "100"];
    on_the_stand_in(defines, &flags)
}

#[test]
fn a_dead_context_ends_the_daemon_with_the_drivers_own_words() {
    let (status, output) = mine_on_the_stand_in(&["-DCOMPILES", "-DDEAD"]);
    let words = "CUDA error 999 in cuLaunchKernel: own words; that is 3 errors in a row";
    assert!(status == 4 && output.contains(words), "{output}");
}

/// cudarc panics when it lacks a function.
#[test]
fn a_panic_on_any_thread_stops_the_daemon_in_good_order_with_status_5() {
    let (status, output) = mine_on_the_stand_in(&["-DCOMPILES"]);
    assert!(status == 5 && output.contains("panicked") && output.contains("summary"), "{output}");
}
