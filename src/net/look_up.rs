//! From a host's name to its addresses, through a resolver that may hang.
//!
//! A look-up keeps its thread even once nobody waits for it, so only so many run at a time. A name
//! that finds no thread free goes by the addresses that it had last.

use std::collections::BTreeMap;
use std::io;
use std::net::{SocketAddr, ToSocketAddrs};
use std::sync::{Arc, LazyLock};

use parking_lot::Mutex;
use tokio::sync::{Semaphore, watch};

use crate::runtime::off_thread;

/// Half of the threads that tokio has for such work. The rest stay free to save and send blocks.
const MAX_LOOK_UPS: usize = 256;
const MAX_LOOK_UPS_OF_A_NAME: usize = 4;
/// A full list of pools, each with a proxy.
const KEPT_NAMES: usize = 2000;
const KEPT_ADDRESSES: usize = 16;

type Addresses = Vec<SocketAddr>;

pub(super) async fn look_up(host: &str, port: u16) -> io::Result<Addresses> {
    static RESOLVER: LazyLock<Resolver> = LazyLock::new(Resolver::new);
    if let Ok(address) = host.parse() {
        return Ok(vec![SocketAddr::new(address, port)]);
    }
    let name = (host.to_owned(), port);
    let mut found = RESOLVER.run(host, move || name.to_socket_addrs().map(Vec::from_iter)).await?;
    found.iter_mut().for_each(|address| address.set_port(port));
    Ok(found)
}

struct Resolver {
    threads: Arc<Semaphore>,
    names: Mutex<BTreeMap<String, Arc<Name>>>,
}

struct Name {
    threads: Arc<Semaphore>,
    latest: watch::Sender<Addresses>,
}

impl Resolver {
    fn new() -> Self {
        Self { threads: Semaphore::new(MAX_LOOK_UPS).into(), names: Mutex::default() }
    }

    fn name(&self, host: &str) -> Arc<Name> {
        let names = &mut *self.names.lock();
        if names.len() > KEPT_NAMES {
            names.retain(|_, name| Arc::strong_count(name) > 1);
        }
        let new = || {
            let threads = Semaphore::new(MAX_LOOK_UPS_OF_A_NAME).into();
            Arc::new(Name { threads, latest: watch::Sender::default() })
        };
        names.entry(host.into()).or_insert_with(new).clone()
    }

    async fn run(
        &self,
        host: &str,
        ask: impl FnOnce() -> io::Result<Addresses> + Send + 'static,
    ) -> io::Result<Addresses> {
        let name = self.name(host);
        let mut latest = name.latest.subscribe();
        let thread = async {
            (name.threads.clone().acquire_owned().await, self.threads.clone().acquire_owned().await)
        };
        let thread = tokio::select! {
            biased;
            thread = thread => thread,
            Ok(latest) = latest.wait_for(|found| !found.is_empty()) => return Ok(latest.clone()),
        };
        off_thread(move || {
            let (found, _thread) = (ask()?, thread);
            name.latest.send_replace(found.iter().copied().take(KEPT_ADDRESSES).collect());
            Ok(found)
        })
        .await
    }
}

#[cfg(test)]
mod tests {
    use std::sync::OnceLock;
    use std::time::Duration;

    use futures_util::FutureExt;
    use tokio::task::unconstrained;
    use tokio::time::timeout;

    use super::*;

    fn at(last: u8) -> Addresses {
        vec![([10, 0, 0, last], 80).into()]
    }

    #[tokio::test]
    async fn names_that_hang_stop_neither_other_work_nor_a_name_that_is_well() {
        let (resolver, release) = (Resolver::new(), Arc::new(OnceLock::new()));
        let hang = |host: &str| {
            let release = release.clone();
            let ask = move || Ok(at(*release.wait()));
            assert!(unconstrained(resolver.run(host, ask)).now_or_never().is_none());
        };
        let node =
            |last| timeout(Duration::from_secs(30), resolver.run("node", move || Ok(at(last))));

        (0..1000).for_each(|_| hang("pool"));
        let beside_one_name = node(1).await;
        (0..1000).for_each(|number| hang(&format!("pool{number}")));
        let with_no_thread = node(2).await;
        let other_work = timeout(Duration::from_secs(30), off_thread(|| "saved")).await;
        release.set(9).unwrap();
        assert_eq!(beside_one_name.unwrap().unwrap(), at(1));
        assert_eq!((with_no_thread.unwrap().unwrap(), other_work), (at(1), Ok("saved")));

        drop(resolver.threads.acquire_many(MAX_LOOK_UPS as u32).await);
        assert_eq!(node(3).await.unwrap().unwrap(), at(3));
    }

    #[test]
    fn an_address_needs_no_thread() {
        for host in ["127.0.0.1", "::1"] {
            let found = look_up(host, 80).now_or_never().unwrap().unwrap();
            assert_eq!(found, [SocketAddr::new(host.parse().unwrap(), 80)]);
        }
    }
}
