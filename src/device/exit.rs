//! Ending the process without asking the GPU drivers.

use std::process::ExitCode;

/// A driver's exit handler waits for its card, which may have hung, and tears down state that a
/// compiling thread may still be using. Where it can, this exits at once and runs none of them.
/// Standard output is not flushed, since that may block too: results are written in whole lines.
pub(crate) fn past_drivers(code: ExitCode) -> ExitCode {
    #[cfg(unix)]
    if let Some(status) = (0..=u8::MAX).find(|&status| ExitCode::from(status) == code) {
        // SAFETY: it takes no pointer and does not return.
        unsafe { libc::_exit(status.into()) }
    }
    code
}
