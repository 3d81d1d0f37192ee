//! The worst that nodes can do within their limit of 32 MiB, to a daemon that has 256 MiB.
#![cfg(target_os = "linux")]

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};

use super::http::serve;
use crate::limits::pools::{CONNECTED, WorstPools};
use crate::limits::{assert_peak_is_within_limit, capped, repeated_within};
use crate::support::{Folder, Process, device, hashloom, measured_algorithm};

const LIMIT: usize = 32 << 20;
const ACCEPTED: &str = "200 OK\r\n\r\n{\"result\":null}";
const REJECTED: &str = "200 OK\r\n\r\n{\"result\":\"bad-txns\"}";
const FORBIDDEN: &str = "403 Forbidden\r\n\r\n";
const UNDELIVERED: &str = "could not be delivered";

/// The end of a template, in which `unit` is repeated until the reply is at the limit.
fn filled(before: &str, unit: &str, after: &str) -> String {
    repeated_within(LIMIT - 256, before, unit, after)
}

fn one_transaction() -> String {
    filled(&format!(r#""transactions":[{{"hash":"{:064}","data":""#, 1), "00", r#""}]"#)
}

/// The URL of a node whose tip moves with each block that it is sent. It gives no lengths, so the
/// miner has to count as it reads. Its target is so easy that even a CPU finds spares. It is silent
/// until it has `template_end`.
fn node(template_end: Arc<OnceLock<String>>, verdict: &'static str) -> String {
    let blocks = Arc::new(AtomicUsize::new(0));
    let port = serve(move |mut stream| {
        let (mut reader, mut head, mut start) =
            (BufReader::new(&stream), String::new(), String::new());
        while reader.read_line(&mut head).ok()? > 2 {}
        let length = head.lines().find_map(|line| line.strip_prefix("content-length: "))?;
        let mut body = reader.take(length.parse().ok()?);
        body.by_ref().take(64).read_to_string(&mut start).ok()?;
        io::copy(&mut body, &mut io::sink()).ok()?;
        if start.contains("submitblock") {
            blocks.fetch_add(1, Ordering::Relaxed);
            return write!(stream, "HTTP/1.0 {verdict}").ok();
        }
        let template_end = template_end.wait();
        let height = blocks.load(Ordering::Relaxed) + 1;
        let tip = format!(r#""{height:064x}""#);
        stream.write_all(b"HTTP/1.0 200 OK\r\n\r\n{\"result\":").ok()?;
        if start.contains("getbestblockhash") {
            return write!(stream, "{tip}}}").ok();
        }
        let fixed = r#""version":1,"curtime":1,"bits":"1e7fffff","coinbasevalue":1"#;
        write!(
            stream,
            r#"{{"previousblockhash":{tip},"height":{height},{fixed},{template_end}}}}}"#
        )
        .ok()
    });
    format!("http://127.0.0.1:{port}")
}

fn mine_on(template_end: String, verdict: &'static str, keys: &str) -> (Process, Folder) {
    let folder = Folder::new();
    (capped(&miner_on(&folder, template_end, verdict, keys)), folder)
}

fn miner_on(folder: &Folder, template_end: String, verdict: &'static str, keys: &str) -> Command {
    let keys = format!("coinbase_script = '51'\nreply_timeout = 120\n{keys}");
    folder.miner(measured_algorithm(), &node(Arc::new(template_end.into()), verdict), &keys)
}

/// The path of a log file that takes no more once its buffer is full, while the file is open.
fn stalled_log(folder: &Folder) -> (String, File) {
    let path = folder.path("stalled.log");
    assert!(Command::new("mkfifo").arg(&path).status().unwrap().success());
    let never_read = File::options().read(true).write(true).open(&path).unwrap();
    (path, never_read)
}

fn assert_logs(mut miner: Process, words: &str, times: usize) {
    // Custody fills up first, and each wait should be for one block only.
    if words == UNDELIVERED {
        (0..2).for_each(|_| drop(miner.wait_for_line("has not taken block")));
    }
    (0..times).for_each(|_| drop(miner.wait_for_line(words)));
    assert_peak_is_within_limit(&miner, &format!("one node, {words}"));
}

/// Nodes that each send the largest template, take no block, and so are all offered every one.
/// Nothing can be saved, so the blocks go to the log too, whose file has stalled.
#[test]
#[ignore = "takes a while, since a debug build is slow to read hex"]
fn many_nodes_with_the_largest_blocks_fit_in_memory_beside_the_worst_pools() {
    const NODES: usize = 4;
    let (folder, pools) = (Folder::new(), WorstPools::new(1000 - NODES));
    let template_end = Arc::<OnceLock<String>>::default();
    let table = |_| {
        let keys = "coinbase_script = '51'\nreply_timeout = 600\nstate_dir = 'many.toml'";
        format!("[[pool]]\nurl = '{}'\nuser = 'u'\n{keys}\n", node(template_end.clone(), FORBIDDEN))
    };
    let config =
        folder.write("many.toml", String::from_iter((0..NODES).map(table)) + &pools.tables("ws"));
    let (log, _never_read) = stalled_log(&folder);
    // Not capped, since each of its threads would count with all of its stack.
    let mut miner = Process::spawn(&mut hashloom(&[
        "-a",
        measured_algorithm(),
        "-d",
        device(),
        "-t",
        "1",
        "-c",
        &config,
        "--log-file",
        &log,
    ]));
    let _open = pools.serve("ws", CONNECTED - NODES, &miner);
    assert_peak_is_within_limit(&miner, "996 pools on WebSocket");
    template_end.set(one_transaction()).unwrap();
    (0..CONNECTED).for_each(|_| drop(miner.wait_for_line("is up")));
    // Three blocks, which is more than custody holds.
    for count in 1..=3 * 63 {
        miner.wait_until("a block's hex", |lines| {
            let is_continued =
                |line: &&String| line.len() > 1 << 19 && line[..80].contains("continued");
            (lines.iter().filter(is_continued).count() >= count).then_some(())
        });
    }
    assert_peak_is_within_limit(&miner, "4 nodes and 996 pools");
    assert!(!miner.stderr().contains("is down"));
}

#[test]
#[ignore = "takes a while, since a debug build is slow to read hex"]
fn the_largest_blocks_are_accepted_refused_and_rejected() {
    for (verdict, words, times) in [
        (ACCEPTED, "accepted block", 2),
        (FORBIDDEN, UNDELIVERED, 2),
        (REJECTED, "rejected block", 3),
    ] {
        let (miner, _folder) = mine_on(one_transaction(), verdict, "state_dir = '.'");
        assert_logs(miner, words, times);
    }
}

#[test]
#[ignore = "takes a while, since a debug build is slow to read hex"]
fn the_largest_blocks_go_to_the_log_where_nothing_can_be_saved() {
    let folder = Folder::new();
    let (log, _never_read) = stalled_log(&folder);
    let mut command = miner_on(&folder, one_transaction(), FORBIDDEN, "state_dir = 'miner.toml'");
    assert_logs(capped(command.args(["--log-file", &log])), UNDELIVERED, 2);
}

#[test]
#[ignore = "takes a while, since a debug build is slow to read hex"]
fn a_block_has_the_most_transactions() {
    let empty = format!(r#"{{"hash":"{:064}","data":""}}"#, 1);
    let most = filled(r#""transactions":["#, &format!("{empty},"), &format!("{empty}]"));
    assert_logs(mine_on(most, ACCEPTED, "").0, "accepted block", 1);
}

#[test]
fn json_that_would_swell_is_refused_or_passed_over() {
    for (template_end, words) in [
        (filled(r#""transactions":[""#, "\u{7f}", r#""]"#), "in `transactions`"),
        (filled(r#""transactions":[],"rules":["#, r#""","#, r#"""]"#), "`rules`"),
        (filled("", r#""":0,"#, r#""transactions":[]"#), "over 256 fields"),
        (filled(r#""transactions":[],"deep":"#, "[", ""), "lists and objects"),
        (filled(r#""transactions":[],"\n"#, "a", r#"":0"#), "accepted block"),
    ] {
        assert_logs(mine_on(template_end, ACCEPTED, "").0, words, 1);
    }
}
