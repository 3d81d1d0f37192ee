//! A small HTTP/1 server with bounded connections, memory and time.

use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::select_all;
use http_body_util::{BodyExt, Full, LengthLimitError, Limited};
use hyper::StatusCode;
use hyper::body::Incoming;
use hyper::header::{CONTENT_TYPE, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};
use tokio::task::JoinSet;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::write_limit::WriteLimit;

const MAX_BODY_BYTES: usize = 64 * 1024;
/// For a request's head, again for its body, and again for the client to take the reply. It also
/// closes idle connections.
const CLIENT_TIMEOUT: Duration = Duration::from_secs(10);

/// A server's memory is its connections times a head and a body.
#[derive(Clone, Copy)]
pub(crate) struct Limits {
    /// More wait in the backlog.
    pub connections: usize,
    /// At least 8 KiB.
    pub head_bytes: usize,
    /// A connection may bring one [`BareCommand`] in place of HTTP.
    pub takes_bare_commands: bool,
}

/// The extension of a request that was only this word, as ccminer's API takes them. The client gets
/// the response's body alone, and then the connection ends.
#[derive(Clone)]
pub(crate) struct BareCommand(pub String);

/// A request with its whole body, and with the client's [`SocketAddr`] as an extension.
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

/// The usual reply to a request that could not be read.
pub(crate) fn refusal(_: &Request, status: StatusCode, error: &str) -> Response {
    json_reply(status, &json!({ "error": error }))
}

/// Answers requests until `stop`; then it closes the listeners, finishes the requests in hand and
/// returns. If a client hangs up, its handler still runs until it first has to wait: a Nano node
/// does not stay for the answer to a cancel. A request that cannot be read goes to `refuse`.
pub(crate) async fn serve<F: Future<Output = Response> + Send + 'static>(
    listeners: Vec<TcpListener>,
    limits: Limits,
    stop: CancellationToken,
    handler: impl Fn(&Request) -> F + Send + Sync + 'static,
    refuse: impl Fn(&Request, StatusCode, &str) -> Response + Send + Sync + 'static,
) {
    let server = Arc::new(Server { handler, refuse: Box::new(refuse) });
    let (mut connections, places) = (JoinSet::new(), Arc::new(Semaphore::new(limits.connections)));
    loop {
        let accept = async {
            let place = places.clone().acquire_owned().await.expect("it is never closed");
            (select_all(listeners.iter().map(|it| Box::pin(super::accept(it)))).await.0, place)
        };
        tokio::select! {
            biased;
            () = stop.cancelled() => break,
            Some(_) = connections.join_next() => {}
            ((stream, peer), place) = accept => {
                let (stop, server) = (stop.clone(), server.clone());
                connections.spawn(converse(stream, peer, place.into(), limits, stop, server));
            }
        }
    }
    drop(listeners);
    while connections.join_next().await.is_some() {}
}

type Refuse = dyn Fn(&Request, StatusCode, &str) -> Response + Send + Sync;

struct Server<H> {
    handler: H,
    refuse: Box<Refuse>,
}

async fn converse<F: Future<Output = Response> + Send + 'static>(
    stream: TcpStream,
    peer: SocketAddr,
    place: Arc<OwnedSemaphorePermit>,
    limits: Limits,
    stop: CancellationToken,
    server: Arc<Server<impl Fn(&Request) -> F + Send + Sync + 'static>>,
) {
    if limits.takes_bare_commands {
        // HTTP's methods are in upper case.
        let mut first = [0];
        match timeout(CLIENT_TIMEOUT, stream.peek(&mut first)).await {
            Ok(Ok(_)) if first[0].is_ascii_lowercase() => {
                return drop(timeout(CLIENT_TIMEOUT, answer_bare(stream, &server.handler)).await);
            }
            Ok(Ok(_)) => {}
            _ => return,
        }
    }
    // On a task of its own, since hyper drops a request unseen if the hang-up comes with it.
    let service = service_fn(|mut request: hyper::Request<Incoming>| {
        request.extensions_mut().insert(peer);
        let (client, response) = oneshot::channel();
        let responding = respond(request, server.clone(), client);
        // A request can outlive its connection, so it keeps the connection's place taken.
        let place = place.clone();
        tokio::spawn(responding.map(|()| drop(place)));
        response
    });
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new())
        .header_read_timeout(CLIENT_TIMEOUT)
        .max_buf_size(limits.head_bytes);
    let stream = TokioIo::new(WriteLimit::new(stream, CLIENT_TIMEOUT));
    let mut connection = pin!(http.serve_connection(stream, service));
    match stop.run_until_cancelled(&mut connection).await {
        None => {
            connection.as_mut().graceful_shutdown();
            let _ = connection.await;
        }
        // Hyper has already answered, so this only tells the server's owner.
        Some(Err(error)) if error.is_parse() => {
            let mut blank = Request::default();
            blank.extensions_mut().insert(peer);
            (server.refuse)(&blank, StatusCode::BAD_REQUEST, &error.to_string());
        }
        Some(_) => {}
    }
}

/// Many clients end the command with nothing, so it is whatever one read brings.
async fn answer_bare<F: Future<Output = Response>>(
    mut stream: TcpStream,
    handler: &impl Fn(&Request) -> F,
) -> std::io::Result<()> {
    let mut bytes = [0; 1024];
    let length = stream.read(&mut bytes).await?;
    let word = bytes[..length].iter().take_while(|byte| byte.is_ascii_lowercase());
    let mut request = Request::default();
    request.extensions_mut().insert(BareCommand(word.map(|&byte| char::from(byte)).collect()));
    let Ok(body) = handler(&request).await.into_body().collect().await;
    stream.write_all(&body.to_bytes()).await
}

async fn respond<F: Future<Output = Response>>(
    request: hyper::Request<Incoming>,
    server: Arc<Server<impl Fn(&Request) -> F>>,
    mut client: oneshot::Sender<Response>,
) {
    let (head, mut body) = request.into_parts();
    let mut request = Request::from_parts(head, Bytes::new());
    let read = timeout(CLIENT_TIMEOUT, Limited::new(&mut body, MAX_BODY_BYTES).collect()).await;
    let (status, error) = match read {
        Ok(Ok(whole)) => {
            *request.body_mut() = whole.to_bytes();
            let response = (server.handler)(&request);
            drop(request);
            return tokio::select! {
                biased;
                response = response => drop(client.send(response)),
                () = client.closed() => {}
            };
        }
        Ok(Err(error)) if error.is::<LengthLimitError>() => {
            let limit = MAX_BODY_BYTES / 1024;
            (
                StatusCode::PAYLOAD_TOO_LARGE,
                format!("The request body is over the limit of {limit} KiB"),
            )
        }
        Ok(Err(error)) => (StatusCode::BAD_REQUEST, format!("Unreadable request: {error}")),
        Err(_) => {
            let error = format!("The request body did not arrive within {CLIENT_TIMEOUT:?}");
            (StatusCode::REQUEST_TIMEOUT, error)
        }
    };
    let _ = client.send((server.refuse)(&request, status, &error));
    if status == StatusCode::PAYLOAD_TOO_LARGE {
        // Closing a socket with unread input resets it, and the client would never see the refusal.
        let drain = async { while let Some(Ok(_)) = body.frame().await {} };
        let _ = timeout(CLIENT_TIMEOUT, drain).await;
    }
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
        let limits = Limits { connections: 1, head_bytes: 8192, takes_bare_commands: false };
        let handler = move |request: &Request| {
            seen.send(request.body().clone()).unwrap();
            std::future::pending()
        };
        tokio::spawn(serve(vec![listener], limits, CancellationToken::new(), handler, refusal));
        assert_eq!(
            timeout(Duration::from_secs(30), bodies.recv()).await.unwrap().unwrap(),
            "cancel"
        );
    }
}
