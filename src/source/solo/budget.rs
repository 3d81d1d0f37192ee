//! The memory that all the nodes of a list share, so that each further node adds little.
//!
//! A new block on its way to its own node never waits for the others. Nor does the node that is
//! mined, unless its template is larger than any of Bitcoin's.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, Semaphore, watch};
use tokio::time::sleep;

use super::block::{MAX_BLOCK_BYTES, MAX_TEMPLATE_BYTES};

/// More than the longest of Bitcoin's templates.
const MINED_REPLY_BYTES: usize = 12 << 20;
/// Two of Bitcoin's largest blocks, or five usual ones.
const STANDBY_BYTES: usize = 8 << 20;
/// A dozen nodes can stall over large blocks before another has to wait.
const OFFER_BYTES: usize = 16 << 20;
/// Calls that offer a block, beyond each node's first.
pub(super) const FURTHER_CALLS: usize = 64;
/// For reserves, of which there can be a thousand.
const RESERVE_CALLS: usize = 16;
/// How soon a node that needs room notices that it is now mined, or no longer.
pub(super) const RECHECK_INTERVAL: Duration = Duration::from_millis(50);

/// Some bytes of the budget, which go back when it is dropped.
pub(super) type Room = OwnedSemaphorePermit;

/// A template counts for as long as this lives.
pub(super) struct Counted {
    bytes: usize,
    total: watch::Sender<usize>,
}

impl Drop for Counted {
    fn drop(&mut self) {
        self.total.send_modify(|total| *total -= self.bytes);
    }
}

#[derive(Clone)]
pub(super) struct Budget {
    /// For a template that the mined node is sending.
    mined_reply: Arc<Semaphore>,
    /// For those that any nodes are sending.
    replies: Arc<Semaphore>,
    /// For the transactions that standbys keep.
    standbys: Arc<Semaphore>,
    /// For blocks that are read from disk.
    saved: Arc<Semaphore>,
    /// For the hex of other blocks, on its way to another node than their own.
    offers: Arc<Semaphore>,
    further_calls: Arc<Semaphore>,
    reserve_calls: Arc<Semaphore>,
    /// Of all the templates that a job or a hit still holds.
    template_bytes: watch::Sender<usize>,
}

impl Default for Budget {
    fn default() -> Self {
        let shared = |size| Arc::new(Semaphore::new(size));
        let [mined_reply, replies, standbys] =
            [MINED_REPLY_BYTES, MAX_TEMPLATE_BYTES, STANDBY_BYTES].map(shared);
        let [saved, offers] = [MAX_BLOCK_BYTES, OFFER_BYTES].map(shared);
        let [further_calls, reserve_calls] = [FURTHER_CALLS, RESERVE_CALLS].map(shared);
        let template_bytes = watch::Sender::new(0);
        Self {
            mined_reply,
            replies,
            standbys,
            saved,
            offers,
            further_calls,
            reserve_calls,
            template_bytes,
        }
    }
}

impl Budget {
    /// For a reply of which `read` bytes have come. If its length is not `announced`, it may
    /// outgrow the room, and has to ask again.
    pub(super) async fn for_reply(
        &self,
        read: usize,
        announced: Option<usize>,
        is_mined: impl Fn() -> bool,
    ) -> Room {
        let once_mined = async {
            while !is_mined() {
                sleep(RECHECK_INTERVAL).await;
            }
            take(&self.mined_reply, announced.unwrap_or(MINED_REPLY_BYTES)).await
        };
        tokio::select! {
            biased;
            room = once_mined, if announced.unwrap_or(read) <= MINED_REPLY_BYTES => room,
            room = take(&self.replies, announced.unwrap_or(MAX_TEMPLATE_BYTES)) => room,
        }
    }

    pub(super) fn count_template(&self, bytes: usize) -> Counted {
        self.template_bytes.send_modify(|total| *total += bytes);
        Counted { bytes, total: self.template_bytes.clone() }
    }

    /// Waits until the templates take no more than the mined node's and the standbys' may.
    pub(super) async fn templates_fit(&self) {
        let fit = |&bytes: &usize| bytes <= MAX_TEMPLATE_BYTES / 2 + STANDBY_BYTES;
        drop(self.template_bytes.subscribe().wait_for(fit).await);
    }

    pub(super) fn for_standby(&self, bytes: usize) -> Option<Room> {
        self.standbys.clone().try_acquire_many_owned(bytes as u32).ok()
    }

    pub(super) async fn for_further_call(&self) -> Room {
        take(&self.further_calls, 1).await
    }

    pub(super) async fn for_reserve_call(&self) -> Room {
        take(&self.reserve_calls, 1).await
    }

    pub(super) async fn for_saved(&self, bytes: usize) -> Room {
        take(&self.saved, bytes.min(MAX_BLOCK_BYTES)).await
    }

    pub(super) async fn for_offer(&self, bytes: usize) -> Room {
        take(&self.offers, bytes).await
    }
}

async fn take(part: &Arc<Semaphore>, bytes: usize) -> Room {
    part.clone().acquire_many_owned(bytes as u32).await.expect("it is never closed")
}
