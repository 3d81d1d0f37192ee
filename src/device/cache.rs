//! The tuning cache: one small file for each card model, driver and kernel. Any of them may be
//! deleted at any time.

use std::env;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use hashloom_kernels::Passes;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use tracing::{debug, warn};

use super::profile::{Goal, Profile};
use super::{DeviceInfo, Gpu};
use crate::input::read_file;
use crate::state;

/// The variable that replaces every default with a profile in JSON, to show how the tuner does from
/// a bad start.
const DEFAULT_VARIABLE: &str = "HASHLOOM_DEFAULT_PROFILE";
/// The most results in a file. The oldest go first.
const MAX_RESULTS: usize = 16;

/// How a race ended, and under which conditions.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) struct RaceResult {
    pub goal: Goal,
    pub power_limit_watts: Option<u32>,
    pub profile: Profile,
    pub hashes_per_second: f64,
    /// The fraction won over the default kernel, in the goal's measure.
    pub gain: Option<f64>,
}

/// What a file holds.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Cached {
    /// The goal for which `tune` was last run. It holds where the settings name none.
    pub asked_goal: Option<Goal>,
    /// One result for each goal and power limit, oldest first.
    pub results: Vec<RaceResult>,
}

impl Cached {
    pub(crate) fn latest(&self) -> Option<Profile> {
        self.results.last().map(|result| result.profile)
    }
}

/// One kernel's file, if there is a cache folder, and its profile until it is tuned.
#[derive(Clone)]
pub(crate) struct CacheEntry {
    pub path: Option<PathBuf>,
    pub default: Profile,
}

impl CacheEntry {
    /// Finds the entry of each pass on a card. It takes a while, since it prints their kernels.
    pub(crate) fn of_each(
        folder: Option<&Path>,
        info: &DeviceInfo,
        gpu: &dyn Gpu,
        passes: &Passes,
    ) -> Vec<Self> {
        let replaced = replaced_default();
        let entry = |(default, kernel): (Profile, String)| Self {
            path: folder.map(|folder| path_in(folder, info, &kernel)),
            default: replaced.unwrap_or(default),
        };
        gpu.default_kernels(passes).into_iter().map(entry).collect()
    }

    /// What the file holds, unless it is missing or damaged.
    pub(crate) fn read(&self) -> Option<Cached> {
        let cached: Cached =
            serde_json::from_slice(&read_file(self.path.as_ref()?, 1).ok()?).ok()?;
        cached.results.iter().all(|result| result.profile.is_usable()).then_some(cached)
    }

    /// Stores a result on another thread, after any earlier one: cards of one model share the file.
    pub(crate) async fn save(self, result: RaceResult, is_asked: bool) -> io::Result<()> {
        let path = self.path.clone().unwrap_or_default();
        state::with_path(&path, move |_| self.store(result, is_asked)).await
    }

    /// Adds a result, in place of any for the same conditions. `is_asked` if `tune` found it.
    fn store(&self, result: RaceResult, is_asked: bool) -> io::Result<()> {
        let homeless = || io::Error::other("there is no home folder; set XDG_CACHE_HOME");
        let path = self.path.as_ref().ok_or_else(homeless)?;
        let Cached { asked_goal, mut results } = self.read().unwrap_or_default();
        let conditions = |it: &RaceResult| (it.goal, it.power_limit_watts);
        results.retain(|old| conditions(old) != conditions(&result));
        results.push(result);
        results.drain(..results.len().saturating_sub(MAX_RESULTS));
        let asked_goal = if is_asked { Some(result.goal) } else { asked_goal };
        let text = serde_json::to_vec(&Cached { asked_goal, results })?;
        state::write_durably(path, |file| file.write_all(&text))
    }
}

/// What each pass starts with: the latest tuned profile, or else the default.
pub(super) fn first_profiles(info: &DeviceInfo, gpu: &dyn Gpu, passes: &Passes) -> Vec<Profile> {
    let first = |entry: &CacheEntry| {
        let tuned = entry.read().and_then(|cached| cached.latest());
        tuned.inspect(|profile| debug!("using the tuned {profile:?}")).unwrap_or(entry.default)
    };
    CacheEntry::of_each(state::cache_folder().as_deref(), info, gpu, passes)
        .iter()
        .map(first)
        .collect()
}

fn replaced_default() -> Option<Profile> {
    let profile = serde_json::from_str(&env::var(DEFAULT_VARIABLE).ok()?).ok();
    profile.filter(Profile::is_usable).or_else(|| {
        warn!("{DEFAULT_VARIABLE} is ignored: it is not a profile as /api/status shows one");
        None
    })
}

/// A kernel's file. Its text stands for the pass, and for any change to the compiler that
/// alters it.
fn path_in(folder: &Path, info: &DeviceInfo, kernel: &str) -> PathBuf {
    let key = Sha256::digest([&info.name, &info.driver, kernel].join("\n"));
    folder.join(hex::encode(&key[..16]) + ".json")
}

#[cfg(test)]
mod tests {
    use std::fs;

    use hashloom_kernels::Tuning;

    use super::*;
    use crate::device::simulated::Simulated;

    const DEFAULT: Profile = Profile { tuning: Tuning::PLAIN, launch_ms: 20 };
    const TUNED: RaceResult = RaceResult {
        goal: Goal::Rate,
        power_limit_watts: Some(300),
        profile: Profile { launch_ms: 40, ..DEFAULT },
        hashes_per_second: 1e9,
        gain: None,
    };

    fn entry(folder: &Path, card: &str, driver: &str, kernel: &str) -> CacheEntry {
        let info = DeviceInfo {
            name: card.into(),
            driver: driver.into(),
            ..Simulated::new(0, 1.0).info.clone()
        };
        CacheEntry { path: Some(path_in(folder, &info, kernel)), default: DEFAULT }
    }

    #[test]
    fn a_result_serves_only_its_own_card_driver_and_kernel() {
        let folder = tempfile::tempdir().unwrap();
        let entry = |card, driver, kernel| entry(&folder.path().join("new"), card, driver, kernel);
        entry("a", "1", "k").store(TUNED, false).unwrap();
        assert_eq!(entry("a", "1", "k").read().unwrap().results, [TUNED]);
        for other in [entry("b", "1", "k"), entry("a", "2", "k"), entry("a", "1", "l")] {
            assert_eq!(other.read(), None);
        }
    }

    #[test]
    fn a_file_keeps_the_newest_result_for_each_of_a_bounded_number_of_conditions() {
        let folder = tempfile::tempdir().unwrap();
        let entry = entry(folder.path(), "a", "1", "k");
        entry.store(RaceResult { goal: Goal::Efficiency, ..TUNED }, true).unwrap();
        for watts in (0..100).flat_map(|watts| [watts, watts]) {
            entry.store(RaceResult { power_limit_watts: Some(watts), ..TUNED }, false).unwrap();
        }
        let Cached { asked_goal, results } = entry.read().unwrap();
        assert!(results.iter().map(|it| it.power_limit_watts.unwrap()).eq(84..100));
        assert_eq!(asked_goal, Some(Goal::Efficiency));
    }

    #[test]
    fn a_damaged_or_unwritable_cache_is_empty() {
        let folder = tempfile::tempdir().unwrap();
        let cached = entry(folder.path(), "a", "1", "k");
        cached.store(TUNED, false).unwrap();
        let path = cached.path.as_ref().unwrap();
        let good = fs::read_to_string(path).unwrap();
        let (head, tail) = good.split_once("results").unwrap();
        for damaged in [
            "",
            &good[..20],
            &good.replace("256", "0"),
            &good.replace("256", "4096"),
            &good.replace("40", "0"),
            &format!("{head}results{}", tail.replace("256", "7")),
        ] {
            fs::write(path, damaged).unwrap();
            assert_eq!(cached.read(), None);
        }
        let under_a_file = entry(path, "a", "1", "k");
        assert!(under_a_file.store(TUNED, false).is_err());
        assert_eq!(under_a_file.read(), None);
    }
}
