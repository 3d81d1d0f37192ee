//! A small HTTP/1 server with bounded connections, memory and time.

use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::select_all;
use http_body_util::{BodyExt, Full};
use hyper::body::{Body, Incoming};
use hyper::header::{CONNECTION, CONTENT_TYPE, HeaderValue, ORIGIN};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{StatusCode, Uri};
use hyper_util::rt::{TokioIo, TokioTimer};
use serde_json::{Value, json};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, SemaphorePermit, oneshot};
use tokio::task::JoinSet;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::write_limit::WriteLimit;

const MAX_BODY_BYTES: usize = 64 * 1024;
/// A longer body waits until it is one of the [`LARGE_BODIES`] that are read at a time.
const SMALL_BODY_BYTES: usize = 1024;
const LARGE_BODIES: usize = 64;
/// Bodies in chunks that are read at a time. Their trailers can take hyper twice the memory of a
/// connection, and it reads them unasked, so a further one cannot wait and is refused.
const CHUNKED_BODIES: usize = 1024;
/// For a request's head, again for its body, and again for the client to take the reply. It also
/// closes idle connections.
const CLIENT_TIMEOUT: Duration = Duration::from_secs(10);

/// Room for the longest host name. A longer `Origin` header is cut one byte past it.
pub(crate) const MAX_ORIGIN_BYTES: usize = 300;

/// The product of the two is most of a server's memory.
#[derive(Clone, Copy)]
pub(crate) struct Limits {
    /// More wait in the backlog.
    pub connections: usize,
    /// At least 8 KiB.
    pub head_bytes: usize,
}

/// A request's method, path, `Origin` header and whole body, with the client's [`SocketAddr`] as
/// an extension.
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
    let server = Arc::new(Server {
        handler,
        refuse: Box::new(refuse),
        large_bodies: Semaphore::new(LARGE_BODIES),
        chunked_bodies: Arc::new(Semaphore::new(CHUNKED_BODIES)),
    });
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
    large_bodies: Semaphore,
    chunked_bodies: Arc<Semaphore>,
}

impl<H> Server<H> {
    fn refuse_chunks(&self, request: &Request) -> Response {
        let error =
            format!("{CHUNKED_BODIES} chunked bodies are being read; send a Content-Length");
        let mut response = (self.refuse)(request, StatusCode::SERVICE_UNAVAILABLE, &error);
        response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
        response
    }
}

async fn converse<F: Future<Output = Response> + Send + 'static>(
    stream: TcpStream,
    peer: SocketAddr,
    place: Arc<OwnedSemaphorePermit>,
    limits: Limits,
    stop: CancellationToken,
    server: Arc<Server<impl Fn(&Request) -> F + Send + Sync + 'static>>,
) {
    let blank_request = || {
        let mut request = Request::default();
        request.extensions_mut().insert(peer);
        request
    };
    // On a task of its own, since hyper drops a request unseen if the hang-up comes with it.
    let service = service_fn(|request: hyper::Request<Incoming>| {
        // The head is let go, since any part of it keeps the whole buffer that it came in.
        let mut bare = blank_request();
        *bare.method_mut() = request.method().clone();
        *bare.uri_mut() = Uri::try_from(request.uri().path()).unwrap_or_default();
        if let Some(origin) = request.headers().get(ORIGIN) {
            let kept = &origin.as_bytes()[..origin.len().min(MAX_ORIGIN_BYTES + 1)];
            let copy = HeaderValue::from_bytes(kept).unwrap_or(HeaderValue::from_static("null"));
            bare.headers_mut().insert(ORIGIN, copy);
        }
        let ((client, response), body) = (oneshot::channel(), request.into_body());
        let take_place = || server.chunked_bodies.clone().try_acquire_owned();
        let Ok(chunked) = body.size_hint().exact().is_none().then(take_place).transpose() else {
            let _ = client.send(server.refuse_chunks(&bare));
            return response;
        };
        let responding = respond(Box::new(bare), body, chunked, server.clone(), client);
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
            (server.refuse)(&blank_request(), StatusCode::BAD_REQUEST, &error.to_string());
        }
        Some(_) => {}
    }
}

async fn respond<F: Future<Output = Response>>(
    mut request: Box<Request>,
    mut body: Incoming,
    chunked_place: Option<OwnedSemaphorePermit>,
    server: Arc<Server<impl Fn(&Request) -> F>>,
    mut client: oneshot::Sender<Response>,
) {
    let read = timeout(CLIENT_TIMEOUT, read_body(&mut body, &server.large_bodies)).await;
    let (status, error) = match read {
        Ok(Ok(Some((whole, permit)))) => {
            *request.body_mut() = whole;
            let response = (server.handler)(&request);
            drop((request, permit, chunked_place));
            return tokio::select! {
                biased;
                response = response => drop(client.send(response)),
                () = client.closed() => {}
            };
        }
        Ok(Ok(None)) => {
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

/// The body, with its place among the large ones if it needs one. `None` if it is over the limit.
async fn read_body<'a>(
    body: &mut Incoming,
    large_bodies: &'a Semaphore,
) -> hyper::Result<Option<(Bytes, Option<SemaphorePermit<'a>>)>> {
    let (mut whole, mut permit, mut next) = (Vec::new(), None, Bytes::new());
    loop {
        let least = ((whole.len() + next.len()) as u64).saturating_add(body.size_hint().lower());
        if least > MAX_BODY_BYTES as u64 {
            return Ok(None);
        }
        if least > SMALL_BODY_BYTES as u64 && permit.is_none() {
            permit = large_bodies.acquire().await.ok();
        }
        whole.extend_from_slice(&std::mem::take(&mut next));
        match body.frame().await {
            Some(frame) => next = frame?.into_data().unwrap_or_default(),
            None => return Ok(Some((whole.into(), permit))),
        }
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
        let limits = Limits { connections: 1, head_bytes: 8192 };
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

    #[tokio::test]
    async fn a_request_that_waits_after_its_client_has_gone_still_counts_as_a_connection() {
        let listener = crate::net::listen(([127, 0, 0, 1], 0).into()).unwrap();
        let address = listener.local_addr().unwrap();
        let (seen, mut lengths) = tokio::sync::mpsc::unbounded_channel();
        let limits = Limits { connections: LARGE_BODIES + 1, head_bytes: 8192 };
        let handler = move |request: &Request| {
            seen.send(request.body().len()).unwrap();
            std::future::pending()
        };
        tokio::spawn(serve(vec![listener], limits, CancellationToken::new(), handler, refusal));
        let post = |announced: usize, sent: usize| {
            let mut client = std::net::TcpStream::connect(address).unwrap();
            let head = format!("POST / HTTP/1.1\r\nContent-Length: {announced}\r\n\r\n");
            std::io::Write::write_all(&mut client, (head + &" ".repeat(sent)).as_bytes()).unwrap();
            client
        };
        let stalled = Vec::from_iter((0..LARGE_BODIES).map(|_| post(2000, 1)));
        let moment = Duration::from_millis(200);
        assert!(timeout(moment, lengths.recv()).await.is_err());
        drop(post(2000, 2000));
        let _small = post(1, 1);
        assert!(timeout(moment, lengths.recv()).await.is_err());
        drop(stalled);
        assert_eq!(lengths.recv().await.unwrap() + lengths.recv().await.unwrap(), 2001);
    }
}
