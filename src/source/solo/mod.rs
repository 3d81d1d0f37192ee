//! Solo mining on a node.
//!
//! `feed` fetches templates, and `contenders` picks the hits that are worth a block. Each such
//! block goes into `custody`, which has `store` save it, and `delivery` offers it to the nodes.

mod block;
mod budget;
mod contenders;
mod custody;
mod delivery;
mod feed;
mod interface;
mod json;
mod payout;
mod rpc;
mod settings;
mod store;
#[cfg(test)]
mod tests;

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::FusedFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, timeout};

use self::contenders::{Contenders, Step};
pub(super) use self::custody::Custody;
use self::custody::{Finder, Waiting};
use self::delivery::Courier;
use self::feed::{Feed, News};
use self::rpc::Node;
use self::settings::NodeSettings;
pub(crate) use self::settings::SoloSettings;
use super::link::{Link, Update};
use super::status::Outcome;
use crate::net::Dialler;
use crate::work::Report;

/// For the blocks in hand once the reports have ended; the link allows a second in all.
const FINISH_GRACE: Duration = Duration::from_millis(600);
/// Saved blocks go before new ones, unless the disk takes longer than this to list them.
const LISTING_PATIENCE: Duration = Duration::from_millis(750);

/// Serves `link` until the reports end.
pub(super) async fn run(
    settings: NodeSettings,
    link: Link,
    mut reports: mpsc::Receiver<Report>,
    dialler: Dialler,
    custody: Custody,
) {
    let node = &Node::new(settings, link, dialler, custody.budget.clone());
    let (link, finder) = (&node.link, Arc::new(Finder::new(node)));
    let mut listing = pin!(custody.adopt_saved(&finder).fuse());
    let _ = timeout(LISTING_PATIENCE, &mut listing).await;

    let (feed, courier) = (Feed::new(node, &custody), Courier::new(node, &custody));
    let (mut news, mut delivering) = (pin!(feed.news()), pin!(courier.run()));
    let (mut contenders, mut submitted) = (Contenders::default(), FuturesUnordered::new());
    let (mut mining, mut grace) = (true, pin!(sleep(Duration::ZERO)));
    while mining || !submitted.is_empty() {
        let mut steps = Vec::new();
        tokio::select! {
            report = reports.recv(), if mining => match report {
                Some(Report::Hit(hit)) => steps = contenders.found(hit),
                // A template has 2^96 nonces.
                Some(Report::RunningLow(_) | Report::Spent(_)) => {}
                None => {
                    mining = false;
                    grace.as_mut().reset(Instant::now() + FINISH_GRACE);
                }
            },
            Some(news) = news.next(), if mining => match news {
                News::Template(template) => {
                    steps = contenders.drop_huge_spares();
                    let counted = custody.budget.count_template(template.bytes);
                    let algorithm = &node.settings.algorithm;
                    let (job, switch) = contenders.issue(template, counted, algorithm, &finder);
                    link.update(Update::Job(job, switch)).await;
                }
                News::Down(reason) => {
                    steps = contenders.hand_over_large_spares();
                    link.update(Update::Down(reason)).await;
                }
                News::StandingBy { .. } => {
                    steps = contenders.hand_over_large_spares();
                }
            },
            Some((parent, outcome)) = submitted.next() => {
                match outcome {
                    Outcome::Accepted | Outcome::Stale => {
                        steps = contenders.close(parent);
                    }
                    Outcome::Rejected(_) => steps.extend(contenders.next_spare(parent)),
                    // It has made room for later blocks, and a spare would push out one of those.
                    _ => steps = contenders.give_up(parent),
                }
            }
            () = &mut listing, if !listing.is_terminated() => {}
            never = &mut delivering => match never {},
            () = &mut grace, if !mining => break,
        }
        for step in steps {
            match step {
                Step::Submit(hit) => submitted.extend(custody.take(&hit).map(Waiting::ending)),
                Step::CountSurplus => link.scoreboard.count(&Outcome::Surplus, None, None),
            }
        }
    }
    for _ in 0..contenders.spare_count() {
        link.scoreboard.count(&Outcome::Surplus, None, None);
    }
}

/// Reads `bytes` as each kind of reply from a node, and builds a block if they hold a template.
#[cfg(any(fuzzing, test))]
pub(crate) fn fuzz(bytes: &[u8]) {
    let settings = SoloSettings { coinbase_script: Some(vec![0x51]), ..SoloSettings::default() };
    let Ok(result) = rpc::read_reply(hyper::StatusCode::OK, bytes) else { return };
    for interface in interface::ALL {
        drop(interface.read_verdict(Ok(result.to_owned())));
        if let Ok(template) = interface.read_template(&settings, result.get().into()) {
            let header = template.blocks.header(0);
            assert_eq!(header.len(), interface.layout().header_bytes);
            assert_ne!(header, template.blocks.header(1));
            assert!(template.blocks.block(0, &header).own.starts_with(&header));
        }
    }
}
