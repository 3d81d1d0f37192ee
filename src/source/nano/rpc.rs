//! Answers each request in the shape, and with the status, that nano-work-server does.

use std::sync::Arc;

use hyper::{Method, StatusCode};
use serde_json::{Value, json};
use tokio::time::Instant;

use super::generator::Generator;
use super::proof::{Difficulty, Proof};
use super::queue::{MAX_REQUESTS, Unserved};
use super::request::{BadRequest, Request};
use crate::net::http;

type Reply = (StatusCode, Value);

/// The body is read at once, so that a request that waits does not hold it.
pub(super) fn handle(
    generator: Arc<Generator>,
    request: &http::Request,
) -> impl Future<Output = http::Response> + use<> {
    let posted = (request.method() == Method::POST).then(|| Request::parse(request.body()));
    async move {
        let (status, body) = match posted {
            Some(request) => answer(&generator, request).await,
            None => (StatusCode::METHOD_NOT_ALLOWED, json!({ "error": "Can only POST requests" })),
        };
        http::json_reply(status, &body)
    }
}

pub(super) async fn answer(generator: &Generator, request: Result<Request, BadRequest>) -> Reply {
    let request = match request {
        Ok(request) => request,
        Err(bad) => return (StatusCode::BAD_REQUEST, json!(bad)),
    };
    let result = match request {
        Request::Generate { root, difficulty } => {
            let proof = generator.generate(root, difficulty, Instant::now()).await;
            proof.map(generated).map_err(|reason| refusal(&reason))
        }
        Request::Cancel { root } => {
            generator.cancel(&root);
            Ok(json!({}))
        }
        Request::Validate { root, work, difficulty } => {
            Ok(verdict(generator.evaluate(root, work).value, difficulty))
        }
        Request::Benchmark { count, difficulty } => benchmark(generator, count, difficulty).await,
        Request::Status => {
            let requests = generator.requests();
            let queue_size = requests.saturating_sub(1).to_string();
            Ok(json!({ "generating": flag(requests > 0), "queue_size": queue_size }))
        }
    };
    result.map_or_else(|refusal| refusal, |body| (StatusCode::OK, body))
}

fn flag(set: bool) -> &'static str {
    if set { "1" } else { "0" }
}

fn describe(difficulty: Difficulty) -> Value {
    json!({ "difficulty": difficulty.to_string(), "multiplier": difficulty.multiplier().to_string() })
}

fn generated(proof: Proof) -> Value {
    let mut body = describe(proof.value);
    body["work"] = format!("{:016x}", proof.work).into();
    body
}

fn verdict(value: Difficulty, wanted: Option<Difficulty>) -> Value {
    let mut body = describe(value);
    body["valid_all"] = flag(value >= Difficulty::BASE).into();
    body["valid_receive"] = flag(value >= Difficulty::RECEIVE).into();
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
) -> Result<Value, Reply> {
    let began = Instant::now();
    for _ in 0..count {
        let root = std::array::from_fn(|_| fastrand::u8(..));
        generator.generate(root, difficulty, began).await.map_err(|reason| {
            let (status, body) = refusal(&reason);
            (if status.is_success() { StatusCode::INTERNAL_SERVER_ERROR } else { status }, body)
        })?;
    }
    let milliseconds = began.elapsed().as_millis();
    let mut body = describe(difficulty);
    body["count"] = count.to_string().into();
    body["duration"] = milliseconds.to_string().into();
    body["average"] = (milliseconds / u128::from(count)).to_string().into();
    body["hint"] = "Times in milliseconds".into();
    Ok(body)
}

/// A search that was begun and came to nothing has status 200, as a cancelled one must.
fn refusal(reason: &Unserved) -> Reply {
    let (status, error, hint) = match reason {
        Unserved::Cancelled => return (StatusCode::OK, json!({ "error": "Cancelled" })),
        Unserved::TooHard(limit) => {
            let hardest = Difficulty::from_multiplier(*limit);
            let hint =
                format!("The limit is {limit} times the base, or {hardest} (nano.max_multiplier)");
            (StatusCode::BAD_REQUEST, "Difficulty too high", hint)
        }
        Unserved::QueueFull => {
            let hint = format!("The limit is {MAX_REQUESTS} waiting requests; try again later");
            (StatusCode::SERVICE_UNAVAILABLE, "Queue full", hint)
        }
        Unserved::TimedOut(limit) => {
            let hint = format!("The limit is {limit:?} for a request (nano.request_timeout)");
            (StatusCode::OK, "Timed out", hint)
        }
        Unserved::Outage(faults) => {
            (StatusCode::OK, "Work generation failed", format!("No device is working: {faults}"))
        }
        Unserved::Stopping => {
            (StatusCode::OK, "Work generation failed", "The server is stopping".into())
        }
    };
    (status, json!({ "error": error, "hint": hint }))
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn each_refusal_is_a_row_of_the_manual() {
        let manual = include_str!("../../../docs/nano.md");
        for reason in [
            Unserved::TooHard(64.0),
            Unserved::QueueFull,
            Unserved::TimedOut(Duration::ZERO),
            Unserved::Outage(String::new()),
            Unserved::Stopping,
        ] {
            let (status, body) = refusal(&reason);
            let row = format!("| {} | `{}` |", status.as_u16(), body["error"].as_str().unwrap());
            assert!(manual.contains(&row), "{row}");
        }
    }
}
