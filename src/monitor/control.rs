//! The API's only routes that change anything: pause, resume and reload. They exist only while a
//! token is set, and read nothing of a request but its path and that token.

use std::sync::Arc;

use hyper::header::{AUTHORIZATION, HeaderValue, WWW_AUTHENTICATE};
use hyper::{Method, StatusCode};
use parking_lot::Mutex;
use serde_json::json;
use sha2::{Digest, Sha256};
use tokio::sync::{mpsc, oneshot};

use crate::net::http::{self, Request, Response};
use crate::secret::Password;

#[derive(Debug, Clone, Copy)]
pub(crate) enum Command {
    Pause,
    Resume,
    Reload,
}

/// Each comes with where to say that it is done, or why it is refused.
pub(crate) type Commands = mpsc::Receiver<(Command, Done)>;
type Done = oneshot::Sender<Result<(), String>>;

/// The API's end of its tie to the daemon.
#[derive(Clone)]
pub(crate) struct Control {
    token: Arc<Mutex<Option<Password>>>,
    commands: mpsc::Sender<(Command, Done)>,
}

impl Control {
    pub(crate) fn new(token: Option<Password>) -> (Self, Commands) {
        let (commands, received) = mpsc::channel(1);
        (Self { token: Arc::new(Mutex::new(token)), commands }, received)
    }

    pub(crate) fn set_token(&self, token: Option<Password>) {
        *self.token.lock() = token;
    }

    /// `None` if the request is for no such route. The reply comes once the command is done.
    pub(super) fn answer(
        &self,
        request: &Request,
    ) -> Option<impl Future<Output = Response> + use<>> {
        let command = match (request.method(), request.uri().path()) {
            (&Method::POST, "/api/pause") => Command::Pause,
            (&Method::POST, "/api/resume") => Command::Resume,
            (&Method::POST, "/api/reload") => Command::Reload,
            _ => return None,
        };
        let is_allowed = has_token(request, self.token.lock().as_ref()?);
        let commands = self.commands.clone();
        Some(
            async move { if is_allowed { carry_out(command, commands).await } else { unauthorized() } },
        )
    }
}

/// It compares digests, so that the time that it takes tells nothing of the token.
fn has_token(request: &Request, token: &Password) -> bool {
    let header = request.headers().get(AUTHORIZATION).and_then(|value| value.to_str().ok());
    header.and_then(|value| value.split_once(' ')).is_some_and(|(scheme, given)| {
        scheme.eq_ignore_ascii_case("Bearer")
            && Sha256::digest(given.trim()) == Sha256::digest(token.expose())
    })
}

fn unauthorized() -> Response {
    let error =
        "this needs the header Authorization: Bearer TOKEN, with the token of --api-token-file";
    let mut response = http::json_reply(StatusCode::UNAUTHORIZED, &json!({ "error": error }));
    response.headers_mut().insert(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
    response
}

async fn carry_out(command: Command, commands: mpsc::Sender<(Command, Done)>) -> Response {
    let (done, outcome) = oneshot::channel();
    // A daemon that is stopping drops `done`.
    let _ = commands.send((command, done)).await;
    let (status, body) = match outcome.await {
        Ok(Ok(())) => (StatusCode::OK, json!({ "ok": true })),
        Ok(Err(problem)) => (StatusCode::UNPROCESSABLE_ENTITY, json!({ "error": problem })),
        Err(_) => (StatusCode::SERVICE_UNAVAILABLE, json!({ "error": "hashloom is stopping" })),
    };
    http::json_reply(status, &body)
}
