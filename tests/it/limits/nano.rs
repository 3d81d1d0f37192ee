//! The limits of the Nano server, and the most memory that its clients can take.

use std::io::Write;
use std::net::TcpStream;

use serde_json::json;

use super::{KIB, around, assert_peak_is_within_limit, capped, padded, read_http};
use crate::support::{Folder, PATIENCE, Process, device, eventually, hashloom};

fn nano_server() -> (Process, String) {
    let folder = Folder::new();
    let config = folder.write("nano.toml", "[nano]\nmax_multiplier = 1e12\nrequest_timeout = 600");
    let mut command = hashloom(&["nano", "-d", device(), "-t", "1", "--listen", "127.0.0.1:0"]);
    let mut server = capped(command.args(["-c", &config]));
    let line = server.wait_for_line("serving Nano work on");
    (server, line.split_once("http://").unwrap().1.trim().to_owned())
}

fn connect_and_send(address: &str, text: &str) -> TcpStream {
    let mut stream = TcpStream::connect(address).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).and(stream.write_all(text.as_bytes())).unwrap();
    stream
}

fn post(mut stream: &TcpStream, body: &str) {
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    let head = format!("POST / HTTP/1.1\r\nHost: localhost\r\nContent-Length: {}", body.len());
    // The server may refuse before it has read everything.
    let _ = stream.write_all(format!("{head}\r\n\r\n{body}").as_bytes());
}

/// The longest head that the Nano server takes, in as many lines as it takes.
fn worst_head(body_bytes: usize) -> String {
    let lines: String = (0..98).map(|line| format!("X-{line:02}: {:074}\r\n", 0)).collect();
    format!("POST / HTTP/1.1\r\n{lines}Content-Length: {body_bytes}\r\n\r\n")
}

#[test]
#[ignore = "needs a limit of over 5,200 open files"]
fn nano_clients_cannot_fill_memory_with_trailers_and_1024_may_send_chunks_at_once() {
    let (server, address) = nano_server();
    let send = |text: &str| connect_and_send(&address, text);
    let head = worst_head(0).replace("Content-Length: 0", "Transfer-Encoding: chunked");
    let body = padded(r#"{"action":"status"}"#, 2000);
    let start = format!("{head}{:x}\r\n{body}\r\n", body.len());
    let trailers: String = (0..99).map(|line| format!("T-{line:02}: {:0156}\r\n", 0)).collect();
    let end = format!("0\r\n{trailers}\r\n{head}");

    // These keep the long bodies waiting, trailers and all.
    let slow: Vec<_> = (0..64).map(|_| send(&worst_head(64 * KIB))).collect();
    // A debug build would not read them all in the time that a body may take.
    let count = if cfg!(debug_assertions) { 1100 } else { 5000 };
    let clients: Vec<_> = (0..count).map(|_| send(&start)).collect();
    assert!(read_http(&send(&start)).unwrap().0.contains("503"));
    for mut client in &clients {
        let _refused = client.write_all(end.as_bytes());
    }
    drop(slow);
    let is_served = |client: &&TcpStream| read_http(client).is_some_and(|it| it.0.contains("200"));
    assert_eq!(clients.iter().filter(is_served).count(), 1024);
    assert_peak_is_within_limit(&server, "Nano, chunks and trailers");
}

#[test]
#[ignore = "needs a limit of over 5,200 open files"]
fn nano_clients_cannot_fill_memory_with_unfinished_or_waiting_requests() {
    let (server, address) = nano_server();
    let send = |text: &str| connect_and_send(&address, text);
    let status = || {
        let stream = TcpStream::connect(&address).unwrap();
        post(&stream, r#"{"action":"status"}"#);
        read_http(&stream).unwrap().1
    };
    let start = worst_head(64 * KIB) + &" ".repeat(48 * KIB);
    let unfinished: Vec<_> = (0..5100).map(|_| send(&start)).collect();
    assert!(status().contains(r#""generating":"0""#));
    assert_peak_is_within_limit(&server, "Nano, unfinished requests");
    drop(unfinished);
    eventually("the hang-ups", || (server.usage().descriptors < 100).then_some(()));

    // As a tree of values, each of these small objects would take hundreds of bytes. A debug
    // build is slow to skip them, so most bodies are filled with a string instead.
    let ballasts = [r#"{"":0},"#.repeat(9330), format!(r#""{:065310}","#, 0)];
    let ask = |root: usize| {
        let ballast = &ballasts[usize::from(!root.is_multiple_of(32))];
        let fields = format!(r#""hash":"{root:064x}","difficulty":"ffffffffffffffff""#);
        let body = format!(r#"{{"action":"work_generate",{fields},"x":[{ballast}0]}}"#);
        let stream = send(&(worst_head(64 * KIB) + &padded(body, 64 * KIB)));
        if root % 32 == 31 {
            let waiting = format!(r#""queue_size":"{root}""#);
            eventually("the requests to wait", || status().contains(&waiting).then_some(()));
        }
        stream
    };
    let _waiting: Vec<_> = (0..4096).map(ask).collect();
    let _unfinished: Vec<_> = (0..1000).map(|_| send(&start)).collect();
    assert!(status().contains(r#""queue_size":"4095""#));
    assert_peak_is_within_limit(&server, "Nano, waiting requests");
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
    let ask = |stream: &TcpStream, root: usize| {
        let (hash, endless) = (format!("{root:064x}"), "f".repeat(16));
        let request = json!({"action": "work_generate", "hash": hash, "difficulty": endless});
        post(stream, &request.to_string());
    };
    let waiting: Vec<_> = (0..LIMIT).map(|_| TcpStream::connect(&address).unwrap()).collect();
    waiting.iter().enumerate().for_each(|(root, stream)| ask(stream, root));

    let late = TcpStream::connect(&address).unwrap();
    eventually("a full queue", || {
        post(&late, r#"{"action":"status"}"#);
        // One of them is being searched.
        read_http(&late).unwrap().1.contains(r#""queue_size":"4095""#).then_some(())
    });
    for root in LIMIT..10 * LIMIT {
        ask(&late, root);
        let (status, body) = read_http(&late).unwrap();
        assert!(status.contains("200") && body.contains("4096"), "{status} {body}");
    }
}
