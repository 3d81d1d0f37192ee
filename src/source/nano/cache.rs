//! The latest proofs, so that a root that is asked for again needs no search.

use std::collections::{HashMap, VecDeque};

use super::proof::{Difficulty, Proof, Root};

/// About 3 MiB when full.
const MAX_PROOFS: usize = 16_384;

#[derive(Default)]
pub(super) struct ProofCache {
    best: HashMap<Root, Proof>,
    /// The same roots, oldest proof first.
    by_age: VecDeque<Root>,
}

impl ProofCache {
    pub(super) fn get(&self, root: &Root, least: Difficulty) -> Option<Proof> {
        self.best.get(root).copied().filter(|proof| proof.value >= least)
    }

    pub(super) fn keep(&mut self, proof: Proof) {
        if self.get(&proof.root, proof.value).is_some() {
            return;
        }
        if self.best.insert(proof.root, proof).is_some() {
            self.by_age.retain(|root| *root != proof.root);
        } else if self.by_age.len() == MAX_PROOFS
            && let Some(oldest) = self.by_age.pop_front()
        {
            self.best.remove(&oldest);
        }
        self.by_age.push_back(proof.root);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_keeps_the_best_proof_of_each_of_the_latest_roots() {
        let proof = |number: usize, value| {
            let mut root = [0; 32];
            root[..8].copy_from_slice(&(number as u64).to_le_bytes());
            Proof { root, work: value, value: Difficulty(value) }
        };
        let mut cache = ProofCache::default();
        (0..MAX_PROOFS).for_each(|number| cache.keep(proof(number, 5)));
        for newer in [proof(0, 7), proof(0, 6), proof(MAX_PROOFS, 5)] {
            cache.keep(newer);
        }
        let get = |number, least| cache.get(&proof(number, 0).root, Difficulty(least));
        assert_eq!([get(0, 7), get(0, 8)], [Some(proof(0, 7)), None]);
        assert_eq!([get(1, 0), get(2, 0)], [None, Some(proof(2, 5))]);
        assert_eq!((cache.best.len(), cache.by_age.len()), (MAX_PROOFS, MAX_PROOFS));
    }
}
