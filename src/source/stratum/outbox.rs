//! Shares on their way: waiting to be sent, then awaiting a reply. Each leaves exactly once.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::Instant;

use super::dialect::ShareRate;
use super::jobs::Share;
use crate::source::status::Credit;
use crate::work::Hashed;

pub(super) const MAX_AWAITED: usize = 4096;
const MAX_WAITING: usize = 4096;
/// For all the pools of a list. A share takes under 2 KiB.
const SHARED_PLACES: usize = 16_384;
/// So many of a pool's shares, and again of its blocks, can wait even if those are all taken.
const OWN_WAITING: usize = 8;
/// And so many can await a reply. Only a pool that is connected has any.
const OWN_AWAITED: usize = 128;
/// node-stratum-pool hangs up on a client once it finds 10 KiB unread.
const MAX_UNREAD_BYTES: usize = 8 * 1024;
/// A share counts as unread until it is answered, or until it is this old.
const PRESUMED_READ: Duration = Duration::from_millis(500);
/// How long a share waits for its turn while the pool is there.
const PATIENCE: Duration = Duration::from_secs(2);
/// How long it waits for a lost session to come back.
pub(super) const OUTAGE_PATIENCE: Duration = Duration::from_secs(60);

pub(super) struct Sent {
    pub at: Instant,
    pub bytes: usize,
    pub credit: Credit,
    /// For the log, should it be rejected.
    pub hashed: Arc<Hashed>,
    /// It met its job's difficulty, but not a newer one.
    pub needs_leniency: bool,
}

/// A share keeps its place until it is counted.
#[derive(Clone)]
pub(in crate::source) struct SharePlaces(Arc<Semaphore>);

impl Default for SharePlaces {
    fn default() -> Self {
        Self(Arc::new(Semaphore::new(SHARED_PLACES)))
    }
}

struct Waiting {
    share: Share,
    found: Instant,
    place: Option<OwnedSemaphorePermit>,
}

#[derive(Default)]
pub(super) struct Outbox {
    places: SharePlaces,
    /// Blocks first, and then the oldest.
    waiting: VecDeque<Waiting>,
    /// By request id, which rises with time.
    awaited: BTreeMap<u64, (Sent, Option<OwnedSemaphorePermit>)>,
    latest_sends: VecDeque<Instant>,
}

impl Outbox {
    pub(super) fn new(places: SharePlaces) -> Self {
        Self { places, ..Self::default() }
    }

    /// Returns whether there was room. No backlog of other shares holds up or keeps out a block.
    pub(super) fn push(&mut self, share: Share, now: Instant) -> bool {
        let goes_before = |other: &Share| other.credit.is_block || !share.credit.is_block;
        let ahead = self.waiting.partition_point(|other| goes_before(&other.share));
        let place = self.places.0.clone().try_acquire_owned().ok();
        let has_room = ahead < if place.is_some() { MAX_WAITING } else { OWN_WAITING };
        if has_room {
            self.waiting.insert(ahead, Waiting { share, found: now, place });
        }
        has_room
    }

    pub(super) fn first(&self) -> Option<&Share> {
        self.waiting.front().map(|first| &first.share)
    }

    /// When the first share has waited too long. `open_since` is when the pool began to take
    /// shares, if it takes them now.
    pub(super) fn first_expires(&self, open_since: Option<Instant>) -> Option<Instant> {
        let found = self.waiting.front()?.found;
        Some(open_since.map_or(found + OUTAGE_PATIENCE, |since| found.max(since) + PATIENCE))
    }

    pub(super) fn discard_first(&mut self) {
        self.take_first();
    }

    fn take_first(&mut self) -> Option<Waiting> {
        // The memory that a backlog took is given back.
        self.waiting.shrink_to((2 * self.waiting.len()).next_power_of_two());
        self.waiting.pop_front()
    }

    pub(super) fn awaits_leniency(&self) -> bool {
        self.awaited.values().any(|(sent, _)| sent.needs_leniency)
    }

    /// Whether the limits let a line of `bytes` go now.
    pub(super) fn may_send(&self, bytes: usize, rate: ShareRate, now: Instant) -> bool {
        let latest_first = self.awaited.values().rev().map(|(sent, _)| sent);
        let unread = latest_first.take_while(|sent| now - sent.at < PRESUMED_READ);
        let unread: usize = unread.map(|sent| sent.bytes).sum();
        let burst_began = self.latest_sends.iter().nth_back(rate.burst - 1);
        let has_place = self.waiting.front().is_some_and(|first| first.place.is_some());
        burst_began.is_none_or(|&began| now - began > rate.period())
            && self.awaited.len() < if has_place { MAX_AWAITED } else { OWN_AWAITED }
            && (unread == 0 || unread + bytes <= MAX_UNREAD_BYTES)
    }

    pub(super) fn mark_first_sent(&mut self, id: u64, sent: Sent) {
        let place = self.take_first().and_then(|first| first.place);
        if self.latest_sends.len() == ShareRate::USUAL.burst {
            self.latest_sends.pop_front();
        }
        self.latest_sends.push_back(sent.at);
        self.awaited.insert(id, (sent, place));
    }

    pub(super) fn oldest_awaited(&self) -> Option<(u64, Instant)> {
        self.awaited.first_key_value().map(|(&id, (sent, _))| (id, sent.at))
    }

    pub(super) fn stop_awaiting(&mut self, id: u64) -> Option<Sent> {
        self.awaited.remove(&id).map(|(sent, _)| sent)
    }
}
