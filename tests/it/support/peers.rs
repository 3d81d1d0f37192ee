//! Servers to mine against, all on loopback. The real ones need `npm ci --ignore-scripts` in
//! `tests/interop`, whose README describes them.

use std::process::Command;

use serde_json::Value;

use super::{Process, free_port, hashloom, repository};

/// `hashloom pool`.
pub(crate) struct BuiltInPool {
    pub process: Process,
    /// With the port that it bound.
    pub url: String,
}

impl BuiltInPool {
    /// `listen` is a URL such as `ws://127.0.0.1:0`.
    pub(crate) fn start(listen: &str, arguments: &[&str]) -> Self {
        let mut process = Process::spawn(hashloom(&["pool", "--listen", listen]).args(arguments));
        let line = process.wait_for_line("listening on ");
        let url = line.split_whitespace().find(|word| word.contains("://")).unwrap().to_owned();
        Self { process, url }
    }
}

/// Starts a launcher and returns its `ready` line.
fn launch(script: &str, arguments: &[&str]) -> (Process, Value) {
    let mut command = Command::new("node");
    command.current_dir(repository("tests/interop")).arg(script).args(arguments);
    let mut process = Process::spawn(&mut command);
    let ready = serde_json::from_str(&process.wait_for_line(r#""ready":true"#)).unwrap();
    (process, ready)
}

/// The JSON lines that have `key`.
fn events(lines: &[impl AsRef<str>], key: &str) -> Vec<Value> {
    let parsed = lines.iter().filter_map(|line| serde_json::from_str::<Value>(line.as_ref()).ok());
    parsed.filter(|event| event.get(key).is_some()).collect()
}

#[track_caller]
fn wait_for_events(process: &Process, key: &str, count: usize) -> Vec<Value> {
    process.wait_until(&format!("{count} lines with {key:?}"), |lines| {
        Some(events(lines, key)).filter(|events| events.len() >= count)
    })
}

/// bcoin in regtest. Its RPC login is any user with the password `x`.
pub(crate) struct Node {
    pub process: Process,
    pub port: u16,
    /// A throwaway address to pay to.
    pub address: String,
}

impl Node {
    /// Enough blocks for the mempool to hold segwit transactions.
    pub(crate) const SEGWIT_HEIGHT: u32 = 440;

    /// `bits` is the compact target in hex. The chain starts at `height`, which may be 0.
    pub(crate) fn start(bits: &str, height: u32) -> Self {
        Self::with_arguments(&[bits, &height.to_string()])
    }

    /// An empty chain with its own bech32 prefix, and a program that prints a header's hash.
    pub(crate) fn fork(bits: &str, address_prefix: &str, pow_program: &str) -> Self {
        Self::with_arguments(&[bits, "0", address_prefix, pow_program])
    }

    fn with_arguments(arguments: &[&str]) -> Self {
        let port = free_port();
        let (process, ready) = launch("node.js", &[&[&*port.to_string()], arguments].concat());
        Self { process, port, address: ready["address"].as_str().unwrap().to_owned() }
    }

    /// Waits for at least `count` new blocks: `{block, height, txs, witness, pays}` for each.
    #[track_caller]
    pub(crate) fn wait_for_blocks(&self, count: usize) -> Vec<Value> {
        wait_for_events(&self.process, "block", count)
    }
}

/// node-stratum-pool, in front of a [`Node`]. It refuses the user `denied`.
pub(crate) struct RealPool {
    pub process: Process,
    pub port: u16,
}

impl RealPool {
    pub(crate) fn start(node: &Node, algorithm: &str, difficulty: f64) -> Self {
        let port = free_port();
        let (rpc, stratum) = (node.port.to_string(), port.to_string());
        let arguments = [&rpc, &stratum, algorithm, &difficulty.to_string(), &node.address];
        Self { process: launch("pool.js", &arguments).0, port }
    }

    /// Waits for at least `count` shares, good or bad: `{valid, block, error}` for each.
    #[track_caller]
    pub(crate) fn wait_for_shares(&self, count: usize) -> Vec<Value> {
        wait_for_events(&self.process, "valid", count)
    }
}
