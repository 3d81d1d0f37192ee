//! Configure, subscribe and authorize.

use std::time::Duration;

use secrecy::ExposeSecret;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::{Action, Session};
use crate::source::settings::Dialect;
use crate::source::stratum::message::{self, Refusal, hex_number, is_name};
use crate::source::stratum::notice::Extranonce;
use crate::source::stratum::outbox::OUTAGE_PATIENCE;
use crate::source::upstream::{HIDDEN, quote};
use crate::work::Catalog;

pub(super) const AGENT: &str = concat!("hashloom/", env!("CARGO_PKG_VERSION"));
/// The bits that BIP 320 leaves to miners.
pub(super) const VERSION_MASK: u32 = 0x1fff_e000;
/// A pool that hangs up this soon after the login may have choked on an extension.
const SUSPICIOUSLY_SOON: Duration = Duration::from_secs(1);

/// `since` is when the step began.
#[derive(Clone, Copy)]
pub(super) enum Login {
    Offline,
    /// `params` counts those of agent and session id that were sent.
    Subscribing {
        id: u64,
        since: Instant,
        params: usize,
    },
    Authorizing {
        id: u64,
        since: Instant,
    },
    Done {
        since: Instant,
    },
}

/// What one login leaves for the next.
#[derive(Default)]
pub(super) struct Recollection {
    /// Offering it may restore the session.
    session_id: Option<Value>,
    /// When the last session that had work ended.
    lost_at: Option<Instant>,
    /// Leave out the optional requests, since some pools hang up on them.
    plain: bool,
    configure_id: Option<u64>,
    /// Until it is answered.
    extranonce_subscribe_id: Option<u64>,
}

impl Session {
    pub(super) fn begin_login(&mut self, now: Instant) {
        let wanted = self.pool.version_rolling && self.pool.dialect == Dialect::Bitcoin;
        // Some pools never answer this, so nothing waits for it.
        self.recollection.configure_id = (wanted && !self.recollection.plain).then(|| {
            let options = json!({
                "version-rolling.mask": format!("{VERSION_MASK:08x}"),
                "version-rolling.min-bit-count": 2,
            });
            self.request("mining.configure", json!([["version-rolling"], options]))
        });
        if self.recollection.lost_at.is_none_or(|lost| now - lost > OUTAGE_PATIENCE) {
            self.recollection.session_id = None;
        }
        self.subscribe(2, now);
    }

    fn subscribe(&mut self, most_params: usize, now: Instant) {
        let known = [AGENT.into()].into_iter().chain(self.recollection.session_id.clone());
        let params: Vec<Value> = known.take(most_params).collect();
        let count = params.len();
        let id = self.request("mining.subscribe", params.into());
        self.connection.login = Login::Subscribing { id, since: now, params: count };
    }

    /// Takes any reply that is not to a share. Most need nothing done.
    pub(super) fn take_login_reply(
        &mut self,
        reply_id: u64,
        result: Result<Value, Refusal>,
        catalog: &Catalog,
        now: Instant,
    ) -> Result<(), String> {
        self.recollection.extranonce_subscribe_id.take_if(|id| *id == reply_id);
        match (self.connection.login, result) {
            (_, Ok(result)) if self.recollection.configure_id == Some(reply_id) => {
                let mask = hex_number(&result["version-rolling.mask"]);
                if let Some(mask) = mask.filter(|_| result["version-rolling"] == true) {
                    self.set_version_mask(mask, now);
                }
            }
            (Login::Subscribing { id, params, .. }, result) if id == reply_id => match result {
                Ok(result) => self.subscribed(&result, catalog, now)?,
                Err(_) if params > 0 => self.subscribe(params - 1, now),
                Err(refusal) => {
                    let reason = quote(&self.pool, &refusal.reason());
                    return Err(format!("it refused the subscription: {reason}"));
                }
            },
            (Login::Authorizing { id, .. }, result) if id == reply_id => {
                message::approval(result).map_err(|refusal| {
                    let reason = quote(&self.pool, &refusal.reason());
                    format!("it refused the login ({reason}); check the user and password")
                })?;
                self.authorized(now);
            }
            _ => {}
        }
        Ok(())
    }

    fn subscribed(
        &mut self,
        result: &Value,
        catalog: &Catalog,
        now: Instant,
    ) -> Result<(), String> {
        let extranonce = match (self.pool.dialect, result.as_array().map(Vec::as_slice)) {
            (Dialect::Template, _) => Extranonce::default(),
            (_, Some([_subscriptions, rest @ ..])) if !rest.is_empty() => Extranonce::parse(rest)
                .map_err(|problem| {
                format!("its reply to the subscription is malformed: {problem}")
            })?,
            _ => {
                return Err("its reply to the subscription has no extranonce; if it sends raw \
                            headers, use the template dialect"
                    .into());
            }
        };
        self.connection.extranonce = Some(extranonce);
        self.recollection.session_id = session_id(&result[0]);
        let id = self.next_id();
        let line = |password: &str| {
            message::request(id, "mining.authorize", json!([self.pool.user, password]))
        };
        let (line, shown) = (line(self.pool.password.0.expose_secret()), line(HIDDEN));
        self.actions.push(Action::SendSecret { line, shown });
        self.connection.login = Login::Authorizing { id, since: now };
        for (params, target) in std::mem::take(&mut self.connection.unparsed) {
            self.take_job(params, target, catalog, now)?;
        }
        Ok(())
    }

    fn authorized(&mut self, now: Instant) {
        self.connection.login = Login::Done { since: now };
        for (job, switch) in std::mem::take(&mut self.connection.unoffered) {
            self.offer(job, switch, now);
        }
        let wanted = self.pool.extranonce_subscribe && self.pool.dialect != Dialect::Template;
        self.recollection.extranonce_subscribe_id = (wanted && !self.recollection.plain)
            .then(|| self.request("mining.extranonce.subscribe", json!([])));
        if let Some(difficulty) = self.pool.suggest_difficulty {
            // ckpool takes only integers, and `512.0` is not one to it.
            let whole = difficulty as u64;
            let params =
                if whole as f64 == difficulty { json!([whole]) } else { json!([difficulty]) };
            self.request("mining.suggest_difficulty", params);
        }
    }

    pub(super) fn recollect_ending(&mut self, now: Instant) {
        let recollection = &mut self.recollection;
        recollection.plain = match self.connection.login {
            Login::Offline => return,
            _ if self.connection.leaving.is_some() => recollection.plain,
            Login::Subscribing { .. } => recollection.configure_id.is_some(),
            Login::Authorizing { .. } => false,
            Login::Done { since } => {
                recollection.extranonce_subscribe_id.is_some() && now - since < SUSPICIOUSLY_SOON
            }
        };
        if self.connection.alive_since.is_some() {
            recollection.lost_at = Some(now);
        }
    }
}

/// The id paired with `mining.notify`, in a list of pairs or in a lone one.
fn session_id(subscriptions: &Value) -> Option<Value> {
    let mut pairs = subscriptions.as_array()?.iter().chain([subscriptions]);
    pairs.find(|pair| pair[0] == "mining.notify").map(|pair| pair[1].clone()).filter(is_name)
}
