//! A node as its feed and its submitter both know it, and what the nodes of a list share.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use serde_json::json;
use tokio::sync::{Notify, watch};

use super::block::Hash256;
use super::error::{METHOD_NOT_FOUND, NodeError, if_offered};
use super::interface::{self, Interface};
use super::json::Hex;
use super::pending::PendingBlocks;
use super::rpc::Client;
use crate::source::status::UpstreamState;

/// Where a node's next block goes.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Tip {
    pub parent: Hash256,
    pub height: u32,
}

/// What a node says of one height in its best chain.
#[derive(PartialEq)]
pub(super) enum AtHeight {
    Block(Hash256),
    /// The chain is not that high.
    Nothing,
    /// The node lacks the call, or may not answer it.
    Unknown,
}

pub(super) struct Node {
    pub rpc: Client,
    /// Its address without secrets, as a saved block's label has it.
    pub name: String,
    pub interface: &'static dyn Interface,
    /// That of its latest template. `None` while it gives none.
    pub tip: watch::Sender<Option<Tip>>,
    /// Told when it may have taken a block.
    pub tip_moved: Notify,
}

impl Node {
    pub(super) fn is_standby(&self) -> bool {
        self.rpc.link.scoreboard.status.lock().state == UpstreamState::Standby
    }

    pub(super) async fn at_height(&self, height: u32) -> Result<AtHeight, NodeError> {
        let answer = self.rpc.ask("getblockhash", json!([height])).await;
        let is_refused =
            matches!(answer, Err(NodeError::Refused { code, .. }) if code != METHOD_NOT_FOUND);
        Ok(match if_offered(answer)? {
            Some(hash) => AtHeight::Block(hash),
            None if is_refused => AtHeight::Nothing,
            None => AtHeight::Unknown,
        })
    }

    /// `None` if the node does not tell.
    pub(super) async fn header(&self, hash: Hash256) -> Result<Option<Vec<u8>>, NodeError> {
        let header = if_offered(self.rpc.ask("getblockheader", json!([hash, false])).await)?;
        Ok(header.map(|Hex(header)| header))
    }
}

/// The nodes of a failover list. This outlives any of them, so a reload cannot drop a block.
#[derive(Clone, Default)]
pub(crate) struct Nodes {
    pub pending: PendingBlocks,
    list: Arc<Mutex<Vec<Weak<Node>>>>,
}

impl Nodes {
    /// The node is listed until it is dropped.
    pub(super) fn add(&self, rpc: Client) -> Arc<Node> {
        let node = Arc::new(Node {
            name: rpc.settings.to_string(),
            interface: interface::fitting(&rpc.settings.algorithm).expect("it has been checked"),
            rpc,
            tip: watch::Sender::default(),
            tip_moved: Notify::new(),
        });
        let list = &mut *self.list.lock();
        list.retain(|node| node.strong_count() > 0);
        list.push(Arc::downgrade(&node));
        node
    }

    /// Those that give templates, each with its tip.
    pub(super) fn live(&self) -> Vec<(Arc<Node>, Tip)> {
        let with_tip = |node: Arc<Node>| Some((node.clone(), (*node.tip.borrow())?));
        self.list.lock().iter().filter_map(Weak::upgrade).filter_map(with_tip).collect()
    }
}
