//! Pause, resume and reload over HTTP, and ccminer's commands on the same port.

use std::io::{Read, Write};
use std::net::TcpStream;

use super::{Daemon, request, start_pool};
use crate::support::{Folder, PATIENCE, eventually};

const TOKEN: &str = "hunter2-token";
const ROUTES: [&str; 3] = ["/api/pause", "/api/resume", "/api/reload"];

/// All that the port answers to these bytes.
fn exchange(daemon: &Daemon, sent: &str) -> String {
    let (mut stream, mut reply) = (TcpStream::connect(&daemon.api).unwrap(), String::new());
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    stream.write_all(sent.as_bytes()).unwrap();
    stream.read_to_string(&mut reply).unwrap();
    assert!(!reply.contains("hunter2"), "{reply}");
    reply
}

fn post(daemon: &Daemon, path: &str, authorization: &str) -> u16 {
    let head = format!("POST {path} HTTP/1.0\r\nAuthorization: {authorization}\r\n\r\n");
    exchange(daemon, &head)[9..12].parse().unwrap()
}

fn pool_table(user: &str) -> String {
    format!("[[pool]]\nurl = '{}'\nuser = '{user}'\ndialect = 'template'\n", start_pool("hello"))
}

/// The token is saved as Notepad would save it.
fn with_token(folder: &Folder) -> Daemon {
    let token = folder.write("token", format!("\u{feff}{TOKEN}\r\n"));
    let config = folder.write("rig.toml", pool_table("first"));
    let daemon =
        Daemon::start(&["-c", &config, "--api-token-file", &token, "--log-level", "debug"]);
    daemon.wait_for_more_shares();
    daemon
}

#[test]
fn with_the_token_a_rig_pauses_resumes_and_reloads() {
    let (folder, bearer) = (Folder::new(), format!("Bearer {TOKEN}"));
    let daemon = with_token(&folder);
    assert_eq!(post(&daemon, "/api/pause", &bearer), 200);
    assert_eq!(daemon.get("/healthz"), (200, "paused\n".into()));
    eventually("a rest", || (daemon.status()["devices"][0]["state"] == "paused").then_some(()));

    folder.write("rig.toml", "pool = 7");
    assert_eq!(post(&daemon, "/api/reload", &bearer), 422);
    assert_eq!(daemon.status()["pools"][0]["user"], "first");
    folder.write("rig.toml", pool_table("second"));
    folder.write("token", "hunter2-next");
    assert_eq!(post(&daemon, "/api/reload?user=theirs", &bearer), 200);
    eventually("the new user", || (daemon.status()["pools"][0]["user"] == "second").then_some(()));
    assert_eq!(daemon.status()["paused"], true);

    assert_eq!(post(&daemon, "/api/resume", &bearer), 401);
    assert_eq!(post(&daemon, "/api/resume", "bearer hunter2-next"), 200);
    daemon.wait_for_more_shares();
    let pages = ["/api/status", "/summary", "/metrics"].map(|path| daemon.get(path).1);
    assert!(!(pages.concat() + &daemon.process.stderr()).contains("hunter2"));
}

#[test]
fn without_the_right_token_no_route_does_anything() {
    let folder = Folder::new();
    let (guarded, plain) = (with_token(&folder), Daemon::mining("first", "hello"));
    folder.write("rig.toml", pool_table("second"));
    for path in ROUTES {
        for wrong in ["", "Bearer", "Bearer ", "Bearer hunter2", TOKEN, &format!("Basic {TOKEN}")] {
            assert_eq!(post(&guarded, path, wrong), 401, "{path} with {wrong:?}");
            assert_eq!(post(&plain, path, wrong), 405, "{path} with {wrong:?}");
        }
        assert_eq!(request(&guarded.api, "POST", path, "").unwrap().0, 401);
        let get = format!("GET {path} HTTP/1.0\r\nAuthorization: Bearer {TOKEN}\r\n\r\n");
        assert!(exchange(&guarded, &get).contains(" 404 "));
    }
    for daemon in [guarded, plain] {
        daemon.wait_for_more_shares();
        let log = daemon.process.stderr();
        assert!(!["paused", "resumed", "reload"].iter().any(|word| log.contains(word)), "{log}");
        assert_eq!(daemon.status()["pools"][0]["user"], "first");
    }
}

#[test]
fn ccminers_commands_are_answered_however_they_end() {
    let daemon = Daemon::mining("me", "hello");
    for ending in ["", "\n", "\r\n", "|", "\0"] {
        let summary = exchange(&daemon, &format!("summary{ending}"));
        assert!(summary.starts_with("NAME=hashloom;") && summary.ends_with("|\0"), "{summary}");
    }
    assert!(exchange(&daemon, "threads\n").starts_with("GPU=0;BUS=-1;CARD="));
    assert_eq!(exchange(&daemon, "quit\n"), "\0");
    daemon.wait_for_more_shares();
}
