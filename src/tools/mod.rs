//! The commands that use the kernels directly, with no work source.

use std::sync::Arc;

use crate::device::DeviceSettings;
use crate::failure::Failure;
use crate::work::{Algorithm, Catalog};

/// What the config file and the global flags settle for every tool.
pub(crate) struct Context {
    pub catalog: Catalog,
    /// From `-a`, or else the file's `algorithm`.
    pub algorithm: Option<Arc<Algorithm>>,
    /// Whether `-a` was given.
    pub algorithm_from_flag: bool,
    pub devices: DeviceSettings,
}

#[derive(clap::Subcommand)]
pub(crate) enum Tool {
    /// List the devices that can search
    Devices,
}

impl Tool {
    /// Blocks, and starts its own runtime.
    pub(crate) fn run(self, context: Context) -> Result<(), Failure> {
        crate::device::open(&context.devices)?;
        Ok(())
    }
}
