//! The limits of the Nano server.

use std::io::Write;
use std::net::TcpStream;

use serde_json::json;

use super::{KIB, around, capped, padded, read_http};
use crate::support::{Folder, PATIENCE, Process, device, eventually, hashloom};

pub(super) fn nano_server() -> (Process, String) {
    let folder = Folder::new();
    let config = folder.write("nano.toml", "[nano]\nmax_multiplier = 1e12\nrequest_timeout = 600");
    let mut command = hashloom(&["nano", "-d", device(), "-t", "1", "--listen", "127.0.0.1:0"]);
    let mut server = capped(command.args(["-c", &config]));
    let line = server.wait_for_line("serving Nano work on");
    (server, line.split_once("http://").unwrap().1.trim().to_owned())
}

fn post(mut stream: &TcpStream, body: &str) {
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    let head = format!("POST / HTTP/1.1\r\nHost: localhost\r\nContent-Length: {}", body.len());
    // The server may refuse before it has read everything.
    let _ = stream.write_all(format!("{head}\r\n\r\n{body}").as_bytes());
}

/// Asks for a proof that will never be found.
pub(super) fn ask(stream: &TcpStream, root: usize) {
    let (hash, endless) = (format!("{root:064x}"), "f".repeat(16));
    let request = json!({"action": "work_generate", "hash": hash, "difficulty": endless});
    post(stream, &request.to_string());
}

/// Returns once `count` requests wait, with the connection on which it asked.
pub(super) fn wait_for_queue(address: &str, count: usize) -> TcpStream {
    let stream = TcpStream::connect(address).unwrap();
    // One of them is being searched.
    let size = format!(r#""queue_size":"{}""#, count.saturating_sub(1));
    eventually(&size, || {
        post(&stream, r#"{"action":"status"}"#);
        read_http(&stream).unwrap().1.contains(&size).then_some(())
    });
    stream
}

#[test]
fn an_http_body_has_64_kib() {
    let (_server, address) = nano_server();
    for (bytes, is_within) in around(64 * KIB) {
        let stream = TcpStream::connect(&address).unwrap();
        post(&stream, &padded(json!({"action": "status"}), bytes));
        let (status, body) = read_http(&stream).unwrap();
        assert!(status.contains(if is_within { "200" } else { "413" }), "{status}");
        assert_eq!(body.contains("64 KiB"), !is_within);
    }
}

#[test]
#[ignore = "needs a limit of over 4,200 open files"]
fn at_most_4096_nano_requests_wait() {
    const LIMIT: usize = 4096;
    let (_server, address) = nano_server();
    let waiting: Vec<_> = (0..LIMIT).map(|_| TcpStream::connect(&address).unwrap()).collect();
    waiting.iter().enumerate().for_each(|(root, stream)| ask(stream, root));

    let late = wait_for_queue(&address, LIMIT);
    for root in LIMIT..2 * LIMIT {
        ask(&late, root);
        let (status, body) = read_http(&late).unwrap();
        assert!(status.contains("200") && body.contains("4096"), "{status} {body}");
    }
}
