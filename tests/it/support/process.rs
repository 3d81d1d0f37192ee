//! A running program whose output can be waited for.

use std::io::{BufRead, BufReader, Read};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::{Arc, Condvar, Mutex};
use std::thread;

use super::{PATIENCE, eventually};

/// It is killed when dropped, and shows its last output if the test is failing.
pub(crate) struct Process {
    name: String,
    child: Child,
    output: Arc<(Mutex<Output>, Condvar)>,
    /// How many lines [`Process::wait_for_line`] has passed.
    passed: usize,
}

#[derive(Default)]
struct Output {
    /// Both streams, in order of arrival.
    lines: Vec<String>,
    streams: Vec<Stream>,
    closed_streams: usize,
}

#[derive(Clone, Copy, PartialEq)]
enum Stream {
    Stdout,
    Stderr,
}

/// What a process holds, as Linux reports it.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Usage {
    /// Without mapped files, whose pages come and go and could hide a leak.
    pub resident_kib: u64,
    /// The most that it has ever had resident, of any kind.
    pub peak_kib: u64,
    pub threads: u64,
    pub descriptors: usize,
}

impl Process {
    #[track_caller]
    pub(crate) fn spawn(command: &mut Command) -> Self {
        let name = format!("{command:.200?}");
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let child = command.spawn().unwrap_or_else(|error| panic!("cannot run {name}: {error}"));
        let mut process = Self { name, child, output: Arc::default(), passed: 0 };
        let (stdout, stderr) = (process.child.stdout.take(), process.child.stderr.take());
        process.collect(stdout.unwrap(), Stream::Stdout);
        process.collect(stderr.unwrap(), Stream::Stderr);
        process
    }

    fn collect(&self, pipe: impl Read + Send + 'static, stream: Stream) {
        let shared = self.output.clone();
        thread::spawn(move || {
            let (output, changed) = &*shared;
            for line in BufReader::new(pipe).split(b'\n').map_while(Result::ok) {
                let mut output = output.lock().unwrap();
                output.lines.push(String::from_utf8_lossy(&line).into_owned());
                output.streams.push(stream);
                changed.notify_all();
            }
            output.lock().unwrap().closed_streams += 1;
            changed.notify_all();
        });
    }

    /// Waits until `probe` finds something in all the lines so far, from either stream.
    #[track_caller]
    pub(crate) fn wait_until<T>(
        &self,
        what: &str,
        mut probe: impl FnMut(&[String]) -> Option<T>,
    ) -> T {
        let (output, changed) = &*self.output;
        let mut found = None;
        drop(changed.wait_timeout_while(output.lock().unwrap(), PATIENCE, |output| {
            found = probe(&output.lines);
            found.is_none() && output.closed_streams < 2
        }));
        found.unwrap_or_else(|| panic!("{} never printed {what}", self.name))
    }

    /// The next line that contains `text`, after the one that this returned last.
    #[track_caller]
    pub(crate) fn wait_for_line(&mut self, text: &str) -> String {
        // Each line is searched once, or a log full of blocks would hold up the program.
        let mut searched = self.passed;
        let (number, line) = self.wait_until(&format!("{text:?}"), |lines| {
            let first = std::mem::replace(&mut searched, lines.len());
            let mut unread = lines.iter().enumerate().skip(first);
            unread.find(|(_, line)| line.contains(text)).map(|(n, line)| (n, line.clone()))
        });
        self.passed = number + 1;
        line
    }

    /// Waits for the program to end and for all of its output.
    #[track_caller]
    pub(crate) fn wait(&mut self) -> ExitStatus {
        let what = format!("{} to exit", self.name);
        let status = eventually(&what, || self.child.try_wait().unwrap());
        eventually(&what, || (self.output.0.lock().unwrap().closed_streams == 2).then_some(()));
        status
    }

    /// Sends a signal such as `TERM` or `HUP`. Unix only.
    pub(crate) fn signal(&self, name: &str) {
        let script = format!("kill -s {name} {}", self.child.id());
        assert!(Command::new("sh").args(["-c", &script]).status().unwrap().success());
    }

    /// Linux only.
    pub(crate) fn usage(&self) -> Usage {
        let folder = format!("/proc/{}", self.child.id());
        let status = std::fs::read_to_string(format!("{folder}/status")).unwrap();
        let number = |key: &str| {
            let line = status.lines().find_map(|line| line.strip_prefix(key)).unwrap();
            line.split_whitespace().next().unwrap().parse().unwrap()
        };
        Usage {
            resident_kib: number("RssAnon:"),
            peak_kib: number("VmHWM:"),
            threads: number("Threads:"),
            descriptors: std::fs::read_dir(format!("{folder}/fd")).unwrap().count(),
        }
    }

    /// Standard output so far.
    pub(crate) fn stdout(&self) -> String {
        self.text(Stream::Stdout)
    }

    /// Standard error so far.
    pub(crate) fn stderr(&self) -> String {
        self.text(Stream::Stderr)
    }

    fn text(&self, wanted: Stream) -> String {
        let output = self.output.0.lock().unwrap();
        let lines = output.lines.iter().zip(&output.streams);
        lines.filter(|(_, stream)| **stream == wanted).flat_map(|(line, _)| [line, "\n"]).collect()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if let (true, Ok(output)) = (thread::panicking(), self.output.0.lock()) {
            eprintln!("--- last output of {}", self.name);
            for line in &output.lines[output.lines.len().saturating_sub(40)..] {
                eprintln!("{line:.400}");
            }
        }
    }
}
