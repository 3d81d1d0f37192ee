//! The worst that a node can do within its limit of 32 MiB, to a daemon that is held to 256 MiB.
#![cfg(target_os = "linux")]

use std::io::{self, BufRead, BufReader, Read, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::http::serve;
use crate::limits::capped;
use crate::support::{Folder, Process};

const LIMIT: usize = 32 << 20;
const ACCEPTED: &str = "200 OK\r\n\r\n{\"result\":null}";
const REJECTED: &str = "200 OK\r\n\r\n{\"result\":\"bad-txns\"}";
const FORBIDDEN: &str = "403 Forbidden\r\n\r\n";

/// The end of a template, in which `unit` is repeated until the reply is at the limit.
fn filled(before: &str, unit: &str, after: &str) -> String {
    let count = (LIMIT - 256 - before.len() - after.len()) / unit.len();
    [before, &unit.repeat(count), after].concat()
}

fn one_transaction() -> String {
    filled(&format!(r#""transactions":[{{"hash":"{:064}","data":""#, 1), "00", r#""}]"#)
}

/// Mines on a node whose tip moves with each block that it is sent. It gives no lengths, so the
/// miner has to count as it reads.
fn mine_on(template_end: String, verdict: &'static str, keys: &str) -> (Process, Folder) {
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
        let height = blocks.load(Ordering::Relaxed) + 1;
        let tip = format!(r#""{height:064x}""#);
        stream.write_all(b"HTTP/1.0 200 OK\r\n\r\n{\"result\":").ok()?;
        if start.contains("getbestblockhash") {
            return write!(stream, "{tip}}}").ok();
        }
        let fixed = r#""version":1,"curtime":1,"bits":"1e0fffff","coinbasevalue":1"#;
        write!(
            stream,
            r#"{{"previousblockhash":{tip},"height":{height},{fixed},{template_end}}}}}"#
        )
        .ok()
    });
    let (folder, keys) =
        (Folder::new(), format!("coinbase_script = '51'\nreply_timeout = 120\n{keys}"));
    (capped(&folder.miner("sha256d", &format!("http://127.0.0.1:{port}"), &keys)), folder)
}

fn assert_logs(mut miner: Process, words: &str, times: usize) {
    (0..times).for_each(|_| drop(miner.wait_for_line(words)));
}

#[test]
#[ignore = "takes a while, since a debug build is slow to read hex"]
fn the_largest_blocks_are_accepted_refused_and_rejected() {
    for (verdict, words, times) in [
        (ACCEPTED, "accepted block", 2),
        (FORBIDDEN, "could not be delivered", 2),
        (REJECTED, "rejected block", 3),
    ] {
        let (miner, _folder) = mine_on(one_transaction(), verdict, "state_dir = '.'");
        assert_logs(miner, words, times);
    }
}

#[test]
#[ignore = "takes a while, since a debug build is slow to read hex"]
fn the_largest_blocks_go_to_the_log_where_nothing_can_be_saved() {
    let (miner, _folder) = mine_on(one_transaction(), FORBIDDEN, "state_dir = 'miner.toml'");
    assert_logs(miner, "could not be delivered", 2);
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
        (filled(r#""transactions":[],"deep":"#, "[", ""), "cannot be read"),
        (filled(r#""transactions":[],"\n"#, "a", r#"":0"#), "accepted block"),
    ] {
        assert_logs(mine_on(template_end, ACCEPTED, "").0, words, 1);
    }
}
