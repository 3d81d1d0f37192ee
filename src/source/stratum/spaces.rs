//! The memory that keeps a repeated job from repeating work.
//!
//! Jobs are known by their bytes, not by their ids or sessions, and all pools of a list share one
//! memory. So it holds across a resent job, a restored session, a failover and a reload.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;

use super::notice::{Blueprint, Fingerprint};
use super::rolling::{Rolling, Variant};
use crate::work::{Algorithm, Space};

/// The latest jobs resume at the very nonce. Each holds its coinbase, so they are few.
const KEPT_OPEN: usize = 16;
/// Older ones resume at their next template.
const REMEMBERED: usize = 1024;

/// Which variant each of a space's templates is.
#[derive(Debug, Clone, Copy)]
pub(super) struct Numbering {
    rolling: Rolling,
    /// Variants that an earlier space has had.
    skipped: u64,
}

impl Numbering {
    pub(super) fn variant(&self, template: u64) -> Variant {
        self.rolling.variant(self.skipped + template)
    }
}

/// The jobs whose headers can coincide.
struct Record {
    key: (Fingerprint, Option<u32>),
    algorithm: Arc<Algorithm>,
    /// The last variant that a closed space began.
    last_used: Option<Variant>,
    open: Option<(Arc<Space>, Numbering)>,
}

impl Record {
    fn close(&mut self) {
        if let Some((space, numbering)) = self.open.take()
            && let Some(last) = space.close().checked_sub(1)
        {
            self.last_used = Some(numbering.variant(last));
        }
    }
}

/// Records, the most recently used first.
#[derive(Clone, Default)]
pub(in crate::source) struct Spaces(Arc<Mutex<VecDeque<Record>>>);

impl Spaces {
    /// A space of the job's templates, less whatever has been searched of them before.
    pub(super) fn open(
        &self,
        blueprint: &Arc<Blueprint>,
        rolling: Rolling,
    ) -> (Arc<Space>, Numbering) {
        let records = &mut *self.0.lock();
        let (key, algorithm) = ((blueprint.family, rolling.fixed_time()), &blueprint.algorithm);
        let known =
            records.iter().position(|record| record.key == key && record.algorithm == *algorithm);
        let mut record = known.and_then(|position| records.remove(position)).unwrap_or_else(|| {
            Record { key, algorithm: algorithm.clone(), last_used: None, open: None }
        });
        if record.open.as_ref().is_some_and(|(_, numbering)| numbering.rolling != rolling) {
            record.close();
        }
        let opened = record.open.get_or_insert_with(|| {
            let skipped = record.last_used.map_or(0, |last| rolling.count_through(last));
            let (numbering, blueprint) = (Numbering { rolling, skipped }, blueprint.clone());
            let (templates, nonces) = (rolling.count() - skipped, blueprint.nonces);
            let header = move |template| blueprint.header(numbering.variant(template));
            (Space::new(algorithm.clone(), templates, nonces, header), numbering)
        });
        let opened = opened.clone();
        records.push_front(record);
        forget_the_old(records);
        opened
    }
}

/// A space that a job still holds is never closed. One that nobody searched leaves no record, so
/// a flood of jobs pushes little out.
fn forget_the_old(records: &mut VecDeque<Record>) {
    let mut kept = 0;
    records.retain_mut(|record| {
        let unheld = record.open.as_ref().is_some_and(|(space, _)| Arc::strong_count(space) == 1);
        if unheld && kept >= KEPT_OPEN {
            record.close();
        }
        let keep = record.open.is_some() || (record.last_used.is_some() && kept < REMEMBERED);
        kept += usize::from(keep);
        keep
    });
}
