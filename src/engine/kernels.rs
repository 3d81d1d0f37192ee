//! One device's compiled kernels, and those that are being compiled.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::time::Instant;
use tracing::debug;

use super::audit::Audit;
use super::launches::answer;
use super::pace::Pace;
use crate::device::{Device, Fault, Kernel};
use crate::work::Algorithm;

/// A driver needs minutes for sixteen stages over the longest header.
pub(super) const COMPILE_TIMEOUT: Duration = Duration::from_secs(900);
/// Kernels kept for a source that moves between algorithms.
const KEPT_KERNELS: usize = 8;
/// A compile cannot be stopped, and each takes a core and much memory.
const MAX_COMPILES: usize = 3;

pub(super) struct Prepared {
    pub algorithm: Arc<Algorithm>,
    pub kernel: Box<dyn Kernel>,
    pub pace: Pace,
    pub audit: Option<Audit>,
    /// When it last found a planted nonce, if it has since the device's last fault.
    pub tested_at: Option<Instant>,
}

struct Compile {
    algorithm: Arc<Algorithm>,
    result: BoxFuture<'static, Result<Prepared, Fault>>,
}

#[derive(Default)]
pub(super) struct Kernels {
    /// The first is in use. Every running launch is on that one.
    pub ready: VecDeque<Prepared>,
    compiles: Vec<Compile>,
}

impl Kernels {
    pub(super) fn is_in_use(&self, algorithm: &Algorithm) -> bool {
        self.ready.front().is_some_and(|prepared| prepared.algorithm.pow == algorithm.pow)
    }

    pub(super) fn is_compiling(&self) -> bool {
        !self.compiles.is_empty()
    }

    /// Puts the algorithm's kernel to use, or else returns false and sees that it is compiled.
    pub(super) fn switch(&mut self, device: &Arc<dyn Device>, algorithm: &Arc<Algorithm>) -> bool {
        if let Some(kept) = self.ready.iter().position(|old| old.algorithm.pow == algorithm.pow) {
            self.ready.make_contiguous()[..=kept].rotate_right(1);
            return true;
        }
        let is_under_way = self.compiles.iter().any(|other| other.algorithm.pow == algorithm.pow);
        if !is_under_way && self.compiles.len() < MAX_COMPILES {
            let result = prepare(device.clone(), algorithm.clone()).boxed();
            self.compiles.push(Compile { algorithm: algorithm.clone(), result });
        }
        false
    }

    /// Waits for a compile to end, and keeps its kernel. Safe to cancel.
    pub(super) async fn compiled(&mut self) -> Result<(), (Arc<Algorithm>, Fault)> {
        let (number, result) = poll_fn(|context| {
            for (number, compile) in self.compiles.iter_mut().enumerate() {
                if let Poll::Ready(result) = compile.result.poll_unpin(context) {
                    return Poll::Ready((number, result));
                }
            }
            Poll::Pending
        })
        .await;
        let algorithm = self.compiles.remove(number).algorithm;
        let prepared = result.map_err(|fault| (algorithm, fault))?;
        self.ready.truncate(KEPT_KERNELS - 1);
        self.ready.insert(self.ready.len().min(1), prepared);
        Ok(())
    }
}

async fn prepare(device: Arc<dyn Device>, algorithm: Arc<Algorithm>) -> Result<Prepared, Fault> {
    let began = Instant::now();
    let too_slow = || Fault::Uncompilable(format!("no kernel after {COMPILE_TIMEOUT:?}"));
    let kernel =
        answer(COMPILE_TIMEOUT, device.prepare(&algorithm)).await.ok_or_else(too_slow)??;
    debug!("{}: compiled {} in {:.2?}", device.info().id, algorithm.name, began.elapsed());
    let pace = Pace::new(kernel.launch_time());
    let audit = Audit::new(&algorithm, &*device, kernel.launch_time());
    Ok(Prepared { algorithm, kernel, pace, audit, tested_at: None })
}
