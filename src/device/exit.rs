//! Ending the process without asking the GPU drivers.

use std::io::Write;
use std::process::ExitCode;

/// A driver's exit handler waits for its card, which may have hung, and tears down state that a
/// compiling thread may still be using. Where it can, this exits at once and runs none of them.
pub(crate) fn past_drivers(code: ExitCode) -> ExitCode {
    let _ = std::io::stdout().flush();
    #[cfg(unix)]
    if let Some(status) = (0..=u8::MAX).find(|&status| ExitCode::from(status) == code) {
        // SAFETY: it takes no pointer and does not return, and all output has been flushed.
        unsafe { libc::_exit(status.into()) }
    }
    code
}
