//! The bodies of the fuzz targets in `.ci/fuzz`. Each panics if its parser breaks a promise.

use std::sync::LazyLock;
use std::time::Duration;

use serde_json::Value;
use tokio::time::Instant;

use crate::net::lines::{LineLimit, Reassembler};
use crate::net::{Proxy, Url};
use crate::pool;
use crate::source::stratum::dialect;
use crate::source::{nano, solo, stratum};
use crate::work::Catalog;

static CATALOG: LazyLock<Catalog> = LazyLock::new(Catalog::built_in);

/// Lines from a pool of the named dialect. Whatever they say, the client sends only JSON, one object to a line.
pub fn pool_messages(name: &str, bytes: &[u8]) {
    let dialect = *dialect::ALL.iter().find(|known| known.name() == name).expect("a dialect");
    for line in stratum::fuzz::session(dialect, bytes) {
        assert!(!line.contains('\n'));
        assert!(serde_json::from_str::<Value>(&line).is_ok_and(|message| message.is_object()));
    }
}

/// WebSocket messages, parted by `|`. Reassembly loses and adds nothing but white space.
pub fn websocket_lines(bytes: &[u8]) {
    let messages: Vec<&[u8]> = bytes.split(|&byte| byte == b'|').collect();
    let (mut reassembler, mut received) = (Reassembler::new(LineLimit::FROM_POOL), String::new());
    for message in messages.iter().chain([&&b"\n"[..]]) {
        reassembler.push(message, true);
        loop {
            match reassembler.next_line() {
                Ok(Some(line)) => received += &line,
                Ok(None) => break,
                Err(_) => return assert!(bytes.len() > 1 << 20),
            }
        }
    }
    if let Ok(sent) = String::from_utf8(messages.concat()) {
        let solid = |text: &str| text.split_ascii_whitespace().collect::<String>();
        assert_eq!(solid(&received), solid(&sent));
    }
}

/// What `-a` takes. Whatever is accepted can be hashed, and an error is one short line.
pub fn chain_names(bytes: &[u8]) {
    match CATALOG.resolve(&String::from_utf8_lossy(bytes)) {
        Ok(algorithm) => {
            let digest = algorithm.digest(&vec![0; algorithm.layout().header_bytes]);
            assert_eq!(digest.len(), algorithm.chain().digest_bytes());
        }
        Err(error) => {
            let message = error.to_string();
            assert!(message.len() < 1000 && !message.contains(char::is_control), "{message:?}");
        }
    }
}

/// Pool and proxy addresses. What one prints as is the same address, without its login.
pub fn urls(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    if let Ok(url) = text.parse::<Url>() {
        assert!(url.to_string().parse() == Ok(Url { path: "/".into(), login: None, ..url }));
    }
    if let Ok(proxy) = text.parse::<Proxy>() {
        assert_eq!(proxy.to_string().parse(), Ok(Proxy { login: None, ..proxy }));
    }
}

/// The body of a request to the Nano work server.
pub fn nano_requests(bytes: &[u8]) {
    nano::fuzz(bytes);
}

/// A node's reply to `getblocktemplate`, `submitblock` or `getwork`.
pub fn block_templates(bytes: &[u8]) {
    solo::fuzz(bytes);
}

/// A miner's WebSocket messages to the built-in pool, parted by `|`, in each dialect.
pub fn miner_requests(bytes: &[u8]) {
    for &dialect in dialect::ALL {
        let algorithm = CATALOG.iter().find(|algorithm| dialect::fitting(algorithm) == dialect);
        let (algorithm, job_interval) =
            (algorithm.expect("one fits").clone(), Duration::from_secs(1));
        // Every hash meets the fixed difficulty, so shares reach the last of the checks.
        let fixed_difficulty = bytes.len().is_multiple_of(2).then_some(1e-12);
        let setup = pool::Setup {
            algorithm,
            dialect,
            fixed_difficulty,
            job_interval,
            mode: pool::Mode::Test,
        };
        let mut now = Instant::now();
        let (mut session, mut lines) =
            (pool::test_session(setup, 0, now), Reassembler::new(LineLimit::FROM_MINER));
        for message in bytes.split(|&byte| byte == b'|') {
            lines.push(message, true);
            while let Ok(Some(line)) = lines.next_line() {
                now += Duration::from_millis(100);
                if session.handle_line(&line, now).is_ok() {
                    assert!(session.take_messages().len() <= 3, "a request brought a flood");
                }
            }
        }
    }
}
