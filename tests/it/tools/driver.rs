//! What the program asks of NVIDIA's driver, seen through a stand-in for it.

use std::process::Command;

use crate::support::{hashloom, repository};

/// The exit status, and both streams together.
fn on_the_stand_in(arguments: &[&str]) -> (i32, String) {
    let folder = tempfile::tempdir().unwrap();
    let mut compiler = Command::new("cc");
    compiler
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
    for (name, card) in
        [("0", 1), ("1", 0), ("0a:00.0", 0), ("GPU-02020202-0202-0202-0202-020202020202", 1)]
    {
        let (_, output) = on_the_stand_in(&["bench", "-a", "nano", "-d", name]);
        assert!(
            output.contains(&format!("card-{card} has flags {BLOCKING_SYNC}\n")),
            "{name}: {output}"
        );
    }
}

#[test]
fn an_unknown_chip_gets_old_ptx_and_a_refusal_names_both_versions() {
    let (status, output) = on_the_stand_in(&["bench", "-a", "nano", "-d", "0"]);
    assert_eq!(status, 4, "{output}");
    assert!(
        output.contains("asked for .target sm_75") && output.contains("PTX 6.3 on CUDA 11.2"),
        "{output}"
    );
}
