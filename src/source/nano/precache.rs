//! The roots that were asked for ahead. Nobody waits for them, so they get only idle devices.

use std::collections::VecDeque;
use std::time::Duration;

use tokio::time::Instant;
use tracing::warn;

use super::proof::{Difficulty, Proof, Root};

pub(super) const MAX_PRECACHE_REQUESTS: usize = 4096;

struct Entry {
    root: Root,
    difficulty: Difficulty,
    asked: Instant,
    /// Of time on the devices, so that one hard root cannot hold up the rest for good.
    time_left: Duration,
}

#[derive(Default)]
pub(super) struct PrecacheList {
    /// Oldest first, which is the one that is searched.
    entries: VecDeque<Entry>,
    /// The root that has the devices, and when its `time_left` was last brought up to date.
    searching: Option<(Root, Instant)>,
}

impl PrecacheList {
    pub(super) fn len(&self) -> usize {
        self.entries.len()
    }

    /// False if the list is full. A root that is asked for twice keeps the harder difficulty.
    pub(super) fn add(
        &mut self,
        root: Root,
        difficulty: Difficulty,
        asked: Instant,
        time_left: Duration,
    ) -> bool {
        if let Some(entry) = self.entries.iter_mut().find(|entry| entry.root == root) {
            entry.difficulty = entry.difficulty.max(difficulty);
        } else if self.len() == MAX_PRECACHE_REQUESTS {
            return false;
        } else {
            self.entries.push_back(Entry { root, difficulty, asked, time_left });
        }
        true
    }

    pub(super) fn remove(&mut self, root: &Root) {
        self.entries.retain(|entry| entry.root != *root);
    }

    /// Removes the entry that the proof is good for, and returns when it was asked for.
    pub(super) fn take_proof(&mut self, proof: Proof) -> Option<Instant> {
        let is_met = |entry: &Entry| entry.root == proof.root && entry.difficulty <= proof.value;
        let place = self.entries.iter().position(is_met)?;
        self.entries.remove(place).map(|entry| entry.asked)
    }

    /// What to search from `now` on.
    pub(super) fn next(&mut self, now: Instant, are_idle: bool) -> Option<(Root, Difficulty)> {
        if let Some((root, since)) = self.searching.take()
            && let Some(entry) = self.entries.front_mut().filter(|entry| entry.root == root)
        {
            entry.time_left = entry.time_left.saturating_sub(now - since);
            if entry.time_left.is_zero() {
                warn!("gave up precaching {} (nano.request_timeout)", hex::encode_upper(root));
                self.entries.pop_front();
            }
        }
        let entry = self.entries.front().filter(|_| are_idle)?;
        self.searching = Some((entry.root, now));
        Some((entry.root, entry.difficulty))
    }
}
