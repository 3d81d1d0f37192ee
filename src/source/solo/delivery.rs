//! Gets a found block to the node, or else into the log.

use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;
use tracing::{debug, error, info, warn};

use super::rpc::Node;
use super::template::BlockTemplate;
use crate::source::disconnect::Disconnect;
use crate::source::status::Outcome;
use crate::work::Hit;

/// No backoff: every second late is a chance for a rival block.
const RETRY_INTERVAL: Duration = Duration::from_millis(500);
/// Longer than any restart, and than a block stays of use.
const RETRY_PERIOD: Duration = Duration::from_secs(3600);
/// The RPC errors that judge the block itself: it cannot be decoded, or fails verification.
const BAD_BLOCK_CODES: [i64; 3] = [-22, -25, -26];

/// Its hex is logged, at the latest when it is dropped, unless it is known to be of no more use.
pub(super) struct FoundBlock {
    pub hit: Hit,
    pub template: Arc<BlockTemplate>,
    owes_log: bool,
}

impl FoundBlock {
    pub(super) fn new(hit: Hit, template: Arc<BlockTemplate>) -> Self {
        Self { hit, template, owes_log: true }
    }

    /// Says that nobody will need the block's hex.
    pub(super) fn waive_log(&mut self) {
        self.owes_log = false;
    }

    fn hex(&self) -> String {
        hex::encode(self.template.block(self.hit.template, &self.hit.header))
    }

    fn log_hex(&mut self) {
        if std::mem::take(&mut self.owes_log) {
            error!(target: "block", "block {} for submitblock: {}", self.template.height, self.hex());
        }
    }

    /// Submits until the node gives a verdict, the time is up, or `abandon` is cancelled. Returns
    /// the last round trip too.
    pub(super) async fn deliver(
        mut self,
        node: Node<'_>,
        abandon: &CancellationToken,
    ) -> (Self, Outcome, Option<Duration>) {
        let verdict = abandon.run_until_cancelled(self.submit(node)).await.flatten();
        let (outcome, round_trip) = verdict.unzip();
        let outcome = outcome.unwrap_or(Outcome::Unanswered);
        let (url, height) = (node.settings, self.template.height);
        match &outcome {
            Outcome::Accepted => info!("{url} accepted block {height}"),
            Outcome::Stale => info!("{url} already had a block {height}"),
            Outcome::Rejected(reason) if reason == "high-hash" => {
                let algorithm = &node.settings.algorithm.name;
                let hint = format!("is {algorithm} the chain's algorithm? -a sets it");
                error!("{url} rejected block {height}: {reason}; {hint}");
            }
            Outcome::Rejected(reason) => error!("{url} rejected block {height}: {reason}"),
            Outcome::Unanswered | Outcome::Dropped => {
                error!("block {height} could not be delivered to {url}; its hex is in the log");
            }
        }
        if matches!(outcome, Outcome::Accepted | Outcome::Stale) {
            self.waive_log();
        }
        (self, outcome, round_trip)
    }

    async fn submit(&mut self, node: Node<'_>) -> Option<(Outcome, Duration)> {
        let (hex, began, mut is_retry) = (Value::from(self.hex()), Instant::now(), false);
        while began.elapsed() < RETRY_PERIOD {
            let sent = Instant::now();
            let reply = node.call("submitblock", hex.clone(), node.settings.endpoint.reply_timeout);
            let (url, height) = (node.settings, self.template.height);
            match verdict(reply.await).map_err(|reason| node.settings.quote(&reason.to_string())) {
                Ok(Outcome::Rejected(reason)) => {
                    return Some((Outcome::Rejected(node.settings.quote(&reason)), sent.elapsed()));
                }
                Ok(outcome) => return Some((outcome, sent.elapsed())),
                Err(reason) if is_retry => debug!("{url} has not taken block {height}: {reason}"),
                Err(reason) => warn!("{url} has not taken block {height}, trying again: {reason}"),
            }
            // Now, so that not even a killed process loses it.
            self.log_hex();
            is_retry = true;
            sleep(RETRY_INTERVAL).await;
        }
        None
    }
}

impl Drop for FoundBlock {
    fn drop(&mut self) {
        self.log_hex();
    }
}

/// What a reply to `submitblock` means, or why another try may help.
pub(super) fn verdict(reply: Result<Option<Value>, Disconnect>) -> Result<Outcome, Disconnect> {
    let reason = match reply {
        Ok(None | Some(Value::Bool(true))) => return Ok(Outcome::Accepted),
        Ok(Some(Value::String(reason))) => reason,
        Ok(Some(other)) => other.to_string(),
        Err(Disconnect::CallRefused { code, message }) if BAD_BLOCK_CODES.contains(&code) => {
            message
        }
        Err(error) => return Err(error),
    };
    match reason.strip_prefix("rejected: ").unwrap_or(&reason) {
        // An earlier try arrived, and only its reply was lost.
        "duplicate" => Ok(Outcome::Accepted),
        "inconclusive" | "duplicate-inconclusive" | "stale-prevblk" | "stale-work" => {
            Ok(Outcome::Stale)
        }
        // A node that has crashed must first fetch its latest blocks again.
        "prev-blk-not-found" => Err(Disconnect::Unusable("it lacks the block before".into())),
        reason => Ok(Outcome::Rejected(reason.to_owned())),
    }
}
