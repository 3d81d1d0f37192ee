//! Ties the queue and the cache to the engine and the clock, and counts how each request ends.

use std::iter::{once, repeat};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::{Instant, MissedTickBehavior, interval, timeout};
use tracing::{debug, info};

use super::cache::ProofCache;
use super::proof::{Difficulty, Proof, Root};
use super::queue::{Answer, Order, Unserved, WaitingList};
use super::times::RequestTimes;
use super::{NanoCounts, NanoEvents, NanoSettings};
use crate::engine::Engine;
use crate::runtime::until;
use crate::source::acceptance::{Acceptance, Shortfall};
use crate::source::throttle::Throttle;
use crate::work::{Algorithm, Catalog, Report, Switch};

/// How often to look whether any device is left to serve the requests that wait.
const OUTAGE_CHECK: Duration = Duration::from_secs(1);
/// A shortfall ends this long after its last loss, since a balancer sends a server that is
/// unhealthy no requests with which to recover.
const FORGIVEN_AFTER: Duration = Duration::from_secs(600);

/// How a client that asked for work in earnest went without.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Loss {
    TimedOut,
    QueueFull,
}

/// One for each kind of warning, so that a flood of one does not hide the others.
#[derive(Default)]
pub(super) struct Throttles {
    pub malformed: Throttle<10>,
    pub forbidden: Throttle<10>,
    pub unserved: Throttle<10>,
}

pub(super) struct Generator {
    pub settings: Mutex<NanoSettings>,
    pub counts: Mutex<NanoCounts>,
    pub events: Mutex<NanoEvents>,
    pub times: Mutex<RequestTimes>,
    pub throttles: Mutex<Throttles>,
    acceptance: Mutex<Acceptance<Loss>>,
    cache: Mutex<ProofCache>,
    nano: Arc<Algorithm>,
    engine: Engine,
    queue: Mutex<WaitingList>,
    next_turn: watch::Sender<Option<Instant>>,
}

impl Generator {
    pub(super) fn new(settings: NanoSettings, engine: Engine) -> Self {
        let nano = Catalog::built_in().named("nano").expect("nano is built in");
        engine.warm_up(nano.clone());
        Self {
            settings: Mutex::new(settings),
            counts: Mutex::default(),
            events: Mutex::default(),
            times: Mutex::default(),
            throttles: Mutex::default(),
            acceptance: Mutex::default(),
            cache: Mutex::default(),
            queue: Mutex::new(WaitingList::new(nano.clone())),
            next_turn: watch::Sender::new(None),
            nano,
            engine,
        }
    }

    /// Takes hits and moves the turns on, until the engine's reports end.
    pub(super) async fn run(self: Arc<Self>, mut reports: mpsc::Receiver<Report>) {
        let mut turn_changes = self.next_turn.subscribe();
        let mut outage_check = interval(OUTAGE_CHECK);
        outage_check.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            let next_turn = *turn_changes.borrow_and_update();
            tokio::select! {
                report = reports.recv() => match report {
                    Some(Report::Hit(hit)) => {
                        let root = *hit.header.last_chunk().expect("the root ends the header");
                        self.take_proof(self.evaluate(root, hit.nonce));
                    }
                    // A search runs out of time long before it runs out of nonces.
                    Some(Report::RunningLow(_) | Report::Spent(_)) => {}
                    None => return self.close(),
                },
                () = until(next_turn) => self.change(|_| ()),
                _ = turn_changes.changed() => {}
                _ = outage_check.tick() => {
                    let status = self.engine.status();
                    let pause = status.all_paused.then(|| "the server is paused".into());
                    let outage = pause.or(status.outage()).map(Unserved::Outage);
                    // Even with no outage, this ends a precache search that is out of time.
                    self.change(|queue| outage.map(|reason| queue.fail_all(&reason)));
                }
            }
        }
    }

    fn take_proof(&self, proof: Proof) {
        let asked_ahead = self.change(|queue| {
            queue.take_proof(proof);
            queue.precache.take_proof(proof)
        });
        if let Some(asked) = asked_ahead {
            self.cache.lock().keep(proof);
            self.events.lock().precached += 1;
            self.log_proof(proof, "precached", asked.elapsed(), None);
        }
    }

    fn log_proof(&self, proof: Proof, how: &str, time: Duration, least: Option<Difficulty>) {
        let (root, value, seconds) =
            (hex::encode_upper(proof.root), proof.value, time.as_secs_f64());
        let asked = least.map(|least| format!(", asked for {least}")).unwrap_or_default();
        info!(
            target: "proof",
            { stats.seconds = seconds },
            "work for {root} {how} in {:.1} ms: difficulty {value}{asked}",
            seconds * 1e3
        );
    }

    /// The engine hears of a change under the queue's lock, so that orders cannot cross.
    fn change<T>(&self, edit: impl FnOnce(&mut WaitingList) -> T) -> T {
        let mut queue = self.queue.lock();
        let result = edit(&mut queue);
        match queue.next_order(Instant::now()) {
            Some(Order::Search(jobs, switch)) => {
                let switches = once(switch).chain(repeat(Switch::Append));
                jobs.into_iter().zip(switches).for_each(|(job, how)| self.engine.publish(job, how));
            }
            Some(Order::Rest) => self.engine.withdraw(),
            None => {}
        }
        let next_turn = queue.next_turn();
        self.next_turn.send_if_modified(|known| std::mem::replace(known, next_turn) != next_turn);
        result
    }

    pub(super) fn evaluate(&self, root: Root, work: u64) -> Proof {
        Proof::evaluate(&self.nano, root, work)
    }

    pub(super) fn requests(&self) -> usize {
        self.queue.lock().requests()
    }

    pub(super) fn precache_requests(&self) -> usize {
        self.queue.lock().precache.len()
    }

    /// While under half of the recent requests get their work: why, and the likely cause.
    pub(super) fn problem(&self) -> Option<String> {
        let acceptance = &mut *self.acceptance.lock();
        acceptance.forgive_after(FORGIVEN_AFTER, Instant::now());
        let Shortfall { loss, .. } = acceptance.shortfall()?;
        let sign = match loss {
            Loss::TimedOut => "time out (nano.request_timeout)",
            Loss::QueueFull => "find the queue full",
        };
        Some(format!(
            "most requests {sign}; the likely cause is more or harder requests than the devices can serve"
        ))
    }

    /// Notes how long a client waited, and whether it got its work. An outage is the devices' to
    /// report, and the other refusals are the client's doing.
    fn note_answer(&self, answer: &Answer, time: Duration) {
        let outcome = match answer {
            Ok(_) => Ok(()),
            Err(Unserved::TimedOut(_)) => Err(Loss::TimedOut),
            Err(Unserved::QueueFull) => Err(Loss::QueueFull),
            Err(_) => return,
        };
        if outcome != Err(Loss::QueueFull) {
            self.times.lock().record(time);
        }
        let (acceptance, now) = (&mut *self.acceptance.lock(), Instant::now());
        acceptance.note(outcome, 1.0, now);
        acceptance.judge(now);
    }

    pub(super) fn base(&self) -> Difficulty {
        self.settings.lock().base_difficulty
    }

    pub(super) fn cancel(&self, root: &Root) {
        self.change(|queue| queue.cancel(root));
    }

    pub(super) fn close(&self) {
        self.change(WaitingList::close);
    }

    fn check_limit(&self, difficulty: Difficulty) -> Result<(), Unserved> {
        let NanoSettings { base_difficulty, max_multiplier, .. } = *self.settings.lock();
        let hardest = base_difficulty.times(max_multiplier);
        if difficulty > hardest { Err(Unserved::TooHard(max_multiplier, hardest)) } else { Ok(()) }
    }

    /// Has the proof made for the cache, when the devices are idle.
    pub(super) fn precache(&self, root: Root, least: Difficulty) -> Result<(), Unserved> {
        let time_limit = self.settings.lock().request_timeout;
        let add =
            |queue: &mut WaitingList| queue.precache.add(root, least, Instant::now(), time_limit);
        let taken = self.check_limit(least).and_then(|()| {
            let is_cached = self.cache.lock().get(&root, least).is_some();
            if is_cached || self.change(add) { Ok(()) } else { Err(Unserved::PrecacheFull) }
        });
        taken.inspect_err(|_| self.counts.lock().refused += 1)
    }

    /// Serves a client from the cache, or else by a search.
    pub(super) async fn generate(&self, root: Root, least: Difficulty) -> Answer {
        let asked = Instant::now();
        let cached = self.cache.lock().get(&root, least);
        let (answer, how) = match cached {
            Some(proof) => {
                self.counts.lock().generated += 1;
                self.events.lock().cache_hits += 1;
                (Ok(proof), "served from the cache")
            }
            None => (self.search(root, least, asked).await, "found"),
        };
        let time = asked.elapsed();
        self.note_answer(&answer, time);
        let proof = answer?;
        self.cache.lock().keep(proof);
        self.log_proof(proof, how, time, Some(least));
        Ok(proof)
    }

    /// The time limit runs from `asked`. Dropping the future withdraws the request.
    pub(super) async fn search(&self, root: Root, least: Difficulty, asked: Instant) -> Answer {
        let mut ticket = Ticket { generator: self, root, receiver: None, answer: None };
        let answer = ticket.wait(least, asked).await;
        ticket.answer.insert(answer).clone()
    }
}

/// One request. However it ends, it leaves the queue and is counted once.
struct Ticket<'a> {
    generator: &'a Generator,
    root: Root,
    receiver: Option<oneshot::Receiver<Answer>>,
    answer: Option<Answer>,
}

impl Ticket<'_> {
    async fn wait(&mut self, difficulty: Difficulty, asked: Instant) -> Answer {
        let NanoSettings { request_timeout, shuffle, .. } = *self.generator.settings.lock();
        self.generator.check_limit(difficulty)?;
        let timed_out = Unserved::TimedOut(request_timeout);
        let time_left = request_timeout.checked_sub(asked.elapsed()).ok_or(timed_out.clone())?;
        let receiver = self.generator.change(|queue| queue.join(self.root, difficulty, shuffle))?;
        let answer = timeout(time_left, self.receiver.insert(receiver)).await;
        answer.map_err(|_| timed_out)?.unwrap_or(Err(Unserved::Stopping))
    }
}

impl Drop for Ticket<'_> {
    fn drop(&mut self) {
        if self.receiver.take().is_some_and(|receiver| !receiver.is_terminated()) {
            self.generator.change(|queue| queue.prune(&self.root));
        }
        let counts = &mut *self.generator.counts.lock();
        let (count, outcome) = match self.answer {
            Some(Ok(_)) => (&mut counts.generated, "generated"),
            Some(Err(Unserved::Cancelled)) => (&mut counts.cancelled, "cancelled"),
            Some(Err(Unserved::TimedOut(_))) => (&mut counts.timed_out, "timed out"),
            Some(Err(_)) => (&mut counts.refused, "refused"),
            None => (&mut counts.abandoned, "abandoned"),
        };
        *count += 1;
        debug!("work for {}: {outcome}", hex::encode_upper(self.root));
    }
}
