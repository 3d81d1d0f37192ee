//! What the program asks of NVIDIA's driver, seen through a stand-in for it.

use std::process::Command;

use tempfile::TempDir;

use crate::support::{BuiltInPool, Folder, Process, hashloom, repository};

/// A folder for `LD_LIBRARY_PATH`.
pub(crate) fn build_stand_in(defines: &[&str]) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    let mut compiler = Command::new("cc");
    compiler
        .args(defines)
        .args(["-Wall", "-Wextra", "-Werror", "-shared", "-fPIC", "-o"])
        .arg(folder.path().join("libcuda.so"));
    assert!(compiler.arg(repository("tests/it/tools/driver.c")).status().unwrap().success());
    folder
}

/// The exit status, and both streams together.
fn on_the_stand_in(defines: &[&str], arguments: &[&str]) -> (i32, String) {
    let folder = build_stand_in(defines);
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

#[test]
fn the_daemon_asks_for_a_queue_for_each_stream_unless_the_user_has_chosen() {
    let folder = build_stand_in(&[]);
    for (command, chosen, queues) in
        [("demo", None, "5"), ("demo", Some("12"), "12"), ("bench", None, "not set")]
    {
        let (mut command, name) = (hashloom(&[command, "-d", "0"]), "CUDA_DEVICE_MAX_CONNECTIONS");
        command.env("LD_LIBRARY_PATH", folder.path()).env_remove(name);
        let mut process = Process::spawn(command.envs(chosen.map(|value| (name, value))));
        let line = process.wait_for_line("the number of queues");
        assert_eq!(line, format!("the number of queues is {queues}"));
    }
}

#[test]
fn cards_compile_one_at_a_time_and_a_pass_that_repeats_only_once() {
    let folder = build_stand_in(&["-DCOMPILES", "-DDEAD", "-DSLOW"]);
    for (chain, cards, passes) in [("sha256", "0,1", 2), (&["tiger"; 5].join("+"), "0", 3)] {
        let mut demo = hashloom(&["demo", "-a", chain, "-d", cards, "--log-level", "debug"]);
        let mut daemon = Process::spawn(demo.env("LD_LIBRARY_PATH", folder.path()));
        cards.split(',').for_each(|_| drop(daemon.wait_for_line(": compiled")));
        let log = daemon.stderr();
        assert_eq!(log.matches("asked for .target").count(), passes, "{log}");
        assert!(cards == "0" || !log.contains("2 at work"), "{log}");
    }
}

/// cudarc panics when it lacks a function.
#[test]
fn a_panic_on_any_thread_stops_the_daemon_in_good_order_with_status_5() {
    let (status, output) = mine_on_the_stand_in(&["-DCOMPILES"]);
    assert!(status == 5 && output.contains("panicked") && output.contains("summary"), "{output}");
}

/// Has the stand-in's card hash several pieces of each of several lengths. Returns the right digests
/// too.
fn hash_on_the_stand_in(define: &str) -> (i32, String, String) {
    let (mut random, folder) = (fastrand::Rng::with_seed(1), Folder::new());
    let (mut lines, mut digests) = (String::new(), String::new());
    for length in [5, 0, 1021, 5, 64, 5, 5, 5, 5, 5, 5, 5, 5, 5, 5, 5, 5, 5, 5, 5].repeat(2100) {
        let mut message = vec![0; length];
        random.fill(&mut message);
        lines += &(hex::encode(&message) + "\n");
        digests += &(hex::encode(hashloom::digest("blake3", &message).unwrap()) + "\n");
    }
    let arguments = ["hash", "-d", "0", "--chain", "blake3", "--hex", &folder.write("hex", lines)];
    let (status, output) = on_the_stand_in(&["-DCOMPILES", "-DHASHES", define], &arguments);
    (status, output, digests)
}

#[test]
fn pieces_go_through_pinned_memory_and_come_back_in_order() {
    let (status, output, digests) = hash_on_the_stand_in("-DFAILS_AT=0");
    assert!(status == 0 && output.starts_with(&digests), "{status}: {output:.500}");
}

#[test]
fn a_fault_or_a_wrong_digest_in_mid_batch_is_an_error_and_no_digest_is_printed() {
    for (define, words) in [
        ("-DFAILS_AT=3", "CUDA error 999 in cuLaunchKernel: own words"),
        ("-DSPOILS_AT=4", "the GPU's digest differs from the host's"),
    ] {
        let (status, output, digests) = hash_on_the_stand_in(define);
        assert!(status == 4 && output.contains(words), "{status}: {output:.500}");
        assert!(!output.contains(&digests[..64]));
    }
}

#[test]
fn calls_share_one_compile_and_a_bounded_number_of_streams() {
    const MOST_STREAMS: usize = 16 + 3; // for batches, and for searches
    let arguments = ["bench", "-d", "0", "-a", "blake3", "--batch=999", "--seconds=0.5", "--json"];
    let (status, output) = on_the_stand_in(&["-DCOMPILES", "-DHASHES"], &arguments);
    assert_eq!((status, output.matches("asked for").count()), (0, 1), "{output}");
    assert!(output.matches("made a stream").count() <= MOST_STREAMS, "{output}");
    let line: serde_json::Value = serde_json::from_str(output.lines().next().unwrap()).unwrap();
    assert_eq!(line["message_bytes"], 999);
    for field in ["hashes_per_second", "copied_messages_per_second", "hash_batch_per_second"] {
        assert!(line[field].as_f64().unwrap() > 0.0, "{line}");
    }
}
