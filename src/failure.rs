//! Why a command ends unsuccessfully, by exit status.

use std::io;
use std::process::ExitCode;

use crate::device::{Fault, SelectError};
use crate::standalone;
use crate::work::AlgorithmError;

#[derive(Debug, thiserror::Error)]
pub(crate) enum Failure {
    /// Nothing was found, or a check failed.
    #[error("{0}")]
    Unmet(String),
    /// Bad usage or config.
    #[error("{0}")]
    Usage(String),
    #[error("{0}")]
    RetryLimit(String),
    /// A device fault that needs a restart.
    #[error("{0}")]
    Device(String),
    /// Standard output could not be written.
    #[error("cannot write the results: {0}")]
    Output(io::Error),
}

impl Failure {
    pub(crate) fn usage(error: impl ToString) -> Self {
        Self::Usage(error.to_string())
    }

    pub(crate) fn exit_code(&self) -> ExitCode {
        ExitCode::from(match self {
            Self::Unmet(_) | Self::Output(_) => 1,
            Self::Usage(_) => 2,
            Self::RetryLimit(_) => 3,
            Self::Device(_) => 4,
        })
    }
}

impl From<AlgorithmError> for Failure {
    fn from(error: AlgorithmError) -> Self {
        Self::Usage(error.to_string())
    }
}

impl From<standalone::Error> for Failure {
    fn from(error: standalone::Error) -> Self {
        match error {
            standalone::Error::Input(message) => Self::Usage(message),
            standalone::Error::Device(message) => Self::Device(message),
        }
    }
}

impl From<SelectError> for Failure {
    fn from(error: SelectError) -> Self {
        standalone::Error::from(error).into()
    }
}

impl From<Fault> for Failure {
    fn from(fault: Fault) -> Self {
        Self::Device(fault.to_string())
    }
}
