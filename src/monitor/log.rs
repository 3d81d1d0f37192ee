//! The log: text or JSON, on standard error and in a file.

use std::fmt;
use std::fs::File;
use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use tracing::field::Field;
use tracing_subscriber::filter::LevelFilter;
use tracing_subscriber::fmt::format::{Writer, debug_fn};
use tracing_subscriber::fmt::writer::BoxMakeWriter;
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;
use tracing_subscriber::{Layer, Registry, reload};

use super::events;
use crate::input::keys::{self, seconds};

/// Lines that may wait for a slow terminal or disk before more are dropped.
const BACKLOG_LINES: usize = 16_384;
/// What is left of the two seconds in which a signal stops the daemon.
const FLUSH_TIMEOUT: Duration = Duration::from_millis(300);

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Level {
    Error,
    Warn,
    Info,
    Debug,
}

impl From<Level> for LevelFilter {
    fn from(level: Level) -> Self {
        match level {
            Level::Error => Self::ERROR,
            Level::Warn => Self::WARN,
            Level::Info => Self::INFO,
            Level::Debug => Self::DEBUG,
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Format {
    Text,
    Json,
}

#[derive(Debug, Clone, PartialEq, Deserialize, Serialize)]
#[serde(default)]
pub(crate) struct LogSettings {
    /// Log every message to and from the pools.
    pub wire: bool,
    pub level: Level,
    pub format: Format,
    /// Appended to, as well as standard error.
    #[serde(deserialize_with = "keys::path")]
    pub file: Option<PathBuf>,
    /// Zero turns the status line off.
    #[serde(with = "seconds")]
    pub status_interval: Duration,
}

impl Default for LogSettings {
    fn default() -> Self {
        let status_interval = Duration::from_secs(10);
        Self { wire: false, level: Level::Info, format: Format::Text, file: None, status_interval }
    }
}

enum Order {
    Write(Vec<u8>),
    UseFile(Option<File>),
    /// Answered, by hanging up, once all before it is written.
    Flush(flume::Sender<()>),
}

/// Hands lines to a thread, so that a pipe that nobody reads stalls neither mining nor the exit.
struct Backlog {
    orders: flume::Sender<Order>,
    dropped_lines: Arc<AtomicU64>,
}

impl Write for &Backlog {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        if self.orders.len() < BACKLOG_LINES {
            let _ = self.orders.send(Order::Write(line.to_vec()));
        } else {
            self.dropped_lines.fetch_add(1, Ordering::Relaxed);
        }
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn obey(orders: &flume::Receiver<Order>, dropped_lines: &AtomicU64) {
    let mut file = None;
    for order in orders {
        match order {
            Order::Write(line) => {
                // There is nowhere to report a log that cannot be written.
                let _ = file.as_ref().map(|mut file: &File| file.write_all(&line));
                let _ = io::stderr().write_all(&line);
            }
            Order::UseFile(next) => file = next,
            Order::Flush(done) => drop(done),
        }
        if orders.is_empty()
            && let lines @ 1.. = dropped_lines.swap(0, Ordering::Relaxed)
        {
            tracing::warn!("{lines} log lines were dropped, because the log was read too slowly");
        }
    }
}

/// The log of a command that runs for long. Dropping it writes what is still queued.
pub(crate) struct Log {
    orders: flume::Sender<Order>,
    level: reload::Handle<LevelFilter, Registry>,
}

impl Log {
    pub(crate) fn start(settings: &LogSettings) -> Result<Self, String> {
        let (orders, receiver) = flume::unbounded();
        let dropped_lines = Arc::<AtomicU64>::default();
        let backlog = Backlog { orders: orders.clone(), dropped_lines: dropped_lines.clone() };
        std::thread::spawn(move || obey(&receiver, &dropped_lines));
        let level = install(settings, BoxMakeWriter::new(Arc::new(backlog)));
        let log = Self { orders, level };
        log.reconfigure(settings).map(|()| log)
    }

    /// Sets the level and opens the file again, which a rotated log needs.
    pub(crate) fn reconfigure(&self, settings: &LogSettings) -> Result<(), String> {
        let open = |path: &Path| {
            let file = File::options().create(true).append(true).open(path);
            file.map_err(|error| format!("cannot open the log file {}: {error}", path.display()))
        };
        let _ = self.orders.send(Order::UseFile(settings.file.as_deref().map(open).transpose()?));
        self.level.reload(settings.level).map_err(|error| error.to_string())
    }
}

impl Drop for Log {
    fn drop(&mut self) {
        let (done, flushed) = flume::bounded(0);
        let _ = self.orders.send(Order::Flush(done));
        let _ = flushed.recv_deadline(Instant::now() + FLUSH_TIMEOUT);
    }
}

/// The log of a command that prints a result and ends: straight to standard error, in step with
/// its results.
pub(crate) fn start_unbuffered(settings: &LogSettings) {
    install(settings, BoxMakeWriter::new(io::stderr));
}

fn install(settings: &LogSettings, writer: BoxMakeWriter) -> reload::Handle<LevelFilter, Registry> {
    let (level, handle) = reload::Layer::new(LevelFilter::from(settings.level));
    let colour = io::stderr().is_terminal()
        && settings.file.is_none()
        && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
    let lines = tracing_subscriber::fmt::layer().with_writer(writer).log_internal_errors(false);
    let lines = match settings.format {
        Format::Text => {
            lines.with_target(false).with_ansi(colour).fmt_fields(debug_fn(write_field)).boxed()
        }
        Format::Json => lines.json().flatten_event(true).with_span_list(false).boxed(),
    };
    Registry::default().with(lines.with_filter(level)).with(events::layer()).init();
    handle
}

fn write_field(out: &mut Writer, field: &Field, value: &dyn fmt::Debug) -> fmt::Result {
    let text = match field.name() {
        "message" => format!("{value:?}"),
        // The message says the same in words.
        name if name.starts_with("stats.") => return Ok(()),
        name => format!(" {name}={value:?}"),
    };
    out.write_str(&one_line(&text))
}

/// Escapes control characters, so that a pool's text cannot forge a line or steer a terminal.
pub(crate) fn one_line(text: &str) -> String {
    let mut line = String::with_capacity(text.len());
    for letter in text.chars() {
        if letter.is_control() { line.extend(letter.escape_default()) } else { line.push(letter) }
    }
    line
}
