//! The commands that a script drives, a line at a time or as JSON.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Stdio};
use std::sync::mpsc::{self, Receiver};

use serde_json::{Value, json};

use super::run;
use crate::support::{Folder, PATIENCE, hashloom};

const SEARCH: [&str; 8] = ["search", "-a", "sha256d", "-d", "cpu", "-t", "3", "--stdin"];

/// A program whose input stays open while its answers are read.
struct Dialogue {
    child: Child,
    answers: Receiver<String>,
}

impl Dialogue {
    fn start(arguments: &[&str]) -> Self {
        let mut child =
            hashloom(arguments).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let (lines, (sender, answers)) =
            (BufReader::new(child.stdout.take().unwrap()).lines(), mpsc::channel());
        std::thread::spawn(move || lines.map_while(Result::ok).try_for_each(|it| sender.send(it)));
        Self { child, answers }
    }

    fn ask(&mut self, text: impl AsRef<[u8]>) -> String {
        self.child.stdin.as_mut().unwrap().write_all(text.as_ref()).unwrap();
        self.answers.recv_timeout(PATIENCE).expect("an answer")
    }

    fn ask_json(&mut self, line: impl AsRef<[u8]>) -> Value {
        serde_json::from_str(&self.ask([line.as_ref(), b"\n"].concat())).unwrap()
    }

    fn finish(mut self) {
        assert!(self.child.wait().unwrap().success());
        assert_eq!(self.answers.iter().count(), 0);
    }
}

/// The lowest nonce from `start` whose sha256d has `zeros` leading zero bits, by rust-bitcoin.
fn lowest_nonce(header: &[u8; 76], start: u32, zeros: u32) -> u32 {
    use bitcoin::hashes::{Hash, sha256d};
    let wins = |nonce: &u32| {
        let digest = sha256d::Hash::hash(&[&header[..], &nonce.to_le_bytes()].concat());
        u16::from_le_bytes([digest[30], digest[31]]).leading_zeros() >= zeros
    };
    (start..).find(wins).unwrap()
}

/// Easy targets leave many later hits behind, which the next line must not be given.
#[test]
fn each_line_gets_its_own_lowest_hit() {
    let (mut search, mut random) = (Dialogue::start(&SEARCH), fastrand::Rng::with_seed(1));
    for id in 0..60 {
        let header: [u8; 76] = std::array::from_fn(|_| random.u8(..));
        let (start, zeros) = (random.u32(..1000), random.u32(..10));
        let target = format!("{:04x}{}", u16::MAX >> zeros, "f".repeat(60));
        let request =
            json!({"id": id, "header": hex::encode(header), "target": target, "start": start});
        let reply = search.ask_json(request.to_string());
        let nonce = lowest_nonce(&header, start, zeros);
        assert_eq!((&reply["id"], &reply["nonce"]), (&json!(id), &json!(format!("{nonce:#010x}"))));
        assert_eq!(reply["header"], hex::encode([&header[..], &nonce.to_le_bytes()].concat()));
    }
    search.finish();
}

#[test]
fn a_bad_line_gets_an_error_and_the_next_is_still_served() {
    let (mut search, header) = (Dialogue::start(&SEARCH), "00".repeat(76));
    let with = |members: &str| format!(r#"{{"id": "a", "header": "{header}", {members}}}"#);
    for (line, has_id, cause) in [
        (b"header".to_vec(), false, "expected a JSON object"),
        (b"[]".to_vec(), false, "expected a JSON object"),
        (b"{\"id\": \"\xff\"}".to_vec(), false, "expected a JSON object"),
        (vec![b'{'; 700_000], false, "64 KiB"),
        (br#"{"id": "a", "bits": "207fffff"}"#.to_vec(), true, "header is missing"),
        (br#"{"id": "a", "header": "00", "bits": "207fffff"}"#.to_vec(), true, "80 bytes"),
        (with(r#""start": 1"#).into(), true, "one of target and bits"),
        (with(r#""bits": 17034219"#).into(), true, "bits: expected hex in quotes"),
        (with(r#""target": "0g""#).into(), true, "target: "),
        (with(r#""bits": "207fffff", "cuont": 1"#).into(), true, "cuont"),
        (with(r#""bits": "207fffff", "count": -1"#).into(), true, "count: "),
        (with(r#""bits": "207fffff", "start": 4294967296"#).into(), true, "does not fit"),
    ] {
        let reply = search.ask_json(line);
        assert!(reply["error"].as_str().unwrap().contains(cause), "{reply}");
        assert_eq!(reply["id"], if has_id { json!("a") } else { Value::Null });
        let next = search.ask_json(with(r#""target": "0", "start": "0x10", "count": 100"#));
        assert_eq!(next, json!({"id": "a", "nonce": null}));
    }
    search.finish();
}

#[test]
fn requests_in_a_file_as_people_save_it_mean_the_same() {
    let id = "123456789012345678901234567890";
    let line = format!(r#"{{"id":{id},"header":"{}","bits":"2000ffff"}}"#, "00".repeat(80));
    let clean = run(&SEARCH, format!("{line}\n{line}\n")).results();
    assert_eq!(clean.matches(&format!(r#"{{"id":{id},"nonce":"0x"#)).count(), 2, "{clean}");
    assert_eq!(run(&SEARCH, format!("\u{feff}{line}\r\n\r\n{line}")).results(), clean);
    run(&[&SEARCH[..], &["--all"]].concat(), "").assert_refused(2, "cannot be used with");
}

#[test]
fn hex_lines_are_answered_while_the_input_is_open() {
    let digest = |message: &[u8]| hex::encode(hashloom::digest("sha256", message).unwrap());
    let mut hash = Dialogue::start(&["hash", "--chain", "sha256", "--hex"]);
    assert_eq!(hash.ask("616263\n"), digest(b"abc"));
    // Half of the next line has come too.
    assert_eq!(hash.ask("\n61"), digest(b""));
    assert_eq!(hash.ask("62\r\n"), digest(b"ab"));
    hash.finish();
}

#[test]
fn the_lists_come_as_one_json_array() {
    let list = |arguments: &[&str]| {
        let [array] = run(arguments, "").json_lines().try_into().unwrap();
        array.as_array().unwrap().clone()
    };
    let devices = list(&["devices", "-d", "cpu", "--json"]);
    let used = Vec::from_iter(devices.iter().filter(|device| device["used"] == true));
    assert!(used.len() == 1 && used[0]["id"] == "cpu" && used[0]["pci"].is_null(), "{devices:?}");
    let algorithms = list(&["algorithms", "--json"]);
    let tari = algorithms.iter().find(|it| it["name"] == "sha3x").unwrap();
    let keys = ["aliases", "dialect", "network", "header_bytes"].map(|key| tari[key].clone());
    assert_eq!(keys, [json!(["tari"]), json!("tari"), json!("Tari"), json!(41)]);
    let keyed = list(&["algorithms", "-a", "blake2b-256(key=5ec2e7)", "--json"]);
    assert!(keyed.len() == 1 && !keyed[0].to_string().contains("5ec2e7"), "{keyed:?}");
}

#[test]
fn bench_follows_the_files_algorithm() {
    let folder = Folder::new();
    folder.write("rig.toml", "algorithm = 'luffa'");
    let file = folder.path("rig.toml");
    let lines = run(&["bench", "-c", &file, "-d", "cpu", "--seconds=0.01", "--json"], "");
    assert_eq!(Vec::from_iter(lines.json_lines().iter().map(|it| &it["algorithm"])), ["luffa"]);
}
