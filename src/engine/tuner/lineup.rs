//! What a tuner's task shares with the worker: which kernels run, and how the tuning stands.

use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;
use serde::Serialize;

use super::comparison::Score;
use crate::device::cache::{CacheEntry, RaceResult};
use crate::device::profile::{Goal, Profile};
use crate::engine::paced_kernel::PacedKernel;
use crate::work::Job;

/// How the champion came to be chosen.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum TuningState {
    Default,
    /// An earlier race chose the kernel.
    Cached,
    Racing,
    Tuned,
    /// Plain code stands in for a kernel that kept going wrong.
    Plain,
}

#[derive(Debug, Clone, Serialize)]
pub(crate) struct TuningStatus {
    pub state: TuningState,
    pub goal: Goal,
    /// Of a search's passes, that of the one raced last.
    pub profile: Profile,
    /// The name of that pass, if there are several.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pass: Option<String>,
    /// The fraction won over the default kernel, in the goal's measure.
    pub gain: Option<f64>,
    /// The first champion of each race since the card was last tuned, and then each rival.
    /// The first comes with the name of its pass.
    #[serde(skip)]
    pub scores: Arc<Vec<(Option<String>, Profile, Score)>>,
    /// The cache file, once the result is in it.
    #[serde(skip)]
    pub kept_in: Option<Arc<PathBuf>>,
}

/// What the tuner tells the worker.
pub(super) struct Lineup {
    pub champion: Arc<PacedKernel>,
    /// The rival, while it is being timed.
    pub rival: Option<Arc<PacedKernel>>,
    /// What to search while there is no job.
    pub practice: Option<Arc<Job>>,
    pub is_compiling: bool,
    /// The passes of the latest launch, in turn, and how often they have changed.
    pub sequence: Vec<usize>,
    pub reorderings: u64,
    /// The pass, cache entry and unmeasured result of a race that the next start would run again.
    pub unfinished: Option<(usize, CacheEntry, RaceResult)>,
    pub status: Option<TuningStatus>,
}

impl Lineup {
    pub(super) fn new(champion: Arc<PacedKernel>, header: &[u8]) -> Self {
        let (rival, practice, is_compiling, sequence, reorderings, unfinished, status) =
            Default::default();
        let mut lineup = Self {
            champion,
            rival,
            practice,
            is_compiling,
            sequence,
            reorderings,
            unfinished,
            status,
        };
        lineup.note_header(header);
        lineup
    }

    pub(super) fn note_header(&mut self, header: &[u8]) {
        let sequence = self.champion.passes().map(|it| it.sequence(header)).unwrap_or_default();
        self.reorderings += u64::from(sequence != self.sequence);
        self.sequence = sequence;
    }

    pub(super) fn end_race(&mut self) {
        (self.practice, self.unfinished) = (None, None);
    }
}

/// A view of one tuner's status.
#[derive(Clone)]
pub(in crate::engine) struct TuningGauge(pub(super) Arc<Mutex<Lineup>>);

impl TuningGauge {
    pub(in crate::engine) fn read(&self) -> Option<TuningStatus> {
        self.0.lock().status.clone()
    }
}
