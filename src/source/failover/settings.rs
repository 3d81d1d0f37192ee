//! The list of upstreams, and the rules for moving between them.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::input::keys::seconds;
use crate::source::settings::UpstreamSettings;
use crate::source::solo::SoloSettings;
use crate::source::stratum::StratumSettings;

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Protocol {
    Stratum(StratumSettings),
    Solo(SoloSettings),
}

/// The `[failover]` table, and the `[[pool]]` tables.
#[derive(Debug, Clone, PartialEq, Deserialize, Serialize)]
#[serde(default)]
pub(crate) struct FailoverSettings {
    /// In order of preference. A reload keeps the connection of one that compares equal.
    #[serde(skip)]
    pub upstreams: Vec<UpstreamSettings<Protocol>>,
    /// How long a better upstream must be steady before work returns to it.
    #[serde(with = "seconds")]
    pub hold_time: Duration,
    /// Give up once every upstream has failed this many retries in a row.
    pub retry_limit: Option<u32>,
    /// `-P`: log every message, passwords hidden.
    #[serde(skip)]
    pub log_wire: bool,
}

impl Default for FailoverSettings {
    fn default() -> Self {
        let hold_time = Duration::from_secs(10);
        Self { upstreams: Vec::new(), hold_time, retry_limit: None, log_wire: false }
    }
}
