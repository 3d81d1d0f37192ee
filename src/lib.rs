//! Hash chains and proof-of-work searches, on a GPU or the CPU.
//!
//! This is the library behind the `hashloom` daemon. It offers [`digest`] for one message,
//! [`Devices::hash_batch`] for many, and [`Devices::search`] for nonces. A GPU needs only its driver.

mod cli;
mod config;
mod daemon;
mod device;
mod direct;
mod engine;
mod failure;
#[cfg(fuzzing)]
pub mod fuzzing;
mod http;
mod library;
mod monitor;
mod pool;
#[cfg(test)]
mod simulation;
mod source;
mod tools;
mod work;

pub use library::{Algorithm, Devices, Error, Hit, Search, digest};

/// The `hashloom` program's `main`. Not part of the library's interface.
#[doc(hidden)]
pub fn run_command_line() -> std::process::ExitCode {
    device::exit::past_drivers(cli::main())
}
