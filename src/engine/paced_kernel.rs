//! A compiled kernel, with its pace and its audit.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures_util::future::BoxFuture;
use hashloom_kernels::Passes;
use parking_lot::{Mutex, MutexGuard};
use tokio::time::Instant;
use tracing::debug;

use super::audit::Audit;
use super::launches::answer;
use super::pace::Pace;
use crate::device::profile::Profile;
use crate::device::{Device, Fault, Kernel, Launch, Searched};
use crate::work::Algorithm;

/// How long a compile may take. A driver needs minutes for a long chain over the longest header.
pub(super) const COMPILE_TIMEOUT: Duration = Duration::from_secs(900);

/// A kernel, with what its launches have shown of it.
pub(super) struct PacedKernel {
    kernel: Box<dyn Kernel>,
    pace: Mutex<Pace>,
    pub audit: Option<Mutex<Audit>>,
    /// It has gone wrong as a rival, and is to get no more work.
    is_disqualified: AtomicBool,
}

impl PacedKernel {
    pub(super) async fn compile(
        device: &Arc<dyn Device>,
        algorithm: &Algorithm,
    ) -> Result<Self, Fault> {
        let began = Instant::now();
        let too_slow = || Fault::Uncompilable(format!("no kernel after {COMPILE_TIMEOUT:?}"));
        let kernel =
            answer(COMPILE_TIMEOUT, device.prepare(algorithm)).await.ok_or_else(too_slow)??;
        debug!("{}: compiled {} in {:.2?}", device.info().id, algorithm.name, began.elapsed());
        let pace = Mutex::new(Pace::new(kernel.launch_time()));
        let audit = Audit::new(algorithm, &**device, kernel.launch_time()).map(Mutex::new);
        Ok(Self { kernel, pace, audit, is_disqualified: AtomicBool::new(false) })
    }

    pub(super) fn search(&self, launch: Launch) -> BoxFuture<'static, Result<Searched, Fault>> {
        self.kernel.search(launch)
    }

    /// One for each pass, if it is a GPU's.
    pub(super) fn profiles(&self) -> &[Profile] {
        self.kernel.profiles()
    }

    pub(super) fn passes(&self) -> Option<&Passes> {
        self.kernel.passes()
    }

    pub(super) fn pace(&self) -> MutexGuard<'_, Pace> {
        self.pace.lock()
    }

    pub(super) fn disqualify(&self) {
        self.is_disqualified.store(true, Ordering::Relaxed);
    }

    pub(super) fn is_disqualified(&self) -> bool {
        self.is_disqualified.load(Ordering::Relaxed)
    }
}
