//! The memory that keeps a repeated job from repeating work.
//!
//! Jobs are known by their bytes, not by their ids, sessions or settings, and all pools of a list
//! share one memory. So it holds across a resent job, a restored session, a failover and a reload.

use std::collections::{BTreeMap, HashSet, VecDeque};
use std::sync::Arc;

use parking_lot::Mutex;
use sha2::{Digest, Sha256};

use super::dialect::Headers;
use super::rolling::{Rolling, Variant};
use crate::work::{JobQueue, Ledger, UpstreamId};

/// How many searched jobs are remembered.
const REMEMBERED: usize = 1024;
/// A pool's latest jobs may yet be searched, so they stay even if they have not been so far.
const LATEST: usize = 2 * JobQueue::CAPACITY;
/// Bounds the latest jobs of all the pools that reloads have replaced.
const MAX_RECORDS: usize = 8 * REMEMBERED;
/// The latest shares are remembered too, in case jobs overlap in part.
const REMEMBERED_SHARES: usize = 16 * 1024;

/// Equal for jobs that are hashed alike, and whose headers differ in their time at most.
pub(super) type Fingerprint = [u8; 32];

pub(super) fn fingerprint(headers: &Headers) -> Fingerprint {
    let header = |extranonce2| (headers.build)(Variant { time: 0, version_bits: 0, extranonce2 });
    // The digest stands for the chain, however that is spelled. The second header shows where
    // extranonce2 and the nonce lie.
    let (first, mut second, layout) = (header(0), header(1), headers.algorithm.layout());
    layout.place_nonce(&mut second, layout.nonce_step.into());
    let digest = headers.algorithm.digest(&first);
    let numbers =
        [headers.extranonce2_bytes as u128, headers.nonces.first.into(), headers.nonces.count];
    Sha256::digest([numbers.map(u128::to_le_bytes).concat(), first, second, digest].concat()).into()
}

/// Which variant each of a ledger's templates is.
#[derive(Debug, Clone, Copy)]
pub(super) struct Numbering {
    rolling: Rolling,
    /// Variants that an earlier ledger has had.
    skipped: u64,
}

impl Numbering {
    pub(super) fn variant(&self, template: u64) -> Variant {
        self.rolling.variant(self.skipped + template)
    }
}

/// Stands for all the jobs whose headers can coincide.
struct Record {
    /// The time is part of it only where no setting can have it rolled.
    key: (Fingerprint, Option<u32>),
    offered_by: UpstreamId,
    ledger: Arc<Ledger>,
    numbering: Numbering,
    /// The last variant that an earlier ledger began.
    used_before: Option<Variant>,
}

impl Record {
    fn last_used(&self) -> Option<Variant> {
        self.last_of(self.ledger.templates_begun())
    }

    fn last_of(&self, templates_begun: u64) -> Option<Variant> {
        let last = templates_begun.checked_sub(1);
        last.map(|last| self.numbering.variant(last)).or(self.used_before)
    }

    /// The last variant used, and where in it the ledger stopped. Both are of one moment, since
    /// the devices may be taking leases on another thread.
    fn close(self) -> (Option<Variant>, Option<u128>) {
        let (templates_begun, stopped_at) = self.ledger.close();
        (self.last_of(templates_begun), stopped_at)
    }
}

#[derive(Clone, Default)]
pub(in crate::source) struct WorkMemory(Arc<Mutex<Remembered>>);

#[derive(Default)]
struct Remembered {
    /// The latest first. They hold no coinbase, so they are small.
    records: VecDeque<Record>,
    /// The keys of the shares that were sent, and the same in order.
    sent: HashSet<u64>,
    sent_order: VecDeque<u64>,
    scatter: Option<u64>,
}

impl WorkMemory {
    /// A random number that stays the same, so that a job sent again gets the same nonces.
    pub(super) fn scatter(&self) -> u64 {
        *self.0.lock().scatter.get_or_insert_with(|| fastrand::u64(..))
    }

    pub(super) fn was_sent(&self, share_key: u64) -> bool {
        self.0.lock().sent.contains(&share_key)
    }

    pub(super) fn note_sent(&self, share_key: u64) {
        let Remembered { sent, sent_order, .. } = &mut *self.0.lock();
        if sent_order.len() == REMEMBERED_SHARES
            && let Some(oldest) = sent_order.pop_front()
        {
            sent.remove(&oldest);
        }
        sent.insert(share_key);
        sent_order.push_back(share_key);
    }

    /// A ledger of the job's templates, less whatever has been searched of them before.
    pub(super) fn ledger(
        &self,
        offered_by: UpstreamId,
        fingerprint: Fingerprint,
        headers: &Headers,
        rolling: Rolling,
    ) -> (Arc<Ledger>, Numbering) {
        let records = &mut self.0.lock().records;
        let key = (fingerprint, rolling.is_ample().then_some(headers.time));
        let known = records.iter().position(|record| record.key == key);
        let record = match known.and_then(|index| records.remove(index)) {
            Some(same) if same.numbering.rolling == rolling => Record { offered_by, ..same },
            // Under another rolling the templates have other numbers, so a new ledger takes over.
            earlier => {
                let (used_before, stopped_at) = earlier.map(Record::close).unwrap_or_default();
                let begun = used_before.map_or(0, |last| rolling.count_through(last));
                // It finishes the template in hand, if that is one of its own.
                let resumed = stopped_at
                    .filter(|_| begun > 0 && Some(rolling.variant(begun - 1)) == used_before);
                let skipped = begun - u64::from(resumed.is_some());
                let (position, templates) = (resumed.unwrap_or(0), rolling.count() - skipped);
                let ledger = Ledger::starting_at(position, templates, headers.nonces);
                let numbering = Numbering { rolling, skipped };
                Record { key, offered_by, ledger, numbering, used_before }
            }
        };
        let found = (record.ledger.clone(), record.numbering);
        records.push_front(record);
        forget_the_old(records);
        found
    }
}

/// A job that nobody searched leaves no record, so a flood of them pushes little out.
fn forget_the_old(records: &mut VecDeque<Record>) {
    let (mut seen, mut older) = (BTreeMap::<UpstreamId, usize>::new(), 0);
    records.retain(|record| {
        let of_its_pool = seen.entry(record.offered_by).or_default();
        *of_its_pool += 1;
        let is_worth_keeping =
            *of_its_pool > LATEST && older < REMEMBERED && record.last_used().is_some();
        older += usize::from(is_worth_keeping);
        *of_its_pool <= LATEST || is_worth_keeping
    });
    records.truncate(MAX_RECORDS);
}

#[cfg(test)]
mod tests {
    use std::iter::from_fn;
    use std::thread;

    use super::*;
    use crate::work::{IndexRange, Space, algorithm};

    /// A long line is read on another thread, while the devices go on taking leases.
    #[test]
    fn a_new_rolling_starts_exactly_where_a_running_search_is_stopped() {
        let headers = Headers {
            algorithm: algorithm("sha256d"),
            nonces: IndexRange { first: 0, count: 2 },
            extranonce2_bytes: 3,
            version: 0,
            time: 0,
            network_target: None,
            build: Box::new(|_| vec![0; 80]),
        };
        for _ in 0..100 {
            let memory = WorkMemory::default();
            let space = |seconds| {
                let rolling = Rolling::new(3, 0, 0, seconds);
                let (ledger, numbering) = memory.ledger(UpstreamId(0), [0; 32], &headers, rolling);
                (Space::new(headers.algorithm.clone(), ledger, |_| vec![0; 80]), numbering)
            };
            let (old, _) = space(0);
            let (searched, (new, numbering)) = thread::scope(|scope| {
                let device =
                    scope.spawn(|| from_fn(|| old.lease(1)).map(|it| it.settle(1)).count());
                while old.ledger.templates_begun() == 0 {
                    thread::yield_now();
                }
                let new = space(1);
                (device.join().unwrap() as u64, new)
            });
            let next = new.lease(1).unwrap();
            let extranonce2 = u64::from(numbering.variant(next.template).extranonce2);
            assert_eq!(2 * extranonce2 + next.first_index, searched);
        }
    }
}
