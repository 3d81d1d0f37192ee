//! Searching and hashing with no work source: what the tools and the library share.

mod batch;
mod search;
mod searcher;

pub(crate) use batch::BatchHash;
pub(crate) use search::{Progress, Query, SearchEngine};
pub(crate) use searcher::Searcher;

use crate::device::{Fault, SelectError};
use crate::runtime;

/// Why a call failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// An argument is wrong. The message names the cause.
    #[error("{0}")]
    Input(String),
    /// A device is missing its driver, or has failed.
    #[error("{0}")]
    Device(String),
}

impl Error {
    pub(crate) fn input(error: impl ToString) -> Self {
        Self::Input(error.to_string())
    }
}

impl From<Fault> for Error {
    fn from(fault: Fault) -> Self {
        Self::Device(fault.to_string())
    }
}

impl From<SelectError> for Error {
    fn from(error: SelectError) -> Self {
        match error {
            SelectError::Unknown(message) => Self::Input(message),
            SelectError::Unusable(message) => Self::Device(message),
        }
    }
}

/// Runs `work` on a runtime and thread of its own, so that the caller may be inside another.
pub(crate) fn block_on<T: Send, E: Send + From<Error>>(
    work: impl Future<Output = Result<T, E>> + Send,
) -> Result<T, E> {
    let outcome = std::thread::scope(|scope| scope.spawn(|| runtime::block_on(work)).join());
    let outcome = outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic));
    outcome.map_err(|error| Error::Device(format!("cannot start: {error}")))?
}
