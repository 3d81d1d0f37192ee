//! Offers one node the pending blocks that it can take: the newest at once, and the rest one at a
//! time, since many nodes have only four threads for calls.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use parking_lot::Mutex;
use serde::de::IgnoredAny;
use serde_json::json;
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep, sleep_until, timeout, timeout_at};
use tracing::{debug, error, info, warn};

use super::block::{Block, Hash256};
use super::error::{BLOCK_NOT_FOUND, NodeError, unusable};
use super::node::{Node, Tip};
use super::pending::{PendingBlock, PendingBlocks};
use super::verdict::{self, Verdict};
use crate::source::backoff::Backoff;
use crate::source::status::Outcome;
use crate::work::display_order;

/// The longest that a slow disk may hold up a block.
const SAVE_TIMEOUT: Duration = Duration::from_millis(250);
/// How long a block's own node has it to itself, and an earlier sibling goes before it.
const HEAD_START: Duration = Duration::from_secs(1);
/// For a block that may still win, since every second late is a chance for another miner. It is
/// also the pause after a rejection, of which a test chain could bring hundreds a second.
const RETRY_INTERVAL: Duration = Duration::from_millis(500);
/// Longer than any restart. After it, tries slow down, and end for the blocks of other nodes.
const URGENT_PERIOD: Duration = Duration::from_secs(3600);
/// A node that gives work but takes no block for this long has lost the rig that time.
const UNDELIVERED_AFTER: Duration = Duration::from_secs(5);

pub(super) struct Submitter<'a> {
    node: &'a Node,
    pending: &'a PendingBlocks,
    /// The one call that older blocks share.
    backlog: Semaphore,
    paused_until: Mutex<Instant>,
}

impl<'a> Submitter<'a> {
    pub(super) fn new(node: &'a Node, pending: &'a PendingBlocks) -> Self {
        Self { node, pending, backlog: Semaphore::new(1), paused_until: Instant::now().into() }
    }

    pub(super) async fn run(&self) -> Infallible {
        let (mut list, mut unseen) = (self.pending.subscribe(), 0);
        let mut deliveries = FuturesUnordered::new();
        loop {
            let seen = unseen;
            for block in list.borrow_and_update().open().rev().filter(|it| it.number >= seen) {
                unseen = unseen.max(block.number + 1);
                deliveries.extend(self.can_take(block).then(|| self.deliver(block.clone())));
            }
            tokio::select! {
                _ = list.changed() => {}
                Some(()) = deliveries.next() => {}
            }
        }
    }

    fn can_take(&self, block: &PendingBlock) -> bool {
        let interface = self.node.interface;
        block.label.method == interface.submit_method()
            && (self.is_own(block) || interface.sends_whole_blocks())
    }

    /// Whether it was mined on this node, in this run or an earlier one.
    fn is_own(&self, block: &PendingBlock) -> bool {
        block.label.node == self.node.name
    }

    fn builds_on_tip(&self, block: &PendingBlock) -> bool {
        self.node.tip.borrow().is_some_and(|tip| tip.parent == block.label.parent)
    }

    /// Whether its node has no later block waiting. Any of this run is later than any saved one.
    fn is_newest(&self, block: &PendingBlock) -> bool {
        let age = |it: &PendingBlock| (it.found.is_some(), it.number);
        let is_later =
            |it: &Arc<PendingBlock>| it.label.node == block.label.node && age(it) > age(block);
        !self.pending.subscribe().borrow().open().any(is_later)
    }

    /// Whether the block can still join the chain. While a node is down, its newest block counts.
    fn may_win(&self, block: &PendingBlock) -> bool {
        let is_down = self.node.tip.borrow().is_none();
        block.since.elapsed() < URGENT_PERIOD
            && (self.builds_on_tip(block) || is_down && self.is_own(block) && self.is_newest(block))
    }

    /// Ends when any node has settled the block, or this one has no more to say.
    async fn deliver(&self, block: Arc<PendingBlock>) {
        tokio::select! {
            biased;
            _ = block.outcome.wait() => {}
            () = self.keep_offering(&block) => {}
        }
    }

    async fn keep_offering(&self, block: &PendingBlock) {
        let (name, height, is_own) = (&self.node.name, block.label.height, self.is_own(block));
        let (mut backoff, mut blamed) = (Backoff::default(), None);
        self.wait_to_start(block).await;
        while is_own || block.since.elapsed() < URGENT_PERIOD {
            let permit = match self.is_newest(block) {
                true => None,
                false => Some(self.backlog.acquire().await),
            };
            // Boxed, or each block that waits would hold the memory of a call.
            let Err(reason) = Box::pin(self.offer(block)).await else { return };
            drop(permit);
            if is_own && !block.own_node_failed.is_cancelled() {
                warn!("{name} has not taken block {height}, trying again: {reason}");
                block.own_node_failed.cancel();
            } else {
                debug!("{name} has not taken block {height}: {reason}");
            }
            self.blame(block, &reason, &mut blamed);
            if self.may_win(block) {
                sleep(RETRY_INTERVAL).await;
            } else {
                let (was_on_tip, mut tip) = (self.builds_on_tip(block), self.node.tip.subscribe());
                let is_parent = |tip: Tip| !was_on_tip && tip.parent == block.label.parent;
                drop(
                    timeout(backoff.next_delay(), tip.wait_for(|it| it.is_some_and(is_parent)))
                        .await,
                );
            }
        }
    }

    /// Lets the disk, the block's own node and an earlier sibling (a block of ours on the same
    /// parent) go first.
    async fn wait_to_start(&self, block: &PendingBlock) {
        drop(timeout_at(block.since + SAVE_TIMEOUT, block.after_first_save()).await);
        if !self.is_own(block) {
            drop(timeout(HEAD_START, block.own_node_failed.cancelled()).await);
        }
        let is_sibling = |other: &&Arc<PendingBlock>| {
            other.number < block.number && other.label.parent == block.label.parent
        };
        let sibling = self.pending.subscribe().borrow().open().find(is_sibling).cloned();
        if let Some(sibling) = sibling {
            drop(timeout_at(block.since + HEAD_START, sibling.outcome.wait()).await);
        }
        let paused_until = *self.paused_until.lock();
        sleep_until(paused_until).await;
    }

    /// A node that gives work but takes no block earns nothing, though no outcome shows it. So its
    /// health is told: once when the chain moves on, and again and again while it stands still.
    fn blame(&self, block: &PendingBlock, reason: &NodeError, blamed: &mut Option<Instant>) {
        let is_due = match self.builds_on_tip(block) {
            true => blamed.unwrap_or(block.since).elapsed() >= UNDELIVERED_AFTER,
            false => blamed.is_none() && self.node.tip.borrow().is_some(),
        };
        if is_due && self.was_found_here(block) {
            *blamed = Some(Instant::now());
            self.node.rpc.link.scoreboard.note_undelivered(&reason.to_string());
        }
    }

    /// Whether it was mined on this node since its settings last changed.
    fn was_found_here(&self, block: &PendingBlock) -> bool {
        block.found.as_ref().is_some_and(|(it, _)| it.upstream == self.node.rpc.link.id)
    }

    /// Sends the block once, and records the verdict. An error says why another try may help.
    async fn offer(&self, block: &PendingBlock) -> Result<(), NodeError> {
        let (node, label) = (self.node, &block.label);
        // Even the same address may lead to another chain by now.
        if !self.was_found_here(block) && !self.builds_on_tip(block) {
            match node.rpc.ask::<IgnoredAny>("getblockheader", json!([label.parent])).await {
                Err(NodeError::Refused { code: BLOCK_NOT_FOUND, .. }) => {
                    return Err(unusable(
                        "it lacks the block before, so it may be on another chain",
                    ));
                }
                known => drop(known?),
            }
        }
        let loaded = block.load().await.inspect_err(|problem| warn!("{problem}"));
        let Ok(Some(bytes)) = loaded else {
            block.end(&Outcome::Unanswered, None);
            return Ok(());
        };
        let sent = Instant::now();
        let verdict = verdict::submit(node, label, &bytes).await?;
        self.record(block, &bytes, verdict, Some(sent.elapsed()));
        Ok(())
    }

    fn record(
        &self,
        block: &PendingBlock,
        bytes: &Block,
        verdict: Verdict,
        took: Option<Duration>,
    ) {
        let (name, height) = (&self.node.name, block.label.height);
        match verdict {
            Verdict::Accepted(id) if block.end(&Outcome::Accepted, took) => {
                info!("{name} accepted block {height}: {}", self.hashes(id, bytes));
            }
            Verdict::Stale if block.end(&Outcome::Stale, took) => {
                info!("{name} already had a block {height}");
                self.node.tip_moved.notify_one();
            }
            Verdict::Accepted(_) | Verdict::Stale => {}
            Verdict::Rejected(reason) => {
                let algorithm = &self.node.rpc.settings.algorithm.name;
                let hint = (reason == "high-hash")
                    .then(|| format!("; is {algorithm} the chain's algorithm? -a sets it"));
                error!("{name} rejected block {height}: {reason}{}", hint.unwrap_or_default());
                *self.paused_until.lock() = Instant::now() + RETRY_INTERVAL;
                // Another node may follow other rules, so its no is not the last word.
                if self.is_own(block) {
                    block.end(&Outcome::Rejected(reason), took);
                }
            }
        }
    }

    /// The chain's name for the block, and its proof of work where that differs.
    fn hashes(&self, id: Option<Hash256>, block: &Block) -> String {
        let algorithm = &self.node.rpc.settings.algorithm;
        let header = block.own.get(..algorithm.layout().header_bytes);
        let proof = header.map(|it| display_order(&algorithm.digest(it))).unwrap_or_default();
        match id.map(|id| id.to_string()) {
            Some(id) if id == proof => id,
            Some(id) => format!("{id}, proof of work {proof}"),
            None => format!("proof of work {proof}"),
        }
    }
}
