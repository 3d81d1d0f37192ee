//! Anything that searches nonces: CUDA, OpenCL and the CPU, behind one trait.

pub(crate) mod batch;
pub(crate) mod cache;
mod cpu;
#[allow(unsafe_code)]
mod cuda;
#[allow(unsafe_code)]
pub(crate) mod exit;
#[allow(unsafe_code)]
pub(crate) mod memory;
#[allow(unsafe_code)]
mod opencl;
mod passes;
pub(crate) mod profile;
mod results;
mod select;
mod selector;
pub(crate) mod sensors;
#[cfg(test)]
pub(crate) mod simulated;
mod threads;

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use hashloom_kernels::{Chain, Passes, ProofOfWork, SearchKernel};
pub(crate) use select::{DeviceSettings, SelectError, list, open, thread_count};
pub(crate) use selector::Selector;
use serde::Serialize;

use self::batch::BatchHasher;
use self::profile::{Choices, Profile};

/// The most candidates that one launch can report.
pub(crate) const MAX_CANDIDATES: usize = SearchKernel::MAX_CANDIDATES;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum DeviceKind {
    Cuda,
    OpenCl,
    Cpu,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub(crate) struct DeviceInfo {
    /// As `-d` spells it: `cuda:0`, `opencl:1` or `cpu`.
    pub id: String,
    pub kind: DeviceKind,
    pub name: String,
    /// In lower case, as in `0000:01:00.0`.
    pub pci: Option<String>,
    /// In lower case with hyphens, without NVIDIA's `GPU-`.
    pub uuid: Option<String>,
    pub driver: String,
}

impl DeviceInfo {
    /// Within one driver, slices of a card share its address, and some cards share a UUID.
    pub(crate) fn is_same_card(&self, other: &Self) -> bool {
        let agree = |a: &Option<String>, b: &Option<String>| Some(a.as_ref()? == b.as_ref()?);
        let names = [agree(&self.uuid, &other.uuid), agree(&self.pci, &other.pci)];
        names.contains(&Some(true))
            && (self.driver != other.driver || !names.contains(&Some(false)))
    }

    /// The slices of a card have one power sensor too.
    pub(crate) fn shares_power_with(&self, other: &Self) -> bool {
        self.pci == other.pci && (self.pci.is_some() || self.uuid == other.uuid)
    }
}

type Opener = dyn Fn(DeviceInfo) -> Result<Arc<dyn Device>, Fault>;

/// A device that a driver lists, not yet opened.
struct Found {
    info: DeviceInfo,
    /// OpenCL also lists processors, which are used only when named.
    is_gpu: bool,
    /// Its OpenCL platform's number, and its own there.
    on_platform: Option<(usize, usize)>,
    /// Why this driver cannot use it, if that is known beforehand.
    unfit: Option<String>,
    open: Box<Opener>,
}

/// What went wrong on a device, by what can be done about it.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Fault {
    /// The device may work if it is tried again.
    #[error("{0}")]
    Passing(String),
    /// This one kernel does not compile. Others may.
    #[error("{0}")]
    Uncompilable(String),
    /// Only a new process can use the device again.
    #[error("{0}")]
    Fatal(String),
}

/// Consecutive nonces of one template.
#[derive(Debug, Clone, Default)]
pub(crate) struct Launch {
    pub header: Arc<[u8]>,
    /// The launch's indices all share their upper 32 bits.
    pub first_index: u64,
    pub count: u32,
    /// The highest rank that a hit can have.
    pub rank_limit: u32,
    /// Nonces up to this rank are wanted too, only to be counted.
    pub sample_limit: u32,
    /// The launch may end once it has a candidate.
    pub stop_at_first: bool,
    /// See [`Device::interrupt`].
    pub epoch: u64,
}

impl Launch {
    /// An empty launch that no interrupt cuts short, from which to make a test of the device.
    pub(crate) fn trial(header: Arc<[u8]>) -> Self {
        Self { header, epoch: u64::MAX, ..Self::default() }
    }

    fn is_trial(&self) -> bool {
        self.epoch == u64::MAX
    }

    /// A nonce is a candidate if its digest's rank is at most this.
    fn candidate_limit(&self) -> u32 {
        self.rank_limit.max(self.sample_limit)
    }
}

/// How far a launch got.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Searched {
    /// This many leading nonces were searched. It falls short if the launch was interrupted,
    /// stopped at a candidate, or overflowed.
    pub count: u32,
    /// Every candidate among those nonces, as an offset from the first, in rising order.
    pub candidates: Vec<u32>,
    /// There were too many candidates to report, so the rest should be tried in smaller pieces.
    pub overflowed: bool,
    /// The device's own time for it, without any wait in a queue or for the host. Time in which
    /// two launches share a card is counted once, so sums of counts and times give a kernel's rate.
    pub took: Duration,
}

pub(crate) trait Device: Send + Sync {
    fn info(&self) -> &DeviceInfo;

    /// How many launches run side by side at full speed: a CPU's threads, or 1.
    fn parallelism(&self) -> usize {
        1
    }

    /// How many launches it can hold, running or waiting, with no help from the host.
    fn queue_depth(&self) -> usize {
        self.parallelism() + 1
    }

    /// How many launches of a long search are kept waiting behind those that run.
    fn launches_ahead(&self) -> usize {
        1
    }

    /// Whether it hashes on the host's own cores, which other programs use too.
    fn is_processor(&self) -> bool {
        false
    }

    /// False for a simulated card that only pretends to be fast.
    #[cfg(test)]
    fn hashes_every_nonce(&self) -> bool {
        true
    }

    /// Compiles a search kernel. Launches of other kernels go on, as far as the driver lets them.
    fn prepare(&self, pow: &ProofOfWork) -> BoxFuture<'static, Result<Box<dyn Kernel>, Fault>>;

    /// Cuts short every launch, running or yet to come, whose epoch is lower. Never blocks.
    fn interrupt(&self, epoch: u64);

    /// What only a GPU offers.
    fn as_gpu(&self) -> Option<&dyn Gpu> {
        None
    }
}

pub(crate) trait Kernel: Send + Sync {
    /// How long a launch should take.
    fn launch_time(&self) -> Duration;

    /// How each of its passes was built, if it is a GPU's.
    fn profiles(&self) -> &[Profile] {
        &[]
    }

    /// Its passes, if it is a GPU's.
    fn passes(&self) -> Option<&Passes> {
        None
    }

    /// Queues the launch at once, whether or not the result is awaited.
    fn search(&self, launch: Launch) -> BoxFuture<'static, Result<Searched, Fault>>;
}

pub(crate) trait Gpu {
    /// For each pass: how it runs until it is tuned, and the text that this gives.
    fn default_kernels(&self, passes: &Passes) -> Vec<(Profile, String)>;

    fn choices(&self) -> Choices;

    /// The same device, running a search's passes with these.
    fn with_profiles(&self, profiles: Vec<Profile>) -> Arc<dyn Device>;

    /// Compiles a batch kernel. Blocks.
    fn batch_hasher(&self, chain: &Chain) -> Result<Box<dyn BatchHasher>, Fault>;
}
