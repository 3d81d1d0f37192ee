//! A node that checks blocks with rust-bitcoin, and can restart, stall or talk nonsense.

use std::io::Write;
use std::net::{TcpListener, TcpStream};
use std::path::PathBuf;
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::thread;

use bitcoin::consensus::encode::deserialize_hex;
use bitcoin::constants::genesis_block;
use bitcoin::{Block, Network};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::http::Call;
use crate::support::{PATIENCE, eventually, free_port};

/// One hash in 65,536.
const BITS: &str = "1f00ffff";

/// What happens to the next block that is submitted.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Mishap {
    #[default]
    None,
    CrashBeforeStoring,
    CrashAfterStoring,
    Rejection,
}

#[derive(Default)]
pub(super) struct State {
    pub blocks: Vec<Block>,
    /// The hex of every block that got past the login.
    pub submitted: Vec<String>,
    pub mishap: Mishap,
    /// Fields that replace the template's own.
    pub overrides: Value,
    /// The same, worked out anew for each template.
    pub live_overrides: Option<fn(&State) -> Value>,
    /// Sent in place of any template.
    pub complaint: Option<&'static str>,
    /// Template replies are padded to this length.
    pub reply_bytes: usize,
    /// Answers no call for its tip.
    pub hides_tip: bool,
    pub open_polls: usize,
    pub running: bool,
    login: String,
}

#[derive(Clone)]
pub(super) struct MockNode {
    port: u16,
    folder: Arc<TempDir>,
    shared: Arc<(Mutex<State>, Condvar)>,
}

impl MockNode {
    /// It does not listen until it is started.
    pub(super) fn new() -> Self {
        Self {
            port: free_port(),
            folder: Arc::new(TempDir::new().unwrap()),
            shared: Arc::default(),
        }
    }

    pub(super) fn url(&self) -> String {
        format!("http://127.0.0.1:{}", self.port)
    }

    pub(super) fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub(super) fn change(&self, edit: impl FnOnce(&mut State)) {
        edit(&mut self.shared.0.lock().unwrap());
        self.shared.1.notify_all();
    }

    #[track_caller]
    pub(super) fn wait_until(&self, is_ready: impl Fn(&State) -> bool) -> MutexGuard<'_, State> {
        let (state, changed) = &*self.shared;
        let wait =
            changed.wait_timeout_while(state.lock().unwrap(), PATIENCE, |state| !is_ready(state));
        let (state, waited) = wait.unwrap();
        assert!(!waited.timed_out(), "the node never got there");
        state
    }

    /// Listens, with `login` as its new cookie.
    pub(super) fn start(&self, login: &str) {
        std::fs::write(self.path(".cookie"), login).unwrap();
        let listener =
            eventually("the node's port", || TcpListener::bind(("127.0.0.1", self.port)).ok());
        self.change(|state| (state.running, state.login) = (true, login.into()));
        let node = self.clone();
        thread::spawn(move || {
            let is_running = || node.shared.0.lock().unwrap().running;
            for stream in listener.incoming().flatten().take_while(|_| is_running()) {
                let node = node.clone();
                thread::spawn(move || node.serve(stream));
            }
        });
    }

    pub(super) fn stop(&self) {
        self.change(|state| state.running = false);
        // Wakes the listener, which then closes.
        eventually("the port to close", || TcpStream::connect(("127.0.0.1", self.port)).err());
    }

    fn serve(&self, stream: TcpStream) -> Option<()> {
        let call = Call::read(&stream)?;
        let (login, tip) = {
            let state = self.shared.0.lock().unwrap();
            (state.login.clone(), Some(state.tip()).filter(|_| !state.hides_tip))
        };
        let (status, reply) = match call.method.as_str() {
            _ if call.login != login => (401, String::new()),
            "getblocktemplate" => self.template(&call.parameters[0])?,
            "getbestblockhash" => (200, json!({ "result": tip? }).to_string()),
            "submitblock" => {
                (200, json!({ "result": self.submit(call.parameters[0].as_str()?)? }).to_string())
            }
            _ => (
                404,
                json!({ "error": { "code": -32601, "message": "Method not found" } }).to_string(),
            ),
        };
        write!(&stream, "HTTP/1.1 {status} \r\nContent-Length: {}\r\n\r\n{reply}", reply.len()).ok()
    }

    fn template(&self, request: &Value) -> Option<(u16, String)> {
        let polled = &request["longpollid"];
        if !polled.is_null() {
            self.change(|state| state.open_polls += 1);
            drop(
                self.wait_until(|state| {
                    !state.running || state.template()["longpollid"] != *polled
                }),
            );
            self.change(|state| state.open_polls -= 1);
        }
        let state = self.shared.0.lock().unwrap();
        let lacks_segwit = !request["rules"].as_array()?.contains(&json!("segwit"));
        let complaint = state.complaint.or(lacks_segwit.then_some("the segwit rule is missing"));
        let (status, reply) = match complaint {
            Some(message) => (500, json!({ "error": { "code": -8, "message": message } })),
            None => (200, json!({ "result": state.template() })),
        };
        let reply = reply.to_string();
        let padding = " ".repeat(state.reply_bytes.saturating_sub(reply.len()));
        state.running.then(|| (status, reply + &padding))
    }

    /// `None` hangs up without a reply.
    fn submit(&self, hex: &str) -> Option<Value> {
        let (mut mishap, mut verdict) = (Mishap::None, json!("bad-cb-amount"));
        self.change(|state| {
            mishap = std::mem::take(&mut state.mishap);
            state.submitted.push(hex.to_owned());
            if matches!(mishap, Mishap::None | Mishap::CrashAfterStoring) {
                verdict = state.store(deserialize_hex(hex).unwrap()).err().into();
            }
        });
        if matches!(mishap, Mishap::CrashBeforeStoring | Mishap::CrashAfterStoring) {
            self.stop();
            return None;
        }
        Some(verdict)
    }
}

impl State {
    fn tip(&self) -> String {
        self.blocks
            .last()
            .map_or(genesis_block(Network::Regtest).block_hash(), Block::block_hash)
            .to_string()
    }

    fn template(&self) -> Value {
        let mut template = json!({
            "version": 0x2000_0000, "previousblockhash": self.tip(), "height": self.blocks.len() + 1,
            "curtime": 1_700_000_000, "bits": BITS, "coinbasevalue": 5_000_000_000_u64,
            "rules": ["!segwit"], "transactions": [], "longpollid": self.tip(),
        });
        let live = self.live_overrides.map(|fields| fields(self)).unwrap_or_default();
        for (key, value) in self.overrides.as_object().into_iter().chain(live.as_object()).flatten()
        {
            template[key] = value.clone();
        }
        template
    }

    fn store(&mut self, block: Block) -> Result<(), &'static str> {
        if self.blocks.contains(&block) {
            return Err("duplicate");
        }
        block.header.validate_pow(block.header.target()).map_err(|_| "high-hash")?;
        if !block.check_merkle_root() {
            return Err("bad-txnmrklroot");
        }
        if block.header.prev_blockhash.to_string() != self.tip() {
            return Err("inconclusive");
        }
        self.blocks.push(block);
        Ok(())
    }
}
