//! The output script that a block's reward goes to. Only the node knows what an address means on
//! its chain.

use bitcoin::address::NetworkUnchecked;
use bitcoin::{Script, WitnessVersion, base58, bech32};
use serde::Deserialize;
use serde_json::json;

use super::block::BlockTemplate;
use super::error::{NodeError, if_offered, unusable};
use super::json::Hex;
use super::node::Node;

/// No chain can spend a longer script.
pub(super) const MAX_SCRIPT_BYTES: usize = 10_000;
const MAX_ADDRESS_BYTES: usize = 128;

/// An address, as far as it can be understood without a node.
pub(super) struct Address {
    text: String,
    /// What it means to Bitcoin, on any network: one key has the same script on all of them.
    pub bitcoin_script: Option<Vec<u8>>,
    /// The hash or key in it, which its script has to hold. Empty for a CashAddr.
    payload: Vec<u8>,
}

#[derive(Deserialize)]
struct Validity {
    isvalid: bool,
    #[serde(rename = "scriptPubKey")]
    script: Option<Hex<Vec<u8>>>,
}

impl Address {
    /// The likeliest wrong thing to paste here is a private key. So what has no address's shape is
    /// neither quoted nor sent to a node.
    pub(super) fn parse(text: &str) -> Result<Self, String> {
        let text = text.trim();
        if text.len() > MAX_ADDRESS_BYTES {
            return Err(format!("an address has at most {MAX_ADDRESS_BYTES} characters"));
        }
        let payload = match (bech32::segwit::decode(text), base58_hash(text)) {
            (Ok((_, _, payload)), _) | (_, Some(payload)) => payload,
            _ if is_cashaddr(text) => Vec::new(),
            _ => {
                return Err(
                    "the address is no base58, bech32 or CashAddr address: check it for a \
                            typing mistake"
                        .into(),
                );
            }
        };
        let bitcoin = text.parse::<bitcoin::Address<NetworkUnchecked>>().ok();
        let bitcoin_script = bitcoin.map(|known| known.assume_checked().script_pubkey().into());
        Ok(Self { text: text.into(), bitcoin_script, payload })
    }

    /// Asks the node. Only if that cannot say is the address read as Bitcoin's.
    pub(super) async fn script(&self, node: &Node) -> Result<Vec<u8>, NodeError> {
        let advice = match if_offered(node.rpc.ask("validateaddress", json!([self.text])).await)? {
            Some(Validity { isvalid: false, .. }) => {
                return Err(unusable(format!(
                    "the node says that the address {} is not one of its chain's: check it for a \
                     typing mistake",
                    self.text
                )));
            }
            Some(Validity { script: Some(Hex(script)), .. }) => return self.checked(script),
            Some(_) => "give coinbase_script",
            None => "allow validateaddress, or give coinbase_script",
        };
        let unknown = || unusable(format!("the node does not tell the address's script; {advice}"));
        self.bitcoin_script.clone().ok_or_else(unknown)
    }

    fn checked(&self, script: Vec<u8>) -> Result<Vec<u8>, NodeError> {
        let payload = &self.payload[..];
        let pays_it = payload.is_empty() || script.windows(payload.len()).any(|at| at == payload);
        if !pays_it || !(1..=MAX_SCRIPT_BYTES).contains(&script.len()) {
            return Err(unusable("the node's script for the address does not pay to it"));
        }
        Ok(script)
    }
}

/// Refuses a segwit script that the chain's rules do not guard, since anyone could spend it.
pub(super) fn check_guarded(script: &[u8], template: &BlockTemplate) -> Result<(), String> {
    let script = Script::from_bytes(script);
    let rule = match script.witness_version() {
        None => return Ok(()),
        Some(WitnessVersion::V0) => "segwit",
        Some(_) if script.is_p2tr() => "taproot",
        Some(_) => "rule for this kind of segwit address",
    };
    if template.rules.iter().any(|name| name == rule) {
        return Ok(());
    }
    Err(format!(
        "the node's chain has no {rule}, so anyone could spend a reward that is paid to this \
         address; give a base58 one"
    ))
}

/// The 20 bytes between a prefix of one byte or two and the checksum. Chains make their checksums
/// with different hashes, so the node tests that.
fn base58_hash(text: &str) -> Option<Vec<u8>> {
    let bytes = base58::decode(text).ok().filter(|bytes| matches!(bytes.len(), 25 | 26))?;
    Some(bytes[bytes.len() - 24..][..20].to_vec())
}

/// `chain:q…` or `chain:p…`, as Bitcoin Cash has it. The node tests its checksum.
fn is_cashaddr(text: &str) -> bool {
    text.to_ascii_lowercase().split_once(':').is_some_and(|(chain, rest)| {
        let is_plain = chain.bytes().chain(rest.bytes()).all(|byte| byte.is_ascii_alphanumeric());
        is_plain && !chain.is_empty() && rest.len() >= 42 && rest.starts_with(['q', 'p'])
    })
}
