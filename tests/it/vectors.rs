//! Published digests and real proofs of work, through the program on each kind of device.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::support::shared;
use crate::tools::run;

fn rows(name: &str) -> Vec<Value> {
    let text = std::fs::read_to_string(shared(&format!("vectors/{name}.jsonl"))).unwrap();
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn text<'a>(row: &'a Value, field: &str) -> &'a str {
    row[field].as_str().unwrap()
}

/// Checks all the rows of every `stride`th chain.
fn assert_digests(device: &str, stride: usize) {
    let mut by_chain: BTreeMap<String, [String; 2]> = BTreeMap::new();
    let files =
        "sha256 blake2b blake2b-sizes luffa bls12-381-reduce chains more-stages family-stages";
    for row in files.split(' ').flat_map(rows) {
        let [inputs, outputs] = by_chain.entry(text(&row, "chain").into()).or_default();
        inputs.extend([text(&row, "input"), "\n"]);
        outputs.extend([text(&row, "output"), "\n"]);
    }
    assert!(by_chain.len() > 100);
    for (chain, [inputs, outputs]) in by_chain.into_iter().rev().step_by(stride) {
        assert!(
            run(&["hash", "-d", device, "--hex", "--chain", &chain], inputs).results() == outputs,
            "{chain}"
        );
    }
}

/// Checks the rows of every `stride`th built-in algorithm of the X11 family, as a batch and as searches.
fn assert_family(device: &str, stride: usize) {
    let rows = rows("family-algorithms");
    let by_name = Vec::from_iter(rows.chunk_by(|a, b| a["built_in"] == b["built_in"]));
    assert!(by_name.len() >= 20);
    for rows in by_name.into_iter().step_by(stride) {
        let name = text(&rows[0], "built_in");
        let headers: String = rows.iter().flat_map(|row| [text(row, "header"), "\n"]).collect();
        let digests = run(&["hash", "-d", device, "--hex", "--chain", name], headers).results();
        let expected = Vec::from_iter(rows.iter().map(|row| text(row, "digest")));
        assert_eq!(Vec::from_iter(digests.lines().map(|it| &it[..64])), expected, "{name}");

        // A target that the digest just meets pins the kernel's rank from one side, and the host
        // refuses any other nonce that the kernel ranks too well.
        let query = |row: &Value| {
            let [header, mut target] =
                ["header", "digest"].map(|it| hex::decode(text(row, it)).unwrap());
            target.reverse();
            let start = u32::from_le_bytes(header[76..].try_into().unwrap());
            let (header, target) = (&row["header"], hex::encode(target));
            format!("{}\n", json!({"header": header, "target": target, "start": start, "count": 1}))
        };
        let queries: String = rows.iter().map(query).collect();
        let hits = run(&["search", "-a", name, "-d", device, "--stdin"], queries).json_lines();
        assert_eq!(
            Vec::from_iter(hits.iter().map(|it| &text(it, "digest")[..64])),
            expected,
            "{name}"
        );
    }
}

/// About as many as a search is to print. One row's target is met by every 28th nonce.
const MOST_HITS: f64 = 5000.0;

fn chance_of_a_hit(row: &Value) -> f64 {
    let top = u64::from_str_radix(&text(row, "target")[..16], 16).unwrap();
    let winning = if row["compare"] == "ge" { !top } else { top };
    (winning as f64 + 1.0) / 2f64.powi(64)
}

/// Finds every `stride`th row's nonce, among the `window` nonces around it.
fn assert_proofs(device: &str, stride: usize, window: u64) {
    let folder = tempfile::tempdir().unwrap();
    let config = folder.path().join("pow.toml");
    let family = rows("family-pow");
    for row in [rows("pow"), rows("more-pow"), family.clone()].concat().iter().step_by(stride) {
        let mut header = hex::decode(text(row, "header")).unwrap();
        let [offset, bytes] =
            ["nonce_offset", "nonce_bytes"].map(|field| row[field].as_u64().unwrap() as usize);
        let nonce = header[offset..][..bytes]
            .iter()
            .rev()
            .fold(0, |nonce, &byte| nonce << 8 | u64::from(byte));
        header[offset..][..bytes].fill(0);
        let description = format!(
            "[algorithms.row]\nchain = {}\nheader_bytes = {}\nnonce_offset = {offset}\nnonce_bytes = {bytes}\ncompare_order = '{}'\naccept = '{}'",
            row.get("algo").unwrap_or(&row["built_in"]),
            header.len(),
            if row["order"] == "le" { "little" } else { "big" },
            if row["compare"] == "ge" { "at-least" } else { "at-most" },
        );
        std::fs::write(&config, description).unwrap();
        // The X11 family is a hundred times slower.
        let window = if family.contains(row) { window / 64 } else { window };
        let window = window.min((MOST_HITS / chance_of_a_hit(row)) as u64);
        let range = format!(
            "--start={} --count={window} --header={}",
            nonce.saturating_sub(window / 2),
            hex::encode(header)
        );
        let arguments = [
            "search",
            "-c",
            config.to_str().unwrap(),
            "-a",
            // A row that names a built-in algorithm checks that description too.
            row["built_in"].as_str().unwrap_or("row"),
            "-d",
            device,
            "--all",
            "--target",
            text(row, "target"),
        ];
        let hits = run(&arguments.into_iter().chain(range.split(' ')).collect::<Vec<_>>(), "")
            .json_lines();
        assert!(
            hits.iter().any(|hit| hit["header"] == row["header"]
                && text(hit, "digest").starts_with(text(row, "digest"))),
            "{}",
            row["name"]
        );
    }
}

#[test]
#[ignore = "needs the published vectors in HASHLOOM_SHARED"]
fn the_cpu_gives_every_digest_and_finds_every_proof() {
    assert_digests("cpu", 1);
    assert_proofs("cpu", 1, 100_001);
    assert_family("cpu", 1);
}

#[test]
#[ignore = "needs the published vectors in HASHLOOM_SHARED, and an OpenCL runtime"]
fn opencl_gives_a_spread_of_digests_and_proofs() {
    assert_digests("opencl:0", 13);
    assert_proofs("opencl:0", 4, 10_001);
    assert_family("opencl:0", 8);
}

#[test]
#[ignore = "needs the published vectors in HASHLOOM_SHARED, and an NVIDIA GPU"]
fn needs_gpu_cuda_gives_every_digest() {
    assert_digests("cuda:0", 1);
    assert_family("cuda:0", 1);
}

/// The window covers a 4-byte nonce's whole range, wherever it lies, unless the target is easy.
#[test]
#[ignore = "needs the published vectors in HASHLOOM_SHARED, and an NVIDIA GPU"]
fn needs_gpu_cuda_finds_every_proof() {
    assert_proofs("cuda:0", 1, 1 << 33);
}
