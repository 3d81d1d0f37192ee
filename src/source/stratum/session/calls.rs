//! The pool's notifications and requests.

use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;
use tokio::time::Instant;
use tracing::info;

use super::login::LoginStep;
use super::{Action, Session};
use crate::net::json::Json;
use crate::source::disconnect::Disconnect;
use crate::source::stratum::dialect::{self, Extranonce, JobContext};
use crate::source::stratum::message::{self, hex_number};
use crate::source::stratum::route::Redirect;
use crate::source::throttle::throttled;
use crate::work::{Job, Switch, Target};

/// Of the jobs that come before the extranonce, the latest are kept. Each is a line at most.
const MAX_EARLY_JOBS: usize = 4;
/// How long a redirect waits for the replies to shares.
const LEAVING_TIMEOUT: Duration = Duration::from_secs(1);

impl Session {
    pub(super) fn take_call(
        &mut self,
        id: Option<Value>,
        method: &str,
        params: Json,
        now: Instant,
    ) -> Result<(), Disconnect> {
        if method == self.features.job_method {
            return self.take_job(params, self.connection.target, now);
        }
        let [first, second] = params.items();
        match method {
            "mining.set_difficulty" | "mining.set_target" | "mining.set_extranonce"
                if !self.features.session_difficulty => {}
            "mining.set_difficulty" => {
                let difficulty = first.read::<f64>().or_else(|| first.text()?.parse().ok());
                let scaled = difficulty
                    .map(|difficulty| difficulty / self.pool.protocol.difficulty_multiplier);
                self.set_target(scaled.and_then(Target::from_difficulty), first, now);
            }
            "mining.set_target" => {
                self.set_target(first.text().as_deref().and_then(Target::from_hex), first, now)
            }
            "mining.set_extranonce" => {
                let malformed = |why| format!("its mining.set_extranonce is malformed: {why}");
                let new = Extranonce::parse([first, second])
                    .map_err(malformed)
                    .map_err(Disconnect::Unusable)?;
                if let Some(present) = &mut self.connection.extranonce {
                    self.connection.extranonce_changed |= *present != new;
                    *present = new;
                }
            }
            "mining.set_version_mask" if self.jobs.rolls_version() => {
                self.set_version_mask(hex_number(first).unwrap_or(0), now);
            }
            "mining.set_version_mask" => {}
            "client.reconnect" => match Redirect::parse(params, &self.pool) {
                Ok(redirect) => self.leave(redirect, "redirects us", now),
                Err(problem) => {
                    let what = format!("sent a redirect that is refused, as {problem}");
                    self.remark(&what, params.raw(), now);
                }
            },
            "client.show_message" => {
                let text = self.pool.quote(&first.text().unwrap_or_default());
                throttled!(self.throttles.remarks.allows(now), info, "{} says: {text}", self.pool);
                self.answer(id, true.into());
            }
            "client.get_version" => self.answer(id, self.pool.protocol.user_agent.as_str().into()),
            "mining.ping" => self.answer(id, "pong".into()),
            _ => {
                dialect::check_foreign_method(self.pool.protocol.dialect, method)?;
                self.actions.extend(id.map(message::unknown_method).map(Action::Send));
            }
        }
        Ok(())
    }

    fn answer(&mut self, id: Option<Value>, result: Value) {
        self.actions.extend(id.map(|id| Action::Send(message::answer(id, result))));
    }

    pub(super) fn take_job(
        &mut self,
        params: Json,
        target: Target,
        now: Instant,
    ) -> Result<(), Disconnect> {
        let connection = &mut self.connection;
        connection.last_job = now;
        let Some(extranonce) = &mut connection.extranonce else {
            let early = &mut connection.unparsed;
            if early.len() == MAX_EARLY_JOBS {
                early.pop_front();
            }
            early.push_back((params.raw().to_owned(), target));
            return Ok(());
        };
        if let Some(new) = self.pool.protocol.dialect.extranonce_in_job(params)? {
            *extranonce = new;
        }
        let (algorithm, coinbase_hash) =
            (&self.pool.algorithm, self.pool.protocol.coinbase_hash.clone());
        let catalog = self.catalog.borrow();
        let context = JobContext {
            algorithm,
            coinbase_hash,
            extranonce,
            catalog: &catalog,
            scatter: self.memory.scatter(),
        };
        // A bad job ends the connection, as the one before may be void by now.
        let mut job = self.pool.protocol.dialect.read_job(params, &context)?;
        drop(catalog);
        job.clean |= std::mem::take(&mut connection.extranonce_changed);
        let (job, switch) = self.jobs.add(job, target);
        self.offer(job, switch, now);
        Ok(())
    }

    pub(super) fn offer(&mut self, job: Arc<Job>, switch: Switch, now: Instant) {
        if self.jobs.version_clashes() {
            self.history.skip_version_rolling = true;
            let why =
                "sent a job whose version has bits inside its mask, so version rolling is off";
            return self.leave(Redirect::default(), why, now);
        }
        let connection = &mut self.connection;
        if !matches!(connection.login, LoginStep::Done { .. }) {
            return connection.unoffered.push(job, switch);
        }
        // The engine may still be on the last connection's job.
        let switch = if connection.alive_since.is_none() { Switch::Interrupt } else { switch };
        connection.alive_since.get_or_insert(now);
        connection.supply.offered(&job, switch);
        self.actions.push(Action::Offer(job, switch));
    }

    /// Ends the connection, with no failure, once its shares have been answered.
    fn leave(&mut self, redirect: Redirect, why: &str, now: Instant) {
        if self.connection.leaving.is_none() {
            info!("{} {why}", self.pool);
            self.connection.leaving = Some((redirect, now + LEAVING_TIMEOUT));
        }
    }

    pub(super) fn set_version_mask(&mut self, mask: u32, now: Instant) {
        if let Some(job) = self.jobs.set_version_mask(mask) {
            self.offer(job, Switch::Replace, now);
        }
    }
}
