//! Ties the queue to the engine and the clock, and counts how each request ends.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::{Instant, MissedTickBehavior, interval, timeout};
use tracing::debug;

use super::proof::{Difficulty, Proof, Root};
use super::queue::{Answer, Order, Unserved, WaitingList};
use super::{NanoCounts, NanoSettings};
use crate::engine::Engine;
use crate::runtime::until;
use crate::work::{Algorithm, Catalog, Report};

/// How often to look whether any device is left to serve the requests that wait.
const OUTAGE_CHECK: Duration = Duration::from_secs(1);

pub(super) struct Generator {
    pub settings: Mutex<NanoSettings>,
    pub counts: Mutex<NanoCounts>,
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
                        let proof = self.evaluate(root, hit.nonce);
                        self.change(|queue| queue.take_proof(proof));
                    }
                    // A search runs out of time long before it runs out of nonces.
                    Some(Report::RunningLow(_) | Report::Spent(_)) => {}
                    None => return self.close(),
                },
                () = until(next_turn) => self.change(|_| ()),
                _ = turn_changes.changed() => {}
                _ = outage_check.tick() => {
                    if let Some(faults) = self.engine.status().outage() {
                        self.change(|queue| queue.fail_all(&Unserved::Outage(faults)));
                    }
                }
            }
        }
    }

    /// The engine hears of a change under the queue's lock, so that orders cannot cross.
    fn change<T>(&self, edit: impl FnOnce(&mut WaitingList) -> T) -> T {
        let mut queue = self.queue.lock();
        let result = edit(&mut queue);
        match queue.next_order(Instant::now()) {
            Some(Order::Search(job, switch)) => self.engine.publish(job, switch),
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

    pub(super) fn cancel(&self, root: &Root) {
        self.change(|queue| queue.cancel(root));
    }

    pub(super) fn close(&self) {
        self.change(WaitingList::close);
    }

    /// The time limit runs from `asked`. Dropping the future withdraws the request.
    pub(super) async fn generate(&self, root: Root, least: Difficulty, asked: Instant) -> Answer {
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
        let NanoSettings { max_multiplier, request_timeout, .. } = *self.generator.settings.lock();
        if difficulty > Difficulty::from_multiplier(max_multiplier) {
            return Err(Unserved::TooHard(max_multiplier));
        }
        let timed_out = Unserved::TimedOut(request_timeout);
        let time_left = request_timeout.checked_sub(asked.elapsed()).ok_or(timed_out.clone())?;
        let receiver = self.generator.change(|queue| queue.join(self.root, difficulty))?;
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
