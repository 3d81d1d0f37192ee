//! The HTTP API and the dashboard. Only the routes of `control.rs` can change anything.

use std::future::ready;
use std::io;
use std::net::{SocketAddr, TcpListener};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use hyper::header::{self, HeaderValue};
use hyper::{Method, StatusCode};
use tokio_util::sync::CancellationToken;
use tracing::{error, info};

use super::control::Control;
use super::{Monitor, Status, foreign, log, metrics};
use crate::net::http::{self, BareCommand, Request, Response};
use crate::{net, runtime};

/// Leaves most of the usual 1,024 file descriptors to the rest of the program.
pub(crate) const LIMITS: http::Limits =
    http::Limits { connections: 256, head_bytes: 32 * 1024, takes_bare_commands: true };
const SCRIPT: &str = "text/javascript";
const TEXT: &str = "text/plain; charset=utf-8";
const READ_ONLY: &str =
    "the API is read-only, but for /api/pause, /api/resume and /api/reload with --api-token-file\n";
/// The browser itself refuses inline script, and anything from another host.
const POLICY: &str =
    "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:";

/// Bound before the devices open, so that a taken port is refused at once.
pub(crate) struct Listener(TcpListener);

impl Listener {
    pub(crate) fn bind(address: SocketAddr) -> io::Result<Self> {
        net::listen(address).and_then(|listener| listener.into_std()).map(Self).map_err(|error| {
            let problem = format!("cannot serve the API on {address}: {error}");
            io::Error::new(error.kind(), problem + "; choose another with --api")
        })
    }

    /// Serves until the process ends, on a thread of its own, so that no flood of requests can
    /// delay a launch.
    pub(crate) fn serve<F: Future<Output = Response> + Send + 'static>(
        self,
        handler: impl Fn(&Request) -> F + Send + Sync + 'static,
    ) {
        std::thread::spawn(move || {
            if let Err(error) = self.block_on_requests(handler) {
                error!("cannot serve the API: {error}");
            }
        });
    }

    fn block_on_requests<F: Future<Output = Response> + Send + 'static>(
        self,
        handler: impl Fn(&Request) -> F + Send + Sync + 'static,
    ) -> io::Result<()> {
        runtime::block_on(async {
            let listener = tokio::net::TcpListener::from_std(self.0)?;
            info!("dashboard and API at http://{}/", listener.local_addr()?);
            http::serve(vec![listener], LIMITS, CancellationToken::new(), handler, http::refusal)
                .await;
            Ok(())
        })?
    }
}

/// Answers every request to a daemon.
pub(crate) fn handler(
    monitor: Monitor,
    control: Control,
) -> impl Fn(&Request) -> BoxFuture<'static, Response> {
    move |request| match control.answer(request) {
        Some(reply) => reply.boxed(),
        None => ready(answer(&monitor, request)).boxed(),
    }
}

/// Answers any request but a command.
pub(crate) fn answer(monitor: &Monitor, request: &Request) -> Response {
    if let Some(BareCommand(word)) = request.extensions().get() {
        return http::reply(StatusCode::OK, TEXT, foreign::ccminer_reply(&monitor.status(), word));
    }
    read_only(request, READ_ONLY, |path| page(monitor, path))
}

/// Serves the pages that `page` knows, and the dashboard's files. Other methods get `refusal`.
pub(super) fn read_only(
    request: &Request,
    refusal: &'static str,
    page: impl FnOnce(&str) -> Option<Response>,
) -> Response {
    let path = request.uri().path();
    let mut response = match *request.method() {
        Method::GET | Method::HEAD => page(path).or_else(|| asset(path)).unwrap_or_else(|| {
            let routes = "not found; try /, /api/status, /metrics or /healthz\n";
            http::reply(StatusCode::NOT_FOUND, TEXT, routes)
        }),
        _ => http::reply(StatusCode::METHOD_NOT_ALLOWED, TEXT, refusal),
    };
    for (name, value) in [
        (header::ALLOW, "GET, HEAD"),
        (header::CACHE_CONTROL, "no-store"),
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    ] {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

fn page(monitor: &Monitor, path: &str) -> Option<Response> {
    Some(match path {
        "/" => html(include_str!("dashboard/index.html")),
        "/api/status" => http::json_reply(StatusCode::OK, &monitor.status_page()),
        "/summary" => http::json_reply(StatusCode::OK, &foreign::t_rex_summary(&monitor.status())),
        "/metrics" => {
            http::reply(StatusCode::OK, metrics::CONTENT_TYPE, metrics::render(&monitor.status()))
        }
        "/healthz" => {
            let Status { problem, paused, .. } = monitor.status();
            health(problem, if paused { "paused\n" } else { "ok\n" })
        }
        _ => return None,
    })
}

pub(super) fn html(page: &'static str) -> Response {
    http::reply(StatusCode::OK, "text/html; charset=utf-8", page)
}

pub(super) fn health(problem: Option<String>, otherwise: &'static str) -> Response {
    match problem {
        None => http::reply(StatusCode::OK, TEXT, otherwise),
        Some(problem) => {
            http::reply(StatusCode::SERVICE_UNAVAILABLE, TEXT, log::one_line(&problem) + "\n")
        }
    }
}

fn asset(path: &str) -> Option<Response> {
    let (kind, text) = match path {
        "/dashboard.css" => ("text/css", include_str!("dashboard/dashboard.css")),
        "/chart.js" => (SCRIPT, include_str!("dashboard/chart.js")),
        "/dashboard.js" => (SCRIPT, include_str!("dashboard/dashboard.js")),
        "/dom.js" => (SCRIPT, include_str!("dashboard/dom.js")),
        "/events.js" => (SCRIPT, include_str!("dashboard/events.js")),
        "/format.js" => (SCRIPT, include_str!("dashboard/format.js")),
        "/page.js" => (SCRIPT, include_str!("dashboard/page.js")),
        "/pool.js" => (SCRIPT, include_str!("dashboard/pool.js")),
        "/tables.js" => (SCRIPT, include_str!("dashboard/tables.js")),
        _ => return None,
    };
    Some(http::reply(StatusCode::OK, kind, text))
}
