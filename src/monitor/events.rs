//! The latest log messages, for the dashboard.

use std::collections::VecDeque;
use std::fmt;
use std::time::SystemTime;

use parking_lot::Mutex;
use serde::Serialize;
use tracing::field::Field;
use tracing::{Level, Subscriber};
use tracing_subscriber::Layer;
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::layer::Context;
use tracing_subscriber::registry::LookupSpan;

const KEPT_EVENTS: usize = 50;
const KEPT_LETTERS: usize = 400;

/// One for the process, like the log itself.
static RECENT: Mutex<VecDeque<Event>> = Mutex::new(VecDeque::new());

#[derive(Clone, Serialize)]
pub(crate) struct Event {
    /// In seconds since 1970.
    time: u64,
    level: &'static str,
    message: String,
}

/// Newest first.
pub(super) fn recent() -> Vec<Event> {
    RECENT.lock().iter().cloned().collect()
}

/// The part of the log that keeps them.
pub(super) fn layer<S: Subscriber + for<'a> LookupSpan<'a>>() -> impl Layer<S> {
    let left_out = ["status", "proof", "wire", "block"].map(|target| (target, LevelFilter::OFF));
    Recorder.with_filter(Targets::new().with_default(Level::INFO).with_targets(left_out))
}

struct Recorder;

impl<S: Subscriber> Layer<S> for Recorder {
    fn on_event(&self, event: &tracing::Event<'_>, _: Context<'_, S>) {
        let mut message = String::new();
        event.record(&mut |field: &Field, value: &dyn fmt::Debug| {
            if field.name() == "message" {
                message = format!("{value:?}").chars().take(KEPT_LETTERS).collect();
            }
        });
        let level = match *event.metadata().level() {
            Level::ERROR => "error",
            Level::WARN => "warn",
            _ => "info",
        };
        let time = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
        let mut recent = RECENT.lock();
        recent.truncate(KEPT_EVENTS - 1);
        recent.push_front(Event { time, level, message });
    }
}
