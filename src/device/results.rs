//! The buffer in which a GPU's search kernel reports; see `kernels/frames/search.ptx`.

use std::time::Duration;

use super::{MAX_CANDIDATES, Searched};

/// The words that have to be zero when a launch starts.
pub(super) const HEAD_WORDS: usize = 2;
pub(super) const WORDS: usize = HEAD_WORDS + MAX_CANDIDATES;

/// What a launch of `count` nonces achieved. Nothing in `words` is trusted to be in range.
pub(super) fn decode(words: &[u32], count: u32, took: Duration) -> Searched {
    let (found, lowest_skipped) = (words[0] as usize, !words[1]);
    let Some(offsets) = words[HEAD_WORDS..].get(..found) else {
        return Searched { overflowed: true, took, ..Searched::default() };
    };
    let searched = lowest_skipped.min(count);
    // Candidates past a skipped block will be found again. Those past the launch are faults, for
    // the host's check to find.
    let mut candidates: Vec<u32> =
        offsets.iter().copied().filter(|offset| !(searched..count).contains(offset)).collect();
    candidates.sort_unstable();
    Searched { count: searched, candidates, overflowed: false, took }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn decoded(head: &[u32]) -> (u32, Vec<u32>, bool) {
        let mut words = head.to_vec();
        words.resize(WORDS, 0);
        let searched = decode(&words, 1000, Duration::ZERO);
        (searched.count, searched.candidates, searched.overflowed)
    }

    #[test]
    fn only_the_blocks_below_the_first_skipped_one_count() {
        assert_eq!(decoded(&[2, 0, 900, 3]), (1000, vec![3, 900], false));
        assert_eq!(decoded(&[2, !512, 900, 511]), (512, vec![511], false));
        assert_eq!(decoded(&[0, !0]), (0, vec![], false));
    }

    #[test]
    fn a_count_past_the_buffer_means_that_nothing_was_searched() {
        assert_eq!(decoded(&[1024, 0]).1.len(), 1024);
        assert_eq!(decoded(&[1025, 0]), (0, vec![], true));
        assert_eq!(decoded(&[u32::MAX, 0]), (0, vec![], true));
    }
}
