//! The daemon's own log queue, in front of a reader that a fault can stall.

use std::io::{self, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use tokio::time::Instant;
use tracing::subscriber::DefaultGuard;
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::time::FormatTime;

use crate::monitor::log::{LineWriter, QUEUED_LINES};

/// It has threads that never end, so one serves many runs.
pub(super) struct SlowLog {
    queue: LineWriter,
    is_stalled: Arc<AtomicBool>,
    /// A log that someone reads is never stalled.
    prints: bool,
}

struct Reader {
    is_stalled: Arc<AtomicBool>,
    prints: bool,
}

impl Write for Reader {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        while self.is_stalled.load(Ordering::Relaxed) {
            std::thread::sleep(Duration::from_millis(1));
        }
        if self.prints { io::stderr().write(bytes) } else { Ok(bytes.len()) }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

struct VirtualTime(Instant);

impl FormatTime for VirtualTime {
    fn format_time(&self, out: &mut Writer) -> std::fmt::Result {
        write!(out, "{:7.3}", self.0.elapsed().as_secs_f64())
    }
}

impl SlowLog {
    pub(super) fn new(prints: bool) -> Self {
        let is_stalled = Arc::<AtomicBool>::default();
        Self {
            queue: LineWriter::to(Reader { is_stalled: is_stalled.clone(), prints }),
            is_stalled,
            prints,
        }
    }

    /// Takes what this thread logs.
    pub(super) fn attach(&self) -> DefaultGuard {
        let lines = tracing_subscriber::fmt().with_ansi(false).with_target(false);
        let lines = lines.with_timer(VirtualTime(Instant::now())).with_writer(self.queue.clone());
        tracing::subscriber::set_default(lines.finish())
    }

    /// Stops the reader with the queue full. A daemon that waited for it would hang the run.
    pub(super) fn stall(&self) {
        if !self.prints {
            self.is_stalled.store(true, Ordering::Relaxed);
            let mut queue = self.queue.clone();
            (0..=QUEUED_LINES).for_each(|_| queue.write_all(b"\n").unwrap());
        }
    }

    pub(super) fn resume(&self) {
        self.is_stalled.store(false, Ordering::Relaxed);
    }
}
