//! Solo mining on a node.
//!
//! `feed` fetches templates, once `algorithm`, `payout` and `lag` have found that the node's chain
//! would honour their blocks. `job` makes each a job, and `contenders` picks the hits that are
//! worth a block. That goes into `pending`, which has `store` save it. Each node's `submitter`
//! offers it until one has a `verdict`. `pool` serves the same work to the built-in pool.

mod algorithm;
mod block;
mod contenders;
mod error;
mod feed;
mod interface;
mod job;
mod json;
mod lag;
mod node;
mod payout;
mod pending;
mod pool;
mod rpc;
mod settings;
mod store;
mod submitter;
#[cfg(test)]
mod tests;
mod verdict;

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::FusedFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, timeout};

use self::contenders::{Contenders, Step};
use self::job::{Destination, NodeJob};
pub(super) use self::node::Nodes;
use self::pending::PendingBlock;
pub(crate) use self::pool::{MinerJob, Payout, PoolSource, PoolTemplate};
use self::rpc::Client;
use self::settings::NodeSettings;
pub(crate) use self::settings::SoloSettings;
use self::submitter::Submitter;
use super::disconnect::Disconnect;
use super::link::{Link, Update};
use super::status::Outcome;
use crate::net::Dialler;
use crate::work::Report;

/// The wait for the verdicts on blocks in hand once the reports have ended; the link allows a
/// second in all.
const FINISH_GRACE: Duration = Duration::from_millis(600);
/// The wait for the list of saved blocks, which go before new ones unless the disk is this slow.
const LISTING_TIMEOUT: Duration = Duration::from_millis(750);

/// Serves `link` until the reports end.
pub(super) async fn run(
    settings: NodeSettings,
    link: Link,
    mut reports: mpsc::Receiver<Report>,
    dialler: Dialler,
    nodes: Nodes,
) {
    let node = &*nodes.add(Client::new(settings, link, dialler));
    let (link, destination) = (&node.rpc.link, Arc::new(Destination::new(node)));
    let mut listing = pin!(nodes.pending.adopt_saved(&destination).fuse());
    let _ = timeout(LISTING_TIMEOUT, &mut listing).await;

    let submitter = Submitter::new(node, &nodes.pending);
    let (mut feed, mut submitter_task) = (pin!(feed::follow(node, &nodes)), pin!(submitter.run()));
    let (mut contenders, mut outcomes) = (Contenders::default(), FuturesUnordered::new());
    let (mut mining, mut grace) = (true, pin!(sleep(Duration::ZERO)));
    while mining || !outcomes.is_empty() {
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
            Some(work) = feed.next(), if mining => link.update(match work {
                Ok((template, payout)) => {
                    let (parent, template) = (template.parent, Arc::new(template));
                    let (first_extranonce, destination) = (fastrand::u64(..), destination.clone());
                    let job = NodeJob { template, payout, first_extranonce, destination };
                    let job = Arc::new(job.into_job(&node.rpc.settings.algorithm));
                    Update::Job(job.clone(), contenders.note_job(job.id, parent))
                }
                Err(reason) => Update::Down(Disconnect::Unusable(reason.to_string())),
            }).await,
            Some((parent, outcome)) = outcomes.next() => steps = contenders.ended(parent, &outcome),
            () = &mut listing, if !listing.is_terminated() => {}
            never = &mut submitter_task => match never {},
            () = &mut grace, if !mining => break,
        }
        for step in steps {
            match step {
                Step::Submit(hit) => {
                    outcomes.extend(nodes.pending.add(&hit).map(PendingBlock::ended))
                }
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
    let Ok(result) = rpc::read_reply(hyper::StatusCode::OK, bytes) else { return };
    for interface in interface::ALL {
        drop(interface.read_answer(serde_json::from_str(result.get()).map_err(error::unusable)));
        let Ok(fields) = json::Fields::read(result.get().as_bytes()) else { continue };
        if let Ok(template) = interface.read_template(&SoloSettings::default(), &fields) {
            let header = template.blocks.header(&[0x51], 0);
            assert_eq!(header.len(), interface.layout().header_bytes);
            assert_ne!(header, template.blocks.header(&[0x51], 1));
            assert!(template.blocks.block(&[0x51], 0, &header).own.starts_with(&header));
        }
    }
}
