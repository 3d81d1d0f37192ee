//! Which hits are worth a block. Only one block on a parent can count, and at a test chain's
//! target there are thousands of hits a second.

use std::collections::VecDeque;

use super::block::Hash256;
use super::job::NodeJob;
use crate::source::status::Outcome;
use crate::work::{Hit, JobId, Switch};

/// Hits on a parent end with its launches, which is long before this many more blocks are won.
const WINS_REMEMBERED: usize = 16;
/// Hits that wait in case the block before them is rejected.
const MAX_SPARES: usize = 4;

/// What to do about a hit.
pub(super) enum Step {
    Submit(Hit),
    /// Another block of ours has won, or is ahead of it.
    CountSurplus,
}

#[derive(Default)]
pub(super) struct Contenders {
    /// The newest job, and the block that it builds on.
    newest: Option<(JobId, Hash256)>,
    /// Parents that have their block, each with the newest job at that moment. Later jobs are not
    /// affected, as a node may lose that block and ask for another.
    won: VecDeque<(JobId, Hash256)>,
    /// Parents on which a block awaits its verdict.
    submitted: Vec<Hash256>,
    /// Oldest first, each with its parent.
    spares: VecDeque<(Hash256, Hit)>,
}

impl Contenders {
    /// Returns how the job follows the one before.
    pub(super) fn note_job(&mut self, job: JobId, parent: Hash256) -> Switch {
        match self.newest.replace((job, parent)) {
            Some((_, before)) if before == parent => Switch::Replace,
            _ => Switch::Interrupt,
        }
    }

    /// A block on an older tip is submitted too, since it may yet win the race.
    pub(super) fn found(&mut self, hit: Hit) -> Option<Step> {
        let is_open = |parent: &Hash256| {
            !self.won.iter().any(|(last, won)| won == parent && hit.job.id <= *last)
        };
        let Some(parent) = NodeJob::of(&hit.job).map(|job| job.template.parent).filter(is_open)
        else {
            return Some(Step::CountSurplus);
        };
        if !self.submitted.contains(&parent) {
            self.submitted.push(parent);
            return Some(Step::Submit(hit));
        }
        self.spares.push_back((parent, hit));
        (self.spares.len() > MAX_SPARES).then(|| {
            self.spares.pop_front();
            Step::CountSurplus
        })
    }

    /// The block that was submitted on `parent` has its outcome.
    pub(super) fn ended(&mut self, parent: Hash256, outcome: &Outcome) -> Vec<Step> {
        match (outcome, self.spares.iter().position(|spare| spare.0 == parent)) {
            (Outcome::Rejected(_), Some(next)) => {
                return Vec::from_iter(self.spares.remove(next).map(|spare| Step::Submit(spare.1)));
            }
            (Outcome::Accepted | Outcome::Stale, _) => {
                self.won.drain(..self.won.len().saturating_sub(WINS_REMEMBERED));
                self.won.extend(self.newest.map(|(job, _)| (job, parent)));
            }
            _ => {}
        }
        self.submitted.retain(|open| *open != parent);
        let before = self.spares.len();
        self.spares.retain(|spare| spare.0 != parent);
        (self.spares.len()..before).map(|_| Step::CountSurplus).collect()
    }

    pub(super) fn spare_count(&self) -> usize {
        self.spares.len()
    }
}
