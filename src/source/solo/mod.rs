//! Solo mining on a node, by `getblocktemplate` and `submitblock`.

mod contenders;
mod delivery;
mod feed;
mod rpc;
mod settings;
mod template;
#[cfg(test)]
mod tests;

use std::pin::pin;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::sync::{Notify, mpsc};
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use self::contenders::{Contenders, Step};
use self::rpc::Node;
use self::settings::NodeSettings;
pub(crate) use self::settings::SoloSettings;
use super::disconnect::Disconnect;
use super::link::{Link, Update};
use super::status::Outcome;
use crate::work::{Hit, Report};

/// For the blocks in hand once the reports have ended; the link allows a second in all.
const FINISH_GRACE: Duration = Duration::from_millis(600);

/// Serves `link` until the reports end.
pub(super) async fn run(settings: NodeSettings, link: Link, mut reports: mpsc::Receiver<Report>) {
    let payout = match settings.protocol.payout_script() {
        Ok(script) => script,
        Err(problem) => return link.update(Update::Down(Disconnect::Unusable(problem))).await,
    };
    let count = |hit: &Hit, outcome: Outcome, round_trip| {
        let hashes = hit.job.target.expected_hashes(settings.algorithm.rule());
        link.scoreboard.count(&outcome, hashes, round_trip);
    };
    let node = Node { settings: &settings, link: &link };
    let (tip_moved, abandon) = (Notify::new(), CancellationToken::new());
    let mut templates = pin!(feed::follow(node, &payout, &tip_moved));
    let (mut contenders, mut deliveries) = (Contenders::default(), FuturesUnordered::new());
    let (mut mining, mut grace) = (true, pin!(sleep(Duration::ZERO)));
    while mining || !deliveries.is_empty() {
        let mut steps = Vec::new();
        tokio::select! {
            report = reports.recv(), if mining => match report {
                Some(Report::Hit(hit)) => steps.extend(contenders.found(hit)),
                // A template has 2^96 nonces.
                Some(Report::RunningLow(_) | Report::Spent(_)) => {}
                None => {
                    mining = false;
                    grace.as_mut().reset(Instant::now() + FINISH_GRACE);
                }
            },
            Some(fetched) = templates.next(), if mining => match fetched {
                Ok(template) => {
                    let (job, switch) = contenders.issue(template, &settings.algorithm, link.id);
                    link.update(Update::Job(job, switch)).await;
                }
                Err(reason) => link.update(Update::Down(reason)).await,
            },
            Some(delivered) = deliveries.next() => {
                let (found, outcome, round_trip): (delivery::FoundBlock, _, _) = delivered;
                if matches!(outcome, Outcome::Accepted | Outcome::Stale) {
                    steps.extend(contenders.close(found.template.parent));
                    tip_moved.notify_one();
                } else {
                    steps.extend(contenders.next_spare(found.template.parent));
                }
                count(&found.hit, outcome, round_trip);
            }
            () = &mut grace, if !mining && !abandon.is_cancelled() => abandon.cancel(),
        }
        for step in steps {
            match step {
                Step::Submit(found) => deliveries.push(found.deliver(node, &abandon)),
                Step::CountStale(hit) => count(&hit, Outcome::Stale, None),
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
    let settings = SoloSettings::default();
    if let Ok(template) = template::BlockTemplate::new(offer, &settings, &[0x51]) {
        let header = template.header(0);
        assert_eq!(header.len(), 80);
        assert!(template.block(0, &header).starts_with(&header));
    }
}
