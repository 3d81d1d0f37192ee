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

/// The measured part of a timed run.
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
    /// For each pass: its entry, and whether it has a result for these conditions.
    entries: Vec<CacheEntry>,
    is_tuned: Vec<bool>,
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
        let champion = racer.champion();
        let open = move || {
            let (folder, info) = (cache_folder.find(), context.device.info());
            let passes = champion.passes().expect("a GPU's kernel has passes");
            let entries = CacheEntry::of_each(folder.as_deref(), info, context.gpu(), passes);
            (Vec::from_iter(entries.iter().map(|it| it.read().unwrap_or_default())), entries)
        };
        let (cached, entries) = off_thread(open).await;
        let mut goal = set_goal.or(cached.iter().find_map(|it| it.asked_goal));
        if goal == Some(Goal::Efficiency) && !conditions.has_power_sensor {
            warn!("{subject} is tuned for rate, since the card does not report its power");
            goal = Some(Goal::Rate);
        }
        let (goal, is_tuned) = (goal.unwrap_or(Goal::Rate), vec![false; entries.len()]);
        let mut schedule = Schedule { racer, conditions, entries, is_tuned, goal, subject };
        if let Some(end) = plain_until.filter(|&end| end > Instant::now()) {
            schedule.show(TuningState::Plain, None);
            sleep_until(end).await;
        }
        if schedule.goal == Goal::Off {
            return schedule.keep_latest(&cached).await;
        }
        let mut rate = if is_asked { None } else { schedule.adopt_cached(&cached).await };
        let reason =
            if limit_has_changed { "the power limit has changed" } else { "no result is cached" };
        rate = schedule.race_untuned(reason).await.or(rate);
        // An ordered chain's rate moves with its order, and new orders bring new passes.
        while algorithm.chain().is_ordered() {
            schedule.racer.next_timing().await;
            schedule.race_untuned(reason).await;
        }
        let mut window = FIRST_DRIFT_WINDOW;
        loop {
            let now = schedule.rate_over(window).await;
            let drift = now / *rate.get_or_insert(now) - 1.0;
            if drift.abs() > DRIFT {
                schedule.is_tuned.fill(false);
                rate = schedule
                    .race_untuned(&format!("its rate has moved by {:+.1} %", drift * 100.0))
                    .await;
                window = window.saturating_mul(2);
            }
        }
    }

    /// Sets the status. Scores are kept from one pass's race to the next, and after the last.
    fn show(&self, state: TuningState, gain: Option<f64>) {
        let (goal, profile, pass) = (self.goal, self.racer.profile(), self.racer.pass_name());
        let lineup = &mut *self.racer.lineup.lock();
        let old = lineup.status.take().filter(|old| old.state == TuningState::Racing);
        let (scores, kept_in) = old.map(|old| (old.scores, old.kept_in)).unwrap_or_default();
        lineup.status = Some(TuningStatus { state, goal, profile, pass, gain, scores, kept_in });
    }

    /// Goes on with the latest cached results, or the defaults, and never races.
    async fn keep_latest(&self, cached: &[Cached]) -> Infallible {
        let defaults = Vec::from_iter(self.entries.iter().map(|entry| entry.default));
        let latest =
            cached.iter().zip(&defaults).map(|(it, &default)| it.latest().unwrap_or(default));
        self.racer.adopt(latest.collect()).await;
        let is_default = self.racer.champion().profiles() == defaults;
        self.show(if is_default { TuningState::Default } else { TuningState::Cached }, None);
        pending().await
    }

    /// Takes up the cached results for these conditions, and returns the rate that they had. That is
    /// unknown if there are several passes, since each may have been raced as part of another chain.
    async fn adopt_cached(&mut self, cached: &[Cached]) -> Option<f64> {
        let key = (self.goal, self.conditions.power_limit_watts);
        let find = |it: &Cached| {
            it.results.iter().find(|it| (it.goal, it.power_limit_watts) == key).copied()
        };
        let (results, champion) = (Vec::from_iter(cached.iter().map(find)), self.racer.champion());
        let profiles = results
            .iter()
            .zip(champion.profiles())
            .map(|(it, &own)| it.map_or(own, |it| it.profile));
        let found = results.iter().flatten().count();
        if found == 0 || !self.racer.adopt(profiles.collect()).await {
            return None;
        }
        self.is_tuned = results.iter().map(Option::is_some).collect();
        let only = if let [only] = results[..] { only } else { None };
        let what = only.map_or(format!("{found} of {} passes", results.len()), |it| describe(&it));
        info!("{} is tuned from the cache: {what}", self.subject);
        self.show(TuningState::Cached, only.and_then(|it| it.gain));
        only.map(|it| it.hashes_per_second)
    }

    /// Races each pass that runs and has no result. Returns the rate after the last, if there was one.
    async fn race_untuned(&mut self, reason: &str) -> Option<f64> {
        let (mut rate, mut gain) = (None, Some(0.0));
        loop {
            let sequence = self.racer.lineup.lock().sequence.clone();
            let Some(pass) = sequence.into_iter().find(|&pass| !self.is_tuned[pass]) else { break };
            if let Some(result) = self.race(pass, reason).await {
                self.is_tuned[pass] = true;
                rate = Some(result.hashes_per_second);
                gain = gain.zip(result.gain).map(|(a, b)| a + b + a * b);
            }
        }
        let is_racing = self
            .racer
            .lineup
            .lock()
            .status
            .as_ref()
            .is_some_and(|it| it.state == TuningState::Racing);
        if is_racing {
            self.show(TuningState::Tuned, gain);
        }
        rate
    }

    /// Races one pass, and keeps the result.
    async fn race(&mut self, pass: usize, reason: &str) -> Option<RaceResult> {
        let (occasion, entry) = (self.conditions.settings.occasion, self.entries[pass].clone());
        self.racer.pass = pass;
        let subject = match self.racer.pass_name() {
            Some(name) => format!("the {name} pass of {}", self.subject),
            None => self.subject.clone(),
        };
        self.show(TuningState::Racing, None);
        if occasion == Occasion::WhileIdle {
            let practice = Job::endless(self.racer.algorithm.clone());
            self.racer.lineup.lock().practice = Some(Arc::new(practice));
            self.racer.context.dispatcher.wake_workers();
        }
        // A kernel that is only kept for later has no timings, and nothing to announce.
        self.racer.next_timing().await;
        match occasion {
            Occasion::WhileMining => info!("tuning {subject} as it mines, since {reason}"),
            Occasion::WhileIdle => info!("tuning {subject} while it is idle, since {reason}"),
            Occasion::Asked(_) => {}
        }
        let run_length = if let Occasion::Asked(length) = occasion { length } else { RUN_LENGTH };
        let power_limit_watts = self.conditions.power_limit_watts;
        let (goal, profile) = (self.goal, self.racer.profile());
        let blank =
            RaceResult { goal, power_limit_watts, profile, hashes_per_second: 0.0, gain: None };
        let is_asked = matches!(occasion, Occasion::Asked(_));
        self.racer.lineup.lock().unfinished = (!is_asked).then(|| (pass, entry.clone(), blank));
        let outcome = self.racer.race(goal, run_length, entry.default).await;
        self.racer.lineup.lock().end_race();
        let (hashes_per_second, gain) = outcome?;
        let result = RaceResult { profile: self.racer.profile(), hashes_per_second, gain, ..blank };
        info!("tuned {subject}: {}", describe(&result));
        match entry.clone().save(result, is_asked).await {
            Ok(()) => {
                if let Some(status) = &mut self.racer.lineup.lock().status {
                    status.kept_in = entry.path.map(Arc::new);
                }
            }
            Err(error) => warn!("the tuning of {subject} cannot be kept: {error}"),
        }
        Some(result)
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
