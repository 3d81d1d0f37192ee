//! The keys of a `[[pool]]` table that only a node has, and the payout that they name.

use std::path::PathBuf;

use bitcoin::address::{Address, NetworkUnchecked};
use serde::{Deserialize, Serialize};

use super::interface;
use crate::input::keys::{self, hex_digits};
use crate::source::settings::UpstreamSettings;
use crate::work::{Algorithm, CoinbaseHash};

/// No chain can spend a longer script.
const MAX_SCRIPT_BYTES: usize = 10_000;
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
    /// The node's `.cookie`, in place of a login.
    #[serde(deserialize_with = "keys::path")]
    pub cookie_file: Option<PathBuf>,
    /// Rules to ask `getblocktemplate` for.
    pub template_rules: Vec<String>,
    /// Each long poll takes one of the node's few threads, so it is off unless it is asked for.
    pub long_poll: bool,
    /// In place of the usual state folder.
    #[serde(deserialize_with = "keys::path")]
    pub state_dir: Option<PathBuf>,
}

impl Default for SoloSettings {
    fn default() -> Self {
        Self {
            coinbase_hash: CoinbaseHash::default(),
            coinbase_script: None,
            coinbase_address: None,
            cookie_file: None,
            template_rules: vec!["segwit".into()],
            long_poll: false,
            state_dir: None,
        }
    }
}

impl SoloSettings {
    /// Finds what would keep the node from ever working: the config key, and the problem.
    pub(crate) fn check(&self, algorithm: &Algorithm) -> Result<(), (&'static str, String)> {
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

    /// The output script that a block's reward goes to.
    pub(super) fn payout_script(&self) -> Result<Vec<u8>, String> {
        match (&self.coinbase_address, &self.coinbase_script) {
            (Some(address), None) => address_script(address.trim()),
            (None, Some(script)) if (1..=MAX_SCRIPT_BYTES).contains(&script.len()) => {
                Ok(script.clone())
            }
            (None, Some(_)) => {
                Err(format!("coinbase_script must have 1 to {MAX_SCRIPT_BYTES} bytes"))
            }
            (Some(_), Some(_)) => Err("give coinbase_address or coinbase_script, not both".into()),
            (None, None) => Err(NO_PAYOUT.into()),
        }
    }
}

/// Any network's address will do: one key has the same script on all of them.
fn address_script(text: &str) -> Result<Vec<u8>, String> {
    // The text is not quoted, since the likeliest wrong thing to paste here is a private key.
    let address: Address<NetworkUnchecked> = text.parse().map_err(|_| {
        "the coinbase address is not a valid Bitcoin address: check it for a typing mistake, or give coinbase_script if the chain has its own address format"
    })?;
    Ok(address.assume_checked().script_pubkey().into_bytes())
}
