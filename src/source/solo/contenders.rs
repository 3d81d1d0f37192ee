//! Which hits are worth a block.

use std::collections::VecDeque;
use std::sync::Arc;

use super::block::{Hash256, Template};
use super::budget::Counted;
use super::custody::{Finder, Terms};
use crate::work::{Algorithm, Hit, IndexRange, Job, JobId, Ledger, Origin, Space, Switch};

/// Hits on a parent end with its launches, which is long before this many more blocks are won.
const WINS_REMEMBERED: usize = 16;
/// Only one block on a parent can count, so these wait in case the one before is rejected. At a
/// test chain's target there are thousands a second.
const MAX_SPARES: usize = 4;
/// Up to 16 standbys may have spares, one for each block in custody.
const LARGE_BYTES: usize = 256 << 10;
/// More than a Bitcoin block.
const HUGE_BYTES: usize = 4 << 20;

/// With a block in fewer hashes than this, a whole launch would bring a flood of them.
const EASY_HASHES: f64 = 65_536.0;

/// What to do about a hit.
pub(super) enum Step {
    Submit(Hit),
    /// A rival block of ours has won, or is ahead of it.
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
    /// All are of one job, since each keeps its whole template in memory.
    spares: VecDeque<Hit>,
}

fn parent_of(hit: &Hit) -> Option<Hash256> {
    hit.job.terms::<Terms>().map(|terms| terms.template.parent)
}

fn bytes_of(hit: &Hit) -> usize {
    hit.job.terms::<Terms>().map_or(0, |terms| terms.template.bytes)
}

impl Contenders {
    pub(super) fn issue(
        &mut self,
        template: Template,
        _counted: Counted,
        algorithm: &Arc<Algorithm>,
        finder: &Arc<Finder>,
    ) -> (Arc<Job>, Switch) {
        let (parent, target) = (template.parent, template.target.top_bytes(algorithm.rule()));
        let terms = Arc::new(Terms { template, finder: finder.clone(), _counted });
        let origin = Some(Origin {
            upstream: finder.upstream,
            shares_are_blocks: true,
            terms: terms.clone(),
        });
        let ledger = Ledger::new(u64::MAX, IndexRange::full(algorithm.layout()));
        let header = move |number| terms.template.blocks.header(number);
        let first_hit_wins = target.expected_hashes(algorithm.rule()) < EASY_HASHES;
        let job = Job {
            origin,
            first_hit_wins,
            ..Job::new(Space::new(algorithm.clone(), ledger, header), target)
        };
        let same_tip = self.newest.replace((job.id, parent)).is_some_and(|(_, tip)| tip == parent);
        (Arc::new(job), if same_tip { Switch::Replace } else { Switch::Interrupt })
    }

    /// A block on an older tip is submitted too, since it may yet win the race.
    pub(super) fn found(&mut self, hit: Hit) -> Vec<Step> {
        let job = hit.job.id;
        let is_open =
            |parent: &Hash256| !self.won.iter().any(|(last, won)| won == parent && job <= *last);
        let Some(parent) = parent_of(&hit).filter(is_open) else { return vec![Step::CountSurplus] };
        if !self.submitted.contains(&parent) {
            self.submitted.push(parent);
            return vec![Step::Submit(hit)];
        }
        let mut outdated = self.drop_spares(|spare| spare.job.id < job);
        if self.spares.len() == MAX_SPARES || self.spares.iter().any(|spare| spare.job.id > job) {
            return vec![Step::CountSurplus];
        }
        // A late hit must not keep a huge template that has been replaced.
        if bytes_of(&hit) > HUGE_BYTES && self.newest.is_some_and(|(newest, _)| job < newest) {
            outdated.push(Step::CountSurplus);
        } else {
            self.spares.push_back(hit);
        }
        outdated
    }

    /// The node now has a block on `parent`.
    pub(super) fn close(&mut self, parent: Hash256) -> Vec<Step> {
        self.won.drain(..self.won.len().saturating_sub(WINS_REMEMBERED));
        self.won.extend(self.newest.map(|(job, _)| (job, parent)));
        self.give_up(parent)
    }

    /// No verdict is awaited on `parent` any more, so its spares are of no use.
    pub(super) fn give_up(&mut self, parent: Hash256) -> Vec<Step> {
        self.submitted.retain(|open| *open != parent);
        self.drop_spares(|spare| parent_of(spare) == Some(parent))
    }

    /// For a node that is no longer mined: custody takes the spares that hold much memory.
    pub(super) fn hand_over_large_spares(&mut self) -> Vec<Step> {
        let is_large = |hit: &mut Hit| bytes_of(hit) > LARGE_BYTES;
        std::iter::from_fn(|| self.spares.pop_front_if(is_large)).map(Step::Submit).collect()
    }

    /// For a node with a new template, beside which the spares' would not fit. Their rival is in
    /// custody, and saving and sending four more such blocks would hold up the next real one.
    pub(super) fn drop_huge_spares(&mut self) -> Vec<Step> {
        self.drop_spares(|spare| bytes_of(spare) > HUGE_BYTES)
    }

    /// The block submitted on `parent` was rejected.
    pub(super) fn next_spare(&mut self, parent: Hash256) -> Option<Step> {
        let spare = self.spares.pop_front_if(|spare| parent_of(spare) == Some(parent));
        if spare.is_none() {
            self.submitted.retain(|open| *open != parent);
        }
        spare.map(Step::Submit)
    }

    pub(super) fn spare_count(&self) -> usize {
        self.spares.len()
    }

    fn drop_spares(&mut self, is_surplus: impl Fn(&Hit) -> bool) -> Vec<Step> {
        let count = if self.spares.front().is_some_and(is_surplus) { self.spares.len() } else { 0 };
        self.spares.drain(..count).map(|_| Step::CountSurplus).collect()
    }
}
