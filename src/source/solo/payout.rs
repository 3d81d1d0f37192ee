//! The output script that a block's reward goes to. For an address of the chain's own, only the
//! node knows it.

use bitcoin::address::{Address, NetworkUnchecked};
use bitcoin::{base58, bech32};
use serde::Deserialize;
use serde_json::json;

use super::json::Hex;
use super::rpc::{Node, failed};
use crate::source::disconnect::Disconnect;

/// No chain can spend a longer script.
pub(super) const MAX_SCRIPT_BYTES: usize = 10_000;
const MAX_ADDRESS_BYTES: usize = 128;
const HASH_BYTES: usize = 20;

/// An address, as far as it can be understood without a node.
pub(super) struct Payee {
    text: String,
    /// What it means to Bitcoin, on any network: one key has the same script on all of them.
    pub bitcoin_script: Option<Vec<u8>>,
    /// The hash or key in it, which its script has to hold. Empty for a CashAddr.
    payload: Vec<u8>,
    /// Forks reuse Bitcoin's base58 prefixes for other scripts, but not its bech32 ones.
    needs_node: bool,
}

#[derive(Deserialize)]
struct Validity {
    isvalid: bool,
    #[serde(rename = "scriptPubKey")]
    script: Option<Hex<Vec<u8>>>,
}

impl Payee {
    /// The likeliest wrong thing to paste here is a private key. So what has no address's shape is
    /// neither quoted nor sent to a node.
    pub(super) fn parse(text: &str) -> Result<Self, String> {
        let text = text.trim();
        if text.len() > MAX_ADDRESS_BYTES {
            return Err(format!("a coinbase address has at most {MAX_ADDRESS_BYTES} characters"));
        }
        let bitcoin = text.parse::<Address<NetworkUnchecked>>().ok();
        let bitcoin_script = bitcoin.map(|known| known.assume_checked().script_pubkey().into());
        let (payload, needs_node) = match (bech32::segwit::decode(text), base58::decode_check(text))
        {
            (Ok((_, _, program)), _) => (program, bitcoin_script.is_none()),
            // Its prefix has one byte or two.
            (_, Ok(bytes)) if (1..=2).contains(&bytes.len().saturating_sub(HASH_BYTES)) => {
                (bytes[bytes.len() - HASH_BYTES..].to_vec(), true)
            }
            _ if is_cashaddr(text) => (Vec::new(), true),
            _ => {
                return Err("the coinbase address is not a valid base58, bech32 or CashAddr \
                            address: check it for a typing mistake, or give coinbase_script"
                    .into());
            }
        };
        Ok(Self { text: text.into(), bitcoin_script, payload, needs_node })
    }

    /// The script, and whether it is settled. If the node cannot say, Bitcoin's reading serves for
    /// one template.
    pub(super) async fn script(&self, node: &Node) -> Result<(Vec<u8>, bool), Disconnect> {
        if let (Some(script), false) = (&self.bitcoin_script, self.needs_node) {
            return Ok((script.clone(), true));
        }
        let answer = node.ask::<Validity>("validateaddress", json!([self.text])).await;
        let is_settled = answer.is_ok();
        let problem = match answer {
            Ok(Validity { isvalid: true, script: Some(Hex(script)) }) => {
                return self.checked(script).map(|script| (script, true));
            }
            Ok(Validity { isvalid: true, .. }) => {
                "the node does not tell the coinbase address's script, so give coinbase_script"
                    .into()
            }
            Ok(_) => "the node says that the coinbase address is not one of its chain's".into(),
            Err(why) => format!(
                "the node did not explain the coinbase address ({why}); allow validateaddress, or \
                 give coinbase_script"
            ),
        };
        Ok((self.bitcoin_script.clone().ok_or_else(|| failed(problem))?, is_settled))
    }

    fn checked(&self, script: Vec<u8>) -> Result<Vec<u8>, Disconnect> {
        let payload = &self.payload[..];
        let pays_it = payload.is_empty() || script.windows(payload.len()).any(|at| at == payload);
        if !pays_it || !(1..=MAX_SCRIPT_BYTES).contains(&script.len()) {
            return Err(failed("the node's script for the coinbase address does not pay to it"));
        }
        Ok(script)
    }
}

/// `chain:q…` or `chain:p…`, as Bitcoin Cash has it. The node tests its checksum.
fn is_cashaddr(text: &str) -> bool {
    text.to_ascii_lowercase().split_once(':').is_some_and(|(chain, rest)| {
        let is_plain = chain.bytes().chain(rest.bytes()).all(|byte| byte.is_ascii_alphanumeric());
        is_plain && !chain.is_empty() && rest.len() >= 42 && rest.starts_with(['q', 'p'])
    })
}
