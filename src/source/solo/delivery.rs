//! Offers one node the blocks in custody that it can take.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::OptionFuture;
use futures_util::stream::FuturesUnordered;
use serde::de::IgnoredAny;
use serde_json::json;
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::{Instant, sleep, sleep_until, timeout, timeout_at};
use tracing::{debug, error, info, warn};

use super::block::{Block, PIECE_BYTES};
use super::budget::Room;
use super::custody::{Custody, MAX_HELD_BLOCKS, Waiting};
use super::rpc::{Node, failed};
use super::store::Label;
use crate::source::backoff::Backoff;
use crate::source::disconnect::Disconnect;
use crate::source::status::Outcome;
use crate::work::display_order;

/// The longest that a slow disk may hold up a block.
const SAVE_PATIENCE: Duration = Duration::from_millis(250);
/// How long a block's own node has it to itself, and an earlier rival goes before it.
const HEAD_START: Duration = Duration::from_secs(1);
/// For a block that may still win, since every second late is a chance for a rival. It is also the
/// pause after a rejection, of which a test chain could bring hundreds a second.
const RETRY_INTERVAL: Duration = Duration::from_millis(500);
/// Longer than any restart. After it, tries slow down, and end for the blocks of other nodes.
const URGENT_PERIOD: Duration = Duration::from_secs(3600);
/// The hex that a node which does not read can leave in our buffers.
const SENDING_BYTES: usize = 6 * PIECE_BYTES;
/// A reserve's saved blocks take turns for what those in memory leave of so many places.
const RESERVE_BLOCKS: usize = MAX_HELD_BLOCKS + 4;
/// Many nodes have only four threads for calls.
const FURTHER_OFFERS: usize = 2;
/// The error code that Bitcoin Core, btcd and their forks give for an unknown hash.
const BLOCK_NOT_FOUND: i64 = -5;

/// What a try waits for.
#[derive(Clone, Copy, PartialEq)]
enum Lane {
    /// Nothing: the block was found for this node, and is new or may still win.
    Own,
    /// One of a few turns, for any other block that may win. It gives way to a later one.
    Offers,
    /// The one turn of the blocks that are old, or have to be read from disk.
    Backlog,
}

/// What a call holds of its node's turns, and of the budget.
type Turn<'a> = (Option<SemaphorePermit<'a>>, Option<Room>);

async fn take(turns: &Semaphore) -> Option<SemaphorePermit<'_>> {
    turns.acquire().await.ok()
}

/// One block's way to one node.
struct Delivery {
    waiting: Arc<Waiting>,
    backoff: Backoff,
    is_retry: bool,
}

pub(super) struct Courier<'a> {
    node: &'a Node,
    custody: &'a Custody,
    backlog: Semaphore,
    /// It needs none of the budget, as the further ones do.
    first_offer: Semaphore,
    further_offers: Semaphore,
    paused_until: parking_lot::Mutex<Instant>,
}

impl<'a> Courier<'a> {
    pub(super) fn new(node: &'a Node, custody: &'a Custody) -> Self {
        let [backlog, first_offer, further_offers] = [1, 1, FURTHER_OFFERS].map(Semaphore::new);
        let paused_until = Instant::now().into();
        Self { node, custody, backlog, first_offer, further_offers, paused_until }
    }

    pub(super) async fn run(&self) -> Infallible {
        let (mut held, mut attempts) = (self.custody.subscribe(), FuturesUnordered::new());
        let (mut queued, mut unseen) = (VecDeque::new(), 0);
        let most = if self.is_reserve() { RESERVE_BLOCKS } else { usize::MAX };
        loop {
            let seen = unseen;
            for waiting in held.borrow_and_update().open().filter(|one| one.number >= seen) {
                unseen = waiting.number + 1;
                if self.can_take(&waiting.label) {
                    let (waiting, backoff) = (waiting.clone(), Backoff::default());
                    // The newest has the best chance, so it goes first.
                    queued.push_front(Delivery { waiting, backoff, is_retry: false });
                }
            }
            for delivery in std::mem::take(&mut queued) {
                if attempts.len() < most || delivery.waiting.in_memory().is_some() {
                    attempts.push(self.attempt(delivery));
                } else {
                    queued.push_back(delivery);
                }
            }
            tokio::select! {
                _ = held.changed() => {}
                Some(again) = attempts.next() => match again {
                    Some(again) if self.is_urgent(&again.waiting) => queued.push_front(again),
                    again => queued.extend(again),
                },
            }
        }
    }

    fn is_own(&self, label: &Label) -> bool {
        label.node == self.node.name
    }

    fn is_reserve(&self) -> bool {
        false
    }

    fn is_resting(&self) -> bool {
        self.is_reserve() && self.node.tip.borrow().is_none()
    }

    fn can_take(&self, label: &Label) -> bool {
        let interface = self.node.interface;
        label.method == interface.submit_method()
            && (self.is_own(label) || interface.sends_whole_blocks() && !self.is_resting())
    }

    /// One try, and the pause after it. Gives the delivery back if it needs another.
    async fn attempt(&self, delivery: Delivery) -> Option<Delivery> {
        let waiting = delivery.waiting.clone();
        tokio::select! {
            biased;
            _ = waiting.outcome.wait() => None,
            again = self.try_and_pause(delivery) => again,
        }
    }

    async fn try_and_pause(&self, delivery: Delivery) -> Option<Delivery> {
        let Delivery { waiting, mut backoff, is_retry } = delivery;
        let (url, Label { height, parent, .. }) = (&self.node.settings, &waiting.label);
        let is_own = self.is_own(&waiting.label);
        if !is_retry {
            self.wait_for_turn(&waiting).await;
        }
        if !is_own && waiting.since.elapsed() >= URGENT_PERIOD {
            return None;
        }
        let lane = self.lane(&waiting, is_retry);
        let call = async {
            let _turn = self.wait_to_call(lane).await;
            // Boxed, or each block that waits would hold the memory of a call.
            Box::pin(self.try_once(&waiting)).await
        };
        let reason = tokio::select! {
            biased;
            tried = call => tried.err()?,
            () = self.overtaken(&waiting), if lane == Lane::Offers => failed("a later one goes first"),
        };
        if is_retry || !is_own {
            debug!("{url} has not taken block {height}: {reason}");
        } else {
            warn!("{url} has not taken block {height}, trying again: {reason}");
        }
        if is_own {
            waiting.troubled.cancel();
        }
        let mut tip = self.node.tip.subscribe();
        let was_tip = *tip.borrow() == Some(*parent);
        if self.is_urgent(&waiting) {
            sleep(RETRY_INTERVAL).await;
        } else {
            let becomes_tip = tip.wait_for(|tip| !was_tip && *tip == Some(*parent));
            drop(timeout(backoff.next_delay(), becomes_tip).await);
        }
        Some(Delivery { waiting, backoff, is_retry: true })
    }

    async fn wait_for_turn(&self, waiting: &Waiting) {
        drop(timeout_at(waiting.since + SAVE_PATIENCE, waiting.saved.wait()).await);
        if !self.is_own(&waiting.label) {
            drop(timeout(HEAD_START, waiting.troubled.cancelled()).await);
        }
        // It is from before a restart or reload, and was found first.
        let is_rival = |other: &&Arc<Waiting>| {
            other.number < waiting.number && other.label.parent == waiting.label.parent
        };
        let rival = self.custody.subscribe().borrow().open().find(is_rival).cloned();
        if let Some(rival) = rival {
            drop(timeout_at(waiting.since + HEAD_START, rival.outcome.wait()).await);
        }
        let paused_until = *self.paused_until.lock();
        sleep_until(paused_until).await;
    }

    fn lane(&self, waiting: &Waiting, is_retry: bool) -> Lane {
        match (waiting.in_memory(), waiting.was_found_for(self.node.link.id)) {
            (Some(_), true) if !is_retry || self.may_win(waiting) => Lane::Own,
            (Some(_), false) if self.may_win(waiting) => Lane::Offers,
            _ => Lane::Backlog,
        }
    }

    /// Each open call takes memory, and one of the node's threads.
    async fn wait_to_call(&self, lane: Lane) -> Turn<'_> {
        let budget = &self.custody.budget;
        match lane {
            Lane::Own => (None, None),
            Lane::Offers if self.is_resting() => (None, Some(budget.for_reserve_call().await)),
            Lane::Offers => {
                let further = async {
                    (take(&self.further_offers).await, Some(budget.for_further_call().await))
                };
                tokio::select! {
                    biased;
                    turn = take(&self.first_offer) => (turn, None),
                    turn = further => turn,
                }
            }
            Lane::Backlog => {
                let turn = take(&self.backlog).await;
                let room = self.is_reserve().then(|| budget.for_reserve_call());
                (turn, OptionFuture::from(room).await)
            }
        }
    }

    /// A standby's tip may be seconds old, so it cannot rule out the latest block.
    fn may_win(&self, waiting: &Waiting) -> bool {
        self.is_latest(waiting) || self.is_urgent(waiting)
    }

    /// Resolves once a later block has come, and this one can no longer win.
    async fn overtaken(&self, waiting: &Waiting) {
        let mut held = self.custody.subscribe();
        while self.may_win(waiting) {
            held.changed().await.expect("custody outlives this");
        }
    }

    /// Whether the block may still win. If the node's tip is unknown, its latest block may.
    fn is_urgent(&self, waiting: &Waiting) -> bool {
        let (label, tip) = (&waiting.label, *self.node.tip.borrow());
        let may_win = match tip {
            Some(tip) => tip == label.parent,
            None => self.is_own(label) && self.is_latest(waiting),
        };
        may_win && waiting.since.elapsed() < URGENT_PERIOD
    }

    fn is_latest(&self, waiting: &Waiting) -> bool {
        !self.custody.subscribe().borrow().open().any(|other| other.supersedes(waiting))
    }

    /// An error says why another try may help.
    async fn try_once(&self, waiting: &Waiting) -> Result<(), Disconnect> {
        let (node, label) = (self.node, &waiting.label);
        // Even the same address may lead to another chain by now.
        let is_same_chain =
            waiting.was_found_for(node.link.id) || *node.tip.borrow() == Some(label.parent);
        if !is_same_chain {
            match node.ask::<IgnoredAny>("getblockheader", json!([label.parent])).await {
                Err(Disconnect::CallRefused { code: BLOCK_NOT_FOUND, .. }) => {
                    return Err(failed("it lacks the block before, so it may be on another chain"));
                }
                known => drop(known?),
            }
        }
        let budget = &self.custody.budget;
        let _room = match (waiting.in_memory().map(|block| block.len()), self.is_own(label)) {
            (Some(_), true) => None,
            (Some(bytes), false) => Some(budget.for_offer(SENDING_BYTES.min(2 * bytes)).await),
            (None, _) => Some(budget.for_saved(waiting.saved_bytes().await + SENDING_BYTES).await),
        };
        let block = waiting.block().await.unwrap_or_else(|problem| {
            warn!("{problem}");
            None
        });
        let Some(block) = block else {
            waiting.end(&Outcome::Unanswered, None);
            return Ok(());
        };
        let sent = Instant::now();
        let outcome = match node.interface.submit(node, label, &block).await? {
            Outcome::Rejected(reason) => Outcome::Rejected(node.quote(&reason)),
            other => other,
        };
        self.record(waiting, &block, &outcome, sent.elapsed());
        Ok(())
    }

    /// Some forks name a block by Bitcoin's hash and some by their proof of work, so both are given.
    fn hashes(&self, block: &Block) -> String {
        let algorithm = &self.node.settings.algorithm;
        let bytes = block.own.iter().chain(&block.shared).copied();
        let header: Vec<u8> = bytes.take(algorithm.layout().header_bytes).collect();
        let proof = algorithm.chain().digest(&header).map(|digest| display_order(&digest));
        let proof = proof.unwrap_or_default();
        match self.node.interface.block_id(&header).map(|id| id.to_string()) {
            Some(id) if id == proof => id,
            Some(id) => format!("{id}, proof of work {proof}"),
            None => format!("proof of work {proof}"),
        }
    }

    fn record(&self, waiting: &Waiting, block: &Block, outcome: &Outcome, round_trip: Duration) {
        let (url, height) = (&self.node.settings, waiting.label.height);
        if let Outcome::Rejected(reason) = outcome {
            let hint = match reason.as_str() {
                "high-hash" => {
                    format!("; is {} the chain's algorithm? -a sets it", url.algorithm.name)
                }
                _ => String::new(),
            };
            error!("{url} rejected block {height}: {reason}{hint}");
            *self.paused_until.lock() = Instant::now() + RETRY_INTERVAL;
            // Another node may follow other rules, so its no is not the last word.
            if self.is_own(&waiting.label) {
                waiting.end(outcome, Some(round_trip));
            }
        } else if waiting.end(outcome, Some(round_trip)) {
            match outcome {
                Outcome::Accepted => info!("{url} accepted block {height}: {}", self.hashes(block)),
                _ => info!("{url} already had a block {height}"),
            }
            self.node.tip_moved.notify_one();
        }
    }
}
