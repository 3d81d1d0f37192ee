//! `hashloom search`.

use super::{Ran, run};

const ANY: &str = "ffffffffffffffffffffffffffffffffffffffffffffffffffffffffffffffff";

fn search(algorithm: &str, header: &str, more: &str) -> Ran {
    let arguments = ["search", "-d", "cpu", "-a", algorithm, "--header", header];
    run(&arguments.into_iter().chain(more.split(' ')).collect::<Vec<_>>(), "")
}

fn field(ran: Ran, name: &str) -> Vec<String> {
    ran.json_lines().iter().map(|line| line[name].as_str().unwrap().to_owned()).collect()
}

#[test]
fn the_start_rounds_up_to_the_step_and_the_range_never_wraps() {
    let header = "00".repeat(80);
    let nonces = field(
        search("sia", &header, &format!("--target {ANY} --start 1 --count 2 --all")),
        "nonce",
    );
    assert_eq!(nonces, ["0x00000000000003f1", "0x00000000000007e2"]);
    let nonces = field(
        search("bsl", &header, &format!("--target {ANY} --start 0xFFFFFFFE --count 9 --all")),
        "nonce",
    );
    assert_eq!(nonces, ["0xfffffffe", "0xffffffff"]);
}

#[test]
fn rolling_carries_on_from_the_first_nonce_with_the_field_raised() {
    let header = format!("ff000000{}", "00".repeat(72));
    let headers = field(
        search(
            "sha256d",
            &header,
            &format!("--target {ANY} --start 0xffffffff --count 3 --roll 0 --all"),
        ),
        "header",
    );
    let ends: Vec<_> = headers.iter().map(|header| (&header[..8], &header[152..])).collect();
    assert_eq!(
        ends,
        [("ff000000", "ffffffff"), ("00010000", "00000000"), ("00010000", "01000000")]
    );
}

#[test]
fn the_lowest_hit_is_the_first_of_all_and_its_digest_is_that_of_its_header() {
    let header = "5a".repeat(80);
    let all = search("luffa", &header, "--bits 1f00ffff --count 400000 --all").json_lines();
    assert!(all.len() > 1);
    assert_eq!(search("doom", &header, "--bits 1f00ffff").json_lines(), all[..1]);
    let digest =
        hashloom::digest("luffa-512", &hex::decode(all[0]["header"].as_str().unwrap()).unwrap())
            .unwrap();
    assert_eq!(all[0]["digest"], hex::encode(digest));
}

#[test]
fn every_flag_takes_hex_as_people_paste_it() {
    let spellings: [fn(&str) -> String; 4] = [
        |plain| plain.into(),
        |plain| format!("\u{feff}0X{}", plain.to_uppercase()),
        |plain| format!(" 0x{}\u{a0}{}\t", &plain[..2], &plain[2..]),
        |plain| format!("{}:{}", &plain[..2], &plain[2..]),
    ];
    let results = spellings.map(|spell| {
        let [header, target, bits] = [&"5a".repeat(80), ANY, "207fffff"].map(spell);
        let search = |flag, goal| {
            run(&["search", "-d", "cpu", "--header", &header, flag, goal], "").results()
        };
        let hash = run(&["hash", "--chain", "sha256", "--hex"], header.clone()).results();
        [search("--target", &target), search("--bits", &bits), hash]
    });
    assert!(results.iter().all(|result| *result == results[0]), "{results:?}");
}

#[test]
fn no_hit_is_status_1_and_bad_input_status_2() {
    let header = "00".repeat(80);
    search("bsl", &header, "--target 0 --count 1000").assert_refused(1, "no nonce");
    search("bsl", &header, &format!("--target {ANY} --count 0")).assert_refused(1, "no nonce");
    search("bsl", "0011", "--target 0")
        .assert_refused(2, "80 bytes, or 76 without the nonce, not 2");
    search("bsl", "xy", "--target 0").assert_refused(2, "not hex");
    search("bsl", &header, "--target 0 --start 0x100000000").assert_refused(2, "does not fit");
    search("bsl", &header, "--target 0 --roll 73").assert_refused(2, "outside the nonce");
    search("bsl", &header, "--bits ff123456").assert_refused(2, "compact target");
    search("nano", &header[..80], &format!("--target {ANY}"))
        .assert_refused(2, "wider than the 8 bytes");
}

#[test]
fn the_log_names_the_algorithm_and_warns_of_likely_slips() {
    let log = |bits_in_header: &str, more: &str| {
        search("sha256d", &format!("{}{bits_in_header}", "00".repeat(72)), more).stderr
    };
    let fine = log("ffff001f", "--bits 1f00ffff");
    assert!(fine.contains("solving sha256d (sha256+sha256); a hit takes 65537 hashes"), "{fine}");
    assert!(!fine.contains("WARN"), "{fine}");
    assert!(log("ffff001d", "--bits 1f00ffff").contains("own bits are 1d00ffff\n"));
    assert!(log("1f00ffff", "--bits 1f00ffff").contains("lowest byte first"));
    let slim = log("ffff001d", "--bits 1d00ffff --count 1000");
    assert!(
        slim.contains("most unlikely: the chance in these 1000 nonces is 1 in 4295033"),
        "{slim}"
    );
}

#[test]
#[cfg(unix)]
fn an_interrupted_search_resumes_with_no_hit_lost() {
    use crate::support::{Process, hashloom};

    // The nonces run out at once, so it is stopped on a rolled header.
    let (header, goal) = ("00".repeat(80), "--bits 1e3fffff --roll 68");
    let flags = format!("search -d cpu -t 1 -a sha256d {goal} --all --start 0xfffffff0 --header");
    let mut process = Process::spawn(hashloom(&flags.split(' ').collect::<Vec<_>>()).arg(&header));
    process.wait_for_line("H/s, a hit takes");
    process
        .wait_until("a hit", |lines| lines.iter().any(|line| line.starts_with('{')).then_some(()));
    process.signal("INT");
    assert!(process.wait().success());
    let log = process.stderr();
    let words: Vec<&str> =
        log.split_once("to resume, use ").unwrap().1.split_whitespace().collect();
    let ["--start", start, "--header", rolled, ..] = words[..] else { panic!("{log}") };
    assert_eq!(&rolled[136..144], "01000000");
    // Every hit below that place has been printed, in order.
    let count = u64::from_str_radix(&start[2..], 16).unwrap();
    let below = search("sha256d", rolled, &format!("{goal} --all --count {count}")).stdout;
    assert!(count > 0 && process.stdout().starts_with(&below), "{log}");
}

#[test]
#[cfg(unix)]
fn a_signal_stops_a_search_whose_output_is_not_being_read() {
    use std::io::Read;
    use std::process::{Command, Stdio};

    use crate::support::{eventually, hashloom};

    let arguments = ["search", "-d", "cpu", "--all", "--target", ANY, "--header", &"00".repeat(80)];
    let mut child =
        hashloom(&arguments).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    child.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
    // Time for the pipe to fill.
    std::thread::sleep(std::time::Duration::from_millis(300));
    assert!(
        Command::new("sh")
            .args(["-c", &format!("kill {}", child.id())])
            .status()
            .unwrap()
            .success()
    );
    eventually("the search to end", || child.try_wait().unwrap());
    assert!(child.wait().unwrap().success());
}
