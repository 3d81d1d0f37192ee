//! What hashloom keeps between runs, and how it uses a disk that may stall or lose power.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};
use std::{env, io};

use parking_lot::Mutex;
use tokio::sync::{Mutex as AsyncMutex, OwnedMutexGuard};

use crate::runtime::off_thread;

/// The extension of a file that is being written.
pub(crate) const PARTIAL: &str = "partial";

/// Who is waiting for each path that is in use.
static QUEUES: Mutex<BTreeMap<PathBuf, Arc<AsyncMutex<()>>>> = Mutex::new(BTreeMap::new());

/// With no `HOME` set, the first call blocks: the list of users may be on another machine.
pub(crate) fn home() -> Option<PathBuf> {
    static HOME: LazyLock<Option<PathBuf>> = LazyLock::new(env::home_dir);
    HOME.clone()
}

/// The state folder, where no setting names one. It may not exist yet.
pub(crate) fn usual_folder() -> Option<PathBuf> {
    folder_on(env::consts::OS, |name| env::var_os(name), home())
}

fn folder_on(
    system: &str,
    variable: impl Fn(&str) -> Option<OsString>,
    home: Option<PathBuf>,
) -> Option<PathBuf> {
    // systemd lists one for each `StateDirectory=`.
    let listed = variable("STATE_DIRECTORY").and_then(|list| env::split_paths(&list).next());
    let (name, under_home) = match system {
        "windows" => ("LOCALAPPDATA", "AppData/Local"),
        "macos" => ("XDG_STATE_HOME", "Library/Application Support"),
        _ => ("XDG_STATE_HOME", ".local/state"),
    };
    let named = variable(name).map(PathBuf::from).filter(|path| path.has_root());
    let usual = named.or(home.map(|home| home.join(under_home))).map(|all| all.join("hashloom"));
    listed.filter(|path| path.has_root()).or(usual)
}

/// Where the tuning cache goes. It may not exist yet. Blocks.
pub(crate) fn cache_folder() -> Option<PathBuf> {
    cache_folder_on(env::consts::OS, |name| env::var_os(name), home())
}

fn cache_folder_on(
    system: &str,
    variable: impl Fn(&str) -> Option<OsString>,
    home: Option<PathBuf>,
) -> Option<PathBuf> {
    let first = |name| env::split_paths(&variable(name)?).next().filter(|path| path.has_root());
    let named = variable("XDG_CACHE_HOME").map(PathBuf::from).filter(|path| path.has_root());
    let at_home = home.map(|home| home.join(".cache/hashloom"));
    let on_windows = first("LOCALAPPDATA").filter(|_| system == "windows");
    named
        .map(|all| all.join("hashloom"))
        .or_else(|| first("CACHE_DIRECTORY"))
        .or(on_windows.map(|all| all.join("hashloom").join("cache")))
        .or(at_home)
}

/// Does `work` on another thread, after all earlier work on `path`. So a path that never answers
/// holds one thread, however often callers give up on it and come back.
pub(crate) async fn with_path<T: Send + 'static>(
    path: &Path,
    work: impl FnOnce(&Path) -> T + Send + 'static,
) -> T {
    let (lock, path) = (lock_path(path).await, path.to_owned());
    off_thread(move || (work(&path), lock).0).await
}

/// While a test holds this, the path is as good as stalled.
pub(crate) async fn lock_path(path: &Path) -> OwnedMutexGuard<()> {
    queue_for(path).lock_owned().await
}

fn queue_for(path: &Path) -> Arc<AsyncMutex<()>> {
    let queues = &mut *QUEUES.lock();
    // Each reload may name other paths.
    queues.retain(|_, queue| Arc::strong_count(queue) > 1);
    queues.entry(path.to_owned()).or_default().clone()
}

/// Makes the file and its folders. After a crash at any moment it is there whole, or not at all.
pub(crate) fn write_durably(
    path: &Path,
    write: impl FnOnce(&mut File) -> io::Result<()>,
) -> io::Result<()> {
    let (folder, partial) = (path.parent().unwrap_or(path), path.with_extension(PARTIAL));
    fs::create_dir_all(folder)?;
    let written =
        File::create(&partial).and_then(|mut file| write(&mut file).and_then(|()| file.sync_all()));
    written
        .and_then(|()| fs::rename(&partial, path))
        .inspect_err(|_| drop(fs::remove_file(&partial)))?;
    // This makes the name last too. Windows and some file systems cannot do it.
    let _ = File::open(folder).and_then(|folder| folder.sync_all());
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::time::Duration;

    use tokio::time::timeout;

    use super::*;

    #[test]
    #[cfg(unix)]
    fn the_folder_is_systemds_or_else_the_platforms() {
        let both =
            [("STATE_DIRECTORY", "/var/lib/hashloom:/var/lib/more"), ("XDG_STATE_HOME", "/x")];
        for (system, variables, expected) in [
            ("linux", &both[..], "/var/lib/hashloom"),
            ("linux", &both[1..], "/x/hashloom"),
            (
                "linux",
                &[("STATE_DIRECTORY", ""), ("XDG_STATE_HOME", "x")],
                "/me/.local/state/hashloom",
            ),
            ("macos", &[], "/me/Library/Application Support/hashloom"),
            ("windows", &[("LOCALAPPDATA", "/local")], "/local/hashloom"),
            ("windows", &[], "/me/AppData/Local/hashloom"),
        ] {
            let variable =
                |name: &str| variables.iter().find(|set| set.0 == name).map(|set| set.1.into());
            assert_eq!(folder_on(system, variable, Some("/me".into())), Some(expected.into()));
        }
        assert_eq!(folder_on("linux", |_| None, None), None);
    }

    #[test]
    #[cfg(unix)]
    fn the_cache_is_in_systemds_or_the_platforms_folder() {
        let home = tempfile::tempdir().unwrap();
        let all = [("XDG_CACHE_HOME", "/x"), ("CACHE_DIRECTORY", "/c:/d"), ("LOCALAPPDATA", "/l")];
        let folder = |system, variables: &[(&str, &str)]| {
            let variable =
                |name: &str| variables.iter().find(|set| set.0 == name).map(|set| set.1.into());
            cache_folder_on(system, variable, Some(home.path().into())).unwrap()
        };
        let at_home = home.path().join(".cache/hashloom");
        assert_eq!(folder("linux", &all), Path::new("/x/hashloom"));
        assert_eq!(folder("linux", &all[1..]), Path::new("/c"));
        assert_eq!(folder("linux", &all[2..]), at_home);
        assert_eq!(folder("windows", &all[2..]), Path::new("/l/hashloom/cache"));
        fs::create_dir_all(&at_home).unwrap();
        assert_eq!(folder("linux", &all[1..]), Path::new("/c"));
    }

    #[test]
    fn a_write_that_fails_leaves_no_file() {
        let folder = tempfile::tempdir().unwrap();
        let half =
            |file: &mut File| file.write_all(b"ha").and(Err(io::ErrorKind::StorageFull.into()));
        assert!(write_durably(&folder.path().join("a.block"), half).is_err());
        assert_eq!(fs::read_dir(&folder).unwrap().count(), 0);
    }

    #[tokio::test]
    async fn a_stalled_path_holds_one_thread_and_no_other_path() {
        let (release, stall) = std::sync::mpsc::channel::<()>();
        let (stalled, moment) = (Path::new("stalled"), Duration::from_millis(20));
        assert!(timeout(moment, with_path(stalled, move |_| stall.recv())).await.is_err());
        assert!(timeout(moment, with_path(stalled, |_| unreachable!())).await.is_err());
        assert_eq!(with_path(Path::new("other"), |_| 1).await, 1);
        drop(release);
        assert_eq!(with_path(stalled, |_| 2).await, 2);
    }

    #[tokio::test]
    async fn a_path_that_nobody_waits_for_is_forgotten() {
        drop(lock_path(Path::new("done with")).await);
        drop(lock_path(Path::new("the next")).await);
        assert!(!QUEUES.lock().contains_key(Path::new("done with")));
    }
}
