//! The log: text or JSON, on standard error and in a file.

use std::fmt::{self, Write as _};
use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tracing::Metadata;
use tracing::field::Field;
use tracing_subscriber::filter::LevelFilter;
use tracing_subscriber::fmt::MakeWriter;
use tracing_subscriber::fmt::format::{Writer, debug_fn};
use tracing_subscriber::fmt::writer::BoxMakeWriter;
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;
use tracing_subscriber::{Layer, Registry, reload};

use super::events;
#[cfg(test)]
pub(crate) use super::sinks::QUEUED_LINES;
use super::sinks::Sinks;
use crate::input::keys::{self, seconds};
use crate::secret::steers_display;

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
    /// `--no-color`.
    #[serde(skip)]
    pub is_plain: bool,
}

impl Default for LogSettings {
    fn default() -> Self {
        let status_interval = Duration::from_secs(10);
        let (level, format) = (Level::Info, Format::Text);
        Self { wire: false, level, format, file: None, status_interval, is_plain: false }
    }
}

/// Queues what is written to it, which is always one whole line.
#[derive(Clone)]
pub(crate) struct LineWriter {
    sinks: Sinks,
    is_block: bool,
}

#[cfg(test)]
impl LineWriter {
    /// One whose only sink is `writer`.
    pub(crate) fn to(writer: impl Write + Send + 'static) -> Self {
        Self { sinks: Sinks::start(writer), is_block: false }
    }
}

impl Write for LineWriter {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        self.sinks.push(line, self.is_block);
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl MakeWriter<'_> for LineWriter {
    type Writer = Self;

    fn make_writer(&self) -> Self {
        self.clone()
    }

    fn make_writer_for(&self, event: &Metadata) -> Self {
        Self { is_block: event.target() == "block", ..self.clone() }
    }
}

/// A handle to the log of a command that runs for long.
#[derive(Clone)]
pub(crate) struct Log {
    sinks: Sinks,
    level: reload::Handle<LevelFilter, Registry>,
    file: Arc<Mutex<Option<PathBuf>>>,
}

impl Log {
    /// A file that cannot be written gets a warning, and is tried again for each line.
    pub(crate) fn start(settings: &LogSettings) -> Self {
        let sinks = Sinks::start(io::stderr());
        let writer = LineWriter { sinks: sinks.clone(), is_block: false };
        let level = install(settings, BoxMakeWriter::new(writer));
        let log = Self { sinks, level, file: Arc::default() };
        log.reconfigure(settings);
        log
    }

    /// Sets the level and the file.
    pub(crate) fn reconfigure(&self, settings: &LogSettings) {
        self.level.reload(settings.level).expect("the log lasts as long as the process");
        self.file.lock().clone_from(&settings.file);
        self.reopen();
    }

    /// Opens the same path again, which a rotated log needs.
    pub(crate) fn reopen(&self) {
        self.sinks.set_file(self.file.lock().clone());
    }

    /// Writes what is still queued, if it can. An error says that a found block is lost.
    pub(crate) fn finish(&self) -> Result<(), String> {
        match self.sinks.flush() {
            0 => Ok(()),
            blocks => Err(format!("{blocks} found blocks could not be written to the log")),
        }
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
        && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
        && !settings.is_plain
        // A Windows console prints the codes as they are, until it is asked not to.
        && anstyle_query::windows::enable_ansi_colors() != Some(false);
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
    match field.name() {
        "message" => write!(Escaping(out), "{value:?}"),
        // The message says the same in words.
        name if name.starts_with("stats.") => Ok(()),
        name => write!(Escaping(out), " {name}={value:?}"),
    }
}

/// Escapes control and direction characters, so that a pool's text cannot forge a line or steer a terminal.
struct Escaping<W>(W);

impl<W: fmt::Write> fmt::Write for Escaping<W> {
    fn write_str(&mut self, mut text: &str) -> fmt::Result {
        while let Some((at, letter)) = text.char_indices().find(|(_, it)| steers_display(*it)) {
            write!(self.0, "{}{}", &text[..at], letter.escape_default())?;
            text = &text[at + letter.len_utf8()..];
        }
        self.0.write_str(text)
    }
}

/// `text` with its control and direction characters escaped.
pub(crate) fn one_line(text: &str) -> String {
    let mut line = String::new();
    Escaping(&mut line).write_str(text).expect("a string takes any text");
    line
}
