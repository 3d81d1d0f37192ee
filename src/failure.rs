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
    /// Anything else that a restart may mend: an address that is taken, or a panic.
    #[error("{0}")]
    Passing(String),
    /// Standard output could not be written.
    #[error("cannot write the results: {0}")]
    Output(io::Error),
}

impl Failure {
    pub(crate) fn usage(error: impl ToString) -> Self {
        Self::Usage(error.to_string())
    }

    /// After a boot, an address may be another program's for a moment, or not be up yet.
    pub(crate) fn cannot_listen(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::AddrInUse | io::ErrorKind::AddrNotAvailable => {
                Self::Passing(error.to_string())
            }
            _ => Self::usage(error),
        }
    }

    /// The reader, such as `head`, has all that it wants.
    pub(crate) fn is_broken_pipe(&self) -> bool {
        matches!(self, Self::Output(error) if error.kind() == io::ErrorKind::BrokenPipe)
    }

    pub(crate) fn exit_code(&self) -> ExitCode {
        ExitCode::from(match self {
            _ if self.is_broken_pipe() => 0,
            Self::Unmet(_) | Self::Output(_) => 1,
            Self::Usage(_) => 2,
            Self::RetryLimit(_) => 3,
            Self::Device(_) => 4,
            Self::Passing(_) => 5,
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
