//! The server's side of a JSON-RPC call, for the mock nodes.

use std::io::{BufRead, BufReader, Read};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::thread;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

pub(super) struct Call {
    /// `user:password`
    pub login: String,
    pub id: Value,
    pub method: String,
    pub parameters: Value,
    /// The whole request, as it came.
    pub bytes: Vec<u8>,
}

impl Call {
    /// `None` if the client hangs up first.
    pub(super) fn read(stream: impl Read) -> Option<Self> {
        let (mut reader, mut head) = (BufReader::new(stream), String::new());
        while reader.read_line(&mut head).ok()? > 2 {}
        let header = |name: &str| head.lines().find_map(|line| line.strip_prefix(name));
        let mut body = vec![0; header("content-length: ")?.parse().ok()?];
        reader.read_exact(&mut body).ok()?;
        let mut call: Value = serde_json::from_slice(&body).unwrap();
        Some(Self {
            login: String::from_utf8(
                BASE64_STANDARD.decode(header("authorization: Basic ")?).ok()?,
            )
            .ok()?,
            id: call["id"].take(),
            method: call["method"].as_str()?.into(),
            parameters: call["params"].take(),
            bytes: [head.into_bytes(), body].concat(),
        })
    }
}

/// Gives each client on a loopback port a thread, until the tests end. Returns the port.
pub(super) fn serve(handle: impl Fn(TcpStream) -> Option<()> + Send + Sync + 'static) -> u16 {
    let (listener, handle) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::new(handle));
    let port = listener.local_addr().unwrap().port();
    thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let handle = handle.clone();
            thread::spawn(move || handle(stream));
        }
    });
    port
}
