//! One race: each rival is compiled and tested while the one before it is measured.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::oneshot::error::TryRecvError;
use tokio::sync::{mpsc, oneshot};
use tracing::debug;

use super::comparison::{Comparison, Decision, Measure, Score, TimedRun};
use super::context::TunerContext;
use super::lineup::Lineup;
use super::rivals::Rivals;
use crate::device::profile::{Goal, Profile};
use crate::engine::confirm;
use crate::engine::launches::answer;
use crate::engine::pace::Timing;
use crate::engine::paced_kernel::{COMPILE_TIMEOUT, PacedKernel};
use crate::work::Algorithm;

/// What a tuner's task needs to run races, and keeps between them.
pub(super) struct Racer {
    pub context: TunerContext,
    pub algorithm: Arc<Algorithm>,
    pub lineup: Arc<Mutex<Lineup>>,
    pub timings: mpsc::Receiver<(Arc<PacedKernel>, Timing)>,
}

/// A rival that is being compiled and tested. The channel closes if either fails.
struct PendingRival {
    profile: Profile,
    kernel: oneshot::Receiver<Arc<PacedKernel>>,
}

impl Racer {
    pub(super) fn champion(&self) -> Arc<PacedKernel> {
        self.lineup.lock().champion.clone()
    }

    pub(super) fn profile(&self) -> Profile {
        self.champion().profile().expect("a GPU's kernel has a profile")
    }

    /// Waits for a launch to end, and returns its kernel and timing.
    pub(super) async fn next_timing(&mut self) -> (Arc<PacedKernel>, Timing) {
        // The channel closes only as the task is being ended.
        let Some(timing) = self.timings.recv().await else { return std::future::pending().await };
        timing
    }

    /// Makes `profile` the champion with no comparison, if it passes its test.
    pub(super) async fn adopt(&self, profile: Profile) -> bool {
        if profile != self.profile()
            && let Ok(kernel) = self.prepare_rival(profile).kernel.await
        {
            self.promote(kernel);
        }
        profile == self.profile()
    }

    /// Runs a race, and leaves the winner as the champion. Returns its rate, and its gain over
    /// `default`.
    pub(super) async fn race(
        &mut self,
        goal: Goal,
        run_length: Duration,
        default: Profile,
    ) -> (f64, Option<f64>) {
        let goal = if goal == Goal::Efficiency { Measure::Joules } else { Measure::Rate };
        let mut rivals = Rivals::new(self.context.gpu().choices(), default, self.profile());
        let mut race = Race { racer: self, goal, run_length, latest: None };
        let mut ahead: Option<PendingRival> = None;
        while let Some(profile) = rivals.next(race.racer.profile()) {
            let pending = ahead.take().filter(|pending| pending.profile == profile);
            let pending = pending.unwrap_or_else(|| race.racer.prepare_rival(profile));
            let champion = race.racer.profile();
            // Most rivals lose, so the next is likely to be this one.
            ahead = rivals.clone().next(champion).map(|next| race.racer.prepare_rival(next));
            // With the same instructions, the faster kernel also takes less energy.
            let is_like = profile.tuning.balance == champion.tuning.balance;
            let measure = if is_like { Measure::Rate } else { goal };
            if let Some(ratio) = race.compare(pending, measure).await.and_then(|it| it.ratio) {
                rivals.note_result(champion, profile, ratio);
            }
        }
        // The card is warm by now, and may like other kernels than it did cold.
        let [plain, default] = rivals.standing();
        if plain != default {
            race.rematch(plain).await;
        }
        let gain = race.rematch(default).await;
        (race.champions_score(Measure::Rate).await.hashes_per_second, gain)
    }

    /// Makes a kernel the champion.
    fn promote(&self, kernel: Arc<PacedKernel>) {
        let lineup = &mut *self.lineup.lock();
        if let Some((status, profile)) = lineup.status.as_mut().zip(kernel.profile()) {
            status.profile = profile;
        }
        lineup.champion = kernel;
    }

    /// Compiles and tests a rival on a task of its own: a compile cannot be stopped, so it has to
    /// keep the compiler's permit until it ends.
    fn prepare_rival(&self, profile: Profile) -> PendingRival {
        let (mut sender, kernel) = oneshot::channel();
        let (context, algorithm, lineup) =
            (self.context.clone(), self.algorithm.clone(), self.lineup.clone());
        tokio::spawn(async move {
            let _compiler = tokio::select! {
                biased;
                () = sender.closed() => return,
                permit = context.compiler.acquire() => permit,
            };
            lineup.lock().is_compiling = true;
            let champion = lineup.lock().champion.clone();
            let rival = compile_and_test(&context, algorithm, profile, &champion).await;
            lineup.lock().is_compiling = false;
            match rival {
                Ok(rival) => drop(sender.send(Arc::new(rival))),
                Err(why) => debug!("{} cannot race {profile}: {why}", context.device.info().id),
            }
        });
        PendingRival { profile, kernel }
    }
}

/// Compiles a rival, which has to find a planted nonce, and the champion's candidates in a launch
/// long enough to fill its thread blocks.
async fn compile_and_test(
    context: &TunerContext,
    algorithm: Arc<Algorithm>,
    profile: Profile,
    champion: &PacedKernel,
) -> Result<PacedKernel, String> {
    let device = context.gpu().with_profile(profile);
    let rival = PacedKernel::compile(&device, &algorithm).await.map_err(|it| it.to_string())?;
    let find = async |kernel: &PacedKernel, launch| {
        let searched = answer(COMPILE_TIMEOUT, kernel.search(launch)).await.ok_or("it hung")?;
        searched.map(|it| (it.count, it.candidates)).map_err(|fault| fault.to_string())
    };
    let (short, planted) = confirm::plant(algorithm.clone()).await;
    let long = confirm::long_trial(&algorithm, short.header.clone());
    if find(&rival, short.clone()).await? != (short.count, planted)
        || find(&rival, long.clone()).await? != find(champion, long).await?
    {
        return Err("it fails its self-test".into());
    }
    rival.pace().start_from(&champion.pace());
    Ok(rival)
}

/// A race that is under way.
struct Race<'a> {
    racer: &'a mut Racer,
    goal: Measure,
    /// The measured part of a timed run.
    run_length: Duration,
    /// The champion's score, if its run has only just ended.
    latest: Option<Score>,
}

impl Drop for Race<'_> {
    /// Takes the rival off the card, since new conditions may end a race in the middle of its run.
    fn drop(&mut self) {
        self.racer.lineup.lock().rival = None;
    }
}

impl Race<'_> {
    /// Compares `profile` with the champion once more. Returns what the winner gains over
    /// `profile`.
    async fn rematch(&mut self, profile: Profile) -> Option<f64> {
        if profile == self.racer.profile() {
            return Some(0.0);
        }
        let decision = self.compare(self.racer.prepare_rival(profile), self.goal).await?;
        Some(if decision.rival_wins { 0.0 } else { 1.0 / decision.ratio? - 1.0 })
    }

    /// Compares a rival with the champion, and promotes it if it wins. `None` if it goes wrong.
    async fn compare(&mut self, mut pending: PendingRival, measure: Measure) -> Option<Decision> {
        // The champion is timed again and again meanwhile, so that its latest is fresh.
        let rival = loop {
            self.latest = Some(self.champions_score(measure).await);
            match pending.kernel.try_recv() {
                Ok(rival) => break rival,
                Err(TryRecvError::Closed) => return None,
                Err(TryRecvError::Empty) => self.latest = None,
            }
        };
        let mut comparison = Comparison::new(measure);
        loop {
            let before = self.champions_score(measure).await;
            self.racer.lineup.lock().rival = Some(rival.clone());
            let score = self.time_run(&rival, measure, Some(before.hashes_per_second)).await;
            self.racer.lineup.lock().rival = None;
            let (score, after) = (score?, self.champions_score(measure).await);
            self.latest = Some(after);
            // Its last launches ended during the champion's run.
            if rival.is_disqualified() {
                return None;
            }
            let Some(decision) = comparison.judge([before, score, after]) else { continue };
            debug!("{}: {}: {decision:?}", self.racer.context.device.info().id, pending.profile);
            self.show(before, pending.profile, score);
            if decision.rival_wins {
                self.racer.promote(rival);
                self.latest = None;
            }
            return Some(decision);
        }
    }

    /// Adds a rival's score to the status.
    fn show(&self, champions_score: Score, rival: Profile, score: Score) {
        let champion = self.racer.profile();
        if let Some(status) = &mut self.racer.lineup.lock().status {
            let scores = Arc::make_mut(&mut status.scores);
            scores.extend(scores.is_empty().then_some((champion, champions_score)));
            scores.push((rival, score));
        }
    }

    /// The champion's latest score, if that will do, or else that of a new run.
    async fn champions_score(&mut self, measure: Measure) -> Score {
        match self.latest.take().filter(|score| measure.of(score).is_some()) {
            Some(score) => score,
            None => {
                let score = self.time_run(&self.racer.champion(), measure, None).await;
                score.expect("only rivals are disqualified")
            }
        }
    }

    /// Times one run of a kernel. `None` if it is a rival, and is disqualified.
    async fn time_run(
        &mut self,
        kernel: &Arc<PacedKernel>,
        measure: Measure,
        rate_to_beat: Option<f64>,
    ) -> Option<Score> {
        let mut run = TimedRun::new(measure, self.run_length, rate_to_beat);
        loop {
            let (timed, timing) = self.racer.next_timing().await;
            if rate_to_beat.is_some() && kernel.is_disqualified() {
                return None;
            }
            if Arc::ptr_eq(&timed, kernel) {
                run.count_launch(timing);
            }
            if let Some(power) = self.racer.context.inputs.borrow().power {
                power.watts.inspect(|&watts| run.count_watts(watts, power.read_at));
            }
            if let Some(score) = run.score() {
                return Some(score);
            }
        }
    }
}
