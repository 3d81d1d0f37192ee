//! Mock nodes, and a rig with one simulated device that mines on them, all on the virtual clock.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use bitcoin::block::Header;
use bitcoin::consensus::encode::deserialize_hex;
use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::{pending, ready};
use http_body_util::{BodyExt, Full};
use hyper::body::{Body, Incoming};
use hyper::service::service_fn;
use hyper::{Request, Response};
use hyper_util::rt::TokioIo;
use parking_lot::{Mutex, MutexGuard};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::time::Instant;

use crate::config::{Config, Flags, PoolFlags};
use crate::device::simulated::Simulated;
use crate::engine::Engine;
use crate::net::{ByteStream, Dialler, Endpoint, NetError};
use crate::simulation::rig::{pass, until};
use crate::source::failover::Failover;
use crate::source::status::ShareCounts;

/// Four blocks a second for the rig.
pub(super) const EASY: &str = "2000ffff";
pub(super) const HARD: &str = "1800ffff";

#[derive(Default)]
pub(super) struct State {
    pub is_down: bool,
    /// It never reads a block that it is sent.
    pub is_deaf_to_blocks: bool,
    /// Seconds before each reply.
    pub delay: f64,
    /// Seconds that each kilobyte of a call takes to arrive.
    pub slowness: f64,
    pub bits: &'static str,
    pub rules: Vec<&'static str>,
    pub transactions: Value,
    /// `user:password`
    pub login: &'static str,
    /// Block hashes, which differ between hosts unless a test copies them.
    pub chain: Vec<String>,
    /// Blocks on a side chain, and those of which it has only the header.
    pub off_chain: Vec<String>,
    /// In hex, by hash. Any other block has an easy one.
    pub headers: BTreeMap<String, String>,
    /// The parameters of the latest `getblocktemplate`.
    pub template_request: Value,
    /// A method, and the status and body that it gets in place of its answer.
    pub overrides: Vec<(&'static str, u16, String)>,
    /// Every call, with a long poll as a method of its own.
    pub calls: Vec<(Instant, String)>,
    /// The hex of each block that was sent, and of each that was accepted.
    pub sent: Vec<String>,
    pub accepted: Vec<String>,
}

impl State {
    pub(super) fn tip(&self) -> String {
        self.chain.last().unwrap().clone()
    }

    pub(super) fn add_block(&mut self) {
        self.chain.push(format!("{:064x}", fastrand::u128(..)));
    }

    pub(super) fn count(&self, method: &str) -> usize {
        self.calls.iter().filter(|call| call.1 == method).count()
    }

    /// As a node does whose operator has allowed other calls only.
    pub(super) fn forbid(&mut self, method: &'static str) {
        self.overrides.push((method, 403, String::new()));
    }

    /// As Bitcoin Core answers.
    fn answer(&mut self, method: &str, parameter: &Value) -> Value {
        let error = |code: i64| json!({ "error": { "code": code, "message": "not found" } });
        let text = parameter.as_str().unwrap_or_default();
        json!({ "result": match method {
            "getbestblockhash" => json!(self.tip()),
            "getblockhash" => match self.chain.get(parameter.as_u64().unwrap() as usize) {
                Some(hash) => json!(hash),
                None => return error(-8),
            },
            "getblockheader" if self.knows(text) => {
                json!(self.headers.get(text).cloned().unwrap_or(format!("{:0144}ffff7f2000000000", 0)))
            }
            "getblockheader" => return error(-5),
            "getblocktemplate" => json!({
                "version": 1, "previousblockhash": self.tip(), "height": self.chain.len(), "curtime": 1,
                "bits": self.bits, "coinbasevalue": 50, "transactions": self.transactions,
                "longpollid": self.tip(), "rules": self.rules,
            }),
            "submitblock" => json!(self.take(text)),
            _ => return error(-32601),
        }})
    }

    fn knows(&self, hash: &str) -> bool {
        self.chain.iter().chain(&self.off_chain).any(|known| known == hash)
    }

    /// `None` if the block is the new tip.
    pub(super) fn take(&mut self, block: &str) -> Option<&'static str> {
        let header: Header = deserialize_hex(&block[..160]).unwrap();
        let (hash, parent) = (header.block_hash().to_string(), header.prev_blockhash.to_string());
        if !self.knows(&parent) {
            return Some("prev-blk-not-found");
        }
        if self.headers.insert(hash.clone(), block[..160].into()).is_some() {
            return Some("duplicate");
        }
        if parent != self.tip() {
            self.off_chain.push(hash);
            return Some("inconclusive");
        }
        self.accepted.push(block.into());
        self.chain.push(hash);
        None
    }
}

#[derive(Clone)]
pub(super) struct MockNode {
    host: &'static str,
    state: Arc<Mutex<State>>,
}

impl MockNode {
    pub(super) fn new(host: &'static str, bits: &'static str) -> Self {
        let (login, rules, transactions) = ("rig:x", vec!["!segwit", "taproot"], json!([]));
        let mut state = State { bits, login, rules, transactions, ..State::default() };
        state.add_block();
        Self { host, state: Arc::new(Mutex::new(state)) }
    }

    pub(super) fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }

    /// Its `[[pool]]` table, which `more` goes on with.
    pub(super) fn table(&self, more: &str) -> String {
        let common = "user = 'rig'\ncoinbase_script = '51'\nstate_dir = '.'";
        format!("[[pool]]\nurl = 'http://{}'\n{common}\n{more}\n", self.host)
    }

    fn connect(&self) -> Result<ByteStream, NetError> {
        if self.state().is_down {
            return Err(NetError::Unreachable(io::ErrorKind::ConnectionRefused.into()));
        }
        let ((ours, theirs), node) = (tokio::io::duplex(1 << 16), self.clone());
        let service = service_fn(move |request| node.clone().serve(request));
        tokio::spawn(
            hyper::server::conn::http1::Builder::new()
                .serve_connection(TokioIo::new(ours), service),
        );
        Ok(Box::new(theirs))
    }

    async fn serve(self, mut request: Request<Incoming>) -> hyper::Result<Response<Full<Bytes>>> {
        let login = request.headers()["authorization"].clone();
        if self.state().is_deaf_to_blocks && request.body().size_hint().lower() > 300 {
            pending::<()>().await;
        }
        let (mut body, slowness) = (Vec::new(), self.state().slowness);
        while let Some(frame) = request.frame().await {
            let piece = frame?.into_data().unwrap();
            if slowness > 0.0 {
                pass(slowness * piece.len() as f64 / 1000.0).await;
            }
            body.extend(piece);
        }
        let call: Value = serde_json::from_slice(&body).unwrap();
        let (method, parameter) = (call["method"].as_str().unwrap(), &call["params"][0]);
        let polled = &parameter["longpollid"];
        let name = if polled.is_null() { method } else { "long poll" };
        self.state().calls.push((Instant::now(), name.into()));
        let delay = self.state().delay;
        pass(delay).await;
        while *polled == self.state().tip() {
            pass(0.05).await;
        }
        let state = &mut *self.state();
        match method {
            "submitblock" => state.sent.push(parameter.as_str().unwrap().into()),
            "getblocktemplate" => state.template_request = call["params"].clone(),
            _ => {}
        }
        let (status, body) = match state.overrides.iter().find(|rule| rule.0 == method) {
            _ if login != format!("Basic {}", BASE64_STANDARD.encode(state.login)) => {
                (401, String::new())
            }
            Some((_, status, body)) => (*status, body.clone()),
            None => (200, state.answer(method, parameter).to_string()),
        };
        Ok(Response::builder().status(status).body(body.into()).unwrap())
    }
}

pub(super) struct Rig {
    pub failover: Failover,
    pub device: Arc<Simulated>,
    engine: Engine,
    home: PathBuf,
}

pub(super) fn dialler(nodes: &[&MockNode]) -> Dialler {
    let network: Vec<MockNode> = nodes.iter().copied().cloned().collect();
    Arc::new(move |endpoint: Endpoint| {
        ready(network.iter().find(|node| node.host == endpoint.url.host).unwrap().connect()).boxed()
    })
}

/// As a file in `home`.
pub(super) fn config(home: &Path, text: &str) -> Config {
    let flags = Flags { pools: Some(PoolFlags::default()), ..Flags::default() };
    Config::parse(&format!("algorithm = 'sha256d'\n{text}"), &home.join("rig.toml"), &flags)
        .unwrap()
}

impl Rig {
    pub(super) fn start(home: impl AsRef<Path>, nodes: &[&MockNode]) -> Self {
        Self::with(
            home,
            nodes,
            &nodes.iter().map(|node| node.table("")).collect::<String>(),
            1000.0,
        )
    }

    pub(super) fn with(
        home: impl AsRef<Path>,
        nodes: &[&MockNode],
        text: &str,
        speed: f64,
    ) -> Self {
        let (config, device) = (config(home.as_ref(), text), Simulated::new(0, speed));
        let (engine, reports) = Engine::start(vec![device.clone()], config.watchdog);
        let failover = Failover::start(
            dialler(nodes),
            config.failover,
            config.catalog,
            engine.clone(),
            reports,
        );
        Self { failover, device, engine, home: home.as_ref().into() }
    }

    pub(super) fn reload(&self, text: &str) {
        let config = config(&self.home, text);
        self.failover.reload(config.failover, config.catalog);
    }

    /// Waits for a node to have something wrong with it, and says what.
    pub(super) async fn error(&self, node: usize) -> String {
        let error = || self.failover.status().remove(node).last_error;
        until("an error", || error().is_some()).await;
        error().unwrap()
    }

    /// Shuts down, and checks that each hit was counted once. Also returns the blocks lost.
    pub(super) async fn finish(self) -> (ShareCounts, usize) {
        self.engine.stop().await;
        self.failover.finish().await;
        let totals = self.failover.totals();
        let ShareCounts { accepted, rejected, stale, unanswered, dropped, surplus, .. } = totals;
        let hits = self.engine.status().devices[0].hits;
        assert_eq!(
            (accepted + rejected + stale + unanswered + surplus, dropped),
            (hits, 0),
            "{totals:?}"
        );
        (totals, self.failover.lost_blocks())
    }
}

/// A node, and a state folder for its rig.
pub(super) fn node(bits: &'static str) -> (MockNode, TempDir) {
    (MockNode::new("node", bits), tempfile::tempdir().unwrap())
}

/// Starts a rig whose first block the node does not take, and returns that block's hex.
pub(super) async fn stuck(node: &MockNode, home: &TempDir) -> (Rig, String) {
    node.state().forbid("submitblock");
    let rig = Rig::start(home, &[node]);
    until("a block", || !node.state().sent.is_empty()).await;
    let block = node.state().sent[0].clone();
    (rig, block)
}

/// The files of saved blocks with this extension, oldest first.
pub(super) fn saved(home: impl AsRef<Path>, extension: &str) -> Vec<PathBuf> {
    let entries = std::fs::read_dir(home.as_ref().join("blocks")).into_iter().flatten();
    let mut paths: Vec<PathBuf> = entries.map(|entry| entry.unwrap().path()).collect();
    paths.retain(|path| path.extension().unwrap() == extension);
    paths.sort();
    paths
}
