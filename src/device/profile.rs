//! How a GPU runs a search, and the disposable cache in which `tune` keeps the best way.

use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, fs, io};

use hashloom_kernels::{ProofOfWork, Tuning};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use tracing::debug;

use super::{DeviceInfo, Gpu};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Profile {
    #[serde(flatten)]
    pub tuning: Tuning,
    pub launch_ms: u8,
}

impl Profile {
    pub(crate) fn launch_time(&self) -> Duration {
        Duration::from_millis(self.launch_ms.into())
    }

    fn is_usable(&self) -> bool {
        let Tuning { block_threads, nonces_per_thread, .. } = self.tuning;
        block_threads.is_multiple_of(32)
            && (32..=1024).contains(&block_threads)
            && (1..=64).contains(&nonces_per_thread)
            && self.launch_ms > 0
    }
}

/// One small file for each card, driver and kernel. Any of them may be deleted at any time.
pub(crate) struct CacheEntry {
    path: Option<PathBuf>,
    pub default: Profile,
}

impl CacheEntry {
    pub(crate) fn new(info: &DeviceInfo, gpu: &dyn Gpu, pow: &ProofOfWork) -> Self {
        let (default, kernel) = gpu.default_kernel(pow);
        Self { path: folder().map(|folder| path_in(&folder, info, &kernel)), default }
    }

    /// The tuned profile, or else the default.
    pub(crate) fn load(&self) -> Profile {
        let read = |path: &PathBuf| serde_json::from_slice::<Profile>(&fs::read(path).ok()?).ok();
        let tuned = self.path.as_ref().and_then(read).filter(Profile::is_usable);
        tuned.inspect(|profile| debug!("using the tuned {profile:?}")).unwrap_or(self.default)
    }

    /// Returns where it went.
    pub(crate) fn store(&self, profile: &Profile) -> io::Result<&Path> {
        let homeless = || io::Error::other("there is no home folder; set XDG_CACHE_HOME");
        let path = self.path.as_ref().ok_or_else(homeless)?;
        path.parent().map(fs::create_dir_all).transpose()?;
        fs::write(path, serde_json::to_vec(profile)?)?;
        Ok(path)
    }
}

fn folder() -> Option<PathBuf> {
    let named = env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    Some(named.or_else(|| Some(env::home_dir()?.join(".cache")))?.join("hashloom"))
}

/// The kernel's text stands for the algorithm, and for any change to the compiler that alters it.
fn path_in(folder: &Path, info: &DeviceInfo, kernel: &str) -> PathBuf {
    let key = Sha256::digest([&info.name, &info.driver, kernel].join("\n"));
    folder.join(hex::encode(&key[..16]) + ".json")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::device::simulated::Simulated;

    const DEFAULT: Profile = Profile { tuning: Tuning::PLAIN, launch_ms: 20 };
    const TUNED: Profile = Profile { launch_ms: 40, ..DEFAULT };

    fn entry(folder: &Path, card: &str, driver: &str, kernel: &str) -> CacheEntry {
        let info = DeviceInfo {
            name: card.into(),
            driver: driver.into(),
            ..Simulated::new(0, 1.0).info.clone()
        };
        CacheEntry { path: Some(path_in(folder, &info, kernel)), default: DEFAULT }
    }

    #[test]
    fn a_profile_serves_only_its_own_card_driver_and_kernel() {
        let folder = tempfile::tempdir().unwrap();
        let entry = |card, driver, kernel| entry(&folder.path().join("new"), card, driver, kernel);
        entry("a", "1", "k").store(&TUNED).unwrap();
        assert_eq!(entry("a", "1", "k").load(), TUNED);
        for other in [entry("b", "1", "k"), entry("a", "2", "k"), entry("a", "1", "l")] {
            assert_eq!(other.load(), DEFAULT);
        }
    }

    #[test]
    fn a_damaged_or_unwritable_cache_gives_the_default() {
        let folder = tempfile::tempdir().unwrap();
        let cached = entry(folder.path(), "a", "1", "k");
        let path = cached.store(&TUNED).unwrap();
        let good = fs::read_to_string(path).unwrap();
        for damaged in [
            "",
            &good[..20],
            &good.replace("256", "0"),
            &good.replace("256", "4096"),
            &good.replace("40", "0"),
        ] {
            fs::write(path, damaged).unwrap();
            assert_eq!(cached.load(), DEFAULT);
        }
        let under_a_file = entry(path, "a", "1", "k");
        assert!(under_a_file.store(&TUNED).is_err());
        assert_eq!(under_a_file.load(), DEFAULT);
    }
}
