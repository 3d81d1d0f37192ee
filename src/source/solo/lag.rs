//! Finds a node that is behind another of the list. Its blocks would be orphans.

use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::future::try_join3;
use tokio::time::timeout;

use super::error::{NodeError, unusable};
use super::node::{AtHeight, Node, Nodes};

/// A healthy node is a block or two behind for moments.
const LAGGING_BLOCKS: u32 = 3;
/// Two nodes are of one chain if they agree this far down. That is below the blocks that a node
/// makes while it is cut off, and above the point at which two coins have split.
const COMMON_DEPTH: u32 = 100;
/// The comparison holds up the feed, so a slow node is passed over.
const COMPARISON_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct LagCheck {
    /// Higher nodes that were not found to be of this chain, each with its height at the time.
    compared: BTreeMap<String, u32>,
}

impl LagCheck {
    /// `height` is that of `node`'s latest template.
    pub(super) async fn run(
        &mut self,
        node: &Node,
        height: u32,
        nodes: &Nodes,
    ) -> Result<(), NodeError> {
        for (other, tip) in nodes.live() {
            let lead = tip.height.saturating_sub(height);
            if lead < LAGGING_BLOCKS || self.compared.get(&other.name) == Some(&tip.height) {
                continue;
            }
            // Unrelated test chains share their genesis block.
            let common = height.saturating_sub(COMMON_DEPTH).max(1).min(height.saturating_sub(1));
            let since_caught_up = node.at_height(tip.height - LAGGING_BLOCKS);
            let answers =
                try_join3(since_caught_up, node.at_height(common), other.at_height(common));
            if let Ok(Ok((AtHeight::Nothing, AtHeight::Block(ours), AtHeight::Block(theirs)))) =
                timeout(COMPARISON_TIMEOUT, answers).await
                && ours == theirs
            {
                return Err(unusable(format!(
                    "it is {lead} blocks behind {}, so its blocks would be orphans; check its peers",
                    other.name
                )));
            }
            self.compared.insert(other.name.clone(), tip.height);
        }
        Ok(())
    }
}
