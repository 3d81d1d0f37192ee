//! What a device's trouble costs it: a rest, or its place until a restart.

use std::mem::{Discriminant, discriminant};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::device::Fault;
use crate::input::keys::interval;

const MAX_REST_DOUBLINGS: u32 = 4;
/// The working time after which trouble no longer counts as more of the same.
const FORGIVEN_AFTER: Duration = Duration::from_secs(600);
/// How many hangs or errors, with rests but no work between them, show that they will not pass.
const LASTING_HANGS: u32 = 2;
const LASTING_ERRORS: u32 = 3;

/// When a device counts as faulty, and what follows.
#[derive(Debug, Clone, Copy, PartialEq, Deserialize, Serialize)]
#[serde(default)]
pub(crate) struct WatchdogSettings {
    /// How long a card may finish nothing, while the process runs, before it has hung.
    #[serde(with = "interval")]
    pub hang_timeout: Duration,
    /// The fraction of its own best rate under which a GPU is faulty. Zero turns the test off.
    pub slow_fraction: f64,
    /// The time between planted nonces.
    #[serde(with = "interval")]
    pub check_interval: Duration,
    /// How long a faulty device rests. It doubles with each fault in a row, up to 16 times.
    #[serde(with = "interval")]
    pub retry_after: Duration,
    /// Give up at the first fatal fault, rather than when no device is left.
    pub exit_on_fatal_fault: bool,
}

impl Default for WatchdogSettings {
    fn default() -> Self {
        Self {
            hang_timeout: Duration::from_secs(10),
            slow_fraction: 0.25,
            check_interval: Duration::from_secs(30),
            retry_after: Duration::from_secs(30),
            exit_on_fatal_fault: false,
        }
    }
}

/// Why a device is set aside: a [`Fault`] of its driver, or what the engine's checks have found.
pub(super) enum Trouble {
    /// It gave no answer in this time.
    Hung(Duration),
    /// Its results are wrong or too few.
    Misbehaved(String),
    /// It has slowed to this fraction of its best rate.
    Slowed(f64),
    DriverError(String),
    Uncompilable(String),
    Fatal(String),
}

impl Trouble {
    /// Whether another kernel for the same algorithm might not have had it.
    pub(super) fn may_be_the_kernels(&self) -> bool {
        matches!(self, Self::Misbehaved(_) | Self::DriverError(_))
    }
}

impl From<Fault> for Trouble {
    fn from(fault: Fault) -> Self {
        match fault {
            Fault::Passing(problem) => Self::DriverError(problem),
            Fault::Uncompilable(problem) => Self::Uncompilable(problem),
            Fault::Fatal(problem) => Self::Fatal(problem),
        }
    }
}

/// What may be expected of a device after some trouble.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Outlook {
    /// It is tried again after a rest.
    MayRecover,
    /// The same, but nobody should wait for it to search this algorithm.
    LacksKernel,
    /// Only a restart can bring it back.
    Lost,
}

/// One device's troubles so far.
#[derive(Default)]
pub(super) struct Troubles {
    /// The latest kind, and how often it has come since the device last did any work.
    streak: Option<(Discriminant<Trouble>, u32)>,
    rests: u32,
}

impl Troubles {
    pub(super) fn note_work(&mut self) {
        self.streak = None;
    }

    /// Counts the trouble, and puts it in words.
    pub(super) fn judge(&mut self, trouble: Trouble) -> (Outlook, String) {
        let kind = discriminant(&trouble);
        let times = 1 + self.streak.filter(|(last, _)| *last == kind).map_or(0, |(_, times)| times);
        self.streak = Some((kind, times));
        match trouble {
            Trouble::Hung(_) if times >= LASTING_HANGS => {
                (Outlook::Lost, "hung, and did so again after its rest".into())
            }
            Trouble::Hung(wait) => (Outlook::MayRecover, format!("hung: no answer in {wait:?}")),
            Trouble::Slowed(fraction) => {
                let percent = fraction * 100.0;
                (Outlook::MayRecover, format!("slowed to {percent:.0} % of its best rate"))
            }
            // Drivers do not say of every error that it has killed the context.
            Trouble::DriverError(problem) if times >= LASTING_ERRORS => {
                (Outlook::Lost, format!("{problem}; that is {times} errors in a row"))
            }
            Trouble::Uncompilable(problem) if times >= LASTING_ERRORS => {
                (Outlook::LacksKernel, problem)
            }
            Trouble::Fatal(problem) => (Outlook::Lost, problem),
            Trouble::Misbehaved(problem)
            | Trouble::DriverError(problem)
            | Trouble::Uncompilable(problem) => (Outlook::MayRecover, problem),
        }
    }

    /// The length of the next rest, for a device that has `worked` so long since the last.
    pub(super) fn next_rest(&mut self, shortest: Duration, worked: Duration) -> Duration {
        let doublings = if worked > FORGIVEN_AFTER { 0 } else { self.rests };
        self.rests = (doublings + 1).min(MAX_REST_DOUBLINGS);
        shortest * (1 << doublings)
    }

    /// Whether the latest rest came soon after another.
    pub(super) fn are_repeating(&self) -> bool {
        self.rests > 1
    }
}
