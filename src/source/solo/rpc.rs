//! JSON-RPC calls to a node. Each has a connection of its own, since older nodes give one of their
//! few threads to every connection that is kept open.

use std::error::Error;
use std::fmt::Display;
use std::pin::pin;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::{Body, Frame, Incoming};
use hyper::header::{AUTHORIZATION, CONNECTION, CONTENT_LENGTH, CONTENT_TYPE, HOST, USER_AGENT};
use hyper::{Request, StatusCode};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use tokio::sync::{Notify, watch};
use tokio::task::spawn_blocking;
use tokio::time::{timeout, timeout_at};

use super::block::{Block, Hash256, MAX_TEMPLATE_BYTES, PIECE_BYTES, Template, to_hex};
use super::budget::{Budget, Room};
use super::interface::{self, Interface};
use super::json::{self, Fields, MAX_VALUE_BYTES};
use super::payout::Payee;
use super::settings::NodeSettings;
use crate::clock::RunningClock;
use crate::input::read_text;
use crate::net::Dialler;
use crate::secret::Password;
use crate::source::disconnect::Disconnect;
use crate::source::link::Link;
use crate::source::status::UpstreamState;
use crate::state::in_turn;

/// A node that is this slow to name its tip is asked for a template, which settles if it is down.
const TIP_PATIENCE: Duration = Duration::from_secs(5);
const COOKIE_PATIENCE: Duration = Duration::from_secs(5);
/// Bitcoin Core takes no longer head of a request.
const MAX_COOKIE_BYTES: usize = 8 << 10;
/// Room for our own words around the node's.
const MAX_QUOTED_CHARS: usize = 300;
/// As much of a block as `-P` has room for.
const SHOWN_BLOCK_BYTES: usize = 2048;

pub(super) fn failed(error: impl ToString) -> Disconnect {
    Disconnect::Unusable(error.to_string())
}

/// hyper's own text leaves out the cause.
fn broken(error: hyper::Error) -> Disconnect {
    failed(format_args!("the connection failed: {}", error.source().unwrap_or(&error)))
}

struct Call<'a> {
    method: &'a str,
    /// The request, in which a block's hex goes between the two texts.
    body: (String, Option<&'a Block>, &'static str),
    patience: Duration,
    max_reply_bytes: usize,
    /// Its reply is waiting for room, which is not the node's fault.
    is_held_up: AtomicBool,
}

struct Reply {
    status: StatusCode,
    body: Vec<u8>,
    /// Absent for a short one.
    room: Option<Room>,
}

impl Reply {
    fn result(&self) -> Result<&RawValue, Disconnect> {
        read_reply(self.status, &self.body)
    }

    /// The result, in the memory that the body had.
    fn take_result(&mut self) -> Result<String, Disconnect> {
        let span = json::span_of(self.result()?.get(), &self.body);
        self.body.truncate(span.end);
        self.body.drain(..span.start);
        String::from_utf8(std::mem::take(&mut self.body)).map_err(failed)
    }
}

/// A node, and what its feed and its courier both know of it.
pub(super) struct Node {
    pub settings: NodeSettings,
    /// Its address without secrets, as a label has it.
    pub name: String,
    pub link: Link,
    pub interface: &'static dyn Interface,
    /// The parent in its latest template. `None` while it gives none.
    pub tip: watch::Sender<Option<Hash256>>,
    /// Told when it has taken a block.
    pub tip_moved: Notify,
    dialler: Dialler,
    budget: Budget,
    /// Kept until it is refused, so that a stalled disk cannot hold up a call.
    cookie: Mutex<Option<Password>>,
    /// What the coinbase address stands for, once that is settled.
    address_script: Mutex<Option<Vec<u8>>>,
}

impl Node {
    pub(super) fn new(
        settings: NodeSettings,
        link: Link,
        dialler: Dialler,
        budget: Budget,
    ) -> Self {
        let interface = interface::fitting(&settings.algorithm).expect("the settings are checked");
        let (tip, tip_moved, cookie, address_script) = Default::default();
        let name = settings.to_string();
        Self {
            settings,
            name,
            link,
            interface,
            tip,
            tip_moved,
            dialler,
            budget,
            cookie,
            address_script,
        }
    }

    pub(super) fn state(&self) -> UpstreamState {
        self.link.scoreboard.status.lock().state
    }

    pub(super) fn is_mined(&self) -> bool {
        self.state() == UpstreamState::Mining
    }

    /// With the room that its reply took, which has to cover it until it is mined, kept or let go.
    pub(super) async fn template(&self) -> Result<(Template, Option<Room>), Disconnect> {
        let (interface, mut settings) = (self.interface, self.settings.protocol.clone());
        let (method, parameters) = interface.template_call(&settings, None);
        let call = Call { max_reply_bytes: MAX_TEMPLATE_BYTES, ..self.plain(method, parameters) };
        let mut reply = self.exchange(&call).await?;
        // A node that gives no template has its own reason, which matters more.
        if let Some(address) =
            settings.coinbase_address.as_ref().filter(|_| reply.status.is_success())
        {
            settings.coinbase_script = Some(self.script_for(address).await?);
        }
        let read = move || {
            let template = interface.read_template(&settings, reply.take_result()?);
            let unusable = |why| failed(format!("the node's template cannot be used: {why}"));
            Ok((template.map_err(unusable)?, reply.room))
        };
        spawn_blocking(read).await.map_err(failed)?.map_err(|error| with_hint(self.quoted(error)))
    }

    async fn script_for(&self, address: &str) -> Result<Vec<u8>, Disconnect> {
        if let Some(script) = self.address_script.lock().clone() {
            return Ok(script);
        }
        let (script, is_settled) = Payee::parse(address).map_err(failed)?.script(self).await?;
        *self.address_script.lock() = is_settled.then(|| script.clone());
        Ok(script)
    }

    /// Returns when the node has news, or the call has failed. The template that it answers with
    /// is left unread, so that there are never two on their way.
    pub(super) async fn long_poll(&self, id: String) {
        let (method, parameters) = self.interface.template_call(&self.settings.protocol, Some(&id));
        drop(
            self.exchange(&Call { patience: Duration::MAX, ..self.plain(method, parameters) })
                .await,
        );
    }

    pub(super) async fn best_block(&self) -> Result<Hash256, Disconnect> {
        let call = self.plain("getbestblockhash", json!([]));
        self.typed(&Call { patience: call.patience.min(TIP_PATIENCE), ..call }).await
    }

    /// For a call whose answer is short.
    pub(super) async fn ask<T: DeserializeOwned>(
        &self,
        method: &str,
        parameters: Value,
    ) -> Result<T, Disconnect> {
        self.typed(&self.plain(method, parameters)).await
    }

    /// Returns the call's result.
    pub(super) async fn send(&self, block: &Block) -> Result<Box<RawValue>, Disconnect> {
        let method = self.interface.submit_method();
        let body = (format!(r#"{{"id":0,"method":"{method}","params":[""#), Some(block), r#""]}"#);
        self.raw(&Call { body, ..self.plain(method, Value::Null) }).await
    }

    /// The node's words, fit to be shown.
    pub(super) fn quote(&self, text: &str) -> String {
        self.settings.secrets().quote(text, MAX_QUOTED_CHARS)
    }

    fn quoted(&self, error: Disconnect) -> Disconnect {
        match error {
            Disconnect::Unusable(text) => Disconnect::Unusable(self.quote(&text)),
            Disconnect::CallRefused { code, message } => {
                Disconnect::CallRefused { code, message: self.quote(&message) }
            }
            ours => ours,
        }
    }

    fn plain<'a>(&self, method: &'a str, parameters: impl Display) -> Call<'a> {
        let request = format!(r#"{{"id":0,"method":"{method}","params":{parameters}}}"#);
        let patience = self.settings.endpoint.reply_timeout;
        let (body, is_held_up) = ((request, None, ""), false.into());
        Call { method, body, patience, max_reply_bytes: MAX_VALUE_BYTES, is_held_up }
    }

    async fn typed<T: DeserializeOwned>(&self, call: &Call<'_>) -> Result<T, Disconnect> {
        let unreadable = || failed(format!("the node's answer to {} cannot be read", call.method));
        json::parse(&self.raw(call).await?).ok_or_else(unreadable)
    }

    async fn raw(&self, call: &Call<'_>) -> Result<Box<RawValue>, Disconnect> {
        let reply = self.exchange(call).await?;
        reply.result().map(RawValue::to_owned).map_err(|error| self.quoted(error))
    }

    async fn exchange(&self, call: &Call<'_>) -> Result<Reply, Disconnect> {
        let login = self.login().await?;
        let reply = self.post_in_time(call, &login).await?;
        // A node writes a new cookie at each start.
        if reply.status == StatusCode::UNAUTHORIZED && self.cookie.lock().take().is_some() {
            let renewed = self.login().await?;
            if renewed != login {
                return self.post_in_time(call, &renewed).await;
            }
        }
        Ok(reply)
    }

    /// `user:password`
    async fn login(&self) -> Result<Password, Disconnect> {
        let Some(path) = self.settings.protocol.cookie_file.clone() else {
            let login = &self.settings.login;
            return Ok(Password::new(&format!("{}:{}", login.user, login.password.expose())));
        };
        if let Some(cookie) = self.cookie.lock().clone() {
            return Ok(cookie);
        }
        let stalled = format!("reading {} takes over {COOKIE_PATIENCE:?}", path.display());
        let text =
            timeout(COOKIE_PATIENCE, in_turn(&path, read_text)).await.unwrap_or(Err(stalled));
        let text = text.map_err(|why| failed(format!("the cookie file: {why}")))?;
        if text.len() > MAX_COOKIE_BYTES {
            let limit = MAX_COOKIE_BYTES >> 10;
            return Err(failed(format!(
                "{} is over {limit} KiB, so it is no cookie",
                path.display()
            )));
        }
        let cookie = Password::new(text.trim());
        self.settings.hide_cookie(cookie.expose());
        Ok(self.cookie.lock().insert(cookie).clone())
    }

    async fn post_in_time(&self, call: &Call<'_>, login: &Password) -> Result<Reply, Disconnect> {
        let Call { method, body: (before, block, after), patience, .. } = call;
        let shown = block.iter().flat_map(|block| block.own.iter().chain(&block.shared));
        let shown = hex::encode(shown.copied().take(SHOWN_BLOCK_BYTES).collect::<Vec<u8>>());
        self.link.log_wire(&self.settings, '>', &format!("{before}{shown}{after}"));
        let late = || failed(format_args!("no reply to {method} in {patience:?}"));
        let reply = within(call, self.post(call, login)).await.ok_or_else(late)??;
        self.link.log_wire(&self.settings, '<', &start_of(&reply.body));
        Ok(reply)
    }

    async fn post(&self, call: &Call<'_>, login: &Password) -> Result<Reply, Disconnect> {
        let (endpoint, (before, block, after)) = (&self.settings.endpoint, call.body.clone());
        let length = before.len() + 2 * block.map_or(0, Block::len) + after.len();
        // A large block's hex is never in memory whole, nor made on this thread.
        let hex = stream::iter(block.map(Block::pieces).unwrap_or_default())
            .then(|piece| spawn_blocking(move || Bytes::from(to_hex(&piece))));
        let body =
            stream::iter([Ok(before.into())]).chain(hex).chain(stream::iter([Ok(after.into())]));
        let request = Request::post(&endpoint.url.path)
            .header(HOST, endpoint.url.authority())
            .header(AUTHORIZATION, format!("Basic {}", BASE64_STANDARD.encode(login.expose())))
            .header(CONNECTION, "close")
            .header(CONTENT_LENGTH, length)
            .header(CONTENT_TYPE, "application/json")
            .header(USER_AGENT, concat!("hashloom/", env!("CARGO_PKG_VERSION")))
            .body(StreamBody::new(body.map(|piece| piece.map(Frame::data)).boxed()))
            .map_err(failed)?;
        let stream = TokioIo::new((self.dialler)(endpoint.clone()).await?);
        let (mut sender, connection) = hyper::client::conn::http1::Builder::new()
            .max_buf_size(PIECE_BYTES)
            .handshake(stream)
            .await
            .map_err(failed)?;
        let mut exchange = pin!(async {
            let (head, body) = sender.send_request(request).await.map_err(broken)?.into_parts();
            self.receive(call, head.status, body).await
        });
        tokio::select! {
            reply = &mut exchange => reply,
            // The reply, or the error, is waiting in the exchange.
            _ = connection => exchange.await,
        }
    }

    async fn receive(
        &self,
        call: &Call<'_>,
        status: StatusCode,
        mut body: Incoming,
    ) -> Result<Reply, Disconnect> {
        let (limit, announced) = (call.max_reply_bytes, body.size_hint().exact());
        let too_long = || {
            let (size, unit) =
                if limit < 1 << 20 { (limit >> 10, "KiB") } else { (limit >> 20, "MiB") };
            failed(format!("the node's reply is over the limit of {size} {unit}"))
        };
        let most = Some(announced.unwrap_or(limit as u64)).filter(|&most| most <= limit as u64);
        let (most, mut whole, mut room) = (most.ok_or_else(too_long)? as usize, Vec::new(), None);
        while let Some(frame) = body.frame().await {
            let piece = frame.map_err(broken)?.into_data().unwrap_or_default();
            let length = Some(whole.len() + piece.len()).filter(|&length| length <= most);
            let length = length.ok_or_else(too_long)?;
            if length > room.as_ref().map_or(MAX_VALUE_BYTES, Room::num_permits) {
                call.is_held_up.store(true, Ordering::Relaxed);
                let wanted =
                    self.budget.for_reply(length, announced.and(Some(most)), || self.is_mined());
                if room.replace(wanted.await).is_none() {
                    let start = std::mem::replace(&mut whole, Vec::with_capacity(most));
                    whole.extend_from_slice(&start);
                }
                call.is_held_up.store(false, Ordering::Relaxed);
            }
            whole.extend_from_slice(&piece);
        }
        Ok(Reply { status, body: whole, room })
    }
}

/// `None` if `work` outlasts the call's patience. Time in which this process did not run is not the node's fault.
async fn within<T>(call: &Call<'_>, work: impl Future<Output = T>) -> Option<T> {
    let (mut clock, mut work) = (RunningClock::new(), pin!(work));
    let mut deadline = clock.now().checked_add(call.patience);
    while deadline.is_none_or(|deadline| clock.now() < deadline) {
        if let Ok(done) = timeout_at(clock.alarm(deadline), &mut work).await {
            return Some(done);
        }
        let now = clock.now();
        if call.is_held_up.load(Ordering::Relaxed) {
            deadline = now.checked_add(call.patience);
        }
    }
    None
}

/// Bitcoin Core refuses a template in two ways if a rule is not asked for, and both name "rule".
fn with_hint(error: Disconnect) -> Disconnect {
    match error {
        Disconnect::CallRefused { code, mut message } if message.contains(" rule") => {
            message += "; add the rule's name to template_rules in the node's [[pool]] table";
            Disconnect::CallRefused { code, message }
        }
        other => other,
    }
}

/// Far more than is ever shown, so that the cut cannot leave half of a secret in sight.
fn start_of(reply: &[u8]) -> String {
    String::from_utf8_lossy(&reply[..reply.len().min(MAX_VALUE_BYTES)]).trim().to_owned()
}

/// The call's result. Nodes send errors with status 200, 404 or 500, so the body comes first.
pub(super) fn read_reply(status: StatusCode, body: &[u8]) -> Result<&RawValue, Disconnect> {
    #[derive(Deserialize)]
    struct Complaint {
        code: i64,
        message: String,
    }

    if status == StatusCode::UNAUTHORIZED {
        return Err(Disconnect::NodeLoginRefused);
    }
    let text = str::from_utf8(body).map_err(|_| "it is not UTF-8".to_owned());
    let envelope = json::check_brackets(body).and(text).and_then(Fields::read);
    match envelope.and_then(|fields| Ok((fields.optional("error")?, fields.raw("result")))) {
        Ok((Some(Complaint { code, message }), _)) => {
            Err(Disconnect::CallRefused { code, message })
        }
        _ if !status.is_success() => {
            Err(failed(format!("HTTP status {status} {}", start_of(body))))
        }
        // Absent is not null, or any JSON object would pass for the null that accepts a block.
        Ok((None, result)) => result.ok_or_else(|| failed("the reply has no result")),
        Err(why) => Err(failed(format!("the node's reply cannot be read: {why}"))),
    }
}
