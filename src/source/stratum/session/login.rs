//! Configure, subscribe and authorize.

use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::Instant;

use super::{Action, Session};
use crate::secret::HIDDEN;
use crate::source::disconnect::Disconnect;
use crate::source::stratum::dialect::{Extranonce, Welcome};
use crate::source::stratum::message::{self, Refusal, hex_number, is_name};
use crate::source::stratum::outbox::OUTAGE_PATIENCE;

pub(super) const AGENT: &str = concat!("hashloom/", env!("CARGO_PKG_VERSION"));
/// The bits that BIP 320 leaves to miners.
pub(super) const VERSION_MASK: u32 = 0x1fff_e000;
/// A pool that hangs up this soon after the login may have choked on an extension.
const SUSPICIOUSLY_SOON: Duration = Duration::from_secs(1);

/// `since` is when the step began.
#[derive(Clone, Copy)]
pub(super) enum LoginStep {
    /// There is no connection.
    Offline,
    /// A refused subscription is tried again with fewer `params` (the agent and the session id).
    Subscribing { id: u64, since: Instant, params: usize },
    /// The user and password have been sent.
    Authorizing { id: u64, since: Instant },
    /// They have been accepted.
    Done { since: Instant },
}

/// What one login leaves for the next.
#[derive(Default)]
pub(super) struct LoginHistory {
    /// Offering it may restore the session.
    session_id: Option<Value>,
    /// When the last session that had work ended.
    lost_at: Option<Instant>,
    /// Leave out the optional requests, since some pools hang up on them.
    skip_extensions: bool,
    configure_id: Option<u64>,
    /// Until it is answered.
    extranonce_subscribe_id: Option<u64>,
}

impl Session {
    pub(super) fn begin_login(&mut self, now: Instant) {
        let wanted = self.pool.protocol.version_rolling && self.features.rolls_header;
        // Some pools never answer this, so nothing waits for it.
        self.history.configure_id = (wanted && !self.history.skip_extensions).then(|| {
            let options = json!({
                "version-rolling.mask": format!("{VERSION_MASK:08x}"),
                "version-rolling.min-bit-count": 2,
            });
            self.request(("mining.configure", json!([["version-rolling"], options])))
        });
        if self.history.lost_at.is_none_or(|lost| now - lost > OUTAGE_PATIENCE) {
            self.history.session_id = None;
        }
        if self.features.subscribes { self.subscribe(2, now) } else { self.authorize(now) }
    }

    fn subscribe(&mut self, most_params: usize, now: Instant) {
        let known = [AGENT.into()].into_iter().chain(self.history.session_id.clone());
        let params: Vec<Value> = known.take(most_params).collect();
        let count = params.len();
        let id = self.request(("mining.subscribe", params.into()));
        self.connection.login = LoginStep::Subscribing { id, since: now, params: count };
    }

    /// Takes any reply that is not to a share. Most need nothing done.
    pub(super) fn take_login_reply(
        &mut self,
        reply_id: u64,
        result: Result<Value, Refusal>,
        now: Instant,
    ) -> Result<(), Disconnect> {
        self.history.extranonce_subscribe_id.take_if(|id| *id == reply_id);
        match (self.connection.login, result) {
            (_, Ok(result)) if self.history.configure_id == Some(reply_id) => {
                let mask = hex_number(&result["version-rolling.mask"]);
                if let Some(mask) = mask.filter(|_| result["version-rolling"] == true) {
                    self.set_version_mask(mask, now);
                }
            }
            (LoginStep::Subscribing { id, params, .. }, result) if id == reply_id => match result {
                Ok(result) => self.subscribed(&result, now)?,
                Err(_) if params > 0 => self.subscribe(params - 1, now),
                Err(refusal) => return Err(Disconnect::SubscriptionRefused(refusal.reason())),
            },
            (LoginStep::Authorizing { id, .. }, result) if id == reply_id => {
                let welcome =
                    result.and_then(|result| self.pool.protocol.dialect.read_login(result));
                let refused =
                    |why: Refusal| Disconnect::LoginRefused(self.pool.quote(&why.reason()));
                self.authorized(welcome.map_err(refused)?, now)?;
            }
            _ => {}
        }
        Ok(())
    }

    fn subscribed(&mut self, result: &Value, now: Instant) -> Result<(), Disconnect> {
        self.connection.extranonce = Some(self.pool.protocol.dialect.read_subscription(result)?);
        self.history.session_id = session_id(&result[0]);
        self.authorize(now);
        for (params, target) in std::mem::take(&mut self.connection.unparsed) {
            self.take_job(params, target, now)?;
        }
        Ok(())
    }

    fn authorize(&mut self, now: Instant) {
        let id = self.next_id();
        let (login, dialect) = (&self.pool.login, self.pool.protocol.dialect);
        let line =
            |password| message::request(id, dialect.login_call(&login.user, password, AGENT));
        self.actions
            .push(Action::SendSecret { line: line(login.password.expose()), shown: line(HIDDEN) });
        self.connection.login = LoginStep::Authorizing { id, since: now };
    }

    fn authorized(&mut self, welcome: Welcome, now: Instant) -> Result<(), Disconnect> {
        self.connection.login = LoginStep::Done { since: now };
        self.connection.token = welcome.token;
        self.connection.extranonce.get_or_insert_with(Extranonce::default);
        for (job, switch) in std::mem::take(&mut self.connection.unoffered) {
            self.offer(job, switch, now);
        }
        let wanted = self.pool.protocol.extranonce_subscribe && self.features.session_terms;
        self.history.extranonce_subscribe_id = (wanted && !self.history.skip_extensions)
            .then(|| self.request(("mining.extranonce.subscribe", json!([]))));
        if let Some(difficulty) = self.pool.protocol.suggest_difficulty {
            // ckpool takes only integers, and `512.0` is not one to it.
            let whole = difficulty as u64;
            let params =
                if whole as f64 == difficulty { json!([whole]) } else { json!([difficulty]) };
            self.request(("mining.suggest_difficulty", params));
        }
        let target = self.connection.target;
        welcome.first_job.map_or(Ok(()), |params| self.take_job(params, target, now))
    }

    /// Remembers, as a connection ends, what the next login should do differently.
    pub(super) fn note_ending(&mut self, now: Instant) {
        let history = &mut self.history;
        history.skip_extensions = match self.connection.login {
            LoginStep::Offline => return,
            _ if self.connection.leaving.is_some() => history.skip_extensions,
            LoginStep::Subscribing { .. } => history.configure_id.is_some(),
            LoginStep::Authorizing { .. } => false,
            LoginStep::Done { since } => {
                history.extranonce_subscribe_id.is_some() && now - since < SUSPICIOUSLY_SOON
            }
        };
        if self.connection.alive_since.is_some() {
            history.lost_at = Some(now);
        }
    }
}

/// The id paired with `mining.notify`, in a list of pairs or in a lone one.
fn session_id(subscriptions: &Value) -> Option<Value> {
    let mut pairs = subscriptions.as_array()?.iter().chain([subscriptions]);
    pairs.find(|pair| pair[0] == "mining.notify").map(|pair| pair[1].clone()).filter(is_name)
}
