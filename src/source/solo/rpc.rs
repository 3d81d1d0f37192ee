//! JSON-RPC calls to a node. Each has a connection of its own, since older nodes give one of their
//! few threads to every connection that is kept open.

use std::convert::Infallible;
use std::error::Error;
use std::iter::once;
use std::pin::pin;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use futures_util::future::select_ok;
use futures_util::{FutureExt, StreamExt, stream};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Frame;
use hyper::header::{AUTHORIZATION, CONNECTION, CONTENT_LENGTH, CONTENT_TYPE, HOST, USER_AGENT};
use hyper::{Request, StatusCode};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use serde_json::value::RawValue;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::block::Block;
use super::error::{NodeError, unusable};
use super::json::Fields;
use super::settings::NodeSettings;
use crate::clock::RunningClock;
use crate::input::read_text;
use crate::net::Dialler;
use crate::runtime::off_thread;
use crate::secret::Password;
use crate::source::link::Link;
use crate::state::with_path;

/// Four times the hex of Bitcoin's largest block.
pub(super) const MAX_REPLY_BYTES: usize = 32 << 20;
/// A block whose call has not moved for this long is sent again, on a second connection.
const STALL_TIMEOUT: Duration = Duration::from_secs(5);
/// A node that answers 503 is asked again for this long. dcrd does so to all but ten clients while
/// it waits for the votes on a new tip.
const BUSY_TIMEOUT: Duration = Duration::from_secs(5);
const BUSY_INTERVAL: Duration = Duration::from_millis(200);
/// Bitcoin Core says this with a 503. Its older releases, and so most forks, say it with a 500,
/// which would pass for a node that lacks the call.
const QUEUE_IS_FULL: &[u8] = b"Work queue depth exceeded";
const COOKIE_TIMEOUT: Duration = Duration::from_secs(5);
/// Bitcoin Core takes no longer head of a request.
const MAX_COOKIE_BYTES: usize = 8 << 10;
/// hyper's buffer. What it has taken of a block counts as sent, so it is small.
const BUFFER_BYTES: usize = 64 << 10;
/// Leaves room for our own words around the node's.
const MAX_QUOTED_CHARS: usize = 300;

/// Told each time that bytes of a call have gone or come.
type Progress = watch::Sender<()>;

struct Call<'a> {
    method: &'a str,
    /// The request, in which a block's hex goes between the two texts.
    body: (String, Option<&'a Block>, &'static str),
    /// The longest that no byte may move.
    timeout: Duration,
}

struct Reply {
    status: StatusCode,
    body: Vec<u8>,
}

pub(super) struct Client {
    pub settings: NodeSettings,
    pub link: Link,
    dialler: Dialler,
    /// Kept until it is refused, so that a stalled disk cannot hold up a call.
    cookie: Mutex<Option<Password>>,
}

impl Client {
    pub(super) fn new(settings: NodeSettings, link: Link, dialler: Dialler) -> Self {
        Self { settings, link, dialler, cookie: Mutex::default() }
    }

    pub(super) async fn ask<T: DeserializeOwned>(
        &self,
        method: &str,
        parameters: Value,
    ) -> Result<T, NodeError> {
        self.ask_within(self.settings.endpoint.reply_timeout, method, parameters).await
    }

    pub(super) async fn ask_within<T: DeserializeOwned>(
        &self,
        timeout: Duration,
        method: &str,
        parameters: Value,
    ) -> Result<T, NodeError> {
        let call = Call { timeout, ..self.call(method, parameters) };
        self.result(&call, &Progress::default()).await
    }

    /// For a long answer, which `read` gets on another thread.
    pub(super) async fn ask_and_read<T: Send + 'static>(
        &self,
        method: &str,
        parameters: Value,
        read: impl FnOnce(&RawValue) -> Result<T, NodeError> + Send + 'static,
    ) -> Result<T, NodeError> {
        let reply = self.exchange(&self.call(method, parameters), &Progress::default()).await?;
        let read = off_thread(move || read_reply(reply.status, &reply.body).and_then(read));
        read.await.map_err(|error| self.quoted(error))
    }

    /// A call that has stalled may only be slow, so it goes on beside the second.
    pub(super) async fn send(&self, method: &str, block: &Block) -> Result<Value, NodeError> {
        let body = (format!(r#"{{"id":0,"method":"{method}","params":[""#), Some(block), r#""]}"#);
        let (call, progress) =
            (Call { body, ..self.call(method, Value::Null) }, Progress::default());
        let mut first = self.result(&call, &progress).boxed();
        tokio::select! {
            result = &mut first => return result,
            () = stalled(&progress, STALL_TIMEOUT) => {}
        }
        let second = async { self.result(&call, &Progress::default()).await };
        select_ok([first, second.boxed()]).await.map(|(result, _slower)| result)
    }

    /// The node's words, fit to be shown.
    pub(super) fn quote(&self, text: &str) -> String {
        self.settings.secrets().quote(text, MAX_QUOTED_CHARS)
    }

    fn quoted(&self, mut error: NodeError) -> NodeError {
        if let NodeError::Status(_, text)
        | NodeError::Refused { message: text, .. }
        | NodeError::Unusable(text) = &mut error
        {
            *text = self.quote(text);
        }
        error
    }

    fn call<'a>(&self, method: &'a str, parameters: Value) -> Call<'a> {
        let request = format!(r#"{{"id":0,"method":"{method}","params":{parameters}}}"#);
        Call { method, body: (request, None, ""), timeout: self.settings.endpoint.reply_timeout }
    }

    async fn result<T: DeserializeOwned>(
        &self,
        call: &Call<'_>,
        progress: &Progress,
    ) -> Result<T, NodeError> {
        let reply = self.exchange(call, progress).await?;
        let result = read_reply(reply.status, &reply.body).map_err(|error| self.quoted(error))?;
        serde_json::from_str(result.get())
            .map_err(|_| unusable(format!("the node's answer to {} cannot be read", call.method)))
    }

    /// Posts the call, and again if the node is busy or has a new cookie.
    async fn exchange(&self, call: &Call<'_>, progress: &Progress) -> Result<Reply, NodeError> {
        let (began, mut login) = (Instant::now(), self.login().await?);
        loop {
            let (Call { method, timeout, .. }, settings) = (call, &self.settings);
            let reply = tokio::select! {
                reply = self.post(call, &login, progress) => reply?,
                () = stalled(progress, *timeout) => {
                    return Err(NodeError::NoReply(format!("no reply to {method} in {timeout:?}")));
                }
            };
            self.link.log_wire(settings, '<', &start_of(&reply.body));
            match reply.status {
                StatusCode::SERVICE_UNAVAILABLE if began.elapsed() < BUSY_TIMEOUT => {
                    sleep(BUSY_INTERVAL).await;
                }
                // A node writes a new cookie at each start.
                StatusCode::UNAUTHORIZED if self.cookie.lock().take().is_some() => {
                    if std::mem::replace(&mut login, self.login().await?) == login {
                        return Ok(reply);
                    }
                }
                _ => return Ok(reply),
            }
        }
    }

    /// `user:password`
    async fn login(&self) -> Result<Password, NodeError> {
        let Some(path) = self.settings.protocol.cookie_file.clone() else {
            let login = &self.settings.login;
            return Ok(Password::new(&format!("{}:{}", login.user, login.password.expose())));
        };
        if let Some(cookie) = self.cookie.lock().clone() {
            return Ok(cookie);
        }
        let (name, limit) = (path.display(), MAX_COOKIE_BYTES >> 10);
        let text = match timeout(COOKIE_TIMEOUT, with_path(&path, read_text)).await {
            Ok(Ok(text)) if text.len() > MAX_COOKIE_BYTES => {
                Err(format!("{name} is over {limit} KiB, so it is no cookie"))
            }
            Ok(read) => read,
            Err(_) => Err(format!("reading {name} takes over {COOKIE_TIMEOUT:?}")),
        };
        let text = text.map_err(|why| NodeError::NoReply(format!("the cookie file: {why}")))?;
        let cookie = Password::new(text.trim());
        self.settings.hide_cookie(cookie.expose());
        Ok(self.cookie.lock().insert(cookie).clone())
    }

    async fn post(
        &self,
        call: &Call<'_>,
        login: &Password,
        progress: &Progress,
    ) -> Result<Reply, NodeError> {
        let (endpoint, (before, block, after)) = (&self.settings.endpoint, call.body.clone());
        let shown = block.and_then(|block| block.hex().next()).unwrap_or_default();
        self.link.log_wire(&self.settings, '>', &format!("{before}{shown}{after}"));
        let length = before.len() + 2 * block.map_or(0, Block::len) + after.len();
        let hex = block.map(Block::hex).into_iter().flatten();
        let sending = progress.clone();
        let body = stream::iter(once(before).chain(hex).chain([after.into()])).map(move |piece| {
            sending.send_replace(());
            Ok::<_, Infallible>(Frame::data(Bytes::from(piece)))
        });
        let request = Request::post(&endpoint.url.path)
            .header(HOST, endpoint.url.authority())
            .header(AUTHORIZATION, format!("Basic {}", BASE64_STANDARD.encode(login.expose())))
            .header(CONNECTION, "close")
            .header(CONTENT_LENGTH, length)
            .header(CONTENT_TYPE, "application/json")
            .header(USER_AGENT, concat!("hashloom/", env!("CARGO_PKG_VERSION")))
            .body(StreamBody::new(body.boxed()))
            .map_err(unusable)?;
        let stream = (self.dialler)(endpoint.clone()).await;
        let stream = stream.map_err(|error| NodeError::NoReply(error.to_string()))?;
        let (mut sender, connection) = hyper::client::conn::http1::Builder::new()
            .max_buf_size(BUFFER_BYTES)
            .handshake(TokioIo::new(stream))
            .await
            .map_err(broken)?;
        let mut reply = pin!(async {
            let mut response = sender.send_request(request).await.map_err(broken)?;
            let mut body = Vec::new();
            while let Some(frame) = response.frame().await {
                progress.send_replace(());
                body.extend_from_slice(&frame.map_err(broken)?.into_data().unwrap_or_default());
                if body.len() > MAX_REPLY_BYTES {
                    let limit = MAX_REPLY_BYTES >> 20;
                    return Err(unusable(format!(
                        "the node's reply is over the limit of {limit} MiB"
                    )));
                }
            }
            let is_busy = body.starts_with(QUEUE_IS_FULL);
            let status = if is_busy { StatusCode::SERVICE_UNAVAILABLE } else { response.status() };
            Ok(Reply { status, body })
        });
        tokio::select! {
            reply = &mut reply => reply,
            // The reply, or the error, is waiting to be picked up.
            _ = connection => reply.await,
        }
    }
}

/// Resolves once nothing has moved for `limit`. Time in which this process did not run is not the
/// node's fault.
async fn stalled(progress: &Progress, limit: Duration) {
    let (mut clock, mut progress) = (RunningClock::new(), progress.subscribe());
    let mut deadline = clock.now().checked_add(limit);
    loop {
        let has_moved = timeout_at(clock.alarm(deadline), progress.changed()).await.is_ok();
        let now = clock.now();
        if has_moved {
            deadline = now.checked_add(limit);
        } else if deadline.is_some_and(|deadline| now >= deadline) {
            return;
        }
    }
}

/// hyper's own text leaves out the cause.
fn broken(error: hyper::Error) -> NodeError {
    NodeError::NoReply(format!("the connection failed: {}", error.source().unwrap_or(&error)))
}

/// Far more than is ever shown, so that the cut cannot leave half of a secret in sight.
fn start_of(reply: &[u8]) -> String {
    String::from_utf8_lossy(&reply[..reply.len().min(BUFFER_BYTES)]).trim().to_owned()
}

/// The call's result. Nodes send errors with status 200, 404 or 500, so the body comes first.
pub(super) fn read_reply(status: StatusCode, body: &[u8]) -> Result<&RawValue, NodeError> {
    #[derive(Deserialize)]
    struct Complaint {
        code: i64,
        message: String,
    }

    match Fields::read(body).and_then(|reply| Ok((reply.get("error")?, reply.raw("result")))) {
        _ if status == StatusCode::UNAUTHORIZED => Err(NodeError::LoginRefused),
        Ok((Some(Complaint { code, message }), _)) => Err(NodeError::Refused { code, message }),
        _ if !status.is_success() => Err(NodeError::Status(status, start_of(body))),
        // Absent is not null, or any JSON object would pass for the null that accepts a block.
        Ok((None, result)) => result.ok_or_else(|| unusable("the reply has no result")),
        Err(why) => Err(unusable(format!("the node's reply cannot be read: {why}"))),
    }
}
