//! From a hit to its one count.

use std::time::Duration;

use tokio::time::Instant;
use tracing::{debug, info, warn};

use super::login::LoginStep;
use super::{Action, Session};
use crate::source::disconnect::Disconnect;
use crate::source::status::{Credit, Outcome};
use crate::source::stratum::jobs::Submission;
use crate::source::stratum::message::{self, Refusal};
use crate::source::stratum::outbox::{MAX_AWAITED, Sent};
use crate::work::Hit;

/// How often shares that a limit holds back are tried again.
const PACING_STEP: Duration = Duration::from_millis(5);
/// A pool is judged on at least this many shares,
const JUDGED_SHARES: u32 = 10;
/// over at least this long, so that the stale burst after a new block proves nothing.
const JUDGED_TIME: Duration = Duration::from_secs(5);
/// After this long a new login is tried, in case the pool has merely forgotten the old one.
const REJECTED_TOO_LONG: Duration = Duration::from_secs(120);

/// How the pool has been treating this connection's shares.
#[derive(Default)]
pub(super) struct Verdicts {
    pub any_accepted: bool,
    last_reply: Option<Instant>,
    /// When the first of `judged` came.
    window_began: Option<Instant>,
    judged: u32,
    accepted: u32,
    rejecting_since: Option<Instant>,
}

impl Verdicts {
    fn note(&mut self, accepted: bool, now: Instant) {
        self.window_began.get_or_insert(now);
        self.any_accepted |= accepted;
        self.judged += 1;
        self.accepted += u32::from(accepted);
    }
}

impl Session {
    pub(super) fn take_hit(&mut self, hit: Hit, now: Instant) {
        if !self.jobs.share(hit).is_some_and(|share| self.outbox.push(share, now)) {
            self.count(Outcome::Dropped, None, None);
            self.warn_of_losses(now);
        }
    }

    /// Since when the pool has been taking shares.
    fn open_since(&self) -> Option<Instant> {
        self.connection.alive_since.filter(|_| self.connection.leaving.is_none())
    }

    pub(super) fn send_shares(&mut self, now: Instant) {
        let open_since = self.open_since();
        while let Some(share) = self.outbox.first() {
            let (key, needs_leniency) = (share.key, self.needs_leniency(share));
            match open_since.map(|_| self.jobs.submission(share, &self.connection.token)) {
                Some(Err(outcome)) => self.discard_first(outcome),
                Some(Ok(_)) if self.memory.was_sent(key) => self.discard_first(Outcome::Dropped),
                Some(Ok(_)) if needs_leniency && self.is_trying_leniency() => {
                    self.discard_first(Outcome::Stale)
                }
                Some(Ok(submission)) if self.try_to_send(&submission, needs_leniency, now) => {
                    self.memory.note_sent(key)
                }
                _ if self.outbox.first_expires(open_since) > Some(now) => return,
                _ => {
                    self.discard_first(Outcome::Dropped);
                    self.warn_of_losses(now);
                }
            }
        }
    }

    /// Sends the first share, unless a limit holds it back.
    fn try_to_send(&mut self, submission: &Submission, needs_leniency: bool, now: Instant) -> bool {
        let id = self.connection.last_id + 1;
        let line = message::request(id, submission.call.clone(), self.features.names_json_rpc);
        let sent = Sent {
            at: now,
            bytes: line.len() + 1,
            credit: submission.credit,
            hashed: submission.hashed.clone(),
            needs_leniency,
        };
        let rate = self.connection.share_rate;
        let is_early = matches!(self.connection.login, LoginStep::Done { since } if now < since + rate.first_after);
        let may_send = !is_early && self.outbox.may_send(sent.bytes, rate, now);
        if may_send {
            self.connection.last_id = id;
            self.outbox.mark_first_sent(id, sent);
            self.actions.push(Action::Send(line));
        }
        may_send
    }

    fn discard_first(&mut self, outcome: Outcome) {
        let credit = self.outbox.first().map(|share| share.credit);
        self.outbox.discard_first();
        self.count(outcome, credit, None);
    }

    fn warn_of_losses(&mut self, now: Instant) {
        if self.open_since().is_some() && self.throttles.losses.allows(now) {
            warn!(
                "dropping shares for {}: they come faster than it answers or than the limits \
                 allow ({} a second, {MAX_AWAITED} awaiting a reply); ask for a higher difficulty",
                self.pool, self.connection.share_rate.per_second
            );
        }
    }

    fn count(&mut self, outcome: Outcome, credit: Option<Credit>, round_trip: Option<Duration>) {
        self.actions.push(Action::Count { outcome, credit, round_trip });
    }

    pub(super) fn take_verdict(&mut self, sent: &Sent, verdict: Result<(), Refusal>, now: Instant) {
        let (url, round_trip) = (&self.pool, now - sent.at);
        self.connection.verdicts.last_reply = Some(now);
        self.connection.verdicts.note(verdict.is_ok(), now);
        let outcome = match verdict {
            Ok(()) => {
                debug!("{url} accepted a share in {round_trip:.1?}");
                Outcome::Accepted
            }
            Err(refusal) if refusal.means_stale() => Outcome::Stale,
            Err(refusal) => {
                let reason = self.pool.quote(&refusal.reason());
                if self.throttles.rejections.allows(now) {
                    warn!("{url} rejected a share: {reason}{}", self.difficulty_hint(sent));
                }
                debug!("{url} rejected the share with {}: {reason}", sent.hashed);
                Outcome::Rejected(without_figures(&reason))
            }
        };
        if sent.credit.is_block && self.throttles.blocks.allows(now) {
            match outcome {
                Outcome::Accepted => info!("found a block on {url}, with {}", sent.hashed),
                _ => warn!(
                    "{url} refused a share that meets the network's target, with {}",
                    sent.hashed
                ),
            }
        }
        self.learn_leniency(sent, &outcome, now);
        self.count(outcome, Some(sent.credit), Some(round_trip));
    }

    /// Some pools pass over a share now and then. One that has answered none since is gone.
    pub(super) fn expire_replies(&mut self, now: Instant) -> Result<(), Disconnect> {
        let limit = self.pool.endpoint.reply_timeout;
        while let Some((id, sent_at)) = self.outbox.oldest_awaited()
            && now >= sent_at + limit
        {
            if self.connection.verdicts.last_reply <= Some(sent_at) {
                return Err(Disconnect::SharesUnanswered(limit));
            }
            self.count_unanswered(id);
            self.connection.verdicts.note(false, now);
        }
        Ok(())
    }

    fn count_unanswered(&mut self, id: u64) {
        if let Some(Sent { credit, .. }) = self.outbox.stop_awaiting(id) {
            self.count(Outcome::Unanswered, Some(credit), None);
        }
    }

    /// The pool may have taken these shares, so they are never sent again.
    pub(super) fn give_up_on_replies(&mut self) {
        while let Some((id, _)) = self.outbox.oldest_awaited() {
            self.count_unanswered(id);
        }
    }

    pub(super) fn judge_verdicts(&mut self, now: Instant) -> Result<(), Disconnect> {
        let verdicts = &mut self.connection.verdicts;
        let is_long = verdicts.window_began.is_some_and(|began| now - began >= JUDGED_TIME);
        if verdicts.judged < JUDGED_SHARES || !is_long {
            return Ok(());
        }
        let is_rejecting = verdicts.accepted * 10 <= verdicts.judged;
        (verdicts.window_began, verdicts.judged, verdicts.accepted) = (None, 0, 0);
        verdicts.rejecting_since = is_rejecting.then(|| verdicts.rejecting_since.unwrap_or(now));
        match verdicts.rejecting_since {
            Some(since) if now - since >= REJECTED_TOO_LONG => {
                return Err(Disconnect::SharesRejected(REJECTED_TOO_LONG));
            }
            Some(_) => self.actions.push(Action::Rejecting),
            None => {}
        }
        Ok(())
    }

    pub(super) fn shares_deadline(&self, now: Instant) -> Option<Instant> {
        let limit = self.pool.endpoint.reply_timeout;
        let reply = self.outbox.oldest_awaited().map(|(_, sent_at)| sent_at + limit);
        let turn = match self.open_since() {
            Some(_) => self.outbox.first().map(|_| now + PACING_STEP),
            None => self.outbox.first_expires(None),
        };
        reply.into_iter().chain(turn).min()
    }

    /// Whether staying connected could still change how a share ends.
    pub(in crate::source::stratum) fn has_shares_to_finish(&self) -> bool {
        self.outbox.oldest_awaited().is_some()
            || (self.open_since().is_some() && self.outbox.first().is_some())
    }

    /// Counts the shares that were never sent.
    pub(in crate::source::stratum) fn abandon_shares(&mut self) {
        while self.outbox.first().is_some() {
            self.discard_first(Outcome::Dropped);
        }
    }
}

/// Reasons such as `low difficulty share of 8.29e-10` belong in one count.
fn without_figures(reason: &str) -> String {
    let is_figure =
        |word: &str| word.contains('.') && word.trim_matches(['(', ')']).parse::<f64>().is_ok();
    let words: Vec<&str> =
        reason.split(' ').map(|word| if is_figure(word) { "N" } else { word }).collect();
    words.join(" ")
}
