//! Configure, subscribe and authorize.

use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::Instant;

use super::{Action, Session};
use crate::net::NetError;
use crate::net::json::Json;
use crate::secret::HIDDEN;
use crate::source::disconnect::Disconnect;
use crate::source::stratum::dialect::{Extranonce, Welcome};
use crate::source::stratum::jobs::VERSION_MASK;
use crate::source::stratum::message::{self, MAX_NAME_BYTES, Refusal, hex_number};
use crate::source::stratum::outbox::OUTAGE_TIMEOUT;
use crate::work::Switch;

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
    /// Without it, every pool takes a job's version as it is.
    pub skip_version_rolling: bool,
    configure_id: Option<u64>,
    /// Of the difficulty suggested before the login.
    suggestion_id: Option<u64>,
    /// Until it is answered.
    extranonce_subscribe_id: Option<u64>,
    suggestion_was_taken: bool,
    /// Why this connection's subscription was refused, when it last named the agent.
    refusal: Option<String>,
}

impl Session {
    pub(super) fn begin_login(&mut self, now: Instant) {
        let wanted = self.pool.protocol.version_rolling
            && self.features.rolls_header
            && !self.history.skip_version_rolling;
        (self.history.suggestion_id, self.history.suggestion_was_taken) = (None, false);
        self.history.refusal = None;
        // Some pools never answer this, so nothing waits for it.
        self.history.configure_id = (wanted && !self.history.skip_extensions).then(|| {
            let options = json!({
                "version-rolling.mask": format!("{VERSION_MASK:08x}"),
                "version-rolling.min-bit-count": 2,
            });
            self.request(("mining.configure", json!([["version-rolling"], options])))
        });
        if self.history.lost_at.is_none_or(|lost| now - lost > OUTAGE_TIMEOUT) {
            self.history.session_id = None;
        }
        if self.features.subscribes { self.subscribe(2, now) } else { self.authorize(now) }
    }

    fn subscribe(&mut self, most_params: usize, now: Instant) {
        let known = [self.pool.protocol.user_agent.as_str().into()]
            .into_iter()
            .chain(self.history.session_id.clone());
        let params: Vec<Value> = known.take(most_params).collect();
        let count = params.len();
        let id = self.request(("mining.subscribe", params.into()));
        self.connection.login = LoginStep::Subscribing { id, since: now, params: count };
    }

    /// Takes any reply that is not to a share. Most need nothing done.
    pub(super) fn take_login_reply(
        &mut self,
        reply_id: u64,
        result: Result<Json, Refusal>,
        now: Instant,
    ) -> Result<(), Disconnect> {
        self.history.extranonce_subscribe_id.take_if(|id| *id == reply_id);
        match (self.connection.login, result) {
            (_, Ok(result)) if self.history.configure_id == Some(reply_id) => {
                let [agreed, mask] = result.members(["version-rolling", "version-rolling.mask"]);
                if let Some(mask) = hex_number(mask).filter(|_| agreed.raw() == "true") {
                    self.set_version_mask(mask, now);
                }
            }
            (_, Ok(_)) if self.history.suggestion_id == Some(reply_id) => {
                self.history.suggestion_was_taken = true;
            }
            (LoginStep::Subscribing { id, params, .. }, result) if id == reply_id => match result {
                Ok(result) => self.subscribed(result, now)?,
                Err(refusal) if params > 0 => {
                    self.history.refusal = Some(self.pool.quote(&refusal.reason()));
                    self.subscribe(params - 1, now);
                }
                Err(_) => {
                    return Err(Disconnect::SubscriptionRefused(
                        self.history.refusal.take().unwrap_or_default(),
                    ));
                }
            },
            (LoginStep::Authorizing { id, .. }, result) if id == reply_id => {
                let welcome =
                    result.and_then(|result| self.pool.protocol.dialect.read_login(result));
                let refused = |why: Refusal| match self.pool.quote(&why.reason()) {
                    why if self.features.subscribes => Disconnect::LoginRefused(why),
                    why => Disconnect::LoginOrAgentRefused(why),
                };
                self.authorized(welcome.map_err(refused)?, now)?;
            }
            _ => {}
        }
        Ok(())
    }

    fn subscribed(&mut self, result: Json, now: Instant) -> Result<(), Disconnect> {
        self.connection.extranonce = Some(self.pool.protocol.dialect.read_subscription(result)?);
        self.history.session_id = session_id(result);
        let name = self.history.session_id.as_ref().and_then(Value::as_str).unwrap_or_default();
        self.connection.share_rate = self.pool.protocol.dialect.share_rate(name);
        // yiimp needs it now, as it announces its difficulty only at the login, and with a
        // decimal point, or it reads the number as next to nothing.
        let suggestion =
            self.pool.protocol.suggest_difficulty.filter(|_| !self.history.skip_extensions);
        self.history.suggestion_id = suggestion
            .map(|difficulty| self.request(("mining.suggest_difficulty", json!([difficulty]))));
        self.authorize(now);
        self.take_early_jobs(now)
    }

    fn take_early_jobs(&mut self, now: Instant) -> Result<(), Disconnect> {
        for (params, target) in std::mem::take(&mut self.connection.unparsed) {
            self.take_job(Json::parse(&params).expect("it was JSON when it came"), target, now)?;
        }
        Ok(())
    }

    fn authorize(&mut self, now: Instant) {
        let id = self.next_id();
        let (login, protocol) = (&self.pool.login, &self.pool.protocol);
        let line = |password| {
            let call = protocol.dialect.login_call(&login.user, password, &protocol.user_agent);
            message::request(id, call, self.features.names_json_rpc)
        };
        self.actions
            .push(Action::SendSecret { line: line(login.password.expose()), shown: line(HIDDEN) });
        self.connection.login = LoginStep::Authorizing { id, since: now };
    }

    fn authorized(&mut self, welcome: Welcome, now: Instant) -> Result<(), Disconnect> {
        self.connection.login = LoginStep::Done { since: now };
        self.connection.token = welcome.token;
        self.connection.keepalive = welcome.keepalive.map(|call| (call, now));
        self.connection.extranonce.get_or_insert_with(Extranonce::default);
        self.take_early_jobs(now)?;
        for job in std::mem::take(&mut self.connection.unoffered).iter() {
            self.offer(job.clone(), Switch::Append, now);
        }
        let wanted = self.pool.protocol.extranonce_subscribe && self.features.session_difficulty;
        self.history.extranonce_subscribe_id = (wanted && !self.history.skip_extensions)
            .then(|| self.request(("mining.extranonce.subscribe", json!([]))));
        let went_unheard =
            self.history.suggestion_id.is_some() && !self.history.suggestion_was_taken;
        if let Some(difficulty) = self.pool.protocol.suggest_difficulty.filter(|_| went_unheard) {
            // ckpool hears it only now, and only as an integer, which `512.0` is not.
            let whole = difficulty as u64;
            let params =
                if whole as f64 == difficulty { json!([whole]) } else { json!([difficulty]) };
            self.request(("mining.suggest_difficulty", params));
        }
        let target = self.connection.target;
        welcome.first_job.map_or(Ok(()), |params| self.take_job(params, target, now))
    }

    /// Names the step of the login, if any, at which the connection was cut.
    pub(in crate::source::stratum) fn explain(&self, error: NetError) -> Disconnect {
        match self.connection.login {
            _ if !matches!(error, NetError::Closed | NetError::Lost(_)) => error.into(),
            LoginStep::Subscribing { .. } => match self.history.refusal.clone() {
                Some(why) => Disconnect::SubscriptionRefused(why),
                None => Disconnect::HungUpOnSubscription(error),
            },
            LoginStep::Authorizing { .. } => Disconnect::HungUpOnLogin(error),
            LoginStep::Offline | LoginStep::Done { .. } => error.into(),
        }
    }

    /// Remembers, as a connection ends, what the next login should do differently.
    pub(super) fn note_ending(&mut self, now: Instant) {
        let history = &mut self.history;
        history.skip_extensions = match self.connection.login {
            LoginStep::Offline => return,
            _ if self.connection.leaving.is_some() => history.skip_extensions,
            LoginStep::Subscribing { .. } => history.configure_id.is_some(),
            LoginStep::Authorizing { .. } => {
                history.suggestion_id.is_some() && !history.suggestion_was_taken
            }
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
fn session_id(subscription: Json) -> Option<Value> {
    let [list] = subscription.items();
    let mut pairs = list.items::<4>().into_iter().chain([list]).map(Json::items);
    pairs.find(|[method, _]| method.raw() == "\"mining.notify\"")?[1].name(MAX_NAME_BYTES)
}
