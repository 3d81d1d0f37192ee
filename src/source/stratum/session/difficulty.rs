//! What a new difficulty does to the jobs that have already come.
//!
//! Pools differ, and do not say how. Some credit a job's shares at the difficulty that it came with,
//! so holding the easier ones back loses pay. Others refuse them, and ban a miner that goes on.
//! Under the `auto` policy, one such share finds out which kind of pool this is.

use tokio::time::Instant;
use tracing::info;

use super::Session;
use crate::net::json::Json;
use crate::source::status::Outcome;
use crate::source::stratum::jobs::Share;
use crate::source::stratum::outbox::Sent;
use crate::source::stratum::settings::DifficultyPolicy;
use crate::work::{Switch, Target};

/// How the pool has answered shares that meet their job's difficulty, but not a newer one.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Leniency {
    #[default]
    Untried,
    Lenient,
    Strict,
}

impl Session {
    pub(super) fn set_target(&mut self, target: Option<Target>, as_sent: Json, now: Instant) {
        let Some(target) = target else {
            return self.remark("set a difficulty that is ignored", as_sent.raw(), now);
        };
        self.connection.target = target;
        let is_first = !std::mem::replace(&mut self.connection.target_was_set, true);
        let policy = match self.pool.protocol.difficulty_policy {
            // Jobs that came before any difficulty had only a guess.
            DifficultyPolicy::Auto if is_first => DifficultyPolicy::Immediate,
            DifficultyPolicy::Auto if self.leniency == Leniency::Strict => {
                DifficultyPolicy::Stricter
            }
            other => other,
        };
        self.retarget(policy, now);
    }

    fn retarget(&mut self, policy: DifficultyPolicy, now: Instant) {
        let new = self.connection.target;
        for (_, target) in &mut self.connection.unparsed {
            *target = policy.applied(*target, new);
        }
        if let Some(job) = self.jobs.retarget(policy, new) {
            self.offer(job, Switch::Replace, now);
        }
    }

    /// Whether the share misses the latest difficulty, so that only a lenient pool takes it.
    pub(super) fn needs_leniency(&self, share: &Share) -> bool {
        self.features.session_difficulty && !share.meets(self.connection.target)
    }

    /// While one share finds out whether the pool is lenient, no others risk a refusal.
    pub(super) fn is_trying_leniency(&self) -> bool {
        self.pool.protocol.difficulty_policy == DifficultyPolicy::Auto
            && self.leniency == Leniency::Untried
            && self.outbox.awaits_leniency()
    }

    pub(super) fn learn_leniency(&mut self, sent: &Sent, outcome: &Outcome, now: Instant) {
        let is_auto = self.pool.protocol.difficulty_policy == DifficultyPolicy::Auto;
        match outcome {
            _ if !is_auto || !sent.needs_leniency || self.leniency == Leniency::Strict => {}
            Outcome::Accepted => self.leniency = Leniency::Lenient,
            Outcome::Rejected(_) => {
                info!(
                    "{} enforces a new difficulty at once; running jobs now follow it",
                    self.pool
                );
                self.leniency = Leniency::Strict;
                self.retarget(DifficultyPolicy::Stricter, now);
            }
            _ => {}
        }
    }

    /// For the log line of a rejected share.
    pub(super) fn difficulty_hint(&self, sent: &Sent) -> &'static str {
        match self.pool.protocol.difficulty_policy {
            DifficultyPolicy::NextJob if sent.needs_leniency => {
                "; if it enforces a new difficulty at once, set difficulty_policy = \"auto\""
            }
            _ => "",
        }
    }
}
