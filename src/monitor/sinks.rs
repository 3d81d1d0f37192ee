//! Where log lines go. Each sink has a thread and a queue of its own, so that one that is stuck
//! holds up neither mining, nor the other, nor the exit.

use std::collections::VecDeque;
use std::io::{self, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use tracing::warn;

/// A sink takes a line while fewer bytes than this wait in it. Blocks are counted apart, so that
/// no flood of other lines can crowd one out.
const BACKLOG_BYTES: usize = 4 << 20;
/// About what the queue spends on a line beside its text.
const LINE_OVERHEAD: usize = 96;
/// So many may wait behind a write that is stuck, each with a file open. The next replaces them all.
const MAX_OUTPUTS: usize = 8;
/// A long line is written in pieces, which shows whether its reader is moving.
const PIECE_BYTES: usize = 16 << 10;
/// What is left of the two seconds in which a signal stops the daemon.
const FLUSH_TIMEOUT: Duration = Duration::from_millis(300);
/// A block is worth a later exit, though not so late that a supervisor kills the process.
const BLOCK_FLUSH_TIMEOUT: Duration = Duration::from_secs(5);
/// A reader that has taken nothing for this long is not waited for.
const STALLED_AFTER: Duration = Duration::from_secs(1);
/// Nor is one that takes longer than this over a line, since mining may be waiting for the memory.
const LONGEST_WAIT: Duration = Duration::from_secs(10);
const POLL: Duration = Duration::from_millis(2);

pub(super) struct Output {
    /// As a warning names it.
    pub name: String,
    pub writer: Box<dyn Write + Send>,
}

struct Line {
    bytes: Vec<u8>,
    /// It holds a found block, of which there may be no other copy.
    is_block: bool,
    /// Some sink has taken all of it.
    is_written: AtomicBool,
}

enum Order {
    Write(Arc<Line>),
    Use(Option<Output>),
}

struct Queue {
    orders: VecDeque<Order>,
    /// Whether lines that are queued now will find an output.
    is_open: bool,
    /// Of ordinary lines and of blocks, with the one being written.
    bytes: [usize; 2],
    dropped_lines: u64,
    moved_at: Instant,
}

#[derive(Clone, Copy)]
pub(super) enum Sink {
    StandardError,
    File,
}

struct State {
    queues: [Queue; 2],
    unwritten_blocks: usize,
}

pub(super) struct Sinks {
    state: Mutex<State>,
    has_orders: [Condvar; 2],
}

impl Sinks {
    /// Neither has an output yet.
    pub(super) fn start() -> Arc<Self> {
        let queue = |_| Queue {
            orders: VecDeque::new(),
            is_open: false,
            bytes: [0; 2],
            dropped_lines: 0,
            moved_at: Instant::now(),
        };
        let state = State { queues: std::array::from_fn(queue), unwritten_blocks: 0 };
        let sinks = Arc::new(Self { state: Mutex::new(state), has_orders: Default::default() });
        for sink in [Sink::StandardError, Sink::File] {
            let sinks = sinks.clone();
            thread::spawn(move || sinks.obey(sink as usize));
        }
        sinks
    }

    /// Lines that are already queued go to the earlier output, unless too many of those are waiting.
    pub(super) fn set_output(&self, sink: Sink, output: Option<Output>) {
        let mut state = self.state.lock();
        let queue = &mut state.queues[sink as usize];
        if !std::mem::replace(&mut queue.is_open, output.is_some()) && output.is_none() {
            return;
        }
        let is_output = |order: &Order| matches!(order, Order::Use(_));
        let (mut place, mut unused) = (queue.orders.len(), VecDeque::new());
        if queue.is_open && queue.orders.iter().filter(|it| is_output(it)).count() >= MAX_OUTPUTS {
            place = queue.orders.iter().take_while(|it| !is_output(it)).count();
            (unused, queue.orders) = queue.orders.drain(..).partition(is_output);
        }
        queue.orders.insert(place, Order::Use(output));
        self.has_orders[sink as usize].notify_one();
        // In this order, since closing a file can block.
        drop((state, unused));
    }

    /// Only a block ever waits, so it has to come from a thread of its own.
    pub(super) fn push(&self, bytes: &[u8], is_block: bool) {
        if is_block {
            self.wait_for_a_slow_reader();
        }
        let line = Arc::new(Line { bytes: bytes.into(), is_block, is_written: false.into() });
        let state = &mut *self.state.lock();
        state.unwritten_blocks += usize::from(is_block);
        let open = state.queues.iter_mut().zip(&self.has_orders).filter(|(queue, _)| queue.is_open);
        for (queue, has_orders) in open {
            // A reader that had nothing to read has not stalled.
            if queue.bytes == [0, 0] {
                queue.moved_at = Instant::now();
            }
            let waiting = &mut queue.bytes[usize::from(is_block)];
            if *waiting < BACKLOG_BYTES {
                *waiting += bytes.len() + LINE_OVERHEAD;
                queue.orders.push_back(Order::Write(line.clone()));
                has_orders.notify_one();
            } else {
                queue.dropped_lines += 1;
            }
        }
    }

    /// Waits while every sink would drop a block's line, and one of them is still moving.
    fn wait_for_a_slow_reader(&self) {
        let began = Instant::now();
        loop {
            let state = self.state.lock();
            let open = || state.queues.iter().filter(|queue| queue.is_open);
            if open().any(|queue| queue.bytes[1] < BACKLOG_BYTES)
                || open().all(|queue| queue.moved_at.elapsed() > STALLED_AFTER)
                || began.elapsed() > LONGEST_WAIT
            {
                return;
            }
            drop(state);
            thread::sleep(POLL);
        }
    }

    fn obey(&self, sink: usize) {
        let (mut output, mut is_failing) = (None, false);
        loop {
            let mut state = self.state.lock();
            self.has_orders[sink].wait_while(&mut state, |it| it.queues[sink].orders.is_empty());
            let order = state.queues[sink].orders.pop_front();
            drop(state);
            match (order, &mut output) {
                (Some(Order::Use(next)), _) => (output, is_failing) = (next, false),
                (Some(Order::Write(line)), Some(Output { name, writer })) => {
                    let written = self.write(sink, writer, &line.bytes);
                    // The other sink carries the warning.
                    if let (Err(error), false) = (&written, is_failing) {
                        warn!("cannot write to {name}, so lines are missing there: {error}");
                    }
                    is_failing = written.is_err();
                    if let lines @ 1.. = self.retire(sink, &line, written.is_ok()) {
                        warn!(
                            "{lines} log lines were dropped, because {name} took them too slowly"
                        );
                    }
                }
                _ => {}
            }
        }
    }

    fn write(&self, sink: usize, writer: &mut dyn Write, mut bytes: &[u8]) -> io::Result<()> {
        use io::ErrorKind::{Interrupted, WouldBlock, WriteZero};
        while !bytes.is_empty() {
            match writer.write(&bytes[..bytes.len().min(PIECE_BYTES)]) {
                Ok(0) => return Err(WriteZero.into()),
                Ok(count) => {
                    bytes = &bytes[count..];
                    self.state.lock().queues[sink].moved_at = Instant::now();
                }
                // A parent process may have made the pipe non-blocking.
                Err(error) if matches!(error.kind(), Interrupted | WouldBlock) => {
                    thread::sleep(POLL)
                }
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    /// Takes a line off the books. Once the sink has caught up, returns how many it has dropped.
    fn retire(&self, sink: usize, line: &Line, is_written: bool) -> u64 {
        let state = &mut *self.state.lock();
        if is_written && line.is_block && !line.is_written.swap(true, Ordering::Relaxed) {
            state.unwritten_blocks -= 1;
        }
        let queue = &mut state.queues[sink];
        queue.bytes[usize::from(line.is_block)] -= line.bytes.len() + LINE_OVERHEAD;
        if queue.orders.is_empty() { std::mem::take(&mut queue.dropped_lines) } else { 0 }
    }

    /// Waits a little for what is queued. Returns how many blocks no sink has taken whole.
    pub(super) fn flush(&self) -> usize {
        let began = Instant::now();
        loop {
            let state = self.state.lock();
            let is_worth_a_wait = |queue: &Queue| match queue.bytes {
                [0, 0] => false,
                _ if began.elapsed() < FLUSH_TIMEOUT => true,
                [_, 0] => false,
                _ => state.unwritten_blocks > 0 || queue.moved_at.elapsed() < FLUSH_TIMEOUT,
            };
            if began.elapsed() > BLOCK_FLUSH_TIMEOUT || !state.queues.iter().any(is_worth_a_wait) {
                return state.unwritten_blocks;
            }
            drop(state);
            thread::sleep(POLL);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::{PipeReader, Read};

    use super::*;

    /// Makes a sink write to a pipe, which takes little until it is read.
    fn pipe_from(sinks: &Sinks, sink: Sink) -> PipeReader {
        let (reader, writer) = io::pipe().unwrap();
        sinks.set_output(sink, Some(Output { name: "a pipe".into(), writer: Box::new(writer) }));
        reader
    }

    fn count_of(letter: char, pipe: PipeReader) -> usize {
        io::read_to_string(pipe).unwrap().matches(letter).count()
    }

    #[test]
    fn a_stuck_sink_holds_bounded_bytes_and_keeps_no_block_from_the_other() {
        let sinks = Sinks::start();
        let _stuck = pipe_from(&sinks, Sink::StandardError);
        let mut file = pipe_from(&sinks, Sink::File);
        let mut line = vec![b'b'; 1 << 20];
        for is_block in [false, true].repeat(40) {
            sinks.push(&line, is_block);
            file.read_exact(&mut line).unwrap();
        }
        let [lines, blocks] = sinks.state.lock().queues[0].bytes;
        assert!(lines.max(blocks) < BACKLOG_BYTES + (2 << 20));
        assert_eq!(sinks.flush(), 0);
    }

    #[test]
    fn a_block_outlasts_a_flood_and_the_exit_waits_for_a_late_reader() {
        let sinks = Sinks::start();
        let pipe = pipe_from(&sinks, Sink::StandardError);
        (0..8).for_each(|_| sinks.push(&vec![b'.'; 1 << 20], false));
        sinks.push(&[b'b'; 200_000], true);
        sinks.set_output(Sink::StandardError, None);
        let reader = thread::spawn(move || {
            thread::sleep(2 * FLUSH_TIMEOUT);
            count_of('b', pipe)
        });
        assert_eq!(sinks.flush(), 0);
        assert_eq!(reader.join().unwrap(), 200_000);
    }

    #[test]
    fn a_block_longer_than_the_backlog_waits_for_a_reader_that_is_behind() {
        let sinks = Sinks::start();
        let mut pipe = pipe_from(&sinks, Sink::StandardError);
        let reader = thread::spawn(move || {
            let mut piece = vec![0; 1 << 20];
            let mut take = || pipe.read_exact(&mut piece).ok().map(|()| thread::sleep(5 * POLL));
            std::iter::from_fn(&mut take).count()
        });
        (0..32).for_each(|_| sinks.push(&vec![b'b'; 1 << 20], true));
        sinks.set_output(Sink::StandardError, None);
        assert_eq!(reader.join().unwrap(), 32);
    }

    #[test]
    fn a_reader_that_had_nothing_to_read_is_not_taken_for_stalled() {
        let sinks = Sinks::start();
        let (reader, mut writer) = io::pipe().unwrap();
        // A full pipe, so that the sink cannot move before the reader does.
        let filler = writer.try_clone().unwrap();
        sinks.set_output(
            Sink::StandardError,
            Some(Output { name: "a pipe".into(), writer: Box::new(filler) }),
        );
        thread::spawn(move || writer.write_all(&vec![b'.'; 1 << 20]));
        thread::sleep(STALLED_AFTER + 50 * POLL);
        let reader = thread::spawn(move || {
            thread::sleep(100 * POLL);
            count_of('b', reader)
        });
        (0..8).for_each(|_| sinks.push(&vec![b'b'; 1 << 20], true));
        sinks.set_output(Sink::StandardError, None);
        assert_eq!(reader.join().unwrap(), 8 << 20);
    }

    #[test]
    fn reopening_a_stuck_sink_keeps_few_files_open_and_loses_no_line() {
        let sinks = Sinks::start();
        let mut stuck = pipe_from(&sinks, Sink::File);
        sinks.push(&vec![b'.'; 1 << 20], false);
        stuck.read_exact(&mut [0]).unwrap();
        let reopen = |number: usize| {
            let pipe = pipe_from(&sinks, Sink::File);
            sinks.push(b"b", false);
            (0..number % 3).for_each(|_| sinks.set_output(Sink::File, None));
            pipe
        };
        let pipes: Vec<_> = (0..101).map(reopen).collect();
        assert!(sinks.state.lock().queues[1].orders.len() <= pipes.len() + MAX_OUTPUTS + 1);
        drop(stuck);
        assert_eq!(pipes.into_iter().map(|pipe| count_of('b', pipe)).sum::<usize>(), 101);
    }

    #[test]
    fn a_block_that_no_sink_took_is_owned_up_to() {
        let sinks = Sinks::start();
        drop(pipe_from(&sinks, Sink::StandardError));
        sinks.push(b"block", true);
        assert_eq!(sinks.flush(), 1);
    }
}
