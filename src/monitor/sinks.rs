//! Where log lines go. Standard error and the file each have a thread and a queue, so that one that
//! is stuck holds up neither mining, nor the other, nor the exit.
//!
//! tracing-appender's queue does not serve: it cannot say whether a found block's line was written,
//! and behind a stuck reader its exit takes a second and prints to standard output.

use std::fs::File;
use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use tracing::warn;

/// A sink drops a line when this many wait in it. Blocks have as many places again, so that no
/// flood of other lines can crowd one out.
pub(crate) const QUEUED_LINES: usize = 4096;
/// What is left of the two seconds in which a signal stops the daemon.
const FLUSH_TIMEOUT: Duration = Duration::from_millis(300);
/// A block is worth a later exit, though not so late that a supervisor kills the process.
const BLOCK_FLUSH_TIMEOUT: Duration = Duration::from_secs(5);
const POLL: Duration = Duration::from_millis(2);

struct Line {
    bytes: Vec<u8>,
    /// It holds a found block, of which there may be no other copy, and no sink has written it yet.
    is_unwritten_block: AtomicBool,
}

enum Order {
    Write(Arc<Line>),
    /// Later lines go to this output.
    Switch(Option<Output>),
    /// The sender is dropped once all earlier orders are done.
    Flush(flume::Sender<()>),
}

struct Output {
    /// As a warning names it.
    name: String,
    writer: Box<dyn Write + Send>,
}

#[derive(Clone)]
struct Sink {
    orders: flume::Sender<Order>,
    dropped_lines: Arc<AtomicUsize>,
}

#[derive(Clone)]
pub(super) struct Sinks {
    console: Sink,
    file: Sink,
    unwritten_blocks: Arc<AtomicUsize>,
}

impl Sinks {
    /// `console` is standard error. There is no file yet.
    pub(super) fn start(console: impl Write + Send + 'static) -> Self {
        let unwritten_blocks = Arc::<AtomicUsize>::default();
        let [console, file] =
            [Some(Output { name: "standard error".into(), writer: Box::new(console) }), None].map(
                |output| {
                    let (orders, queue) = flume::unbounded();
                    let sink = Sink { orders, dropped_lines: Arc::default() };
                    let (dropped, blocks) = (sink.dropped_lines.clone(), unwritten_blocks.clone());
                    thread::spawn(move || obey(&queue, output, &dropped, &blocks));
                    sink
                },
            );
        Self { console, file, unwritten_blocks }
    }

    /// Opens `path` anew for the lines that follow, even if it is the same, as a rotated log needs.
    pub(super) fn set_file(&self, path: Option<PathBuf>) {
        let output = path.map(|path| Output {
            name: format!("the log file {}", path.display()),
            writer: Box::new(LogFile { path, open: None }),
        });
        let _ = self.file.orders.send(Order::Switch(output));
    }

    /// Never waits.
    pub(super) fn push(&self, bytes: &[u8], is_block: bool) {
        let line = Arc::new(Line { bytes: bytes.into(), is_unwritten_block: is_block.into() });
        self.unwritten_blocks.fetch_add(is_block.into(), Relaxed);
        let places = if is_block { 2 * QUEUED_LINES } else { QUEUED_LINES };
        for Sink { orders, dropped_lines } in [&self.console, &self.file] {
            if orders.len() >= places || orders.send(Order::Write(line.clone())).is_err() {
                dropped_lines.fetch_add(1, Relaxed);
            }
        }
    }

    /// Waits a little for what is queued. Returns how many blocks no sink has written.
    pub(super) fn flush(&self) -> usize {
        let (began, (sender, flushed)) = (Instant::now(), flume::bounded(0));
        for sink in [&self.console, &self.file] {
            let _ = sink.orders.send(Order::Flush(sender.clone()));
        }
        drop(sender);
        let _ = flushed.recv_timeout(FLUSH_TIMEOUT);
        while self.unwritten_blocks.load(Relaxed) > 0
            && !flushed.is_disconnected()
            && began.elapsed() < BLOCK_FLUSH_TIMEOUT
        {
            thread::sleep(POLL);
        }
        self.unwritten_blocks.load(Relaxed)
    }
}

/// A sink's thread. The other sink carries its warnings.
fn obey(
    queue: &flume::Receiver<Order>,
    mut output: Option<Output>,
    dropped_lines: &AtomicUsize,
    unwritten_blocks: &AtomicUsize,
) {
    let mut is_failing = false;
    for order in queue {
        match (order, &mut output) {
            (Order::Switch(next), _) => (output, is_failing) = (next, false),
            (Order::Flush(sender), _) => drop(sender),
            (Order::Write(_), None) => dropped_lines.store(0, Relaxed),
            (Order::Write(line), Some(Output { name, writer })) => {
                let written = write_line(writer, &line.bytes);
                match &written {
                    Ok(()) if line.is_unwritten_block.swap(false, Relaxed) => {
                        unwritten_blocks.fetch_sub(1, Relaxed);
                    }
                    Err(error) if !is_failing => {
                        warn!("cannot write to {name}, so lines are missing there: {error}");
                    }
                    _ => {}
                }
                is_failing = written.is_err();
                if queue.is_empty()
                    && let lines @ 1.. = dropped_lines.swap(0, Relaxed)
                {
                    warn!("{lines} log lines were dropped, because {name} took them too slowly");
                }
            }
        }
    }
}

/// `write_all`, for a pipe that a parent process may have made non-blocking.
fn write_line(writer: &mut dyn Write, mut bytes: &[u8]) -> io::Result<()> {
    use io::ErrorKind::{Interrupted, WouldBlock, WriteZero};
    while !bytes.is_empty() {
        match writer.write(bytes) {
            Ok(0) => return Err(WriteZero.into()),
            Ok(count) => bytes = &bytes[count..],
            Err(error) if matches!(error.kind(), Interrupted | WouldBlock) => thread::sleep(POLL),
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

/// A file that is opened when there is a line for it, and again after an error. So a disk that is
/// mounted late, or is mended, gets the lines from then on.
struct LogFile {
    path: PathBuf,
    open: Option<File>,
}

impl Write for LogFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let open = || File::options().create(true).append(true).open(&self.path);
        let mut file = self.open.take().map_or_else(open, Ok)?;
        file.write(bytes).inspect(|_| self.open = Some(file))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::io::Read;

    use super::*;

    #[test]
    fn a_stuck_sink_holds_a_bounded_queue_in_which_a_block_outlasts_a_flood() {
        let (mut reader, writer) = io::pipe().unwrap();
        let sinks = Sinks::start(writer);
        (0..4 * QUEUED_LINES).for_each(|_| sinks.push(&[b'.'; 1000], false));
        sinks.push(b"b", true);
        assert!(sinks.console.orders.len() <= QUEUED_LINES + 1);
        drop(sinks);
        let mut text = String::new();
        reader.read_to_string(&mut text).unwrap();
        assert!(text.ends_with(".b"));
    }

    #[test]
    fn a_stuck_sink_keeps_no_block_from_the_other() {
        let (folder, (_unread, writer)) = (tempfile::tempdir().unwrap(), io::pipe().unwrap());
        let (sinks, path) = (Sinks::start(writer), folder.path().join("log"));
        sinks.set_file(Some(path.clone()));
        sinks.push(&vec![b'b'; 1 << 20], true);
        assert_eq!((sinks.flush(), fs::read(path).unwrap().len()), (0, 1 << 20));
    }

    #[test]
    fn a_block_that_no_sink_took_is_owned_up_to() {
        let sinks = Sinks::start(io::pipe().unwrap().1);
        sinks.push(b"block", true);
        assert_eq!(sinks.flush(), 1);
    }

    #[test]
    fn a_file_is_written_from_when_its_folder_appears() {
        let folder = tempfile::tempdir().unwrap();
        let mut file = LogFile { path: folder.path().join("late/log"), open: None };
        assert!(file.write_all(b"lost").is_err());
        fs::create_dir(folder.path().join("late")).unwrap();
        file.write_all(b"kept").unwrap();
        assert_eq!(fs::read(file.path).unwrap(), b"kept");
    }
}
