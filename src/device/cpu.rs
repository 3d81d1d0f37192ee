//! The CPU as a device: one launch per thread.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, ready};
use hashloom_kernels::Puzzle;

use super::queues::Queues;
use super::{Device, DeviceInfo, DeviceKind, Fault, Kernel, Launch, Searched};

pub(super) struct Cpu {
    info: DeviceInfo,
    threads: usize,
    queues: Queues<()>,
    epoch: Arc<AtomicU64>,
}

impl Cpu {
    pub(super) fn open(threads: usize) -> Result<Self, Fault> {
        let info = DeviceInfo {
            id: "cpu".into(),
            kind: DeviceKind::Cpu,
            name: format!("{threads} threads"),
            pci: None,
            uuid: None,
            driver: String::new(),
        };
        Ok(Self {
            info,
            threads,
            queues: Queues::spawn("cpu", vec![(); threads])?,
            epoch: Arc::default(),
        })
    }
}

impl Device for Cpu {
    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn parallelism(&self) -> usize {
        self.threads
    }

    fn prepare(&self, puzzle: &Puzzle) -> BoxFuture<'static, Result<Box<dyn Kernel>, Fault>> {
        let kernel = CpuKernel {
            puzzle: Arc::new(puzzle.clone()),
            queues: self.queues.clone(),
            epoch: self.epoch.clone(),
        };
        ready(Ok(Box::new(kernel) as Box<dyn Kernel>)).boxed()
    }

    fn interrupt(&self, epoch: u64) {
        self.epoch.fetch_max(epoch, Ordering::Relaxed);
    }
}

struct CpuKernel {
    puzzle: Arc<Puzzle>,
    queues: Queues<()>,
    epoch: Arc<AtomicU64>,
}

impl Kernel for CpuKernel {
    fn launch_time(&self) -> Duration {
        Duration::from_millis(20)
    }

    fn search(&self, launch: Launch) -> BoxFuture<'static, Result<Searched, Fault>> {
        let (puzzle, epoch) = (self.puzzle.clone(), self.epoch.clone());
        self.queues.run(move |()| {
            let mut searched = Searched::default();
            let mut header = launch.header.to_vec();
            while searched.count < launch.count
                && epoch.load(Ordering::Relaxed) <= launch.epoch
                && (!launch.stop_at_first || searched.candidates.is_empty())
            {
                let layout = puzzle.layout();
                layout.place_nonce(
                    &mut header,
                    (launch.first_index + u64::from(searched.count)) * u64::from(layout.nonce_step),
                );
                if puzzle.rule().rank(&puzzle.rule().value(&puzzle.digest(&header)))
                    <= launch.rank_limit
                {
                    searched.candidates.push(searched.count);
                }
                searched.count += 1;
            }
            Ok(searched)
        })
    }
}
