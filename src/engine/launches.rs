//! A device's running launches, and when to give up on them.

use std::collections::BTreeMap;
use std::future::pending;
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use tokio::time::{Instant, sleep_until};

use crate::clock::RunningClock;
use crate::device::{Fault, Searched};

/// A time limit that runs only while the process does.
struct HangTimeout {
    whole: Duration,
    clock: RunningClock,
    deadline: Instant,
}

impl HangTimeout {
    fn new(whole: Duration) -> Self {
        let mut clock = RunningClock::new();
        Self { whole, deadline: clock.now() + whole, clock }
    }

    /// Waits until the time is used up. Safe to cancel.
    async fn run_out(&mut self) {
        while self.clock.now() < self.deadline {
            sleep_until(self.clock.alarm(Some(self.deadline))).await;
        }
    }
}

/// The launches that a device has not answered yet. `L` is what the caller keeps of each.
pub(super) struct RunningLaunches<L> {
    results: FuturesUnordered<BoxFuture<'static, (u64, Result<Searched, Fault>)>>,
    /// The launches by number. Each has its own timeout, so a stuck one shows while others end.
    launches: BTreeMap<u64, (L, HangTimeout)>,
    launched: u64,
}

impl<L> RunningLaunches<L> {
    pub(super) fn new() -> Self {
        Self { results: FuturesUnordered::new(), launches: BTreeMap::new(), launched: 0 }
    }

    pub(super) fn len(&self) -> usize {
        self.launches.len()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.launches.is_empty()
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &L> {
        self.launches.values().map(|(launch, _)| launch)
    }

    pub(super) fn push(
        &mut self,
        launch: L,
        result: BoxFuture<'static, Result<Searched, Fault>>,
        timeout: Duration,
    ) {
        self.launched += 1;
        let number = self.launched;
        self.launches.insert(number, (launch, HangTimeout::new(timeout)));
        self.results.push(result.map(move |result| (number, result)).boxed());
    }

    /// The next launch to end, or else how long one that has hung was waited for. Safe to cancel.
    pub(super) async fn next(&mut self) -> Result<(L, Result<Searched, Fault>), Duration> {
        let Some((_, oldest)) = self.launches.values_mut().next() else { return pending().await };
        tokio::select! {
            biased;
            Some((number, result)) = self.results.next() => {
                let (launch, _) = self.launches.remove(&number).expect("each result has a launch");
                Ok((launch, result))
            }
            () = oldest.run_out() => Err(oldest.whole),
        }
    }
}

/// The answer to a single request, or `None` if the device has hung.
pub(super) async fn answer<T>(timeout: Duration, request: BoxFuture<'static, T>) -> Option<T> {
    let mut timeout = HangTimeout::new(timeout);
    tokio::select! {
        biased;
        answer = request => Some(answer),
        () = timeout.run_out() => None,
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::sleep;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn one_stuck_launch_is_a_hang_even_while_others_end() {
        let (mut running, timeout) = (RunningLaunches::new(), Duration::from_secs(10));
        running.push((), pending().boxed(), timeout);
        let mut ended = 0;
        while ended < 1000 {
            running.push(
                (),
                sleep(Duration::from_millis(20)).map(|()| Ok(Searched::default())).boxed(),
                timeout,
            );
            if running.next().await.is_err() {
                break;
            }
            ended += 1;
        }
        assert!((490..540).contains(&ended), "{ended}");
    }
}
