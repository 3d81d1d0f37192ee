//! How much of the recent work was accepted: the one measure that judges a pool, a node and the
//! Nano server. It is a moving average over the work, so it outlives connections, and stands still
//! while an upstream is not mined.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::time::Instant;

/// What one unit of work leaves of the average. Seven lost in a row take it from one to under half.
const KEPT_PER_UNIT: f64 = 0.9;
/// It is failing under this ratio,
const FAILING_RATIO: f64 = 0.5;
/// and has recovered only over this one, so that luck does not make it flap.
const RECOVERED_RATIO: f64 = 0.75;
/// Either verdict takes more outcomes of its kind than this. They fade too, so it is five in a row.
const LEAST_OUTCOMES: f64 = 4.0;
/// A unit of a pool's work is one share, or what the devices find in this time if that is more. So
/// the burst of stale shares after a new block counts for little, and so does a short outage.
const UNIT_TIME: Duration = Duration::from_secs(2);

/// `L` says how a piece of work was lost. In its order, causes come before what they lead to.
#[derive(Debug)]
pub(super) struct Acceptance<L> {
    accepted: Tally,
    lost: BTreeMap<L, Tally>,
    /// Present from when it fails until it has recovered.
    shortfall: Option<Shortfall<L>>,
    last_loss: Option<Instant>,
}

/// Both fade as later work is judged.
#[derive(Debug, Clone, Copy, Default)]
struct Tally {
    work: f64,
    outcomes: f64,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) struct Shortfall<L> {
    pub since: Instant,
    /// When work was last lost while it was failing.
    pub until: Instant,
    pub accepted_ratio: f64,
    /// The first that has cost more than was accepted, or else what has cost the most.
    pub loss: L,
}

impl<L> Default for Acceptance<L> {
    fn default() -> Self {
        Self { accepted: Tally::default(), lost: BTreeMap::new(), shortfall: None, last_loss: None }
    }
}

impl<L: Ord + Copy> Acceptance<L> {
    /// Takes the outcome of `units` of work, which is at most 1.
    pub(super) fn note(&mut self, outcome: Result<(), L>, units: f64, now: Instant) {
        let kept = KEPT_PER_UNIT.powf(units);
        for tally in self.lost.values_mut().chain([&mut self.accepted]) {
            *tally = Tally { work: tally.work * kept, outcomes: tally.outcomes * kept };
        }
        let tally = match outcome {
            Ok(()) => &mut self.accepted,
            Err(loss) => {
                self.last_loss = Some(now);
                self.lost.entry(loss).or_default()
            }
        };
        tally.work += 1.0 - kept;
        tally.outcomes += 1.0;
    }

    /// `None` until some work has been judged.
    pub(super) fn ratio(&self) -> Option<f64> {
        let all = self.accepted.work + self.lost.values().map(|lost| lost.work).sum::<f64>();
        (all > 0.0).then(|| self.accepted.work / all)
    }

    /// Whether the work in the average shows by itself that under half is accepted.
    pub(super) fn is_failing(&self) -> bool {
        self.lost.values().map(|lost| lost.outcomes).sum::<f64>() > LEAST_OUTCOMES
            && self.ratio() < Some(FAILING_RATIO)
    }

    /// Brings [`Self::shortfall`] up to date.
    pub(super) fn judge(&mut self, now: Instant) {
        let worst = self.lost.iter().max_by(|one, other| one.1.work.total_cmp(&other.1.work));
        // A pool that refuses each share and hangs up loses more by that than by the refusals.
        let first = self
            .lost
            .iter()
            .find(|(_, lost)| lost.work > self.accepted.work && lost.outcomes > 1.0);
        let worst = first.or(worst);
        if self.accepted.outcomes > LEAST_OUTCOMES && self.ratio() > Some(RECOVERED_RATIO) {
            self.shortfall = None;
        } else if let Some(((&loss, _), accepted_ratio)) = worst.zip(self.ratio())
            && self.is_failing()
        {
            let since = self.shortfall.map_or(now, |earlier| earlier.since);
            let until = self.last_loss.unwrap_or(now);
            self.shortfall = Some(Shortfall { since, until, accepted_ratio, loss });
        }
    }

    pub(super) fn shortfall(&self) -> Option<Shortfall<L>> {
        self.shortfall
    }

    /// Empties the average, so that only new work counts. The verdict stands until that changes it.
    pub(super) fn start_afresh(&mut self) {
        (self.accepted, self.lost) = Default::default();
    }

    /// Drops a shortfall whose last loss is this old.
    pub(super) fn forgive_after(&mut self, time: Duration, now: Instant) {
        if self.shortfall.is_some() && self.last_loss.is_some_and(|at| now - at >= time) {
            *self = Self::default();
        }
    }
}

/// Says how many units of work a share is, from what the devices have lately found.
#[derive(Debug, Default)]
pub(super) struct WorkMeter {
    /// The hashes that the hits of about the last [`UNIT_TIME`] stand for, as of the latest.
    recent_hashes: f64,
    /// When that came, and its own hashes.
    latest: Option<(Instant, f64)>,
}

impl WorkMeter {
    pub(super) fn note_hit(&mut self, hashes: f64, now: Instant) {
        let gap = self.latest.replace((now, hashes)).map_or(Duration::ZERO, |(at, _)| now - at);
        self.recent_hashes = self.recent_hashes / gap.div_duration_f64(UNIT_TIME).exp() + hashes;
    }

    /// Without `hashes`, the share is taken to be like the latest.
    pub(super) fn units(&self, hashes: Option<f64>) -> f64 {
        let hashes = hashes.or(self.latest.map(|(_, hashes)| hashes));
        hashes.map_or(1.0, |hashes| (hashes / self.recent_hashes).min(1.0))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each `a` is an accepted unit of work, and any other letter one that was lost in that way.
    fn after(outcomes: &str) -> Acceptance<char> {
        let (mut acceptance, now) = (Acceptance::default(), Instant::now());
        for letter in outcomes.chars() {
            acceptance.note(if letter == 'a' { Ok(()) } else { Err(letter) }, 1.0, now);
            acceptance.judge(now);
        }
        acceptance
    }

    fn loss_after(outcomes: &str) -> Option<char> {
        after(outcomes).shortfall().map(|shortfall| shortfall.loss)
    }

    #[test]
    fn it_fails_after_five_losses_at_the_start_or_seven_later_and_names_the_commonest() {
        let good = "a".repeat(1000);
        assert_eq!(["rrrr", "rrrrs"].map(loss_after), [None, Some('r')]);
        assert_eq!(loss_after(&format!("{good}ssssur")), None);
        assert_eq!(loss_after(&format!("{good}sssssur")), Some('s'));
    }

    #[test]
    fn lucky_shares_are_no_recovery() {
        let bad = "rrrra".repeat(100);
        assert_eq!(loss_after(&format!("{bad}aaaaaraa")), Some('r'));
        assert_eq!(loss_after(&format!("{bad}{}", "a".repeat(12))), None);
    }

    #[test]
    fn a_fresh_start_keeps_the_verdict_until_new_work_changes_it() {
        let (mut acceptance, now) = (after(&"r".repeat(100)), Instant::now());
        acceptance.start_afresh();
        for _ in 0..5 {
            assert!(acceptance.shortfall().is_some() && !acceptance.is_failing());
            acceptance.note(Ok(()), 1.0, now);
            acceptance.judge(now);
        }
        assert_eq!(acceptance.shortfall(), None);
    }

    #[test]
    fn a_share_is_a_whole_unit_only_where_shares_are_rare() {
        for (gap_ms, units) in [(60_000, 1.0), (10, 0.005)] {
            let (mut meter, mut now) = (WorkMeter::default(), Instant::now());
            for _ in 0..2000 {
                now += Duration::from_millis(gap_ms);
                meter.note_hit(4e9, now);
            }
            assert!((meter.units(None) / units - 1.0).abs() < 0.01, "{gap_ms}");
        }
    }
}
