//! Follows a node's templates, by asking for its tip: the cheapest call that there is.

use std::time::Duration;

use futures_util::future::{BoxFuture, OptionFuture, join};
use futures_util::{FutureExt, Stream, stream};
use serde::de::IgnoredAny;
use serde_json::json;
use serde_json::value::RawValue;
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tracing::{info, warn};

use super::algorithm;
use super::block::{BlockTemplate, Hash256};
use super::error::{NO_PEERS, NodeError, SYNCING, unusable};
use super::json::Fields;
use super::lag::LagCheck;
use super::node::{Node, Nodes, Tip};
use super::payout::{Address, check_guarded};
use crate::source::backoff::Backoff;
use crate::source::status::NextBlock;

/// The time between calls for the tip. On average half of it is wasted at each new block.
const TIP_INTERVAL: Duration = Duration::from_millis(200);
const STANDBY_TIP_INTERVAL: Duration = Duration::from_secs(5);
const STANDBY_REFRESH_INTERVAL: Duration = Duration::from_secs(300);
/// A node that is this slow to name its tip is asked for a template, which settles if it is down.
const TIP_TIMEOUT: Duration = Duration::from_secs(5);
/// The time between templates when the tip cannot tell whether there is a new one. It also paces a
/// node that answers a long poll at once.
const BLIND_INTERVAL: Duration = Duration::from_secs(1);
/// So many failed calls for the tip in a row, between good templates, mean that it is not offered.
const TIP_FAILURES_TO_WARN: u32 = 3;

/// A template with the script that its reward goes to, or why there is none.
pub(super) type Work = Result<(BlockTemplate, Vec<u8>), NodeError>;

/// What a node is asked each time that it comes up, since it may be on another chain by then.
#[derive(Clone)]
struct Agreed {
    /// The node's name for our algorithm, if it has several.
    algorithm: Option<&'static str>,
    payout: Vec<u8>,
}

pub(super) struct Feed<'a> {
    node: &'a Node,
    nodes: &'a Nodes,
    agreed: Option<Agreed>,
    lag: LagCheck,
    /// When the latest template came.
    fetched: Instant,
    backoff: Backoff,
    /// The wait before the next try at a node that gave no template.
    pause: Duration,
    /// The node's last answer when asked for its tip.
    best_block: Option<Hash256>,
    tip_failures: u32,
    /// The templates' extras that the log has told of.
    extras: Vec<&'static str>,
    /// The open long poll, with the tip that it waits to see replaced. It is not dropped before
    /// then, because a node keeps one of its few threads for a poll even after a hang-up.
    long_poll: Option<(Hash256, BoxFuture<'a, ()>)>,
}

/// Yields each time that the node has new work, or has failed to give any.
pub(super) fn follow<'a>(node: &'a Node, nodes: &'a Nodes) -> impl Stream<Item = Work> {
    let (agreed, lag, backoff, pause, best_block, tip_failures, extras, long_poll) =
        Default::default();
    let fetched = Instant::now();
    let feed = Feed {
        node,
        nodes,
        agreed,
        lag,
        fetched,
        backoff,
        pause,
        best_block,
        tip_failures,
        extras,
        long_poll,
    };
    stream::unfold(feed, |mut feed| async { Some((feed.next().await, feed)) })
}

impl Feed<'_> {
    async fn next(&mut self) -> Work {
        let (node, tip) = (self.node, *self.node.tip.borrow());
        match tip {
            Some(tip) => self.until_outdated(tip).await,
            None => drop(timeout(self.pause, node.tip_moved.notified()).await),
        }
        let work = self.fetch().await;
        let tip = work.as_ref().ok().map(|(it, _)| Tip { parent: it.parent, height: it.height });
        node.tip.send_replace(tip);
        match &work {
            Ok((template, _)) => {
                self.fetched = Instant::now();
                self.backoff.reset();
                self.update_status(template);
                self.open_long_poll(template);
            }
            Err(_) => {
                (self.agreed, self.pause, self.tip_failures) = (None, self.backoff.next_delay(), 0)
            }
        }
        work
    }

    /// A template comes first, since a node that gives none has its own reason, which matters most.
    async fn fetch(&mut self) -> Work {
        let (node, settings) = (self.node, &self.node.rpc.settings.protocol);
        let mut template = self.template().await?;
        let payout = match &self.agreed {
            Some(agreed) => agreed.payout.clone(),
            None => {
                let algorithm = algorithm::agree(node, template.parent).await?;
                let payout = match &settings.coinbase_address {
                    Some(address) => {
                        Address::parse(address).map_err(unusable)?.script(node).await?
                    }
                    None => settings.coinbase_script.clone().unwrap_or_default(),
                };
                self.agreed = Some(Agreed { algorithm, payout: payout.clone() });
                if let Some(name) = algorithm {
                    let refused = |why| format!("it gives no work for {name}; set its algo: {why}");
                    template = self.template().await.map_err(|why| unusable(refused(why)))?;
                }
                payout
            }
        };
        check_guarded(&payout, &template).map_err(unusable)?;
        self.lag.run(node, template.height, self.nodes).await?;
        Ok((template, payout))
    }

    fn algorithm(&self) -> Option<&'static str> {
        self.agreed.as_ref()?.algorithm
    }

    fn template(&self) -> impl Future<Output = Result<BlockTemplate, NodeError>> + use<'_> {
        let (rpc, interface) = (&self.node.rpc, self.node.interface);
        let (method, parameters) = interface.template_call(&rpc.settings, self.algorithm(), None);
        let settings = rpc.settings.protocol.clone();
        let read = move |result: &RawValue| {
            Fields::read(result.get().as_bytes())
                .and_then(|fields| interface.read_template(&settings, &fields))
                .map_err(|why| unusable(format!("the node's template cannot be used: {why}")))
        };
        rpc.ask_and_read(method, parameters, read).map(|template| template.map_err(with_hint))
    }

    fn update_status(&mut self, template: &BlockTemplate) {
        let (node, rule) = (self.node, self.node.rpc.settings.algorithm.rule());
        let hashes = template.target.top_bytes(rule).expected_hashes(rule);
        let next = NextBlock { height: template.height, hashes, reward: template.reward };
        let before = node.rpc.link.scoreboard.status.lock().next_block.replace(next);
        if before.is_none_or(|before| before.height != next.height && !node.is_standby()) {
            info!("{}: {next}", node.name);
        }
        for &extra in &template.extras {
            if !self.extras.contains(&extra) {
                info!("{}: its blocks will have the `{extra}` that it asks for", node.name);
                self.extras.push(extra);
            }
        }
    }

    /// The poll only says when to fetch a template. The one that it answers with is left unread.
    fn open_long_poll(&mut self, template: &BlockTemplate) {
        let (node, settings) = (self.node, &self.node.rpc.settings);
        self.long_poll.take_if(|(tip, _)| *tip != template.parent);
        let is_wanted = settings.protocol.long_poll && self.long_poll.is_none();
        let Some(id) = template.long_poll_id.as_deref().filter(|_| is_wanted) else { return };
        let (method, parameters) =
            node.interface.template_call(settings, self.algorithm(), Some(id));
        let poll = async move {
            // The list has yet to say whether this template is to be mined.
            sleep(TIP_INTERVAL).await;
            while node.is_standby() {
                sleep(TIP_INTERVAL).await;
            }
            node.rpc.ask_within::<IgnoredAny>(Duration::MAX, method, parameters).await
        };
        self.long_poll =
            Some((template.parent, join(poll, sleep(BLIND_INTERVAL)).map(drop).boxed()));
    }

    /// Returns when it is time to replace the template that builds on `tip`.
    async fn until_outdated(&mut self, tip: Tip) {
        let (node, mut long_poll) = (self.node, self.long_poll.take());
        let has_long_poll = long_poll.is_some();
        tokio::select! {
            () = self.watch_tip(tip, has_long_poll) => {}
            () = node.tip_moved.notified() => {}
            Some(()) = OptionFuture::from(long_poll.as_mut().map(|(_, poll)| poll)) => long_poll = None,
        }
        self.long_poll = long_poll;
    }

    async fn watch_tip(&mut self, Tip { parent, height }: Tip, has_long_poll: bool) {
        let (node, fetched) = (self.node, self.fetched);
        let tip_timeout = TIP_TIMEOUT.min(node.rpc.settings.endpoint.reply_timeout);
        let mut asked = fetched;
        loop {
            sleep(TIP_INTERVAL).await;
            let (tip_interval, refresh_interval) = match (node.is_standby(), self.tip_failures) {
                (true, _) => (STANDBY_TIP_INTERVAL, STANDBY_REFRESH_INTERVAL),
                (false, 0) => (TIP_INTERVAL, node.interface.refresh_interval()),
                (false, _) => (BLIND_INTERVAL, node.interface.refresh_interval()),
            };
            if fetched.elapsed() >= refresh_interval {
                return;
            }
            if asked.elapsed() < tip_interval {
                continue;
            }
            asked = Instant::now();
            let answer = node.rpc.ask_within(tip_timeout, "getbestblockhash", json!([])).await;
            self.tip_failures =
                if answer.is_ok() { 0 } else { self.tip_failures.saturating_add(1) };
            match answer {
                Ok(tip) if tip == parent => match self.lag.run(node, height, self.nodes).await {
                    Ok(()) => continue,
                    Err(_) => return,
                },
                Ok(tip) if self.best_block.replace(tip) != Some(tip) => return,
                // The template lags the tip, as Decred's does until the votes are in.
                Ok(_) => {}
                Err(_) if has_long_poll => continue,
                Err(reason) if self.tip_failures == TIP_FAILURES_TO_WARN => warn!(
                    "{} is asked for whole templates, which costs it more, until it answers \
                     getbestblockhash: {reason}",
                    node.name
                ),
                Err(_) => {}
            }
            return sleep_until(fetched + BLIND_INTERVAL).await;
        }
    }
}

/// Adds the way out to Bitcoin Core's usual reasons for giving no template.
fn with_hint(error: NodeError) -> NodeError {
    let hint = match &error {
        NodeError::Refused { code: NO_PEERS, .. } => {
            "it gives no work until it has a peer: on a new chain, start a second node and join \
             them with addnode"
        }
        NodeError::Refused { code: SYNCING, .. } => {
            "it gives no work until it has caught up: on a new chain whose last block is over a \
             day old, start it with a larger -maxtipage"
        }
        NodeError::Refused { message, .. } if message.contains(" rule") => {
            "add the rule's name to template_rules in the node's [[pool]] table"
        }
        _ => return error,
    };
    unusable(format!("{error}; {hint}"))
}
