//! The pool's notifications and requests.

use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;
use tokio::time::Instant;
use tracing::info;

use super::login::{AGENT, LoginStep, VERSION_MASK};
use super::{Action, Session};
use crate::source::disconnect::Disconnect;
use crate::source::stratum::dialect::{self, Extranonce, JobContext};
use crate::source::stratum::message::{self, MAX_NAME_BYTES, hex_number, is_name};
use crate::source::stratum::route::Redirect;
use crate::work::{Job, Switch, Target};

/// Of the jobs that come before the login is through, the latest this many are kept.
const MAX_EARLY_JOBS: usize = 4;
/// How long a redirect waits for the replies to shares.
const LEAVING_PATIENCE: Duration = Duration::from_secs(1);

fn keep_latest<T>(early: &mut Vec<T>, job: T) {
    if early.len() == MAX_EARLY_JOBS {
        early.remove(0);
    }
    early.push(job);
}

impl Session {
    pub(super) fn take_call(
        &mut self,
        id: Option<Value>,
        method: &str,
        params: Vec<Value>,
        now: Instant,
    ) -> Result<(), Disconnect> {
        let first = params.first().unwrap_or(&Value::Null);
        match method {
            _ if method == self.features.job_method => {
                self.take_job(params, self.connection.target, now)?;
            }
            "mining.set_difficulty" | "mining.set_target" | "mining.set_extranonce"
                if !self.features.session_terms => {}
            "mining.set_difficulty" => {
                let difficulty = first.as_f64().or_else(|| first.as_str()?.parse().ok());
                let scaled = difficulty
                    .map(|difficulty| difficulty / self.pool.protocol.difficulty_multiplier);
                self.set_target(scaled.and_then(Target::from_difficulty), first, now);
            }
            "mining.set_target" => {
                self.set_target(first.as_str().and_then(Target::from_hex), first, now)
            }
            "mining.set_extranonce" => {
                let malformed = |why| format!("its mining.set_extranonce is malformed: {why}");
                let new =
                    Extranonce::parse(&params).map_err(malformed).map_err(Disconnect::Unusable)?;
                if let Some(present) = &mut self.connection.extranonce {
                    self.connection.extranonce_changed |= *present != new;
                    *present = new;
                }
            }
            "mining.set_version_mask" if self.jobs.rolls_version() => {
                self.set_version_mask(hex_number(first).unwrap_or(0), now);
            }
            "mining.set_version_mask" => {}
            "client.reconnect" => match Redirect::parse(&params, &self.pool) {
                Ok(redirect) => {
                    self.connection.leaving.get_or_insert((redirect, now + LEAVING_PATIENCE));
                }
                Err(problem) => {
                    let what = format!("sent a redirect that is refused, as {problem}");
                    self.remark(&what, &Value::from(params).to_string(), now);
                }
            },
            "client.show_message" => {
                if self.throttles.remarks.allows(now) {
                    let text = self.pool.quote(first.as_str().unwrap_or_default());
                    info!("{} says: {text}", self.pool);
                }
                self.answer(id, true.into());
            }
            "client.get_version" => self.answer(id, AGENT.into()),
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
        params: Vec<Value>,
        target: Target,
        now: Instant,
    ) -> Result<(), Disconnect> {
        let connection = &mut self.connection;
        connection.last_job = now;
        let Some(extranonce) = &connection.extranonce else {
            keep_latest(&mut connection.unparsed, (params, target));
            return Ok(());
        };
        let (algorithm, coinbase_hash) = (&self.pool.algorithm, self.pool.protocol.coinbase_hash);
        let catalog = self.catalog.borrow();
        let context = JobContext { algorithm, coinbase_hash, extranonce, catalog: &catalog };
        // A bad job ends the connection, as the one before may be void by now.
        let mut job = self.pool.protocol.dialect.read_job(&params, &context)?;
        drop(catalog);
        if !is_name(&job.name) {
            let problem = format!("its job id is not a string of up to {MAX_NAME_BYTES} bytes");
            return Err(Disconnect::Unusable(problem));
        }
        job.clean |= std::mem::take(&mut connection.extranonce_changed);
        let (job, switch) = self.jobs.add(job, target, now);
        self.offer(job, switch, now);
        Ok(())
    }

    pub(super) fn offer(&mut self, job: Arc<Job>, switch: Switch, now: Instant) {
        let connection = &mut self.connection;
        if !matches!(connection.login, LoginStep::Done { .. }) {
            return keep_latest(&mut connection.unoffered, (job, switch));
        }
        // The engine may still be on the last connection's job.
        let switch = if connection.alive_since.is_none() { Switch::Interrupt } else { switch };
        connection.alive_since.get_or_insert(now);
        connection.supply.offered(&job, switch);
        self.actions.push(Action::Offer(job, switch));
    }

    fn set_target(&mut self, target: Option<Target>, as_sent: &Value, now: Instant) {
        let Some(target) = target else {
            return self.remark("set a difficulty that is ignored", &as_sent.to_string(), now);
        };
        self.connection.target = target;
        if let Some(job) = self.jobs.retarget(target, now) {
            self.offer(job, Switch::Replace, now);
        }
    }

    pub(super) fn set_version_mask(&mut self, mask: u32, now: Instant) {
        if let Some(job) = self.jobs.set_version_mask(mask & VERSION_MASK, now) {
            self.offer(job, Switch::Replace, now);
        }
    }
}
