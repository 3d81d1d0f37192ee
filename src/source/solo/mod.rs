//! Solo mining on a node, by `getblocktemplate` and `submitblock`.

mod delivery;
mod feed;
mod ledger;
mod payout;
mod rpc;
mod template;
#[cfg(test)]
mod tests;

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::sync::{Notify, mpsc};
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use self::ledger::{Ledger, Step};
pub(crate) use self::payout::payout_script;
use self::rpc::Node;
use super::settings::PoolSettings;
use super::upstream::{Link, Outcome};
use crate::engine::Report;

/// For the blocks in hand once the reports have ended; the link allows a second in all.
const FINISH_GRACE: Duration = Duration::from_millis(600);

/// Serves `link` until its reports end.
pub(super) async fn run(settings: Arc<PoolSettings>, mut link: Link) {
    let payout = match payout_script(&settings) {
        Ok(script) => script,
        Err(reason) => return link.down(reason).await,
    };
    // Taken out, so that calls in progress can share the rest of the link.
    let mut reports = std::mem::replace(&mut link.reports, mpsc::channel(1).1);
    let node = Node { settings: &settings, link: &link };
    let (tip_moved, abandon) = (Notify::new(), CancellationToken::new());
    let mut templates = pin!(feed::follow(node, &payout, &tip_moved));
    let (mut ledger, mut deliveries) = (Ledger::default(), FuturesUnordered::new());
    let (mut mining, mut grace) = (true, pin!(sleep(Duration::ZERO)));
    while mining || !deliveries.is_empty() {
        let mut steps = Vec::new();
        tokio::select! {
            report = reports.recv(), if mining => match report {
                Some(Report::Hit(hit)) => steps.extend(ledger.found(hit)),
                // A template has 2^96 nonces.
                Some(Report::RunningLow(_) | Report::Spent(_)) => {}
                None => {
                    mining = false;
                    grace.as_mut().reset(Instant::now() + FINISH_GRACE);
                }
            },
            Some(fetched) = templates.next(), if mining => match fetched {
                Ok(template) => {
                    let (job, switch) = ledger.issue(template, &settings.algorithm);
                    link.offer(job, switch).await;
                }
                Err(reason) => link.down(reason).await,
            },
            Some(delivered) = deliveries.next() => {
                let (found, outcome, round_trip): (delivery::Found, _, _) = delivered;
                if matches!(outcome, Outcome::Accepted | Outcome::Stale) {
                    steps.extend(ledger.close(found.template.parent));
                    tip_moved.notify_one();
                } else {
                    steps.extend(ledger.next_spare(found.template.parent));
                }
                link.count(&found.hit, outcome, round_trip);
            }
            () = &mut grace, if !mining && !abandon.is_cancelled() => abandon.cancel(),
        }
        for step in steps {
            match step {
                Step::Submit(found) => deliveries.push(found.deliver(node, &abandon)),
                Step::CountStale(hit) => link.count(&hit, Outcome::Stale, None),
            }
        }
    }
}

/// Reads `bytes` as each kind of reply from a node, and builds a block if they hold a template.
#[cfg(any(fuzzing, test))]
pub(crate) fn fuzz(bytes: &[u8]) {
    let status = hyper::StatusCode::OK;
    drop(delivery::verdict(rpc::read_reply(status, bytes)));
    let Ok(Some(offer)) = rpc::read_reply(status, bytes) else { return };
    let algorithm = crate::work::Catalog::built_in().resolve("sha256d").expect("it is built in");
    let settings = PoolSettings::new("http://127.0.0.1:1".parse().expect("a valid URL"), algorithm);
    if let Ok(template) = template::BlockTemplate::new(offer, &settings, &[0x51]) {
        let header = template.header(0);
        assert_eq!(header.len(), 80);
        assert!(template.block(0, &header).starts_with(&header));
    }
}
