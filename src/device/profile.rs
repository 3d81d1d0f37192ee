//! How a GPU runs a search, and what that may be chosen for.

use std::fmt;
use std::time::Duration;

use hashloom_kernels::Tuning;
use serde::{Deserialize, Serialize};

/// A kernel's tuning, with the length of its launches.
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

    /// The same launches, of a kernel with no tuning.
    pub(crate) fn plain(self) -> Self {
        Self { tuning: Tuning::PLAIN, ..self }
    }

    pub(super) fn is_usable(&self) -> bool {
        let Tuning { block_threads, nonces_per_thread, .. } = self.tuning;
        block_threads.is_multiple_of(32)
            && (32..=1024).contains(&block_threads)
            && (1..=64).contains(&nonces_per_thread)
            && self.launch_ms > 0
    }
}

impl fmt::Display for Profile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Tuning { balance, block_threads, nonces_per_thread, free_registers } = self.tuning;
        let registers = if free_registers { "free" } else { "few" };
        write!(f, "balance {balance}, {registers} registers, ")?;
        write!(f, "{block_threads} threads × {nonces_per_thread}")
    }
}

/// What the tuner makes the most of.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Goal {
    /// Hashes per second
    Rate,
    /// Hashes per joule
    Efficiency,
    /// Race no kernels: use the cached one, or else the default
    Off,
}

/// The values of each part of a [`Tuning`] that are worth a try on some device, in rising order.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Choices {
    pub balances: &'static [u8],
    pub free_registers: &'static [bool],
    pub nonces_per_thread: &'static [u32],
    pub block_threads: &'static [u32],
}

impl Choices {
    pub(super) const PTX: Self = Self {
        balances: &[0, 30, 50, 70, 85, 92, 100],
        free_registers: &[false, true],
        nonces_per_thread: &[1, 4, 8, 32],
        block_threads: &[128, 256, 384, 512, 1024],
    };

    /// The choices through OpenCL: only the block size, since OpenCL C cannot ask for the rest.
    pub(crate) const OPENCL: Self = Self {
        balances: &[],
        free_registers: &[],
        nonces_per_thread: &[],
        block_threads: &[64, 128, 256, 512, 1024],
    };
}
