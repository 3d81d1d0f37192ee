//! A proof-of-work nonce search daemon.

mod cli;
mod config;
mod daemon;
mod device;
mod engine;
mod failure;
#[cfg(fuzzing)]
pub mod fuzzing;
mod http;
mod monitor;
mod pool;
#[cfg(test)]
mod simulation;
mod source;
mod tools;
mod work;

/// The `hashloom` program's `main`. Not part of the library's interface.
#[doc(hidden)]
pub fn run_command_line() -> std::process::ExitCode {
    cli::main()
}
