//! Follows a node's templates, by asking for its tip: the cheapest call that there is.

use std::time::Duration;

use futures_util::future::{BoxFuture, OptionFuture, join};
use futures_util::{FutureExt, Stream, stream};
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tracing::{info, warn};

use super::block::{Hash256, Template};
use super::custody::Custody;
use super::rpc::Node;
use crate::source::backoff::Backoff;
use crate::source::disconnect::Disconnect;
use crate::source::status::{NextBlock, UpstreamState};

/// On average half of it is wasted at each new block.
const TIP_INTERVAL: Duration = Duration::from_millis(200);
const STANDBY_TIP_INTERVAL: Duration = Duration::from_secs(5);
const STANDBY_REFRESH_INTERVAL: Duration = Duration::from_secs(300);
/// Between templates when the tip cannot tell whether there is a new one. It also paces a node
/// that answers a long poll at once.
const BLIND_INTERVAL: Duration = Duration::from_secs(1);
/// So many failed calls for the tip in a row, between good templates, mean that it is not offered.
const TIP_FAILURES_TO_WARN: u32 = 3;

pub(super) struct Feed<'a> {
    node: &'a Node,
    custody: &'a Custody,
    backoff: Backoff,
    /// Before the next try at a node that gave no template.
    pause: Duration,
    /// The node's last answer when asked for its tip.
    best_block: Option<Hash256>,
    tip_failures: u32,
    extras: Vec<&'static str>,
    /// With the tip that it waits to see replaced. It is not dropped before then, because a node
    /// keeps one of its few threads for a poll even after a hang-up.
    long_poll: Option<(Hash256, BoxFuture<'a, ()>)>,
}

impl<'a> Feed<'a> {
    pub(super) fn new(node: &'a Node, custody: &'a Custody) -> Self {
        let (backoff, pause, best_block, tip_failures, extras, long_poll) = Default::default();
        Self { node, custody, backoff, pause, best_block, tip_failures, extras, long_poll }
    }

    /// Each new template, or why there is none.
    pub(super) fn templates(self) -> impl Stream<Item = Result<Template, Disconnect>> {
        stream::unfold(self, |mut feed| async { Some((feed.next().await, feed)) })
    }

    async fn next(&mut self) -> Result<Template, Disconnect> {
        let node = self.node;
        let parent = *node.tip.borrow();
        match parent {
            Some(parent) => self.news(parent).await,
            None => drop(timeout(self.pause, node.tip_moved.notified()).await),
        }
        self.custody.room().await;
        let fetched = node.template().await;
        node.tip.send_replace(fetched.as_ref().ok().map(|template| template.parent));
        match &fetched {
            Ok(template) => self.note(template),
            Err(_) => (self.pause, self.tip_failures) = (self.backoff.next_delay(), 0),
        }
        fetched
    }

    fn note(&mut self, template: &Template) {
        let node = self.node;
        self.backoff.reset();
        self.show_height(template);
        self.long_poll.take_if(|(tip, _)| *tip != template.parent);
        let is_wanted = node.settings.protocol.long_poll && self.long_poll.is_none();
        if let Some(id) = template.long_poll_id.clone().filter(|_| is_wanted) {
            let poll = async move {
                // The list has yet to say whether this template is to be mined.
                sleep(TIP_INTERVAL).await;
                while is_standby(node) {
                    sleep(TIP_INTERVAL).await;
                }
                node.long_poll(id).await;
            };
            let paced = join(poll, sleep(BLIND_INTERVAL)).map(drop);
            self.long_poll = Some((template.parent, paced.boxed()));
        }
        for &extra in &template.extras {
            if !self.extras.contains(&extra) {
                info!("{}: its blocks will have the `{extra}` that it asks for", node.settings);
                self.extras.push(extra);
            }
        }
    }

    fn show_height(&self, template: &Template) {
        let (node, rule) = (self.node, self.node.settings.algorithm.rule());
        let hashes = template.target.top_bytes(rule).expected_hashes(rule);
        let next = NextBlock { height: template.height, hashes };
        let before = node.link.scoreboard.status.lock().next_block.replace(next);
        if before.is_none_or(|before| before.height != next.height && !is_standby(node)) {
            info!("{}: {next}", node.settings);
        }
    }

    /// Returns when it is time to replace the template, which builds on `parent`.
    async fn news(&mut self, parent: Hash256) {
        let (node, mut long_poll) = (self.node, self.long_poll.take());
        let has_long_poll = long_poll.is_some();
        tokio::select! {
            () = self.watch_tip(parent, has_long_poll) => {}
            () = node.tip_moved.notified() => {}
            Some(()) = OptionFuture::from(long_poll.as_mut().map(|(_, poll)| poll)) => long_poll = None,
        }
        self.long_poll = long_poll;
    }

    async fn watch_tip(&mut self, parent: Hash256, has_long_poll: bool) {
        let (node, fetched) = (self.node, Instant::now());
        let mut asked = fetched;
        loop {
            sleep(TIP_INTERVAL).await;
            let (tip_interval, refresh_interval) = match is_standby(node) {
                true => (STANDBY_TIP_INTERVAL, STANDBY_REFRESH_INTERVAL),
                false if self.tip_failures > 0 => {
                    (BLIND_INTERVAL, node.interface.refresh_interval())
                }
                false => (TIP_INTERVAL, node.interface.refresh_interval()),
            };
            if fetched.elapsed() >= refresh_interval {
                return;
            }
            if asked.elapsed() < tip_interval {
                continue;
            }
            asked = Instant::now();
            let answer = node.best_block().await;
            self.tip_failures =
                if answer.is_ok() { 0 } else { self.tip_failures.saturating_add(1) };
            match answer {
                Ok(tip) if tip == parent => continue,
                Ok(tip) if self.best_block.replace(tip) != Some(tip) => return,
                // The template lags the tip, as Decred's does until the votes are in.
                Ok(_) => {}
                Err(_) if has_long_poll => continue,
                Err(reason) if self.tip_failures == TIP_FAILURES_TO_WARN => warn!(
                    "{} is asked for whole templates, which costs it more, until it answers \
                     getbestblockhash: {reason}",
                    node.settings
                ),
                Err(_) => {}
            }
            return sleep_until(fetched + BLIND_INTERVAL).await;
        }
    }
}

fn is_standby(node: &Node) -> bool {
    node.link.scoreboard.status.lock().state == UpstreamState::Standby
}
