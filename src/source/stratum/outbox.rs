//! Shares on their way: waiting to be sent, then awaiting a reply. Each leaves exactly once.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::dialect::ShareRate;
use super::jobs::Share;
use crate::source::status::Credit;
use crate::work::Hashed;

/// A share takes under 2 KiB, so these two hold a pool to 16 MiB.
pub(super) const MAX_AWAITED: usize = 4096;
const MAX_WAITING: usize = 4096;
/// node-stratum-pool hangs up on a client once it finds 10 KiB unread.
const MAX_UNREAD_BYTES: usize = 8 * 1024;
/// A share counts as unread until it is answered, or until it is this old.
const PRESUMED_READ: Duration = Duration::from_millis(500);
/// How long a share waits in the queue while the pool is there.
const QUEUE_TIMEOUT: Duration = Duration::from_secs(2);
/// How long it waits for a lost session to come back.
pub(super) const OUTAGE_TIMEOUT: Duration = Duration::from_secs(60);

pub(super) struct Sent {
    pub at: Instant,
    pub bytes: usize,
    pub credit: Credit,
    /// For the log, should it be rejected or a block.
    pub hashed: Arc<Hashed>,
    /// It met its job's difficulty, but not a newer one.
    pub needs_leniency: bool,
}

struct Waiting {
    share: Share,
    found: Instant,
}

#[derive(Default)]
pub(super) struct Outbox {
    /// Blocks first, and then the oldest.
    waiting: VecDeque<Waiting>,
    /// By request id, which rises with time.
    awaited: BTreeMap<u64, Sent>,
    latest_sends: VecDeque<Instant>,
}

impl Outbox {
    /// Queues the share, or gives it back if there is no room. No backlog of other shares holds up
    /// or keeps out a block.
    pub(super) fn push(&mut self, share: Share, now: Instant) -> Result<(), Box<Share>> {
        let goes_before = |other: &Share| other.credit.is_block || !share.credit.is_block;
        let ahead = self.waiting.partition_point(|other| goes_before(&other.share));
        if ahead >= MAX_WAITING {
            return Err(share.into());
        }
        self.waiting.insert(ahead, Waiting { share, found: now });
        Ok(())
    }

    pub(super) fn first(&self) -> Option<&Share> {
        self.waiting.front().map(|first| &first.share)
    }

    /// When the first share has waited too long. `open_since` is when the pool began to take
    /// shares, if it takes them now.
    pub(super) fn first_expires(&self, open_since: Option<Instant>) -> Option<Instant> {
        let found = self.waiting.front()?.found;
        Some(open_since.map_or(found + OUTAGE_TIMEOUT, |since| found.max(since) + QUEUE_TIMEOUT))
    }

    pub(super) fn take_first(&mut self) -> Option<Share> {
        self.waiting.pop_front().map(|first| first.share)
    }

    pub(super) fn awaits_leniency(&self) -> bool {
        self.awaited.values().any(|sent| sent.needs_leniency)
    }

    /// Whether the limits let a line of `bytes` go now.
    pub(super) fn may_send(&self, bytes: usize, rate: ShareRate, now: Instant) -> bool {
        let latest_first = self.awaited.values().rev();
        let unread = latest_first.take_while(|sent| now - sent.at < PRESUMED_READ);
        let unread: usize = unread.map(|sent| sent.bytes).sum();
        let burst_began = self.latest_sends.iter().nth_back(rate.burst - 1);
        burst_began.is_none_or(|&began| now - began > rate.period())
            && self.awaited.len() < MAX_AWAITED
            && (unread == 0 || unread + bytes <= MAX_UNREAD_BYTES)
    }

    pub(super) fn mark_first_sent(&mut self, id: u64, sent: Sent) {
        self.waiting.pop_front();
        if self.latest_sends.len() == ShareRate::USUAL.burst {
            self.latest_sends.pop_front();
        }
        self.latest_sends.push_back(sent.at);
        self.awaited.insert(id, sent);
    }

    pub(super) fn oldest_awaited(&self) -> Option<(u64, Instant)> {
        self.awaited.first_key_value().map(|(&id, sent)| (id, sent.at))
    }

    pub(super) fn stop_awaiting(&mut self, id: u64) -> Option<Sent> {
        self.awaited.remove(&id)
    }
}
