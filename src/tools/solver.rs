//! A search as a person watches it: what is being solved, its chances, its progress, and where to
//! resume. `search`, `genesis` and `grind` share it, and none of it goes to standard output.

use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};
use tracing::{info, warn};

use super::{Context, Stopped};
use crate::failure::Failure;
use crate::monitor::{rate, rough_time};
use crate::standalone::{self, Progress, Query, SearchEngine};
use crate::work::Hit;

const BAR_STEPS: u64 = 1000;
/// Below this chance of any hit, the target or the range is probably a slip.
const SLIM_CHANCE: f64 = 0.05;
/// A search that lasts this long has a speed worth reporting.
const ESTIMATE_AFTER: Duration = Duration::from_secs(1);

/// Passes each hit to `found`, and fails if there is none. `if_stopped` is given the part of the
/// query that is left.
pub(super) fn solve(
    query: &Query,
    context: &Context,
    if_stopped: impl Fn(Query) -> Stopped + Sync,
    mut found: impl FnMut(Hit) -> Result<(), Failure> + Send,
) -> Result<(), Failure> {
    let total = query.size().map_err(Failure::Usage)?;
    let expected = query.target.expected_hashes(query.algorithm.rule());
    introduce(query, total as f64, expected);
    *context.if_stopped.lock() = Some(if_stopped(query.clone()));
    let devices = context.open_devices()?;
    let mut meter = Meter::new(expected, query.all);
    let observe = |progress: Progress| match progress {
        Progress::Hit(hit) => meter.bar.suspend(|| found(hit)),
        Progress::Searched { done, total } => {
            if done < total {
                *context.if_stopped.lock() = Some(if_stopped(query.after(done)));
            }
            meter.show(done as f64, total as f64);
            Ok(())
        }
    };
    let hits = standalone::block_on(async {
        let mut engine = SearchEngine::start(devices);
        let hits = engine.search(query, observe).await;
        engine.stop().await;
        hits
    });
    meter.bar.finish_and_clear();
    match hits? {
        0 => Err(Failure::Unmet("no nonce in the range meets the target".into())),
        _ => Ok(()),
    }
}

fn introduce(query: &Query, total: f64, expected: f64) {
    let (name, chain) = (&query.algorithm.name, query.algorithm.chain().to_string());
    let chain = if **name == *chain { String::new() } else { format!(" ({chain})") };
    info!("solving {name}{chain}; a hit takes {} hashes on average", count(expected));
    if chance(total, expected) < SLIM_CHANCE {
        let odds = count(1.0 / chance(total, expected));
        let odds = if total > 0.0 { format!("1 in {odds}") } else { "none".into() };
        warn!(
            "a hit is most unlikely: the chance in these {} nonces is {odds}; check the target \
             and the range",
            count(total)
        );
    }
}

/// Of at least one hit in so many nonces.
fn chance(nonces: f64, expected: f64) -> f64 {
    -(-nonces / expected).exp_m1()
}

fn count(number: f64) -> String {
    if number < 1e7 { format!("{number:.0}") } else { format!("{number:.1e}") }
}

/// A progress bar, which hides itself unless standard error is a terminal, and one estimate for
/// the log.
struct Meter {
    bar: ProgressBar,
    /// The mean nonces for each hit.
    expected: f64,
    /// Whether the search goes on after a hit.
    wants_all: bool,
    /// The last moment at which nothing had been searched, so that compiling does not count.
    began: Instant,
    has_estimated: bool,
}

impl Meter {
    fn new(expected: f64, wants_all: bool) -> Self {
        let style =
            ProgressStyle::with_template("{wide_bar} {msg}").expect("the template is valid");
        let bar = ProgressBar::new(BAR_STEPS).with_style(style);
        Self { bar, expected, wants_all, began: Instant::now(), has_estimated: false }
    }

    fn show(&mut self, done: f64, total: f64) {
        if done == 0.0 {
            self.began = Instant::now();
            return self.bar.set_message("compiling");
        }
        let speed = done / self.began.elapsed().as_secs_f64();
        let (mean, left) = (rough_time(self.expected / speed), rough_time((total - done) / speed));
        let ends_at_a_hit = !self.wants_all && self.expected < total;
        if !self.has_estimated && self.began.elapsed() >= ESTIMATE_AFTER {
            self.has_estimated = true;
            let end =
                if ends_at_a_hit { String::new() } else { format!("; the range ends in {left}") };
            self.bar.suspend(|| info!("at {}, a hit takes {mean} on average{end}", rate(speed)));
        }
        let (fraction, outlook) = if ends_at_a_hit {
            (chance(done, self.expected), format!("chance so far; mean {mean}"))
        } else {
            (done / total, format!("of the range; {left} left"))
        };
        self.bar.set_position((fraction * BAR_STEPS as f64) as u64);
        self.bar.set_message(format!("{}; {:.0} % {outlook}", rate(speed), fraction * 100.0));
    }
}
