//! From a hit to its one count.

use std::time::Duration;

use tokio::time::Instant;
use tracing::debug;

use super::login::LoginStep;
use super::{Action, Session};
use crate::source::disconnect::Disconnect;
use crate::source::status::{Credit, Outcome};
use crate::source::stratum::jobs::{Share, Submission};
use crate::source::stratum::message::{self, Refusal};
use crate::source::stratum::outbox::{MAX_AWAITED, Sent};
use crate::source::throttle::throttled;
use crate::work::{Hashed, Hit};

/// How often shares that a limit holds back are tried again.
const PACING_STEP: Duration = Duration::from_millis(5);
/// For this long after the pool has taken a block, a lost one is no cause for alarm. Only a young
/// or test chain gives blocks so close together, and most then share a parent with the first.
const AFTER_A_BLOCK: Duration = Duration::from_secs(30);
/// No word is this long, so hex digits of this length are a hash or an id.
const SHORTEST_HASH: usize = 16;

impl Session {
    pub(super) fn take_hit(&mut self, hit: Hit, now: Instant) {
        let Some(share) = self.jobs.share(hit) else {
            let outcome = Outcome::Dropped;
            return self.actions.push(Action::Count { outcome, credit: None, round_trip: None });
        };
        if let Err(crowded_out) = self.outbox.push(share, now) {
            self.give_up_waiting(&crowded_out, now);
        }
    }

    /// Since when the pool has been taking shares.
    fn open_since(&self) -> Option<Instant> {
        self.connection.alive_since.filter(|_| self.connection.leaving.is_none())
    }

    /// Sends or discards the waiting shares in order, until one has to wait.
    pub(super) fn send_shares(&mut self, now: Instant) {
        let open_since = self.open_since();
        while let Some(share) = self.outbox.first() {
            let (key, needs_leniency) = (share.key, self.needs_leniency(share));
            match open_since.map(|_| self.jobs.submission(share, &self.connection.token)) {
                Some(Err(outcome)) => self.discard_first(outcome, now),
                Some(Ok(_)) if self.memory.was_sent(key) => {
                    self.discard_first(Outcome::Dropped, now)
                }
                Some(Ok(_)) if needs_leniency && self.is_trying_leniency() => {
                    self.discard_first(Outcome::Stale, now)
                }
                Some(Ok(submission)) if self.try_to_send(&submission, needs_leniency, now) => {
                    self.memory.note_sent(key)
                }
                // The pool is away, or a limit holds the share back.
                _ if self.outbox.first_expires(open_since) > Some(now) => return,
                _ => {
                    let expired = self.outbox.take_first().expect("there is a first");
                    self.give_up_waiting(&expired, now);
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

    fn discard_first(&mut self, outcome: Outcome, now: Instant) {
        if let Some(share) = self.outbox.take_first() {
            self.count(outcome, share.credit, &share.hashed, None, now);
        }
    }

    /// Drops a share that has no more room or time to wait.
    fn give_up_waiting(&mut self, share: &Share, now: Instant) {
        if self.open_since().is_none() {
            return self.count(Outcome::Dropped, share.credit, &share.hashed, None, now);
        }
        throttled!(
            self.throttles.losses.allows(now),
            warn,
            "dropping shares for {}: they come faster than it answers or than the limits allow ({} \
             a second, {MAX_AWAITED} awaiting a reply); ask for a higher difficulty",
            self.pool,
            self.connection.share_rate.per_second
        );
        self.count(Outcome::OverLimit, share.credit, &share.hashed, None, now);
    }

    /// Every share ends here. One that is a block is logged, however it ends.
    fn count(
        &mut self,
        outcome: Outcome,
        credit: Credit,
        hashed: &Hashed,
        round_trip: Option<Duration>,
        now: Instant,
    ) {
        let url = &self.pool;
        let loss = match (&outcome, round_trip) {
            (Outcome::Accepted, _) => None,
            (Outcome::Unanswered, _) => Some("never answered"),
            (_, Some(_)) => Some("refused"),
            (_, None) => Some("could not be sent"),
        };
        let follows_a_block = self.last_block.is_some_and(|at| now - at < AFTER_A_BLOCK);
        if credit.is_block && loss.is_none() {
            self.last_block = Some(now);
        }
        match loss {
            _ if !credit.is_block => {}
            None => throttled!(
                self.throttles.blocks.allows(now),
                info,
                "found a block on {url}, with {hashed}"
            ),
            Some(loss) if follows_a_block => throttled!(
                self.throttles.blocks.allows(now),
                info,
                "{url} has just taken a block, and {loss} another, with {hashed}"
            ),
            Some(loss) => throttled!(
                self.throttles.lost_blocks.allows(now),
                warn,
                "a block may be lost: {url} {loss} a share that meets the network's target, with {hashed}"
            ),
        }
        self.actions.push(Action::Count { outcome, credit: Some(credit), round_trip });
    }

    pub(super) fn take_verdict(&mut self, sent: &Sent, verdict: Result<(), Refusal>, now: Instant) {
        let (url, round_trip) = (&self.pool, now - sent.at);
        self.connection.last_verdict = Some(now);
        self.connection.any_accepted |= verdict.is_ok();
        let outcome = match verdict {
            Ok(()) => {
                debug!("{url} accepted a share in {round_trip:.1?}");
                Outcome::Accepted
            }
            Err(refusal) if refusal.means_stale() => Outcome::Stale,
            Err(refusal) => {
                let (quoted, hint) =
                    (self.pool.quote(&refusal.reason()), self.difficulty_hint(sent));
                debug!("{url} rejected the share with {}: {quoted}", sent.hashed);
                let reason = without(&quoted, is_hash, "HASH");
                throttled!(
                    self.throttles.rejections.allows(now),
                    warn,
                    "{url} rejected a share: {reason}{hint}"
                );
                Outcome::Rejected(without(&reason, is_figure, "N"))
            }
        };
        self.learn_leniency(sent, &outcome, now);
        self.count(outcome, sent.credit, &sent.hashed, Some(round_trip), now);
    }

    /// Some pools pass over a share now and then. One that has answered none since is gone.
    pub(super) fn expire_replies(&mut self, now: Instant) -> Result<(), Disconnect> {
        let limit = self.pool.endpoint.reply_timeout;
        while let Some((id, sent_at)) = self.outbox.oldest_awaited()
            && now >= sent_at + limit
        {
            if self.connection.last_verdict <= Some(sent_at) {
                return Err(Disconnect::SharesUnanswered(limit));
            }
            self.count_unanswered(id, now);
        }
        Ok(())
    }

    fn count_unanswered(&mut self, id: u64, now: Instant) {
        if let Some(sent) = self.outbox.stop_awaiting(id) {
            self.count(Outcome::Unanswered, sent.credit, &sent.hashed, None, now);
        }
    }

    /// The pool may have taken these shares, so they are never sent again.
    pub(super) fn give_up_on_replies(&mut self, now: Instant) {
        while let Some((id, _)) = self.outbox.oldest_awaited() {
            self.count_unanswered(id, now);
        }
    }

    pub(super) fn shares_deadline(&self, now: Instant) -> Option<Instant> {
        let limit = self.pool.endpoint.reply_timeout;
        let reply = self.outbox.oldest_awaited().map(|(_, sent_at)| sent_at + limit);
        let queue = match self.open_since() {
            Some(_) => self.outbox.first().map(|_| now + PACING_STEP),
            None => self.outbox.first_expires(None),
        };
        reply.into_iter().chain(queue).min()
    }

    /// Whether staying connected could still change how a share ends.
    pub(in crate::source::stratum) fn has_shares_to_finish(&self) -> bool {
        self.outbox.oldest_awaited().is_some()
            || (self.open_since().is_some() && self.outbox.first().is_some())
    }

    /// Counts the shares that were never sent.
    pub(in crate::source::stratum) fn abandon_shares(&mut self, now: Instant) {
        while self.outbox.first().is_some() {
            self.discard_first(Outcome::Dropped, now);
        }
    }
}

/// Puts `mark` for the words that differ from share to share, so that one reason has one count.
fn without(reason: &str, varies: fn(&str) -> bool, mark: &str) -> String {
    let is_gap = |letter: char| !letter.is_alphanumeric() && !".-+".contains(letter);
    let replace = |piece: &str| match piece.trim_end_matches(is_gap).trim_end_matches('.') {
        word if varies(word) => piece.replacen(word, mark, 1),
        _ => piece.to_owned(),
    };
    reason.split_inclusive(is_gap).map(replace).collect()
}

/// As in `low difficulty share of 8.29e-10`. A short whole number may be a code, and stays.
fn is_figure(word: &str) -> bool {
    let is_long_id = word.len() >= 6 && word.bytes().all(|byte| byte.is_ascii_hexdigit());
    word.contains(|letter: char| letter.is_ascii_digit())
        && (is_long_id || (word.contains(['.', 'e']) && word.parse::<f64>().is_ok()))
}

fn is_hash(word: &str) -> bool {
    let digits = word.trim_start_matches("0x");
    digits.len() >= SHORTEST_HASH && digits.bytes().all(|byte| byte.is_ascii_hexdigit())
}
