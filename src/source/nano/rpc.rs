//! Answers each request with every field that a node's RPC or nano-work-server would give.

use std::fmt::Display;
use std::net::SocketAddr;
use std::sync::Arc;

use hyper::{Method, StatusCode};
use serde_json::{Value, json};
use tokio::time::Instant;

use super::generator::Generator;
use super::origin::Caller;
use super::precache::MAX_PRECACHE_REQUESTS;
use super::proof::{Difficulty, Proof};
use super::queue::{MAX_REQUESTS, Unserved};
use super::request::Request;
use crate::net::http;
use crate::source::throttle::throttled;

type Reply = (StatusCode, Value);

/// The body is read at once, so that a request that waits does not hold it.
pub(super) fn handle(
    generator: Arc<Generator>,
    request: &http::Request,
) -> impl Future<Output = http::Response> + use<> {
    let caller = Caller::of(request, &generator.settings.lock().allowed_origins);
    let admitted = admit(&generator, &caller, request);
    async move {
        let (status, body) = match admitted {
            Ok(request) => answer(&generator, request).await,
            Err(reply) => reply,
        };
        caller.add_cors(http::json_reply(status, &body))
    }
}

/// For a request that the HTTP server could not read.
pub(super) fn refuse(
    generator: &Generator,
    request: &http::Request,
    status: StatusCode,
    error: &str,
) -> http::Response {
    note_malformed(generator, request, error);
    let caller = Caller::of(request, &generator.settings.lock().allowed_origins);
    caller.add_cors(http::refusal(request, status, error))
}

/// What is asked, or the reply if the request goes no further.
fn admit(
    generator: &Generator,
    caller: &Caller,
    request: &http::Request,
) -> Result<Request, Reply> {
    match (caller, request.method()) {
        (Caller::OtherPage(origin), _) => {
            let hint = "A web page's origin has to be in nano.allowed_origins";
            generator.events.lock().forbidden += 1;
            let allowed = generator.throttles.lock().forbidden.allows(Instant::now());
            throttled!(
                allowed,
                warn,
                "refused a request from the origin {origin:?}, which is not in nano.allowed_origins"
            );
            Err((StatusCode::FORBIDDEN, json!({ "error": "Origin not allowed", "hint": hint })))
        }
        (Caller::AllowedPage(_), &Method::OPTIONS) => Err((StatusCode::OK, json!({}))),
        (_, &Method::POST) => Request::parse(request.body(), generator.base()).map_err(|bad| {
            note_malformed(generator, request, &bad);
            (StatusCode::BAD_REQUEST, json!(bad))
        }),
        _ => {
            let error = "Can only POST requests";
            note_malformed(generator, request, error);
            Err((StatusCode::METHOD_NOT_ALLOWED, json!({ "error": error })))
        }
    }
}

fn note_malformed(generator: &Generator, request: &http::Request, cause: impl Display) {
    generator.events.lock().malformed += 1;
    let client = request.extensions().get::<SocketAddr>();
    let from = client.map(|address| format!(" from {}", address.ip())).unwrap_or_default();
    let allowed = generator.throttles.lock().malformed.allows(Instant::now());
    throttled!(allowed, warn, "malformed request{from}: {cause}");
}

/// A refusal has status 200 too: given any other, a node waits for this server for ever.
pub(super) async fn answer(generator: &Generator, request: Request) -> Reply {
    let (base, is_benchmark) = (generator.base(), matches!(request, Request::Benchmark { .. }));
    let success = || json!({ "success": "" });
    let result = match request {
        Request::Generate { root, difficulty } => {
            generator.generate(root, difficulty).await.map(|proof| generated(proof, base))
        }
        Request::Precache { root, difficulty } => {
            generator.precache(root, difficulty).map(|()| success())
        }
        Request::Cancel { root } => {
            generator.cancel(&root);
            Ok(success())
        }
        Request::Validate { root, work, difficulty } => {
            Ok(verdict(generator.evaluate(root, work).value, difficulty, base))
        }
        Request::Benchmark { count, difficulty } => benchmark(generator, count, difficulty).await,
        Request::Status => {
            let requests = generator.requests();
            let queue_size = requests.saturating_sub(1).to_string();
            Ok(json!({ "generating": flag(requests > 0), "queue_size": queue_size }))
        }
    };
    let reason = match result {
        Ok(body) => return (StatusCode::OK, body),
        Err(reason) => reason,
    };
    // No node asks for a benchmark, and nano-work-server fails one with this status.
    let is_cut_short =
        is_benchmark && !matches!(reason, Unserved::TooHard(..) | Unserved::QueueFull);
    let status = if is_cut_short { StatusCode::INTERNAL_SERVER_ERROR } else { StatusCode::OK };
    let (error, hint) = explain(&reason);
    let Some(hint) = hint else { return (status, json!({ "error": error })) };
    let allowed = generator.throttles.lock().unserved.allows(Instant::now());
    throttled!(allowed, warn, "a request got no work: {error}. {hint}");
    (status, json!({ "error": error, "hint": hint }))
}

fn flag(set: bool) -> &'static str {
    if set { "1" } else { "0" }
}

fn describe(difficulty: Difficulty, base: Difficulty) -> Value {
    let multiplier = difficulty.multiplier(base).to_string();
    json!({ "difficulty": difficulty.to_string(), "multiplier": multiplier })
}

fn generated(proof: Proof, base: Difficulty) -> Value {
    let mut body = describe(proof.value, base);
    body["work"] = format!("{:016x}", proof.work).into();
    body["hash"] = hex::encode_upper(proof.root).into();
    body
}

fn verdict(value: Difficulty, wanted: Option<Difficulty>, base: Difficulty) -> Value {
    let mut body = describe(value, base);
    body["valid_all"] = flag(value >= base).into();
    body["valid_receive"] = flag(value >= base.min(Difficulty::NANO_RECEIVE)).into();
    if let Some(wanted) = wanted {
        body["valid"] = flag(value >= wanted).into();
    }
    body
}

/// The proofs wait their turn one by one, under a single time limit.
async fn benchmark(
    generator: &Generator,
    count: u64,
    difficulty: Difficulty,
) -> Result<Value, Unserved> {
    let began = Instant::now();
    for _ in 0..count {
        let root = std::array::from_fn(|_| fastrand::u8(..));
        generator.search(root, difficulty, began).await?;
    }
    let milliseconds = began.elapsed().as_millis();
    let mut body = describe(difficulty, generator.base());
    body["count"] = count.to_string().into();
    body["duration"] = milliseconds.to_string().into();
    body["average"] = (milliseconds / u128::from(count)).to_string().into();
    body["hint"] = "Times in milliseconds".into();
    Ok(body)
}

/// The reply's `error` and `hint`.
fn explain(reason: &Unserved) -> (&'static str, Option<String>) {
    let full = |limit, kind| format!("The limit is {limit} {kind} requests; try again later");
    let (error, hint) = match reason {
        Unserved::Cancelled => return ("Cancelled", None),
        Unserved::TooHard(limit, hardest) => (
            "Difficulty too high",
            format!("The limit is {limit} times the base, or {hardest} (nano.max_multiplier)"),
        ),
        Unserved::QueueFull => ("Queue full", full(MAX_REQUESTS, "waiting")),
        Unserved::PrecacheFull => ("Queue full", full(MAX_PRECACHE_REQUESTS, "precache")),
        Unserved::TimedOut(limit) => {
            ("Timed out", format!("The limit is {limit:?} for a request (nano.request_timeout)"))
        }
        Unserved::Outage(faults) => {
            ("Work generation failed", format!("No device is working: {faults}"))
        }
        Unserved::Stopping => ("Work generation failed", "The server is stopping".into()),
    };
    (error, Some(hint))
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn each_refusal_is_a_row_of_the_manual() {
        let manual = include_str!("../../../docs/nano.md");
        for reason in [
            Unserved::TooHard(64.0, Difficulty::NANO),
            Unserved::PrecacheFull,
            Unserved::QueueFull,
            Unserved::TimedOut(Duration::ZERO),
            Unserved::Outage(String::new()),
            Unserved::Stopping,
        ] {
            let row = format!("| 200 | `{}` |", explain(&reason).0);
            assert!(manual.contains(&row), "{row}");
        }
    }
}
