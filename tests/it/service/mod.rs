//! The running daemon as an operator sees it.
#![cfg(unix)]

mod api;
mod control;
mod dashboard;
mod deploy;
mod lifecycle;
mod nano;

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Command;
use std::thread;

use serde_json::{Value, json};

use crate::support::{PATIENCE, Process, eventually, hashloom};

/// Sends one request, and returns the status and the body. None if nothing listens yet.
fn request(address: &str, method: &str, path: &str, body: &str) -> Option<(u16, String)> {
    let mut stream = TcpStream::connect(address).ok()?;
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    let head = format!("{method} {path} HTTP/1.0\r\nContent-Length: {}", body.len());
    stream.write_all(format!("{head}\r\n\r\n{body}").as_bytes()).ok()?;
    let mut reply = String::new();
    stream.read_to_string(&mut reply).ok()?;
    let (head, body) = reply.split_once("\r\n\r\n")?;
    Some((head[9..12].parse().unwrap(), body.to_owned()))
}

/// A daemon on one CPU thread, with its API on.
pub(crate) struct Daemon {
    pub process: Process,
    pub api: String,
}

impl Daemon {
    fn command(arguments: &[&str]) -> Command {
        let mut command = hashloom(arguments);
        command.args(["-d", "cpu", "-t", "1", "--api", "0"]);
        command
    }

    pub(crate) fn start(arguments: &[&str]) -> Self {
        Self::spawn(&mut Self::command(arguments))
    }

    pub(crate) fn spawn(command: &mut Command) -> Self {
        let mut process = Process::spawn(command);
        let line = process.wait_for_line("dashboard and API at");
        let api = line.split_once("http://").unwrap().1.split('/').next().unwrap().to_owned();
        Self { process, api }
    }

    /// Mines on a pool of its own.
    fn mining(user: &str, remark: &str) -> Self {
        let daemon = Self::start(&["-o", &start_pool(remark), "--dialect", "template", "-u", user]);
        daemon.wait_for_more_shares();
        daemon
    }

    pub(crate) fn get(&self, path: &str) -> (u16, String) {
        request(&self.api, "GET", path, "").unwrap()
    }

    pub(crate) fn status(&self) -> Value {
        serde_json::from_str(&self.get("/api/status").1).unwrap()
    }

    pub(crate) fn wait_for_more_shares(&self) {
        let accepted = || self.status()["shares"]["accepted"].as_u64().unwrap();
        let before = accepted();
        eventually("another share", || (accepted() > before).then_some(()));
    }
}

/// A `template` pool for one connection, which accepts everything. It shows `remark` to the miner,
/// with the login's password in place of `PASSWORD`. Returns its address.
fn start_pool(remark: &str) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (address, remark) = (listener.local_addr().unwrap().to_string(), remark.to_owned());
    thread::spawn(move || -> std::io::Result<()> {
        let mut stream = &listener.accept()?.0;
        drop(listener);
        for line in BufReader::new(stream).lines() {
            let call: Value = serde_json::from_str(&line?)?;
            let mut answers = vec![json!({ "id": call["id"], "result": true })];
            if call["method"] == "mining.authorize" {
                let remark = remark.replace("PASSWORD", call["params"][1].as_str().unwrap());
                answers.push(json!({ "method": "client.show_message", "params": [remark] }));
                answers.push(json!({ "method": "mining.template", "params": [{
                    "job_id": "1", "header": "00".repeat(80), "target": "f".repeat(60),
                    "nonce_first": "0", "nonce_last": "ffffffff", "clean": true,
                }]}));
            }
            let lines: String = answers.iter().map(|answer| answer.to_string() + "\n").collect();
            stream.write_all(lines.as_bytes())?;
        }
        Ok(())
    });
    address
}
