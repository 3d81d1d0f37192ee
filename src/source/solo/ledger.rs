//! Which template each hit belongs to, and which found blocks are worth submitting.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Weak};

use bitcoin::BlockHash;

use super::delivery::Found;
use super::template::BlockTemplate;
use crate::engine::Switch;
use crate::work::{Algorithm, Hit, IndexRange, Job, Space};

/// Only one block on a parent can count, so these wait in case the one before is rejected. At a
/// test chain's target there are thousands a second.
const MAX_SPARES: usize = 4;

/// What to do about a hit.
pub(super) enum Step {
    Submit(Found),
    /// A rival block of ours has won, or is ahead of it.
    CountStale(Hit),
}

/// Both are weak: a space holds its template, and lives while any job or hit refers to it.
struct Issued {
    space: Weak<Space>,
    template: Weak<BlockTemplate>,
}

#[derive(Default)]
pub(super) struct Ledger {
    /// The templates whose blocks can still count.
    issued: Vec<Issued>,
    tip: Option<BlockHash>,
    /// An entry for each parent on which a block is being submitted.
    spares: HashMap<BlockHash, VecDeque<Found>>,
}

impl Ledger {
    pub(super) fn issue(
        &mut self,
        template: BlockTemplate,
        algorithm: &Arc<Algorithm>,
    ) -> (Arc<Job>, Switch) {
        let same_tip = self.tip.replace(template.parent) == Some(template.parent);
        let target = template.target.top_bytes(algorithm.rule());
        let template = Arc::new(template);
        let issued_template = Arc::downgrade(&template);
        let nonces = IndexRange::full(algorithm.layout());
        let space =
            Space::new(algorithm.clone(), u64::MAX, nonces, move |number| template.header(number));
        self.issued.retain(|issued| issued.space.strong_count() > 0);
        self.issued.push(Issued { space: Arc::downgrade(&space), template: issued_template });
        (
            Arc::new(Job::new(space, target)),
            if same_tip { Switch::Replace } else { Switch::Interrupt },
        )
    }

    /// A block on an older tip is submitted too, since it may yet win the race.
    pub(super) fn found(&mut self, hit: Hit) -> Option<Step> {
        let space = Arc::downgrade(&hit.job.space);
        let issued = self.issued.iter().find(|issued| issued.space.ptr_eq(&space));
        let Some(template) = issued.and_then(|issued| issued.template.upgrade()) else {
            return Some(Step::CountStale(hit));
        };
        match self.spares.get_mut(&template.parent) {
            None => {
                self.spares.insert(template.parent, VecDeque::new());
                Some(Step::Submit(Found::new(hit, template)))
            }
            Some(spares) if spares.len() < MAX_SPARES => {
                spares.push_back(Found::new(hit, template));
                None
            }
            Some(_) => Some(Step::CountStale(hit)),
        }
    }

    /// The node now has a block on `parent`. Later templates are not affected, as a node may lose
    /// that block and ask for another.
    pub(super) fn close(&mut self, parent: BlockHash) -> Vec<Step> {
        let is_open = |template: Arc<BlockTemplate>| template.parent != parent;
        self.issued.retain(|issued| issued.template.upgrade().is_some_and(is_open));
        let stale = |mut spare: Found| {
            spare.discharge();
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
