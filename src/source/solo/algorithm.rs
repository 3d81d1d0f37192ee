//! Makes sure that a node's chain uses our hash. With no shares to be rejected, a rig would
//! otherwise search in vain until its first block.

use hashloom_kernels::Layout;
use serde::Deserialize;
use serde_json::json;

use super::block::Hash256;
use super::error::{NodeError, if_offered, unusable};
use super::node::Node;
use crate::work::{Algorithm, Target};

/// Our names for DigiByte's algorithms, and its own. To any other name it silently gives its default.
const DIGIBYTE_NAMES: [(&str, &str); 4] =
    [("sha256d", "sha256d"), ("myr-gr", "groestl"), ("skein", "skein"), ("qubit", "qubit")];
/// Where some blocks are staked or have another hash, so many still hold one of ours.
const RECENT_HEADERS: usize = 50;
/// A wrong hash meets an easier target too often to tell, and on a test chain may be meant to.
const TELLING_HASHES: f64 = 1024.0;
const WAIVER: &str = "if the chain does take this hash, set check_algorithm = false";

#[derive(Deserialize)]
struct MiningInfo {
    /// Only a node of several algorithms has this: the one that it gives unless asked.
    pow_algo: String,
}

/// Returns the node's name for our algorithm, if templates have to be asked for by it.
pub(super) async fn agree(node: &Node, tip: Hash256) -> Result<Option<&'static str>, NodeError> {
    let (algorithm, is_checked) =
        (&node.rpc.settings.algorithm, node.rpc.settings.protocol.check_algorithm);
    // Decred's work shows its hash by its padding.
    if *algorithm.layout() != Layout::BITCOIN {
        return Ok(None);
    }
    let Some(MiningInfo { pow_algo }) = if_offered(node.rpc.ask("getmininginfo", json!([])).await)?
    else {
        return if is_checked { check_headers(node, tip).await.map(|()| None) } else { Ok(None) };
    };
    let listed = DIGIBYTE_NAMES.iter().find(|names| *names.0 == *algorithm.name).map(|it| it.1);
    // DigiByte's `groestl` is not the algorithm that has that name here.
    let ours = listed.or(Some(&*algorithm.name).filter(|name| *name != "groestl"));
    match listed {
        _ if ours.is_some_and(|name| name.eq_ignore_ascii_case(&pow_algo)) => Ok(None),
        None if is_checked => Err(unusable(format!(
            "the node gives work for its `{}`, not for {}; change -a or the node's algo; {WAIVER}",
            node.rpc.quote(&pow_algo),
            algorithm.name
        ))),
        name => Ok(name),
    }
}

/// Fails if recent headers are hard enough to tell, and none meets its own target under our hash.
async fn check_headers(node: &Node, mut hash: Hash256) -> Result<(), NodeError> {
    let (ours, mut missed) = (&node.rpc.settings.algorithm, None);
    for _ in 0..RECENT_HEADERS {
        let Some(header) = node.header(hash).await? else { break };
        let Some(parent) = header.get(4..36).and_then(|bytes| bytes.try_into().ok()) else { break };
        match meets_own_target(ours, &header) {
            Some(true) => return Ok(()),
            Some(false) => missed = missed.or(Some(header)),
            None => {}
        }
        hash = Hash256(parent);
        if parent == [0; 32] {
            break;
        }
    }
    let Some(header) = missed else { return Ok(()) };
    let catalog = node.rpc.link.catalog.borrow();
    let fitting = catalog.iter().find(|it| meets_own_target(it, &header) == Some(true));
    let advice = fitting.map_or("check -a".into(), |it| format!("give -a {}", it.name));
    let ours = &ours.name;
    Err(unusable(format!(
        "its chain's recent blocks were not mined with {ours}; {advice}; {WAIVER}"
    )))
}

/// `None` if this header cannot tell. A merge-mined one is longer, and has its proof elsewhere.
fn meets_own_target(algorithm: &Algorithm, header: &[u8]) -> Option<bool> {
    let (rule, header) = (algorithm.rule(), <&[u8; 80]>::try_from(header).ok()?);
    let bits = u32::from_le_bytes(*header[72..].first_chunk()?);
    let target = Target::from_compact(bits)?.top_bytes(rule);
    let can_tell =
        *algorithm.layout() == Layout::BITCOIN && target.expected_hashes(rule) >= TELLING_HASHES;
    can_tell.then(|| target.is_met_by(rule, &algorithm.digest(header)))
}
