//! A small HTTP/1 server with bounded connections, requests and time.

use std::pin::pin;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::{BodyExt, Full, LengthLimitError, Limited};
use hyper::StatusCode;
use hyper::body::{Body, Incoming};
use hyper::header::{CONTENT_TYPE, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use serde_json::{Value, json};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::oneshot;
use tokio::task::JoinSet;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

const MAX_BODY_BYTES: usize = 64 * 1024;
const MAX_HEAD_BYTES: usize = 32 * 1024;
/// For a request's head, and again for its body. It also closes idle connections.
const READ_TIMEOUT: Duration = Duration::from_secs(10);
/// Leaves most of the usual 1,024 file descriptors to the rest of the program.
const USUAL_CONNECTIONS: usize = 256;

/// A request with its whole body.
pub(crate) type Request = hyper::Request<Bytes>;
pub(crate) type Response = hyper::Response<Full<Bytes>>;

pub(crate) fn reply(
    status: StatusCode,
    content_type: &'static str,
    body: impl Into<Bytes>,
) -> Response {
    let mut response = Response::new(Full::new(body.into()));
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}

pub(crate) fn json_reply(status: StatusCode, body: &Value) -> Response {
    reply(status, "application/json", body.to_string())
}

/// Answers requests until it is dropped. If a client hangs up, its handler still runs until it
/// first has to wait: a Nano node does not stay for the answer to a cancel.
pub(crate) async fn serve<F: Future<Output = Response> + Send + 'static>(
    listener: TcpListener,
    handler: impl Fn(Request) -> F + Clone + Send + Sync + 'static,
) {
    serve_until(listener, USUAL_CONNECTIONS, CancellationToken::new(), handler).await;
}

/// Like [`serve`], but after `stop` it closes the listener, finishes the requests in hand and
/// returns. Connections beyond `max_connections` wait in the backlog.
pub(crate) async fn serve_until<F: Future<Output = Response> + Send + 'static>(
    listener: TcpListener,
    max_connections: usize,
    stop: CancellationToken,
    handler: impl Fn(Request) -> F + Clone + Send + Sync + 'static,
) {
    let mut connections = JoinSet::new();
    loop {
        tokio::select! {
            biased;
            () = stop.cancelled() => break,
            Some(_) = connections.join_next() => {}
            (stream, _) = super::accept(&listener), if connections.len() < max_connections => {
                connections.spawn(converse(stream, stop.clone(), handler.clone()));
            }
        }
    }
    drop(listener);
    while connections.join_next().await.is_some() {}
}

async fn converse<F: Future<Output = Response> + Send + 'static>(
    stream: TcpStream,
    stop: CancellationToken,
    handler: impl Fn(Request) -> F + Clone + Send + Sync + 'static,
) {
    // On a task of its own, since hyper drops a request unseen if the hang-up comes with it.
    let service = service_fn(|request: hyper::Request<Incoming>| {
        let (client, response) = oneshot::channel();
        tokio::spawn(respond(request, handler.clone(), client));
        response
    });
    let mut server = http1::Builder::new();
    server.timer(TokioTimer::new()).header_read_timeout(READ_TIMEOUT).max_buf_size(MAX_HEAD_BYTES);
    let mut connection = pin!(server.serve_connection(TokioIo::new(stream), service));
    if stop.run_until_cancelled(&mut connection).await.is_none() {
        connection.as_mut().graceful_shutdown();
        let _ = connection.await;
    }
}

async fn respond<F: Future<Output = Response>>(
    request: hyper::Request<Incoming>,
    handler: impl Fn(Request) -> F,
    mut client: oneshot::Sender<Response>,
) {
    let (head, body) = request.into_parts();
    let response = match read_body(body).await {
        Err((status, error)) => json_reply(status, &json!({ "error": error })),
        Ok(body) => tokio::select! {
            biased;
            response = handler(Request::from_parts(head, body)) => response,
            () = client.closed() => return,
        },
    };
    let _ = client.send(response);
}

async fn read_body(mut body: Incoming) -> Result<Bytes, (StatusCode, String)> {
    if body.size_hint().lower() <= MAX_BODY_BYTES as u64 {
        match timeout(READ_TIMEOUT, Limited::new(&mut body, MAX_BODY_BYTES).collect()).await {
            Ok(Ok(whole)) => return Ok(whole.to_bytes()),
            Ok(Err(error)) if error.is::<LengthLimitError>() => {}
            Ok(Err(error)) => {
                return Err((StatusCode::BAD_REQUEST, format!("Unreadable request: {error}")));
            }
            Err(_) => {
                let error = format!("The request body did not arrive within {READ_TIMEOUT:?}");
                return Err((StatusCode::REQUEST_TIMEOUT, error));
            }
        }
    }
    // Closing a socket with unread input resets it, and the client would never see the refusal.
    let drain = async move { while let Some(Ok(_)) = body.frame().await {} };
    tokio::spawn(timeout(READ_TIMEOUT, drain));
    let error = format!("The request body is over the limit of {} KiB", MAX_BODY_BYTES / 1024);
    Err((StatusCode::PAYLOAD_TOO_LARGE, error))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_request_is_handled_even_if_its_client_has_already_gone() {
        let listener = crate::net::listen(([127, 0, 0, 1], 0).into()).unwrap();
        let mut client = std::net::TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        let request = b"POST / HTTP/1.1\r\nHost: x\r\nContent-Length: 6\r\n\r\ncancel";
        std::io::Write::write_all(&mut client, request).unwrap();
        drop(client);
        let (seen, mut bodies) = tokio::sync::mpsc::unbounded_channel();
        tokio::spawn(serve(listener, move |request| {
            seen.send(request.into_body()).unwrap();
            std::future::pending()
        }));
        assert_eq!(
            timeout(Duration::from_secs(30), bodies.recv()).await.unwrap().unwrap(),
            "cancel"
        );
    }
}
