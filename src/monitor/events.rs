//! The latest log messages, for the dashboard. Repeats fold into one.

use std::collections::VecDeque;
use std::fmt;
use std::sync::Arc;

use parking_lot::Mutex;
use serde::Serialize;
use tracing::field::Field;
use tracing::{Level, Subscriber};
use tracing_subscriber::Layer;
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::layer::Context;
use tracing_subscriber::registry::LookupSpan;

use crate::runtime::unix_time;

const KEPT_EVENTS: usize = 50;
const KEPT_LETTERS: usize = 400;
/// A message that comes back after longer than this is news again. It is more than the longest
/// wait between retries, and than a faulty card's longest rest by default.
const REPEAT_SECONDS: u64 = 600;
/// So many events may have one wording. Older ones fold into one, so that a pool that comes and
/// goes does not push out all other news.
const KEPT_ALIKE: usize = 4;
/// The target of a line that a throttle keeps out of the log. It still counts as a repeat.
const THROTTLED: &str = "throttled";

#[derive(Clone, Serialize)]
pub(crate) struct Event {
    /// When it last came, in seconds since 1970.
    time: u64,
    first_time: u64,
    count: u64,
    level: &'static str,
    /// The latest wording.
    message: String,
}

/// A handle to them, and the part of the log that keeps them.
#[derive(Clone, Default)]
pub(super) struct Events(Arc<Mutex<VecDeque<Event>>>);

impl Events {
    /// Those of the log that is in force.
    pub(super) fn of_the_log() -> Self {
        tracing::dispatcher::get_default(|log| log.downcast_ref().cloned()).unwrap_or_default()
    }

    /// Newest first.
    pub(super) fn recent(&self) -> Vec<Event> {
        self.0.lock().iter().cloned().collect()
    }

    /// A repeat folds, unless its subject has changed for better or worse since: a second outage is
    /// a second event.
    fn record(&self, time: u64, level: &'static str, message: String) {
        let recent = &mut *self.0.lock();
        let is_alike = |it: &Event| it.level == level && wording(&it.message).eq(wording(&message));
        let is_change = |it: &Event| it.level != level && subject(&it.message) == subject(&message);
        let mut unchanged = recent.iter().take_while(|later| !is_change(later));
        let repeated =
            unchanged.position(|it| is_alike(it) && it.time.abs_diff(time) <= REPEAT_SECONDS);
        let earlier = repeated.and_then(|place| recent.remove(place));
        let alike: Vec<usize> = (0..recent.len()).filter(|&at| is_alike(&recent[at])).collect();
        if let Some(&[older, oldest]) = alike.get(KEPT_ALIKE - 2..) {
            recent[older].first_time = recent[oldest].first_time;
            recent[older].count += recent[oldest].count;
            recent.remove(oldest);
        }
        let (first_time, count) = earlier.map_or((time, 1), |it| (it.first_time, it.count + 1));
        recent.truncate(KEPT_EVENTS - 1);
        recent.push_front(Event { time, first_time, count, level, message });
    }

    fn count_repeat(&self, time: u64, message: &str) {
        let recent = &mut *self.0.lock();
        let place = recent.iter().position(|it| wording(&it.message).eq(wording(message)));
        if let Some(earlier) = place.and_then(|place| recent.remove(place)) {
            recent.push_front(Event { time, count: earlier.count + 1, ..earlier });
        }
    }
}

/// Messages begin with the pool or device that they are about.
fn subject(message: &str) -> Option<&str> {
    message.split(' ').next()
}

/// The words, less figures such as `85`, `30s:` or `(8.2e-10)`, which vary between repeats. Names
/// such as `cuda:1`, addresses and hashes stay.
fn wording(message: &str) -> impl Iterator<Item = &str> {
    message.split(' ').filter(|word| {
        let bare =
            word.trim_start_matches('(').trim_end_matches([')', '.', ',', ':', ';', 'm', 's']);
        bare.len() > 24 || bare.parse::<f64>().is_err()
    })
}

pub(crate) fn layer<S: Subscriber + for<'a> LookupSpan<'a>>() -> impl Layer<S> {
    let left_out = ["status", "device", "proof", "wire", "block", "miner"]
        .map(|target| (target, LevelFilter::OFF));
    let wanted = Targets::new().with_default(Level::INFO).with_target(THROTTLED, Level::TRACE);
    Events::default().with_filter(wanted.with_targets(left_out))
}

impl<S: Subscriber> Layer<S> for Events {
    fn on_event(&self, event: &tracing::Event<'_>, _: Context<'_, S>) {
        let mut message = String::new();
        event.record(&mut |field: &Field, value: &dyn fmt::Debug| {
            if field.name() == "message" {
                message = format!("{value:?}").chars().take(KEPT_LETTERS).collect();
            }
        });
        if event.metadata().target() == THROTTLED {
            return self.count_repeat(unix_time() as u64, &message);
        }
        let level = match *event.metadata().level() {
            Level::ERROR => "error",
            Level::WARN => "warn",
            _ => "info",
        };
        self.record(unix_time() as u64, level, message);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn repeats_fold_across_other_events_and_changing_figures_until_a_long_pause() {
        let events = Events::default();
        for (time, message) in [
            (0, "cuda:0 is set aside for 30s: slowed to 12 %"),
            (1, "cuda:1 is set aside for 30s: slowed to 12 %"),
            (2, "10.0.0.1:3333 is down"),
            (3, "10.0.0.2:3333 is down"),
            (500, "cuda:0 is set aside for 60s: slowed to 9 %"),
            (700, "10.0.0.1:3333 is down"),
            (900, "cuda:0 is set aside for 120s: slowed to 10 %"),
        ] {
            events.record(time, "warn", message.into());
        }
        let recent = events.recent();
        let spans: Vec<_> = recent.iter().map(|it| (it.first_time, it.time, it.count)).collect();
        assert_eq!(spans, [(0, 900, 3), (700, 700, 1), (3, 3, 1), (2, 2, 1), (1, 1, 1)]);
        assert!(recent[0].message.ends_with("10 %"));
    }

    #[test]
    fn each_outage_keeps_its_start_and_end_and_only_old_ones_fold() {
        let events = Events::default();
        for start in (0..100).map(|outage| 10 * outage) {
            events.record(start, "warn", "pool:1 is down".into());
            events.record(start + 1, "warn", "pool:1 is down".into());
            events.record(start + 5, "info", "pool:1 is up".into());
        }
        let recent = events.recent();
        let spans: Vec<_> = recent.iter().map(|it| (it.first_time, it.time, it.count)).collect();
        assert_eq!(spans[..4], [(995, 995, 1), (990, 991, 2), (985, 985, 1), (980, 981, 2)]);
        assert_eq!(spans[6..], [(5, 965, 97), (0, 961, 194)]);
    }

    #[test]
    fn an_event_that_keeps_coming_outlasts_fifty_others() {
        let events = Events::default();
        for time in 0..200 {
            events.record(time, "info", format!("cuda:{time} resumes"));
            events.record(time, "warn", "the pool is down".into());
        }
        let recent = events.recent();
        assert_eq!((recent.len(), recent[0].first_time, recent[0].count), (KEPT_EVENTS, 0, 200));
    }
}
