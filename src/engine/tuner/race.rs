//! One race: each rival is compiled and tested while the one before it is measured.

use std::sync::Arc;
use std::time::Duration;

use hashloom_kernels::Passes;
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
    /// The pass that is being raced, or was last.
    pub pass: usize,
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
        self.champion().profiles()[self.pass]
    }

    /// The name of the pass, if there are several.
    pub(super) fn pass_name(&self) -> Option<String> {
        let champion = self.champion();
        champion
            .passes()
            .map(Passes::all)
            .filter(|all| all.len() > 1)
            .map(|all| all[self.pass].name())
    }

    /// Waits for a launch to end, and returns its kernel and timing.
    pub(super) async fn next_timing(&mut self) -> (Arc<PacedKernel>, Timing) {
        // The channel closes only as the task is being ended.
        let Some(timing) = self.timings.recv().await else { return std::future::pending().await };
        timing
    }

    /// Makes a kernel with these profiles the champion with no comparison, if it passes its test.
    pub(super) async fn adopt(&self, profiles: Vec<Profile>) -> bool {
        if profiles != self.champion().profiles()
            && let Ok(kernel) = self.prepare(profiles.clone()).await
        {
            self.promote(kernel);
        }
        profiles == self.champion().profiles()
    }

    /// Runs a race, and leaves the winner as the champion. Returns its rate, and its gain over
    /// `default`; or nothing, if a new order of stages leaves the pass out.
    pub(super) async fn race(
        &mut self,
        goal: Goal,
        run_length: Duration,
        default: Profile,
    ) -> Option<(f64, Option<f64>)> {
        let goal = if goal == Goal::Efficiency { Measure::Joules } else { Measure::Rate };
        let mut choices = self.context.gpu().choices();
        // A pass of a long chain is long itself, or has one block for each multiprocessor.
        if self.pass_name().is_some() {
            choices.nonces_per_thread = &[];
        }
        let mut rivals = Rivals::new(choices, default, self.profile());
        let mut race = Race {
            racer: self,
            goal,
            run_length,
            latest: None,
            latest_reorderings: 0,
            is_shown: false,
        };
        let mut ahead: Option<PendingRival> = None;
        while let Some(profile) = rivals.next(race.racer.profile()) {
            if !race.racer.lineup.lock().sequence.contains(&race.racer.pass) {
                return None;
            }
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
        Some((race.champions_score(Measure::Rate).await.hashes_per_second, gain))
    }

    /// Makes a kernel the champion.
    fn promote(&self, kernel: Arc<PacedKernel>) {
        let lineup = &mut *self.lineup.lock();
        if let Some(status) = &mut lineup.status {
            status.profile = kernel.profiles()[self.pass];
        }
        lineup.champion = kernel;
    }

    /// The champion, with this profile for the pass.
    fn prepare_rival(&self, profile: Profile) -> PendingRival {
        let mut profiles = self.champion().profiles().to_vec();
        profiles[self.pass] = profile;
        PendingRival { profile, kernel: self.prepare(profiles) }
    }

    /// Compiles and tests a kernel on a task of its own: a compile cannot be stopped, so it has to
    /// keep the compiler's permit until it ends.
    fn prepare(&self, profiles: Vec<Profile>) -> oneshot::Receiver<Arc<PacedKernel>> {
        let ((mut sender, kernel), profile) = (oneshot::channel(), profiles[self.pass]);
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
            let rival = compile_and_test(&context, algorithm, profiles, &champion).await;
            lineup.lock().is_compiling = false;
            match rival {
                Ok(rival) => drop(sender.send(Arc::new(rival))),
                Err(why) => debug!("{} cannot race {profile}: {why}", context.device.info().id),
            }
        });
        kernel
    }
}

/// Compiles a rival, which has to find a planted nonce, and the champion's candidates in a launch
/// long enough to fill its thread blocks.
async fn compile_and_test(
    context: &TunerContext,
    algorithm: Arc<Algorithm>,
    profiles: Vec<Profile>,
    champion: &PacedKernel,
) -> Result<PacedKernel, String> {
    let device = context.gpu().with_profiles(profiles);
    let rival = PacedKernel::compile(&device, &algorithm).await.map_err(|it| it.to_string())?;
    let find = async |kernel: &PacedKernel, launch| {
        let searched = answer(COMPILE_TIMEOUT, kernel.search(launch)).await.ok_or("it hung")?;
        searched.map(|it| (it.count, it.candidates)).map_err(|fault| fault.to_string())
    };
    let (passes, mut tested) = (rival.passes().expect("a GPU's kernel has passes"), Vec::new());
    for header in algorithm.covering_headers(&mut fastrand::Rng::new()) {
        let sequence = passes.sequence(&header);
        let is_new = |pass: &usize| {
            rival.profiles()[*pass] != champion.profiles()[*pass] && !tested.contains(pass)
        };
        if !sequence.iter().any(is_new) {
            continue;
        }
        tested.extend(sequence);
        let (short, planted) = confirm::plant(algorithm.clone(), header).await;
        let long = confirm::long_trial(&algorithm, short.header.clone());
        if find(&rival, short.clone()).await? != (short.count, planted)
            || find(&rival, long.clone()).await? != find(champion, long).await?
        {
            return Err("it fails its self-test".into());
        }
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
    /// [`Lineup::reorderings`] when the champion's latest run began.
    latest_reorderings: u64,
    is_shown: bool,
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
            let reorderings = self.latest_reorderings;
            self.racer.lineup.lock().rival = Some(rival.clone());
            let score = self.time_run(&rival, measure, Some(before.hashes_per_second)).await;
            self.racer.lineup.lock().rival = None;
            let (score, after) = (score?, self.champions_score(measure).await);
            self.latest = Some(after);
            // Its last launches ended during the champion's run.
            if rival.is_disqualified() {
                return None;
            }
            // Runs on two orders of stages cannot be compared.
            if reorderings != self.reorderings() {
                continue;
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
    fn show(&mut self, champions_score: Score, rival: Profile, score: Score) {
        let first = (self.racer.pass_name(), self.racer.profile(), champions_score);
        let is_first = !std::mem::replace(&mut self.is_shown, true);
        if let Some(status) = &mut self.racer.lineup.lock().status {
            let scores = Arc::make_mut(&mut status.scores);
            scores.extend(is_first.then_some(first));
            scores.push((None, rival, score));
        }
    }

    fn reorderings(&self) -> u64 {
        self.racer.lineup.lock().reorderings
    }

    /// The champion's latest score, if that will do, or else that of a new run.
    async fn champions_score(&mut self, measure: Measure) -> Score {
        match self.latest.take().filter(|score| measure.of(score).is_some()) {
            Some(score) => score,
            None => {
                self.latest_reorderings = self.reorderings();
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
