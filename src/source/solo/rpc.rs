//! JSON-RPC calls to a node, each on a connection of its own.

use std::error::Error;
use std::pin::pin;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use http_body_util::{BodyExt, Full, LengthLimitError, Limited};
use hyper::body::Body;
use hyper::header::{AUTHORIZATION, CONTENT_TYPE, HOST, USER_AGENT};
use hyper::{Request, StatusCode};
use hyper_util::rt::TokioIo;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::task::spawn_blocking;
use tokio::time::timeout;

use super::settings::NodeSettings;
use crate::input::read_text;
use crate::source::disconnect::Disconnect;
use crate::source::link::Link;

const MAX_REPLY_BYTES: usize = 32 << 20;

fn failed(error: impl ToString) -> Disconnect {
    Disconnect::Unusable(error.to_string())
}

/// hyper's own text leaves out the cause.
fn broken(error: &dyn Error) -> Disconnect {
    failed(format_args!("the connection failed: {}", error.source().unwrap_or(error)))
}

#[derive(Deserialize)]
#[serde(bound = "T: Deserialize<'de>")]
struct Envelope<T> {
    /// Absent is not null, or any JSON object would pass for the null that accepts a block.
    #[serde(default = "Option::default", deserialize_with = "present")]
    result: Option<Option<T>>,
    error: Option<Complaint>,
}

fn present<'de, T: Deserialize<'de>, D: serde::Deserializer<'de>>(
    deserializer: D,
) -> Result<Option<T>, D::Error> {
    T::deserialize(deserializer).map(Some)
}

#[derive(Deserialize)]
struct Complaint {
    code: i64,
    message: String,
}

/// A node, and the link that logs what passes to and from it.
#[derive(Clone, Copy)]
pub(super) struct Node<'a> {
    pub settings: &'a NodeSettings,
    pub link: &'a Link,
}

impl Node<'_> {
    /// Returns `None` for a null result.
    pub(super) async fn call<T: DeserializeOwned + Send + 'static>(
        self,
        method: &str,
        parameter: Value,
        patience: Duration,
    ) -> Result<Option<T>, Disconnect> {
        let body = json!({ "id": 0, "method": method, "params": [parameter] }).to_string();
        self.link.log_wire(self.settings, '>', &body);
        let (status, reply) = timeout(patience, post(self.settings, body))
            .await
            .map_err(|_| failed(format_args!("no reply to {method} in {patience:?}")))??;
        self.link.log_wire(self.settings, '<', String::from_utf8_lossy(&reply).trim_end());
        // A full template takes long enough to read that it would hold up the devices' tasks.
        spawn_blocking(move || read_reply(status, &reply)).await.map_err(failed)?
    }
}

/// Nodes send errors with status 200, 404 or 500, so the body comes first.
pub(super) fn read_reply<T: DeserializeOwned>(
    status: StatusCode,
    body: &[u8],
) -> Result<Option<T>, Disconnect> {
    if status == StatusCode::UNAUTHORIZED {
        return Err(Disconnect::NodeLoginRefused);
    }
    match serde_json::from_slice(body) {
        Ok(Envelope { error: Some(Complaint { code, message }), .. }) => {
            Err(Disconnect::CallRefused { code, message })
        }
        _ if !status.is_success() => {
            let text = String::from_utf8_lossy(body);
            Err(failed(format_args!("HTTP status {status} {}", text.trim())))
        }
        Ok(Envelope { result, .. }) => result.ok_or_else(|| failed("the reply has no result")),
        Err(error) => Err(failed(format_args!("the node's reply cannot be read: {error}"))),
    }
}

async fn post(settings: &NodeSettings, body: String) -> Result<(StatusCode, Bytes), Disconnect> {
    let stream = settings.endpoint.dial().await?;
    let request = Request::post(&settings.endpoint.url.path)
        .header(HOST, settings.endpoint.url.authority())
        .header(AUTHORIZATION, format!("Basic {}", BASE64_STANDARD.encode(login(settings)?)))
        .header(CONTENT_TYPE, "application/json")
        .header(USER_AGENT, concat!("hashloom/", env!("CARGO_PKG_VERSION")))
        .body(Full::new(Bytes::from(body)))
        .map_err(failed)?;
    let (mut sender, connection) =
        hyper::client::conn::http1::handshake(TokioIo::new(stream)).await.map_err(failed)?;
    let mut exchange = pin!(async {
        let response = sender.send_request(request).await.map_err(|error| broken(&error))?;
        let (head, body) = response.into_parts();
        let limit = MAX_REPLY_BYTES >> 20;
        let too_long = || failed(format!("the node's reply is over the limit of {limit} MiB"));
        if body.size_hint().lower() > MAX_REPLY_BYTES as u64 {
            return Err(too_long());
        }
        match Limited::new(body, MAX_REPLY_BYTES).collect().await {
            Ok(whole) => Ok((head.status, whole.to_bytes())),
            Err(error) if error.is::<LengthLimitError>() => Err(too_long()),
            Err(error) => Err(broken(&*error)),
        }
    });
    tokio::select! {
        reply = &mut exchange => reply,
        // The reply, or the error, is waiting in the exchange.
        _ = connection => exchange.await,
    }
}

/// `user:password`. The cookie is read for every call, since the node writes a new one each start.
fn login(settings: &NodeSettings) -> Result<String, Disconnect> {
    let Some(path) = &settings.protocol.cookie_file else {
        return Ok(format!("{}:{}", settings.login.user, settings.login.password.expose()));
    };
    let cookie = read_text(path).map_err(|why| failed(format!("the cookie file: {why}")))?;
    settings.hide_cookie(cookie.trim());
    Ok(cookie.trim().into())
}
