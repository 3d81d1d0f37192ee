//! The keys of a `[[pool]]` table that only a node has, and the payout that they name.

use std::path::PathBuf;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::interface;
use super::payout::{Address, MAX_SCRIPT_BYTES};
use crate::input::keys::{self, hex_digits};
use crate::source::settings::UpstreamSettings;
use crate::work::{Algorithm, CoinbaseHash};

/// A coinbase script has 100 bytes, and the rest are for the height, the node and the extranonce.
const MAX_TAG_BYTES: usize = 64;
const NO_PAYOUT: &str = "a node needs an address for the reward: give --coinbase-addr, or \
                         coinbase_address or coinbase_script in the config file";

pub(super) type NodeSettings = UpstreamSettings<SoloSettings>;

#[derive(Debug, Clone, PartialEq, Deserialize, Serialize)]
#[serde(default)]
pub(crate) struct SoloSettings {
    pub coinbase_hash: CoinbaseHash,
    /// A raw output script, in place of an address.
    #[serde(with = "hex_digits")]
    pub coinbase_script: Option<Vec<u8>>,
    pub coinbase_address: Option<String>,
    /// Text for the coinbase script.
    pub coinbase_tag: Option<String>,
    /// The node's `.cookie`, in place of a login.
    #[serde(deserialize_with = "keys::path")]
    pub cookie_file: Option<PathBuf>,
    /// Rules to ask `getblocktemplate` for.
    pub template_rules: Arc<[String]>,
    /// Each long poll takes one of the node's few threads, so it is off unless it is asked for.
    pub long_poll: bool,
    /// Refuse a node whose chain seems to use another hash.
    pub check_algorithm: bool,
    /// In place of the usual state folder.
    #[serde(deserialize_with = "keys::path")]
    pub state_dir: Option<PathBuf>,
    /// For the built-in pool: with no address here, each miner's blocks pay its own.
    #[serde(skip)]
    pub pays_miners: bool,
}

impl Default for SoloSettings {
    fn default() -> Self {
        Self {
            coinbase_hash: CoinbaseHash::default(),
            coinbase_script: None,
            coinbase_address: None,
            coinbase_tag: None,
            cookie_file: None,
            template_rules: ["segwit".into()].into(),
            long_poll: false,
            check_algorithm: true,
            state_dir: None,
            pays_miners: false,
        }
    }
}

impl SoloSettings {
    /// Finds what would keep the node from ever working: the config key, and the problem.
    pub(crate) fn check(&self, algorithm: &Algorithm) -> Result<(), (&'static str, String)> {
        let bytes = self.tag().len();
        if bytes > MAX_TAG_BYTES {
            let problem = format!("a coinbase tag has at most {MAX_TAG_BYTES} bytes, not {bytes}");
            return Err(("coinbase_tag", problem));
        }
        let key =
            if self.coinbase_script.is_some() { "coinbase_script" } else { "coinbase_address" };
        let interface = interface::fitting(algorithm).ok_or_else(|| {
            format!(
                "{} cannot be mined on a node, whose blocks need an 80-byte header that ends in a \
                 4-byte nonce, or Decred's header, and a digest at most the target",
                algorithm.name
            )
        });
        interface
            .and_then(|interface| interface.check_payout(self))
            .map_err(|problem| (key, problem))
    }

    pub(super) fn tag(&self) -> &[u8] {
        self.coinbase_tag.as_deref().unwrap_or_default().as_bytes()
    }

    /// Whether the reward is named in exactly one way, and a sound one.
    pub(super) fn check_payout(&self) -> Result<(), String> {
        match (&self.coinbase_address, &self.coinbase_script) {
            (Some(address), None) => Address::parse(address).map(drop),
            (None, Some(script)) if (1..=MAX_SCRIPT_BYTES).contains(&script.len()) => Ok(()),
            (None, Some(_)) => {
                Err(format!("coinbase_script must have 1 to {MAX_SCRIPT_BYTES} bytes"))
            }
            (Some(_), Some(_)) => Err("give coinbase_address or coinbase_script, not both".into()),
            (None, None) if self.pays_miners => Ok(()),
            (None, None) => Err(NO_PAYOUT.into()),
        }
    }
}
