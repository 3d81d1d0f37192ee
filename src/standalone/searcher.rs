//! Many searches on one engine, so that each after the first finds its kernel ready.

use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};

use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use super::search::SearchEngine;
use super::{Error, Query};
use crate::device::Device;
use crate::runtime;
use crate::work::Hit;

/// A query, and where its hits go.
type Request = (Query, mpsc::Sender<Result<Vec<Hit>, Error>>);

/// A blocking handle to an engine. That has a thread of its own, so the caller may be inside
/// another runtime, and launches that were cut short end while the caller is away.
pub(crate) struct Searcher(Option<(UnboundedSender<Request>, JoinHandle<()>)>);

impl Searcher {
    pub(crate) fn start(devices: Vec<Arc<dyn Device>>) -> Self {
        let (requests, queue) = unbounded_channel();
        let thread = thread::spawn(|| drop(runtime::block_on(serve(devices, queue))));
        Self(Some((requests, thread)))
    }

    /// Runs `query` and returns its hits.
    pub(crate) fn collect(&self, query: Query) -> Result<Vec<Hit>, Error> {
        let ((requests, _), (reply, hits)) = (self.0.as_ref().expect("set"), mpsc::channel());
        drop(requests.send((query, reply)));
        hits.recv().unwrap_or_else(|_| Err(Error::Device("the search's thread has ended".into())))
    }
}

impl Drop for Searcher {
    /// Waits for the engine to stop, so that no driver call is left running.
    fn drop(&mut self) {
        if let Some((requests, thread)) = self.0.take() {
            drop(requests);
            drop(thread.join());
        }
    }
}

async fn serve(devices: Vec<Arc<dyn Device>>, mut queue: UnboundedReceiver<Request>) {
    let mut engine = SearchEngine::start(devices);
    loop {
        let request = tokio::select! {
            request = queue.recv() => request,
            Some(_) = engine.late_report() => continue,
        };
        let Some((query, reply)) = request else { return engine.stop().await };
        drop(reply.send(engine.collect(&query).await));
    }
}
