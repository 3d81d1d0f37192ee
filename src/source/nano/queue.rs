//! Who waits for which root, and whose turn it is on the devices. No socket or clock is inside.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use ruint::aliases::U256;
use tokio::sync::oneshot;
use tokio::time::Instant;

use super::precache::PrecacheList;
use super::proof::{Difficulty, Proof, Root, header};
use crate::work::{Algorithm, IndexRange, Job, JobId, Space, Switch, Target};

pub(super) const MAX_REQUESTS: usize = 4096;
/// How long one root keeps the devices while others wait. Taking turns wastes nothing, as every
/// nonce is as likely to win as the last.
pub(super) const TURN: Duration = Duration::from_millis(50);
/// Roots that the engine is told of beyond the one in turn: enough for eight cards' queues.
const MAX_FOLLOWERS: usize = 32;
/// The fewest nonces that lie above a search's random start: weeks of work for a large rig.
const HEADROOM: u64 = 1 << 60;

/// Why a request got no proof.
#[derive(Debug, Clone, PartialEq)]
pub(super) enum Unserved {
    /// With the limit, in both of its forms.
    TooHard(f64, Difficulty),
    QueueFull,
    PrecacheFull,
    Cancelled,
    TimedOut(Duration),
    /// With the devices' faults.
    Outage(String),
    Stopping,
}

pub(super) type Answer = Result<Proof, Unserved>;

/// What the engine should do next.
#[derive(Debug)]
pub(super) enum Order {
    /// The first is in turn. The devices start on the others ahead of time if all are quick.
    Search(Vec<Arc<Job>>, Switch),
    Rest,
}

struct Waiter {
    difficulty: Difficulty,
    answer: oneshot::Sender<Answer>,
}

/// A root for which clients wait.
struct WantedRoot {
    root: Root,
    job: Arc<Job>,
    /// Never empty.
    waiters: Vec<Waiter>,
}

impl WantedRoot {
    /// Aims at the easiest waiter. The space stays, so no nonce is tried again.
    fn retarget(&mut self) {
        if let Some(easiest) = self.waiters.iter().map(|waiter| waiter.difficulty).min()
            && self.job.target != target(easiest)
        {
            self.job = first_hit_job(self.job.space.clone(), target(easiest));
        }
    }
}

fn target(difficulty: Difficulty) -> Target {
    Target(U256::from(difficulty.0))
}

fn first_hit_job(space: Arc<Space>, target: Target) -> Arc<Job> {
    Arc::new(Job { first_hit_wins: true, ..Job::new(space, target) })
}

struct Turn {
    job: JobId,
    root: Root,
    followers: Vec<JobId>,
    ends: Instant,
}

pub(super) struct WaitingList {
    nano: Arc<Algorithm>,
    /// The one whose turn it is, and then the others by how long they have waited for one.
    roots: VecDeque<WantedRoot>,
    /// What the engine was last told to search.
    turn: Option<Turn>,
    /// Turns go to the easiest root and to the one that has waited longest, each for a spell of
    /// about one turn. So hard requests cannot bury an easy one, nor easy ones starve a hard one.
    favours_easiest: bool,
    spell_ends: Option<Instant>,
    pub precache: PrecacheList,
    /// What the engine was last told to search, while no client waits.
    precaching: Option<(Root, Difficulty)>,
    closed: bool,
}

impl WaitingList {
    pub(super) fn new(nano: Arc<Algorithm>) -> Self {
        Self {
            nano,
            roots: VecDeque::new(),
            turn: None,
            favours_easiest: false,
            spell_ends: None,
            precache: PrecacheList::default(),
            precaching: None,
            closed: false,
        }
    }

    /// Those being searched are included.
    pub(super) fn requests(&self) -> usize {
        self.roots.iter().map(|wanted| wanted.waiters.len()).sum()
    }

    #[cfg(test)]
    pub(super) fn root_in_turn(&self) -> Root {
        self.roots[0].root
    }

    /// Adds a request. To withdraw it, drop the receiver and call [`Self::prune`].
    pub(super) fn join(
        &mut self,
        root: Root,
        difficulty: Difficulty,
        shuffle: bool,
    ) -> Result<oneshot::Receiver<Answer>, Unserved> {
        if self.closed {
            return Err(Unserved::Stopping);
        }
        if self.requests() == MAX_REQUESTS {
            return Err(Unserved::QueueFull);
        }
        let (answer, receiver) = oneshot::channel();
        let waiter = Waiter { difficulty, answer };
        if let Some(wanted) = self.roots.iter_mut().find(|wanted| wanted.root == root) {
            wanted.waiters.push(waiter);
            wanted.retarget();
        } else {
            let (job, last) = (self.new_job(root, difficulty), self.roots.len());
            // The root whose turn it is stays in front.
            let place = if shuffle { fastrand::usize(last.min(1)..=last) } else { last };
            self.roots.insert(place, WantedRoot { root, job, waiters: vec![waiter] });
        }
        Ok(receiver)
    }

    fn new_job(&self, root: Root, difficulty: Difficulty) -> Arc<Job> {
        let start = fastrand::u64(..u64::MAX - HEADROOM);
        let nonces = IndexRange::between(self.nano.layout(), start, u64::MAX);
        let space = Space::single(self.nano.clone(), header(&root, 0), nonces);
        first_hit_job(space, target(difficulty))
    }

    /// Answers every request that the proof is good for, whichever turn it was found in.
    pub(super) fn take_proof(&mut self, proof: Proof) {
        self.answer(&proof.root, &Ok(proof), |waiter| waiter.difficulty <= proof.value);
    }

    pub(super) fn cancel(&mut self, root: &Root) {
        self.precache.remove(root);
        self.answer(root, &Err(Unserved::Cancelled), |_| true);
    }

    /// Forgets the requests for `root` whose receivers have gone.
    pub(super) fn prune(&mut self, root: &Root) {
        self.answer(root, &Err(Unserved::Cancelled), |waiter| waiter.answer.is_closed());
    }

    pub(super) fn fail_all(&mut self, reason: &Unserved) {
        for waiter in self.roots.drain(..).flat_map(|wanted| wanted.waiters) {
            let _ = waiter.answer.send(Err(reason.clone()));
        }
    }

    pub(super) fn close(&mut self) {
        self.closed = true;
        self.fail_all(&Unserved::Stopping);
    }

    fn answer(&mut self, root: &Root, answer: &Answer, is_due: impl Fn(&Waiter) -> bool) {
        let Some(place) = self.roots.iter().position(|wanted| wanted.root == *root) else {
            return;
        };
        let wanted = &mut self.roots[place];
        for waiter in wanted.waiters.extract_if(.., |waiter| is_due(waiter)) {
            let _ = waiter.answer.send(answer.clone());
        }
        wanted.waiters.shrink_to(2 * wanted.waiters.len());
        wanted.retarget();
        if wanted.waiters.is_empty() {
            self.roots.remove(place);
        }
    }

    /// When [`Self::next_order`] should be called, even if nothing else happens.
    pub(super) fn next_turn(&self) -> Option<Instant> {
        self.turn.as_ref().filter(|_| self.roots.len() > 1).map(|turn| turn.ends)
    }

    /// Brings the engine up to date. Call it after every change.
    pub(super) fn next_order(&mut self, now: Instant) -> Option<Order> {
        let ahead = self.precache.next(now, self.roots.is_empty() && !self.closed);
        let was_ahead = std::mem::replace(&mut self.precaching, ahead);
        let Some(front) = self.roots.front() else {
            let is_news = self.turn.take().is_some() || ahead != was_ahead;
            let search =
                |(root, least)| Order::Search(vec![self.new_job(root, least)], Switch::Interrupt);
            return is_news.then(|| ahead.map_or(Order::Rest, search));
        };
        let (switch, ends) = match self.turn.as_ref().filter(|turn| turn.root == front.root) {
            None => {
                let ends = self.begin_turn(now);
                // An interrupt would cut short the launches that were queued ahead too.
                let is_begun = self.line_up().any(|job| job.space.ledger.is_leased());
                (if is_begun { Switch::Replace } else { Switch::Interrupt }, ends)
            }
            Some(turn) if turn.ends <= now && self.roots.len() > 1 => {
                self.roots.rotate_left(1);
                // Somebody still waits for what the running launches may find.
                (Switch::Replace, self.begin_turn(now))
            }
            // A new target must not lengthen the turn, or a stream of them would never yield.
            Some(turn) if turn.job != front.job.id => (Switch::Interrupt, turn.ends),
            Some(turn) if self.followers().ne(turn.followers.iter().copied()) => {
                (Switch::Replace, turn.ends)
            }
            Some(_) => return None,
        };
        let followers = self.followers().collect();
        let WantedRoot { root, job, .. } = &mut self.roots[0];
        // It arrives at the engine now. Its time in this list is no part of the switch.
        *job = first_hit_job(job.space.clone(), job.target);
        self.turn = Some(Turn { job: job.id, root: *root, followers, ends });
        Some(Order::Search(self.line_up().cloned().collect(), switch))
    }

    fn line_up(&self) -> impl Iterator<Item = &Arc<Job>> {
        self.roots.iter().take(1 + MAX_FOLLOWERS).map(|wanted| &wanted.job)
    }

    fn followers(&self) -> impl Iterator<Item = JobId> {
        self.line_up().skip(1).map(|job| job.id)
    }

    /// Moves the root whose turn it is to the front, and returns when that turn ends.
    fn begin_turn(&mut self, now: Instant) -> Instant {
        if self.spell_ends.is_none_or(|ends| ends <= now) {
            self.favours_easiest = !self.favours_easiest;
            self.spell_ends = Some(now + TURN);
        }
        if self.favours_easiest {
            let places = 0..self.roots.len();
            let easiest = places.min_by_key(|&place| self.roots[place].job.target).unwrap_or(0);
            self.roots.make_contiguous()[..=easiest].rotate_right(1);
        }
        now + TURN
    }
}
