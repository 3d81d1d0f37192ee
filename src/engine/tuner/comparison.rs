//! How one rival is measured against the champion. No device or clock is inside.

use std::time::Duration;

use tokio::time::Instant;

use crate::engine::pace::Timing;

/// The start of a run, which is not counted. A card at its power limit takes a moment to find the
/// clock that a new kernel allows. Kernels that swapped at each launch would share one clock, and
/// the hungrier would always seem to win.
const SETTLING: Duration = Duration::from_millis(300);
/// How long a kernel runs before a power reading is its own. NVIDIA's sensor gives the mean of the
/// last second.
const POWER_SETTLING: Duration = Duration::from_millis(1150);
/// How much longer a run goes on for want of a power reading.
const POWER_TIMEOUT: Duration = Duration::from_secs(10);
/// The gap between launches after which the sensor's mean is no longer that of the kernel.
const PAUSE: Duration = Duration::from_millis(60);
/// The fraction of the champion's rate under which a rival loses without finishing its run.
const HOPELESS: f64 = 0.5;
/// The leads that a rival needs, twice, so that noise moves nothing.
const RATE_MARGIN: f64 = 1.002;
const JOULE_MARGIN: f64 = 1.005;
/// The lead that is believed the first time.
const CLEAR_LEAD: f64 = 1.03;
/// How far the champion's runs before and after may differ. Past that, their mean says little of
/// the time between.
const STEADY: f64 = 1.02;
const MAX_ROUNDS: u32 = 4;

/// What a kernel did in one run.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Score {
    pub hashes_per_second: f64,
    /// The difference between the run's two halves, as a fraction of its rate.
    pub spread: f64,
    pub seconds: f64,
    pub watts: Option<f64>,
}

/// What kernels are compared by: hashes per second, or per joule.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Measure {
    Rate,
    Joules,
}

impl Measure {
    pub(super) fn of(self, score: &Score) -> Option<f64> {
        match self {
            Self::Rate => Some(score.hashes_per_second),
            Self::Joules => Some(score.hashes_per_second / score.watts?),
        }
    }
}

/// Hashes, and the device's time for them.
#[derive(Default, Clone, Copy)]
pub(super) struct TimingSum {
    hashes: f64,
    pub time: Duration,
}

impl TimingSum {
    pub(super) fn add(&mut self, timing: Timing) {
        self.hashes += f64::from(timing.hashes);
        self.time += timing.took;
    }

    pub(super) fn rate(&self) -> f64 {
        self.hashes / self.time.as_secs_f64()
    }
}

/// The time for which one kernel has the card, and what is measured in it.
pub(super) struct TimedRun {
    measure: Measure,
    length: Duration,
    /// The champion's rate, if this is a rival's run.
    rate_to_beat: Option<f64>,
    settling: TimingSum,
    whole: TimingSum,
    halves: [TimingSum; 2],
    /// The first and last ends of the latest launches that have no pause between them.
    unbroken: Option<[Instant; 2]>,
    watts: Option<f64>,
}

impl TimedRun {
    pub(super) fn new(measure: Measure, length: Duration, rate_to_beat: Option<f64>) -> Self {
        let (settling, whole, halves) = Default::default();
        Self { measure, length, rate_to_beat, settling, whole, halves, unbroken: None, watts: None }
    }

    pub(super) fn count_launch(&mut self, timing: Timing) {
        let goes_on = |[_, last]: &[Instant; 2]| timing.ended - *last < 2 * timing.took + PAUSE;
        let since = self.unbroken.filter(goes_on).map_or(timing.ended, |[since, _]| since);
        self.unbroken = Some([since, timing.ended]);
        if self.settling.time < SETTLING.min(self.length) {
            return self.settling.add(timing);
        }
        self.halves[usize::from(2 * self.whole.time >= self.length)].add(timing);
        self.whole.add(timing);
    }

    pub(super) fn count_watts(&mut self, watts: f64, at: Instant) {
        let is_its_own = |[since, last]: [Instant; 2]| {
            at - since >= POWER_SETTLING && at - last < POWER_SETTLING / 4
        };
        if watts > 0.0 && self.unbroken.is_some_and(is_its_own) {
            self.watts = Some(watts);
        }
    }

    /// The score, once the run is over.
    pub(super) fn score(&self) -> Option<Score> {
        let is_hopeless = self.settling.time >= SETTLING
            && self.rate_to_beat.is_some_and(|rate| self.settling.rate() < HOPELESS * rate);
        let lacks_watts = self.measure == Measure::Joules && self.watts.is_none();
        let length = self.length + if lacks_watts { POWER_TIMEOUT } else { Duration::ZERO };
        let sum = if is_hopeless { self.settling } else { self.whole };
        let spread = (self.halves[0].rate() - self.halves[1].rate()).abs() / sum.rate();
        (is_hopeless || self.whole.time >= length).then(|| Score {
            hashes_per_second: sum.rate(),
            spread: if spread.is_finite() { spread } else { 0.0 },
            seconds: sum.time.as_secs_f64(),
            watts: self.watts,
        })
    }
}

/// How a comparison has ended.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) struct Decision {
    pub rival_wins: bool,
    /// The rival's result over the champion's, if both have one.
    pub ratio: Option<f64>,
}

/// One rival against the champion. Each of the rival's runs lies between two of the champion's, and
/// is compared with their mean, so a card that warms up or cools down favours neither.
pub(super) struct Comparison {
    measure: Measure,
    rounds: u32,
    has_led: bool,
}

impl Comparison {
    pub(super) fn new(measure: Measure) -> Self {
        Self { measure, rounds: 0, has_led: false }
    }

    /// Judges a round: the champion's run, the rival's, and the champion's. `None` calls for
    /// another.
    pub(super) fn judge(&mut self, runs: [Score; 3]) -> Option<Decision> {
        let [Some(before), Some(rival), Some(after)] = runs.map(|it| self.measure.of(&it)) else {
            return Some(Decision { rival_wins: false, ratio: None });
        };
        let (worse, better, ratio) =
            (before.min(after), before.max(after), 2.0 * rival / (before + after));
        let margin = if self.measure == Measure::Rate { RATE_MARGIN } else { JOULE_MARGIN };
        self.rounds += 1;
        let rival_wins = match () {
            _ if rival > CLEAR_LEAD * better => Some(true),
            _ if rival < worse => Some(false),
            _ if better > STEADY * worse => None,
            _ if ratio < margin => Some(false),
            _ => std::mem::replace(&mut self.has_led, true).then_some(true),
        };
        let rival_wins = rival_wins.or((self.rounds == MAX_ROUNDS).then_some(false))?;
        Some(Decision { rival_wins, ratio: Some(ratio) })
    }
}
