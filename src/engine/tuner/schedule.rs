//! When to race: with no cached result, under a new goal or power limit, and when the card's
//! speed has moved.

use std::convert::Infallible;
use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep_until};
use tracing::{info, warn};

use super::comparison::TimingSum;
use super::context::{Occasion, TunerInputs, TunerSettings};
use super::lineup::{TuningState, TuningStatus};
use super::race::Racer;
use crate::device::cache::{CacheEntry, Cached, RaceResult};
use crate::device::profile::Goal;
use crate::runtime::off_thread;
use crate::work::Job;

/// The measured part of a timed run: eight of CUDA's launches.
const RUN_LENGTH: Duration = Duration::from_millis(400);
/// The change in a card's rate that calls for a new race: it has warmed up, or has had its clocks
/// set.
const DRIFT: f64 = 0.02;
/// The working time over which that is judged. It doubles each time, so that a card which is
/// shared with other programs does not race all day.
const FIRST_DRIFT_WINDOW: Duration = Duration::from_secs(120);

/// The conditions under which a race's result holds.
#[derive(Clone, PartialEq)]
struct Conditions {
    settings: TunerSettings,
    power_limit_watts: Option<u32>,
    has_power_sensor: bool,
}

impl Conditions {
    fn of(inputs: &TunerInputs) -> Option<Self> {
        let (settings, power) = (inputs.settings.clone()?, inputs.power?);
        let power_limit_watts = power.limit_watts;
        Some(Self { settings, power_limit_watts, has_power_sensor: power.has_sensor })
    }
}

/// Follows a new schedule whenever the conditions change, until it is dropped.
pub(super) async fn run(mut racer: Racer, plain_until: Option<Instant>) {
    let (mut inputs, mut earlier) = (racer.context.inputs.clone(), None);
    loop {
        let news = inputs.wait_for(|now| Conditions::of(now).is_some()).await;
        let Some(conditions) = news.ok().and_then(|now| Conditions::of(&now)) else { return };
        let limit_has_changed = earlier
            .replace(conditions.power_limit_watts)
            .is_some_and(|limit| limit.is_some() && limit != conditions.power_limit_watts);
        let schedule = Schedule::run(&mut racer, &conditions, limit_has_changed, plain_until);
        tokio::select! {
            biased;
            _ = inputs.wait_for(|now| Conditions::of(now).as_ref() != Some(&conditions)) => {}
            never = schedule => match never {},
        }
        racer.lineup.lock().end_race();
    }
}

/// The races under one set of conditions.
struct Schedule<'a> {
    racer: &'a mut Racer,
    conditions: &'a Conditions,
    entry: CacheEntry,
    goal: Goal,
    /// The device and the algorithm, for the log.
    subject: String,
}

impl Schedule<'_> {
    /// Takes the cached result or races, and then races whenever the rate has drifted.
    async fn run(
        racer: &mut Racer,
        conditions: &Conditions,
        limit_has_changed: bool,
        plain_until: Option<Instant>,
    ) -> Infallible {
        let (context, algorithm) = (racer.context.clone(), racer.algorithm.clone());
        let subject = format!("{} on {}", algorithm.name, context.device.info().id);
        let TunerSettings { goal: set_goal, cache_folder, occasion } = conditions.settings.clone();
        let is_asked = matches!(occasion, Occasion::Asked(_));
        let set_goal =
            if racer.context.is_shared && !is_asked { Some(Goal::Off) } else { set_goal };
        let open = move || {
            let (folder, info) = (cache_folder.find(), context.device.info());
            let entry = CacheEntry::new(folder.as_deref(), info, context.gpu(), &algorithm);
            (entry.read(), entry)
        };
        let (cached, entry) = off_thread(open).await;
        let mut goal = set_goal.or(cached.as_ref().and_then(|it| it.asked_goal));
        if goal == Some(Goal::Efficiency) && !conditions.has_power_sensor {
            warn!("{subject} is tuned for rate, since the card does not report its power");
            goal = Some(Goal::Rate);
        }
        let mut schedule =
            Schedule { racer, conditions, entry, goal: goal.unwrap_or(Goal::Rate), subject };
        if let Some(end) = plain_until.filter(|&end| end > Instant::now()) {
            schedule.show(TuningState::Plain, None);
            sleep_until(end).await;
        }
        if schedule.goal == Goal::Off {
            return schedule.keep_latest(cached).await;
        }
        let mut rate = match schedule.adopt_cached(cached.filter(|_| !is_asked)).await {
            Some(rate) => rate,
            None if limit_has_changed => schedule.race("the power limit has changed").await,
            None => schedule.race("no result is cached").await,
        };
        let mut window = FIRST_DRIFT_WINDOW;
        loop {
            let drift = schedule.rate_over(window).await / rate - 1.0;
            if drift.abs() > DRIFT {
                rate =
                    schedule.race(&format!("its rate has moved by {:+.1} %", drift * 100.0)).await;
                window = window.saturating_mul(2);
            }
        }
    }

    /// Sets the status. A race that has ended keeps its scores.
    fn show(&self, state: TuningState, gain: Option<f64>) {
        let (goal, profile) = (self.goal, self.racer.profile());
        let lineup = &mut *self.racer.lineup.lock();
        let old = lineup.status.take().filter(|_| state == TuningState::Tuned);
        let (scores, kept_in) = old.map(|old| (old.scores, old.kept_in)).unwrap_or_default();
        lineup.status = Some(TuningStatus { state, goal, profile, gain, scores, kept_in });
    }

    /// Goes on with the latest cached result, or the default, and never races.
    async fn keep_latest(&self, cached: Option<Cached>) -> Infallible {
        self.racer.adopt(cached.and_then(|it| it.latest()).unwrap_or(self.entry.default)).await;
        let is_default = self.racer.profile() == self.entry.default;
        self.show(if is_default { TuningState::Default } else { TuningState::Cached }, None);
        pending().await
    }

    /// Takes up the cached result for these conditions, and returns the rate that it had.
    async fn adopt_cached(&self, cached: Option<Cached>) -> Option<f64> {
        let key = (self.goal, self.conditions.power_limit_watts);
        let result =
            cached?.results.into_iter().find(|it| (it.goal, it.power_limit_watts) == key)?;
        self.racer.adopt(result.profile).await.then(|| {
            info!("{} is tuned from the cache: {}", self.subject, describe(&result));
            self.show(TuningState::Cached, result.gain);
            result.hashes_per_second
        })
    }

    /// Races, keeps the result, and returns the winner's rate.
    async fn race(&mut self, reason: &str) -> f64 {
        let occasion = self.conditions.settings.occasion;
        self.show(TuningState::Racing, None);
        if occasion == Occasion::WhileIdle {
            let practice = Job::endless(self.racer.algorithm.clone());
            self.racer.lineup.lock().practice = Some(Arc::new(practice));
            self.racer.context.dispatcher.wake_workers();
        }
        // A kernel that is only kept for later has no timings, and nothing to announce.
        self.racer.next_timing().await;
        match occasion {
            Occasion::WhileMining => info!("tuning {} as it mines, since {reason}", self.subject),
            Occasion::WhileIdle => {
                info!("tuning {} while it is idle, since {reason}", self.subject)
            }
            Occasion::Asked(_) => {}
        }
        let run_length = if let Occasion::Asked(length) = occasion { length } else { RUN_LENGTH };
        let power_limit_watts = self.conditions.power_limit_watts;
        let (goal, profile) = (self.goal, self.racer.profile());
        let blank =
            RaceResult { goal, power_limit_watts, profile, hashes_per_second: 0.0, gain: None };
        let is_asked = matches!(occasion, Occasion::Asked(_));
        self.racer.lineup.lock().unfinished = (!is_asked).then(|| (self.entry.clone(), blank));
        let (rate, gain) = self.racer.race(goal, run_length, self.entry.default).await;
        self.racer.lineup.lock().end_race();
        let result =
            RaceResult { profile: self.racer.profile(), hashes_per_second: rate, gain, ..blank };
        info!("tuned {}: {}", self.subject, describe(&result));
        match self.entry.clone().save(result, is_asked).await {
            Ok(()) => {
                if let Some(status) = &mut self.racer.lineup.lock().status {
                    status.kept_in = self.entry.path.clone().map(Arc::new);
                }
            }
            Err(error) => warn!("the tuning of {} cannot be kept: {error}", self.subject),
        }
        self.show(TuningState::Tuned, gain);
        rate
    }

    /// The champion's rate over this much of its working time.
    async fn rate_over(&mut self, window: Duration) -> f64 {
        let (champion, mut sum) = (self.racer.champion(), TimingSum::default());
        while sum.time < window {
            let (timed, timing) = self.racer.next_timing().await;
            if Arc::ptr_eq(&timed, &champion) {
                sum.add(timing);
            }
        }
        sum.rate()
    }
}

fn describe(result: &RaceResult) -> String {
    let measure = if result.goal == Goal::Efficiency { "per joule" } else { "per second" };
    let gain = match result.gain {
        Some(0.0) => "; the default is best".into(),
        Some(gain) => format!("; {:+.1} % hashes {measure} over the default", gain * 100.0),
        None => String::new(),
    };
    let limit = result.power_limit_watts.map(|watts| format!(" at a limit of {watts} W"));
    format!("{}{gain}{}", result.profile, limit.unwrap_or_default())
}
