//! From a host's name to its addresses, through a resolver that may hang.

use std::io;
use std::net::{SocketAddr, ToSocketAddrs};

use tokio::sync::Semaphore;

use crate::runtime::off_thread;

/// A look-up keeps its thread even once nobody waits for it. This is half of the threads that tokio
/// has for such work; the rest stay free to save and send blocks.
const MAX_LOOK_UPS: usize = 256;

pub(super) async fn look_up(host: &str, port: u16) -> io::Result<Vec<SocketAddr>> {
    static THREADS: Semaphore = Semaphore::const_new(MAX_LOOK_UPS);
    if let Ok(address) = host.parse() {
        return Ok(vec![SocketAddr::new(address, port)]);
    }
    let name = (host.to_owned(), port);
    on_one_of(&THREADS, move || name.to_socket_addrs().map(Vec::from_iter)).await
}

async fn on_one_of<T: Send + 'static>(
    threads: &'static Semaphore,
    work: impl FnOnce() -> T + Send + 'static,
) -> T {
    let thread = threads.acquire().await;
    off_thread(move || (work(), thread).0).await
}

#[cfg(test)]
mod tests {
    use std::sync::{Arc, OnceLock};
    use std::time::Duration;

    use futures_util::FutureExt;
    use tokio::task::unconstrained;
    use tokio::time::timeout;

    use super::*;

    #[tokio::test]
    async fn look_ups_that_hang_leave_threads_for_other_work_and_give_theirs_back() {
        static THREADS: Semaphore = Semaphore::const_new(MAX_LOOK_UPS);
        let answer = Arc::new(OnceLock::new());
        for answer in vec![answer.clone(); 1000] {
            let given_up = unconstrained(on_one_of(&THREADS, move || *answer.wait()));
            assert_eq!(given_up.now_or_never(), None);
        }
        let other_work = timeout(Duration::from_secs(30), off_thread(|| "saved")).await;
        answer.set(()).unwrap();
        assert_eq!(other_work, Ok("saved"));
        assert!(THREADS.acquire_many(MAX_LOOK_UPS as u32).await.is_ok());
    }

    #[test]
    fn an_address_needs_no_thread() {
        for host in ["127.0.0.1", "::1"] {
            let found = look_up(host, 80).now_or_never().unwrap().unwrap();
            assert_eq!(found, [SocketAddr::new(host.parse().unwrap(), 80)]);
        }
    }
}
