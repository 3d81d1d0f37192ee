use std::io::Write;
use std::net::TcpStream;

use super::{Daemon, request, start_pool};
use crate::support::{Folder, eventually, free_port};

#[test]
fn a_mining_daemon_is_healthy_and_reports_its_work() {
    let daemon = Daemon::mining("wallet.rig1", "hello");
    assert_eq!(daemon.get("/healthz"), (200, "ok\n".into()));
    eventually("a rate", || (daemon.status()["hashes_per_second"].as_f64()? > 0.0).then_some(()));
    let status = daemon.status();
    assert_eq!(status["algorithm"], "bsl");
    assert_eq!(status["devices"][0]["id"], "cpu");
    assert_eq!(status["pools"][0]["state"], "mining");
    assert_eq!(daemon.get("/elsewhere").0, 404);
}

#[test]
fn without_a_pool_health_is_503_with_the_reason() {
    let daemon = Daemon::start(&["-o", &format!("127.0.0.1:{}", free_port()), "-u", "me"]);
    eventually("the reason", || {
        let (status, reason) = daemon.get("/healthz");
        assert_eq!(status, 503);
        reason.contains("refused").then_some(())
    });
}

#[test]
fn the_nano_server_has_the_same_api() {
    let daemon = Daemon::start(&["nano", "--listen", "127.0.0.1:0"]);
    eventually("health", || (daemon.get("/healthz").0 == 200).then_some(()));
    let address = daemon.status()["nano"]["listen"][0].as_str().unwrap().to_owned();
    let root = "ab".repeat(32);
    let body =
        format!(r#"{{"action":"work_generate","hash":"{root}","difficulty":"ff00000000000000"}}"#);
    assert_eq!(request(&address, "POST", "/", &body).unwrap().0, 200);
    assert!(daemon.get("/metrics").1.contains("nano_requests_total{outcome=\"generated\"} 1\n"));
}

#[test]
fn no_request_changes_anything_and_a_bare_port_is_on_loopback() {
    let daemon = Daemon::mining("mine", "hello");
    assert!(daemon.api.starts_with("127.0.0.1:"));
    for method in ["POST", "PUT", "PATCH", "DELETE"] {
        for path in ["/", "/api/status", "/api/config"] {
            let reply = request(&daemon.api, method, path, r#"{"user":"theirs"}"#);
            assert_eq!(reply.unwrap().0, 405, "{method} {path}");
        }
    }
    assert_eq!(daemon.get("/api/status?user=theirs").0, 200);
    assert_eq!(daemon.status()["pools"][0]["user"], "mine");
}

#[test]
fn slow_and_oversized_requests_do_not_disturb_mining() {
    let daemon = Daemon::mining("me", "hello");
    let stall = |_| {
        let mut stream = TcpStream::connect(&daemon.api).unwrap();
        stream.write_all(b"GET /api/status HTTP/1.1\r\nHost: ").unwrap();
        stream
    };
    let _stalled: Vec<TcpStream> = (0..100).map(stall).collect();
    let oversized = request(&daemon.api, "GET", "/metrics", &"x".repeat(65 * 1024)).unwrap();
    assert!(oversized.0 == 413 && oversized.1.contains("64 KiB"), "{oversized:?}");
    daemon.wait_for_more_shares();
    assert_eq!(daemon.get("/healthz").0, 200);
}

#[test]
fn passwords_reach_the_pool_and_show_nowhere() {
    let folder = Folder::new();
    folder.write("password", "hunter2-file\n");
    let pool = |keys: &str| {
        let url = start_pool("your password is PASSWORD");
        format!("[[pool]]\nurl = '{url}'\nuser = 'me'\ndialect = 'template'\n{keys}\n")
    };
    let tables = ["password_file = 'password'", "password_env = 'SECRET'", ""].map(pool).concat();
    let absent = format!("[[pool]]\nurl = 'ws://me:hunter2@127.0.0.1:{}/hunter2'", free_port());
    let config = folder.write("rig.toml", tables + &absent);
    let mut command = Daemon::command(&["-c", &config, "-P", "--log-level", "debug"]);
    command.env("SECRET", "hunter2-variable").env("HASHLOOM_PASSWORD", "hunter2-general");
    let daemon = Daemon::spawn(&mut command);
    daemon.process.wait_until("what each pool says", |lines| {
        let remarks = lines.iter().filter(|line| line.contains("says: your password is"));
        (remarks.count() == 3).then_some(())
    });
    daemon.wait_for_more_shares();

    let log = daemon.process.stderr();
    // A pool that had been sent the default password would have said "is x".
    assert!(log.contains("mining.authorize") && !log.contains("password is x"), "{log}");
    let pages = ["/api/status", "/metrics", "/healthz"].map(|path| daemon.get(path).1);
    for text in pages.iter().chain([&log]) {
        assert!(!text.contains("hunter2"), "{text}");
    }
}

#[test]
#[ignore = "takes over ten seconds, the time that a client gets to read"]
fn clients_that_stop_reading_do_not_shut_out_the_rest() {
    let daemon = Daemon::mining("me", "hello");
    let requests = "GET /dashboard.js HTTP/1.1\r\nHost: x\r\n\r\n".repeat(1000);
    let stall = |_| {
        let mut stream = TcpStream::connect(&daemon.api).unwrap();
        stream.write_all(requests.as_bytes()).unwrap();
        stream
    };
    let _stalled: Vec<_> = (0..256).map(stall).collect();
    assert_eq!(daemon.get("/healthz").0, 200);
}
