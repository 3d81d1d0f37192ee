//! What the operator says about each pool or node, and about moving between them.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Serialize};

use crate::work::Algorithm;

/// A password. It prints as `[REDACTED]`, and can be compared so that a reload sees a change.
#[derive(Debug, Clone)]
pub(crate) struct Password(pub SecretString);

impl PartialEq for Password {
    fn eq(&self, other: &Self) -> bool {
        self.0.expose_secret() == other.0.expose_secret()
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Scheme {
    Tcp,
    Tls,
    WebSocket,
    SecureWebSocket,
    Http,
    Https,
}

/// A pool's or node's address. It prints without login, path or query, which may hold secrets.
#[derive(Clone, PartialEq)]
pub(crate) struct Url {
    pub scheme: Scheme,
    /// In lower case; an IPv6 address has no brackets.
    pub host: String,
    pub port: u16,
    /// Path and query as typed; `/` if there are none.
    pub path: String,
    /// From `user:password@`.
    pub login: Option<(String, Password)>,
}

impl fmt::Display for Url {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.host, self.port)
    }
}

impl fmt::Debug for Url {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Proxy {
    pub host: String,
    pub port: u16,
    pub login: Option<(String, Password)>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Dialect {
    Bitcoin,
    Sia,
    Template,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum CoinbaseHash {
    Sha256d,
    Sha256,
}

/// Which jobs a new difficulty applies to.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum DifficultyPolicy {
    NextJob,
    Immediate,
    /// The running job takes the harder of the two, which satisfies both kinds of pool.
    Stricter,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum WebSocketFrames {
    Binary,
    Text,
}

/// One `[[pool]]` table, checked. A reload keeps the connection of one that compares equal.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct PoolSettings {
    pub url: Url,
    pub user: String,
    pub password: Password,
    pub algorithm: Arc<Algorithm>,
    pub dialect: Dialect,

    pub proxy: Option<Proxy>,
    /// PEM certificates to trust in place of the system's.
    pub tls_ca: Option<PathBuf>,
    /// The SHA-256 of the server's certificate; it replaces the usual checks.
    pub tls_pin: Option<[u8; 32]>,
    pub websocket_frames: WebSocketFrames,

    pub version_rolling: bool,
    /// How far past a job's time the header's may be rolled. Zero forbids it.
    pub time_rolling: Duration,
    pub extranonce_subscribe: bool,
    pub suggest_difficulty: Option<f64>,
    pub difficulty_multiplier: f64,
    pub difficulty_policy: DifficultyPolicy,
    pub coinbase_hash: CoinbaseHash,
    /// Other hosts that `client.reconnect` may name.
    pub redirect_hosts: Vec<String>,

    pub connect_timeout: Duration,
    /// For any message at all.
    pub silence_timeout: Duration,
    pub reply_timeout: Duration,
    /// For a new job; none by default.
    pub job_timeout: Option<Duration>,

    pub coinbase_address: Option<String>,
    /// A raw output script, in place of an address.
    pub coinbase_script: Option<Vec<u8>>,
    /// The node's `.cookie`, read again whenever the login is refused.
    pub cookie_file: Option<PathBuf>,
    /// Rules to ask `getblocktemplate` for.
    pub template_rules: Vec<String>,
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct FailoverSettings {
    /// In order of preference.
    pub pools: Vec<PoolSettings>,
    /// The algorithms that a `template` job may name.
    pub catalog: crate::work::Catalog,
    /// How long a better pool must be steady before work returns to it.
    pub hold_time: Duration,
    /// Give up once every pool has failed this many retries in a row.
    pub retry_limit: Option<u32>,
    /// `-P`: log every message, passwords hidden.
    pub log_wire: bool,
}
