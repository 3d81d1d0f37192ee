//! The keys of a `[[pool]]` table that only a Stratum pool has.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::dialect::{self, DialectRef};
use crate::input::keys::{interval, seconds};
use crate::net::host_name;
use crate::net::lines::WebSocketFrames;
use crate::source::settings::UpstreamSettings;
use crate::work::{Algorithm, CoinbaseHash, Target};

/// The most that a header's time may run ahead on a Bitcoin-like chain.
const MAX_TIME_ROLLING: Duration = Duration::from_secs(7200);
const MAX_AGENT_BYTES: usize = 200;

pub(crate) type PoolSettings = UpstreamSettings<StratumSettings>;

/// Which jobs a new difficulty applies to.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum DifficultyPolicy {
    /// As `NextJob`, until the pool refuses a share for that, and then as `Stricter`.
    Auto,
    NextJob,
    Immediate,
    /// The running job takes the harder of the two, which satisfies both kinds of pool.
    Stricter,
}

impl DifficultyPolicy {
    /// The target of a job that had `old`, once the session's is `new`.
    pub(super) fn applied(self, old: Target, new: Target) -> Target {
        match self {
            Self::Auto | Self::NextJob => old,
            Self::Immediate => new,
            Self::Stricter => old.min(new),
        }
    }
}

#[derive(Debug, Clone, PartialEq, Deserialize, Serialize)]
#[serde(default)]
pub(crate) struct StratumSettings {
    pub coinbase_hash: CoinbaseHash,
    pub dialect: DialectRef,
    /// For any message at all.
    #[serde(with = "interval")]
    pub silence_timeout: Duration,
    #[serde(with = "interval")]
    pub job_timeout: Option<Duration>,
    pub websocket_frames: WebSocketFrames,
    pub version_rolling: bool,
    /// How far past a job's time the header's may be rolled. Zero forbids it.
    #[serde(with = "seconds")]
    pub time_rolling: Duration,
    pub extranonce_subscribe: bool,
    pub suggest_difficulty: Option<f64>,
    pub difficulty_multiplier: f64,
    pub difficulty_policy: DifficultyPolicy,
    /// What hashloom calls itself to the pool.
    pub user_agent: String,
    /// Other hosts that `client.reconnect` may name.
    pub redirect_hosts: Arc<[String]>,
}

impl Default for StratumSettings {
    fn default() -> Self {
        Self {
            coinbase_hash: CoinbaseHash::default(),
            dialect: dialect::ALL[0],
            silence_timeout: Duration::from_secs(300),
            job_timeout: None,
            // The commonest bridge, websockify, hangs up on text.
            websocket_frames: WebSocketFrames::Binary,
            version_rolling: true,
            // Well inside the narrowest window that pools allow, which is 30 minutes.
            time_rolling: Duration::from_secs(600),
            extranonce_subscribe: true,
            suggest_difficulty: None,
            difficulty_multiplier: 1.0,
            difficulty_policy: DifficultyPolicy::Auto,
            user_agent: concat!("hashloom/", env!("CARGO_PKG_VERSION")).into(),
            redirect_hosts: Arc::default(),
        }
    }
}

impl StratumSettings {
    /// The defaults for pools of this algorithm.
    pub(crate) fn fitting(algorithm: &Algorithm) -> Self {
        Self {
            dialect: dialect::fitting(algorithm),
            coinbase_hash: algorithm.conventions.coinbase_hash.clone(),
            difficulty_multiplier: algorithm.conventions.difficulty_multiplier,
            ..Self::default()
        }
    }

    /// Finds what would keep the pool from ever working: the config key, and the problem.
    pub(crate) fn check(&self, algorithm: &Algorithm) -> Result<(), (&'static str, String)> {
        let zero = |key| (key, "it must be a number above zero".into());
        if self.suggest_difficulty == Some(0.0) {
            Err(zero("suggest_difficulty"))
        } else if self.difficulty_multiplier == 0.0 {
            Err(zero("difficulty_multiplier"))
        } else if self.time_rolling > MAX_TIME_ROLLING {
            let most = MAX_TIME_ROLLING.as_secs();
            Err(("time_rolling", format!("no pool allows more than {most} seconds")))
        } else if !(1..=MAX_AGENT_BYTES).contains(&self.user_agent.len()) {
            Err((
                "user_agent",
                format!("expected 1 to {MAX_AGENT_BYTES} bytes, such as \"name/1.0.0\""),
            ))
        } else if self.redirect_hosts.iter().any(|host| host_name(host).is_none()) {
            let problem = "each entry is a host name or IP address, with no scheme or port";
            Err(("redirect_hosts", problem.into()))
        } else {
            dialect::check(self.dialect, algorithm).map_err(|problem| ("dialect", problem))
        }
    }
}
