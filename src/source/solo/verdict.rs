//! What has become of a block that a node was sent. The node's answer cannot tell: it calls a
//! loser a `duplicate` too, and a winner `inconclusive` while it is syncing. So its chain is asked.

use super::block::{Block, Hash256};
use super::error::{NodeError, unusable};
use super::node::{AtHeight, Node};
use super::store::Label;

/// What a node says to a block.
#[derive(Debug, PartialEq)]
pub(super) enum Answer {
    /// It has the block, though perhaps on a side chain.
    Stored,
    /// It has not taken the block, but names no fault in it.
    Unclear(String),
    Invalid(String),
}

pub(super) enum Verdict {
    /// With the chain's name for the block, if the node tells it.
    Accepted(Option<Hash256>),
    /// Another block has its height.
    Stale,
    Rejected(String),
}

/// What the node's best chain has at the block's height.
enum Standing {
    Ours(Hash256),
    /// Another miner's block.
    Taken,
    /// Nothing, and the block's parent is its tip. So the node can judge the block.
    Open,
    /// It has yet to reach the block's parent.
    Behind,
    Unknown,
}

/// Sends the block. An error means that there is no verdict, and that another try may bring one.
pub(super) async fn submit(
    node: &Node,
    label: &Label,
    block: &Block,
) -> Result<Verdict, NodeError> {
    let reply = node.rpc.send(node.interface.submit_method(), block).await;
    let answer = node.interface.read_answer(reply)?;
    if answer == Answer::Stored {
        node.tip_moved.notify_one();
    }
    let standing = look_up(node, label, block).await?;
    let has_moved_on = node.tip.borrow().is_some_and(|tip| tip.height > label.height);
    match (standing, answer) {
        (Standing::Ours(id), _) => Ok(Verdict::Accepted(Some(id))),
        (Standing::Behind, _) => Err(unusable("it has yet to catch up with the block before")),
        (_, Answer::Invalid(reason)) | (Standing::Open, Answer::Unclear(reason)) => {
            Ok(Verdict::Rejected(node.rpc.quote(&reason)))
        }
        (Standing::Taken, _) => Ok(Verdict::Stale),
        (Standing::Unknown, Answer::Stored) => Ok(Verdict::Accepted(None)),
        (Standing::Unknown, Answer::Unclear(_)) if has_moved_on => Ok(Verdict::Stale),
        (Standing::Open | Standing::Unknown, _) => Err(unusable("it has yet to judge it")),
    }
}

async fn look_up(node: &Node, label: &Label, block: &Block) -> Result<Standing, NodeError> {
    let ours = block.own.get(..node.interface.layout().header_bytes).unwrap_or(&block.own);
    Ok(match node.at_height(label.height).await? {
        AtHeight::Block(id) => match node.header(id).await? {
            // Some chains' headers go on past what is hashed.
            Some(header) if header.starts_with(ours) => Standing::Ours(id),
            Some(_) => Standing::Taken,
            None => Standing::Unknown,
        },
        AtHeight::Nothing => match node.at_height(label.height.saturating_sub(1)).await? {
            AtHeight::Block(id) if id == label.parent => Standing::Open,
            _ => Standing::Behind,
        },
        AtHeight::Unknown => Standing::Unknown,
    })
}
