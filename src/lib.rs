//! Hash chains and proof-of-work searches, on a GPU or the CPU.
//!
//! This is the library behind the `hashloom` daemon. It offers [`digest`] for one message,
//! [`Devices::hash_flat`] and [`Devices::hash_batch`] for many, [`Devices::search`] for nonces, and
//! [`Algorithm::verify`] to check one. A GPU needs only its driver.

mod cli;
mod clock;
mod config;
mod daemon;
mod device;
mod engine;
mod failure;
#[cfg(fuzzing)]
pub mod fuzzing;
mod input;
mod library;
mod monitor;
mod net;
mod pool;
mod runtime;
mod secret;
#[cfg(test)]
mod simulation;
mod source;
mod standalone;
mod state;
mod tools;
mod work;

pub use library::{Algorithm, Devices, Hit, Search, digest, digest_bytes};
pub use standalone::Error;

/// The `hashloom` program's `main`. Not part of the library's interface.
#[doc(hidden)]
pub fn run_command_line() -> std::process::ExitCode {
    device::exit::past_drivers(cli::main())
}
