//! What an upstream earns: its shares or blocks in the [`Acceptance`] measure, and the likely cause
//! of a shortfall, in words.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::time::Instant;

use super::acceptance::{Acceptance, Shortfall, WorkMeter};
use super::status::Outcome;

/// Losses this soon after the first hit prove nothing alone: a first job may be void at once, and a
/// first difficulty far too low.
const LEAST_TIME: Duration = Duration::from_secs(5);
/// A node's block that is rejected or not delivered counts this many times. It is never bad luck.
const LOST_BLOCK_UNITS: usize = 3;
/// After this long with no loss, one accepted share or block is a recovery. They may be days apart.
const FORGIVEN_AFTER: Duration = Duration::from_secs(3600);
/// Under this ratio, what is accepted may be luck alone.
const NEXT_TO_NOTHING: f64 = 0.1;

/// Words in a pool's reason for a rejection, and what they point to. The first match counts.
const CAUSES: [(&[&str], &str); 4] = [
    (&["unauthori", "worker", "user", "wallet", "address"], "a wrong user: check -u"),
    (&["duplicate"], "that the pool gives another rig the same work"),
    (&["ntime", "time-too", "time out of range"], "a wrong clock, or time_rolling"),
    (&["version"], "version rolling: set version_rolling = false"),
];

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Loss {
    /// With the cause that its reason points to, if any.
    Rejected(Option<&'static str>),
    Stale,
    Unanswered,
    Dropped,
    OverLimit,
}

#[derive(Debug, Default)]
pub(super) struct Earnings {
    is_node: bool,
    acceptance: Acceptance<Loss>,
    meter: WorkMeter,
    first_hit: Option<Instant>,
    /// Work has been lost since [`LEAST_TIME`] was over.
    is_due: bool,
    /// The upstream's latest words for each kind of loss.
    reasons: BTreeMap<Loss, String>,
}

impl Earnings {
    pub(super) fn new(is_node: bool) -> Self {
        Self { is_node, ..Self::default() }
    }

    pub(super) fn note_hit(&mut self, hashes: f64, now: Instant) {
        self.first_hit.get_or_insert(now);
        self.meter.note_hit(hashes, now);
    }

    /// `hashes` is what the share stands for, if that is known.
    pub(super) fn note(&mut self, outcome: &Outcome, hashes: Option<f64>, now: Instant) {
        let outcome = match outcome {
            Outcome::Surplus => return,
            Outcome::Accepted => {
                self.acceptance.forgive_after(FORGIVEN_AFTER, now);
                Ok(())
            }
            Outcome::Rejected(reason) => {
                let loss = Loss::Rejected(cause_of(reason).filter(|_| !self.is_node));
                self.reasons.insert(loss, reason.clone());
                Err(loss)
            }
            Outcome::Stale => Err(Loss::Stale),
            Outcome::Unanswered => Err(Loss::Unanswered),
            // A node's hits that are dropped in a flood would have been surplus.
            Outcome::Dropped | Outcome::OverLimit if self.is_node => return,
            Outcome::Dropped => Err(Loss::Dropped),
            Outcome::OverLimit => Err(Loss::OverLimit),
        };
        self.is_due |= outcome.is_err() && self.first_hit.is_some_and(|at| now - at >= LEAST_TIME);
        let (times, units) = match outcome {
            _ if !self.is_node => (1, self.meter.units(hashes)),
            Ok(()) | Err(Loss::Stale) => (1, 1.0),
            Err(_) => (LOST_BLOCK_UNITS, 1.0),
        };
        (0..times).for_each(|_| self.acceptance.note(outcome, units, now));
    }

    pub(super) fn note_undelivered(&mut self, reason: &str, now: Instant) {
        self.reasons.insert(Loss::Unanswered, reason.into());
        self.note(&Outcome::Unanswered, None, now);
    }

    /// Brings the verdict up to date. Returns whether the work since the last fresh start fails.
    pub(super) fn judge(&mut self, now: Instant) -> bool {
        if self.is_due {
            self.acceptance.judge(now);
        }
        self.is_due && self.acceptance.is_failing()
    }

    /// For an upstream that gets another try.
    pub(super) fn start_afresh(&mut self) {
        self.acceptance.start_afresh();
    }

    pub(super) fn accepted_ratio(&self) -> Option<f64> {
        self.acceptance.ratio().or(self.acceptance.shortfall().map(|it| it.accepted_ratio))
    }

    pub(super) fn is_unpaid(&self) -> bool {
        self.acceptance.shortfall().is_some()
    }

    /// From when until when it has been unpaid, if that is for shares that it refuses.
    pub(super) fn refusing(&self) -> Option<(Instant, Instant)> {
        let Shortfall { since, until, loss, .. } = self.acceptance.shortfall()?;
        matches!(loss, Loss::Rejected(_) | Loss::Stale).then_some((since, until))
    }

    /// While it is unpaid: what happens to the work, and the likely cause.
    pub(super) fn problem(&self, algorithm: &str) -> Option<String> {
        let Shortfall { accepted_ratio, loss, .. } = self.acceptance.shortfall()?;
        let (noun, is_total) =
            (if self.is_node { "block" } else { "share" }, accepted_ratio < NEXT_TO_NOTHING);
        let (many, are) = match is_total {
            true => (format!("nearly every {noun}"), "is"),
            false => (format!("many {noun}s"), "are"),
        };
        let sign = match loss {
            Loss::Rejected(_) => format!("it rejects {many}"),
            Loss::Stale => format!("{many} {are} stale"),
            Loss::Unanswered => format!("{many} {are} unanswered"),
            Loss::Dropped | Loss::OverLimit => format!("{many} {are} dropped"),
        };
        let wrong_algorithm =
            format!("a wrong algorithm: check that -a {algorithm} is what it wants");
        let cause = match (loss, self.is_node) {
            (Loss::Rejected(Some(cause)), _) => cause,
            (Loss::Rejected(None), true) => {
                &format!("a rule of this chain that the coinbase misses, or {wrong_algorithm}")
            }
            // A pool that hashes the header in another way sees a share of too low a difficulty.
            // Pools have many words for that, so it is the default.
            (Loss::Rejected(None), false) if is_total => &wrong_algorithm,
            (Loss::Rejected(None), false) => {
                "a harder target than it announces: check difficulty_multiplier"
            }
            (Loss::Stale, true) => "a node that lags behind the network, or a slow link",
            (Loss::Stale, false) => "a slow link, or a pool that sends old jobs",
            (Loss::Unanswered, true) => {
                "a proxy's limit on the size of a request, or an rpcwhitelist without submitblock"
            }
            (Loss::Unanswered, false) => "a fault at the pool, or a proxy on the way",
            (Loss::Dropped, _) => "a connection that keeps breaking",
            (Loss::OverLimit, _) => {
                "too low a difficulty: choose another port, or set suggest_difficulty"
            }
        };
        let reason = self.reasons.get(&loss).map(|it| format!(" ({it})")).unwrap_or_default();
        Some(format!("{sign}{reason}; the likely cause is {cause}"))
    }
}

/// What is left of the pay, as in "it earns nothing".
pub(crate) fn in_words(accepted_ratio: Option<f64>) -> &'static str {
    if accepted_ratio < Some(NEXT_TO_NOTHING) { "nothing" } else { "too little" }
}

fn cause_of(reason: &str) -> Option<&'static str> {
    let reason = reason.to_lowercase();
    let found = CAUSES.iter().find(|(words, _)| words.iter().any(|word| reason.contains(word)));
    found.map(|&(_, cause)| cause)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each letter is an outcome, and they come `gap_seconds` apart.
    fn problem_after(is_node: bool, outcomes: &str, gap_seconds: f64) -> String {
        let (mut earnings, mut now) = (Earnings::new(is_node), Instant::now());
        for letter in outcomes.chars() {
            now += Duration::from_secs_f64(gap_seconds);
            earnings.note_hit(1e9, now);
            match letter {
                'a' => earnings.note(&Outcome::Accepted, None, now),
                'r' => earnings.note(&Outcome::Rejected("Above target".into()), None, now),
                'w' => earnings.note(&Outcome::Rejected("Unauthorized worker".into()), None, now),
                's' => earnings.note(&Outcome::Stale, None, now),
                'u' => earnings.note(&Outcome::Unanswered, None, now),
                'd' => earnings.note(&Outcome::Dropped, None, now),
                'l' => earnings.note(&Outcome::OverLimit, None, now),
                'x' => earnings.note_undelivered("HTTP 413", now),
                _ => earnings.note(&Outcome::Surplus, None, now),
            }
            earnings.judge(now);
        }
        earnings.problem("bsl").unwrap_or_default()
    }

    #[test]
    fn each_kind_of_loss_has_its_own_cause() {
        for (shares, words) in [
            ("rrwsr", "(Above target); the likely cause is a wrong algorithm: check that -a bsl"),
            ("rarrarrarr", "many shares (Above target); the likely cause is a harder target"),
            ("wwwrs", "a wrong user"),
            ("sssur", "is stale; the likely cause is a slow link"),
            ("uuusr", "is unanswered"),
            ("ddddd", "keeps breaking"),
            ("lllll", "too low a difficulty"),
        ] {
            let problem = problem_after(false, shares, 20.0);
            assert!(problem.contains(words), "{shares}: {problem}");
        }
    }

    #[test]
    fn a_burst_of_stale_shares_or_ten_seconds_of_outage_is_no_problem() {
        let good = "a".repeat(10_000);
        assert_eq!(problem_after(false, &format!("{}{good}", "s".repeat(1000)), 0.001), "");
        assert_eq!(problem_after(false, &format!("{good}{}", "d".repeat(1000)), 0.01), "");
    }

    #[test]
    fn a_node_fails_with_three_lost_blocks_and_recovers_with_one_an_hour_later() {
        let good = "a+++".repeat(100);
        assert_eq!(problem_after(true, &format!("{good}rr"), 600.0), "");
        assert!(problem_after(true, &format!("{good}rrra"), 600.0).contains("rejects many blocks"));
        assert!(problem_after(true, &format!("{good}xxx"), 600.0).contains("(HTTP 413)"));
        assert_eq!(problem_after(true, &format!("{good}rrra"), 3600.0), "");
    }
}
