//! Which found blocks are worth submitting.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use bitcoin::BlockHash;

use super::delivery::FoundBlock;
use super::template::BlockTemplate;
use crate::work::{
    Algorithm, Hit, IndexRange, Job, JobId, Ledger, Origin, Space, Switch, UpstreamId,
};

/// Hits on a parent end with its launches, which is long before this many more blocks are won.
const WINS_REMEMBERED: usize = 16;
/// Only one block on a parent can count, so these wait in case the one before is rejected. At a
/// test chain's target there are thousands a second.
const MAX_SPARES: usize = 4;

/// What to do about a hit.
pub(super) enum Step {
    Submit(FoundBlock),
    /// A rival block of ours has won, or is ahead of it.
    CountStale(Hit),
}

#[derive(Default)]
pub(super) struct Contenders {
    /// The newest job, and the block that it builds on.
    newest: Option<(JobId, BlockHash)>,
    /// Parents that have their block, each with the newest job at that moment. Later jobs are not
    /// affected, as a node may lose that block and ask for another.
    won: VecDeque<(JobId, BlockHash)>,
    /// An entry for each parent on which a block is being submitted.
    spares: HashMap<BlockHash, VecDeque<FoundBlock>>,
}

impl Contenders {
    pub(super) fn issue(
        &mut self,
        template: BlockTemplate,
        algorithm: &Arc<Algorithm>,
        upstream: UpstreamId,
    ) -> (Arc<Job>, Switch) {
        let (parent, target) = (template.parent, template.target.top_bytes(algorithm.rule()));
        let template = Arc::new(template);
        let origin = Some(Origin { upstream, terms: template.clone() });
        let ledger = Ledger::new(u64::MAX, IndexRange::full(algorithm.layout()));
        let space = Space::new(algorithm.clone(), ledger, move |number| template.header(number));
        let job = Job { origin, ..Job::new(space, target) };
        let same_tip = self.newest.replace((job.id, parent)).is_some_and(|(_, tip)| tip == parent);
        (Arc::new(job), if same_tip { Switch::Replace } else { Switch::Interrupt })
    }

    /// A block on an older tip is submitted too, since it may yet win the race.
    pub(super) fn found(&mut self, hit: Hit) -> Option<Step> {
        let is_open = |template: &Arc<BlockTemplate>| {
            !self.won.iter().any(|&(job, parent)| parent == template.parent && hit.job.id <= job)
        };
        let Some(template) = hit.job.terms().filter(is_open) else {
            return Some(Step::CountStale(hit));
        };
        match self.spares.get_mut(&template.parent) {
            None => {
                self.spares.insert(template.parent, VecDeque::new());
                Some(Step::Submit(FoundBlock::new(hit, template)))
            }
            Some(spares) if spares.len() < MAX_SPARES => {
                spares.push_back(FoundBlock::new(hit, template));
                None
            }
            Some(_) => Some(Step::CountStale(hit)),
        }
    }

    /// The node now has a block on `parent`.
    pub(super) fn close(&mut self, parent: BlockHash) -> Vec<Step> {
        self.won.drain(..self.won.len().saturating_sub(WINS_REMEMBERED));
        self.won.extend(self.newest.map(|(job, _)| (job, parent)));
        let stale = |mut spare: FoundBlock| {
            spare.waive_log();
            Step::CountStale(spare.hit.clone())
        };
        self.spares.remove(&parent).into_iter().flatten().map(stale).collect()
    }

    /// The block submitted on `parent` came to nothing.
    pub(super) fn next_spare(&mut self, parent: BlockHash) -> Option<Step> {
        let spare = self.spares.get_mut(&parent)?.pop_front();
        if spare.is_none() {
            self.spares.remove(&parent);
        }
        spare.map(Step::Submit)
    }
}
