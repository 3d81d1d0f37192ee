//! What the operator says about each pool or node, and about moving between them.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use hashloom_kernels::{Accept, Layout};
use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Serialize};

use super::url::{BAD_PORT, host_name};
pub(crate) use super::url::{Proxy, Url};
use super::{solo, transport};
use crate::work::{Algorithm, Catalog};

/// The most that a header's time may run ahead on a Bitcoin-like chain.
const MAX_TIME_ROLLING: Duration = Duration::from_secs(7200);
/// Longer waits count as this long, which keeps every deadline within the clock's range.
pub(super) const LONGEST_WAIT: Duration = Duration::from_secs(365 * 24 * 3600);

/// A password. It prints as `[REDACTED]`, and can be compared so that a reload sees a change.
#[derive(Debug, Clone)]
pub(crate) struct Password(pub SecretString);

impl PartialEq for Password {
    fn eq(&self, other: &Self) -> bool {
        self.0.expose_secret() == other.0.expose_secret()
    }
}

impl From<String> for Password {
    fn from(text: String) -> Self {
        Self(text.into())
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Dialect {
    Bitcoin,
    Sia,
    Template,
}

impl Dialect {
    /// The dialect that pools speak for this algorithm's layout.
    pub(crate) fn fitting(algorithm: &Algorithm) -> Self {
        let layout = algorithm.layout();
        let shape = (layout.header_bytes, layout.nonce_offset, layout.nonce_bytes);
        match algorithm.rule().accept {
            Accept::AtMost if *layout == Layout::BITCOIN => Self::Bitcoin,
            Accept::AtMost if shape == (80, 32, 8) => Self::Sia,
            _ => Self::Template,
        }
    }

    /// Whether the dialect can carry this algorithm's jobs.
    pub(crate) fn check(self, algorithm: &Algorithm) -> Result<(), String> {
        let fitting = Self::fitting(algorithm);
        let nonce = match self {
            Self::Bitcoin if fitting != self => "a 4-byte little-endian nonce at 76",
            Self::Sia if fitting != self => "an 8-byte nonce at 32",
            _ => return Ok(()),
        };
        Err(format!(
            "the {} dialect needs an 80-byte header with {nonce} and accept = \"at-most\", \
             which {} does not have; use the {} dialect or another algorithm",
            self.name(),
            algorithm.name,
            fitting.name()
        ))
    }

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Bitcoin => "bitcoin",
            Self::Sia => "sia",
            Self::Template => "template",
        }
    }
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

impl PoolSettings {
    /// The defaults, with the URL's login if it has one.
    pub(crate) fn new(url: Url, algorithm: Arc<Algorithm>) -> Self {
        let (user, password) =
            url.login.clone().unwrap_or_else(|| (String::new(), Password::from("x".to_owned())));
        Self {
            url,
            user,
            password,
            dialect: Dialect::fitting(&algorithm),
            algorithm,
            proxy: None,
            tls_ca: None,
            tls_pin: None,
            // The commonest bridge, websockify, hangs up on text.
            websocket_frames: WebSocketFrames::Binary,
            version_rolling: true,
            // Well inside the narrowest window that pools allow, which is 30 minutes.
            time_rolling: Duration::from_secs(600),
            extranonce_subscribe: true,
            suggest_difficulty: None,
            difficulty_multiplier: 1.0,
            difficulty_policy: DifficultyPolicy::NextJob,
            coinbase_hash: CoinbaseHash::Sha256d,
            redirect_hosts: Vec::new(),
            connect_timeout: Duration::from_secs(10),
            silence_timeout: Duration::from_secs(300),
            reply_timeout: Duration::from_secs(30),
            job_timeout: None,
            coinbase_address: None,
            coinbase_script: None,
            cookie_file: None,
            template_rules: vec!["segwit".into()],
        }
    }

    /// Finds what would keep this entry from ever working: the config key, and the problem.
    pub(crate) fn check(&self) -> Result<(), (&'static str, String)> {
        // Port 0 parses, because a listener can use it.
        if self.url.port == 0 {
            return Err(("url", BAD_PORT.into()));
        }
        for (key, timeout) in [
            ("connect_timeout", Some(self.connect_timeout)),
            ("silence_timeout", Some(self.silence_timeout)),
            ("reply_timeout", Some(self.reply_timeout)),
            ("job_timeout", self.job_timeout),
        ] {
            if timeout.is_some_and(|timeout| timeout.is_zero() || timeout > LONGEST_WAIT) {
                return Err((key, "a timeout is more than zero and at most a year".into()));
            }
        }
        for (key, number) in [
            ("suggest_difficulty", self.suggest_difficulty),
            ("difficulty_multiplier", Some(self.difficulty_multiplier)),
        ] {
            if number.is_some_and(|number| !(number > 0.0 && number.is_finite())) {
                return Err((key, "it must be a number above zero".into()));
            }
        }
        if self.time_rolling > MAX_TIME_ROLLING {
            let most = MAX_TIME_ROLLING.as_secs();
            return Err(("time_rolling", format!("no pool allows more than {most} seconds")));
        }
        if self.redirect_hosts.iter().any(|host| host_name(host.trim()).is_none()) {
            let problem = "each entry is a host name or IP address, with no scheme or port";
            return Err(("redirect_hosts", problem.into()));
        }
        self.check_tls()?;
        if self.url.scheme.is_node() {
            let key =
                if self.coinbase_script.is_some() { "coinbase_script" } else { "coinbase_address" };
            solo::payout_script(self).map(drop).map_err(|problem| (key, problem))
        } else {
            self.dialect.check(&self.algorithm).map_err(|problem| ("dialect", problem))
        }
    }

    fn check_tls(&self) -> Result<(), (&'static str, String)> {
        let key = match (&self.tls_ca, self.tls_pin) {
            (None, None) => return Ok(()),
            (Some(_), None) => "tls_ca",
            (None, Some(_)) => "tls_pin",
            (Some(_), Some(_)) => {
                return Err(("tls_pin", "a pin replaces tls_ca; keep one of the two".into()));
            }
        };
        if !self.url.scheme.is_encrypted() {
            let url = &self.url;
            return Err((key, format!("{url} has no TLS; use stratum+ssl://, wss:// or https://")));
        }
        let loaded = self.tls_ca.as_deref().map(transport::Authorities::from_file).transpose();
        loaded.map(drop).map_err(|problem| (key, problem))
    }
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct FailoverSettings {
    /// In order of preference.
    pub pools: Vec<PoolSettings>,
    /// The algorithms that a `template` job may name.
    pub catalog: Catalog,
    /// How long a better pool must be steady before work returns to it.
    pub hold_time: Duration,
    /// Give up once every pool has failed this many retries in a row.
    pub retry_limit: Option<u32>,
    /// `-P`: log every message, passwords hidden.
    pub log_wire: bool,
}

impl FailoverSettings {
    pub(crate) fn new(pools: Vec<PoolSettings>, catalog: Catalog) -> Self {
        let hold_time = Duration::from_secs(10);
        Self { pools, catalog, hold_time, retry_limit: None, log_wire: false }
    }
}
