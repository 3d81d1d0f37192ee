//! What the tests share: running programs, waiting with a deadline, and finding ports and data.

#[cfg(unix)]
mod browser;
mod files;
mod peers;
mod process;

use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

#[cfg(unix)]
pub(crate) use browser::Browser;
pub(crate) use files::Folder;
pub(crate) use peers::{BuiltInPool, Node, RealPool};
pub(crate) use process::{Process, Usage};

/// How long a test waits for anything. Generous, since the machine may be loaded.
pub(crate) const PATIENCE: Duration = Duration::from_secs(120);

/// The program under test, with these arguments and a state folder that no other run shares.
/// `HASHLOOM_PROGRAM` names another build of it, such as a release archive's.
pub(crate) fn hashloom(arguments: &[&str]) -> Command {
    let program = std::env::var_os("HASHLOOM_PROGRAM");
    let mut command = Command::new(program.unwrap_or(env!("CARGO_BIN_EXE_hashloom").into()));
    let state = format!("{}/state/{:016x}", env!("CARGO_TARGET_TMPDIR"), fastrand::u64(..));
    command.args(arguments).env("STATE_DIRECTORY", state);
    // For AVX-512, PoCL's compiler takes over a minute on a Keccak kernel.
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx512f") {
        command.envs([("POCL_KERNELLIB_NAME", "avx2"), ("POCL_LLVM_CPU_NAME", "haswell")]);
    }
    command
}

/// What the daemon mines on: the CPU, unless `HASHLOOM_DEVICE` names a card whose driver's memory
/// is to be measured too.
pub(crate) fn device() -> &'static str {
    std::env::var("HASHLOOM_DEVICE").map_or("cpu", |name| name.leak())
}

/// A path in the repository.
pub(crate) fn repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// A path in the folder of public test data.
pub(crate) fn shared(path: &str) -> PathBuf {
    let folder = std::env::var_os("HASHLOOM_SHARED");
    Path::new(&folder.expect("HASHLOOM_SHARED names the folder of test data")).join(path)
}

/// A loopback port that nothing listens on. It lies below the range that the system gives to
/// outgoing connections, so that none of those takes it before the test does.
pub(crate) fn free_port() -> u16 {
    static TAKEN: AtomicU32 = AtomicU32::new(0);
    let start = std::process::id().wrapping_mul(397) % 20_000;
    std::iter::repeat_with(|| TAKEN.fetch_add(1, Ordering::Relaxed))
        .map(|count| (10_000 + (start + count) % 20_000) as u16)
        .take(1000)
        .find(|&port| TcpListener::bind(("127.0.0.1", port)).is_ok())
        .expect("a free port")
}

/// Asks until there is an answer.
#[track_caller]
pub(crate) fn eventually<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + PATIENCE;
    loop {
        if let Some(answer) = probe() {
            return answer;
        }
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(25));
    }
}
