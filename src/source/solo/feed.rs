//! Follows a node's templates: by long polling where it is offered, and by asking again.

use std::time::Duration;

use bitcoin::BlockHash;
use futures_util::future::BoxFuture;
use futures_util::{FutureExt, Stream, stream};
use serde_json::json;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, sleep_until};
use tracing::debug;

use super::rpc::Node;
use super::template::BlockTemplate;
use crate::source::backoff::Backoff;
use crate::source::disconnect::Disconnect;

/// Between requests while no long poll is open. It also paces a node that answers one at once.
const POLL_INTERVAL: Duration = Duration::from_secs(1);
/// Between requests beside a long poll. They keep the time fresh, and show that the node lives.
const REFRESH_INTERVAL: Duration = Duration::from_secs(30);

type Fetched = Result<BlockTemplate, Disconnect>;

struct Feed<'a> {
    node: Node<'a>,
    payout: &'a [u8],
    tip_moved: &'a Notify,
    backoff: Backoff,
    /// Before the next plain request.
    pause: Duration,
    /// The tip that it waits to see replaced. It has no time limit: a node keeps one of its few
    /// threads for a poll even after a hang-up, and needs one free to take a block.
    long_poll: Option<(BlockHash, BoxFuture<'a, Fetched>)>,
}

/// Each new template, or why there is none. `tip_moved` has it ask again at once.
pub(super) fn follow<'a>(
    node: Node<'a>,
    payout: &'a [u8],
    tip_moved: &'a Notify,
) -> impl Stream<Item = Fetched> {
    let backoff = Backoff::default();
    let feed = Feed { node, payout, tip_moved, backoff, pause: Duration::ZERO, long_poll: None };
    stream::unfold(feed, |mut feed| async { Some((feed.next().await, feed)) })
}

impl<'a> Feed<'a> {
    async fn next(&mut self) -> Fetched {
        let (fetched, not_before) = self.wait().await;
        match &fetched {
            Ok(template) => {
                self.backoff.reset();
                self.long_poll.take_if(|(tip, _)| *tip != template.parent);
                if let (None, Some(id)) = (&self.long_poll, &template.long_poll_id) {
                    let poll = self.fetch(Some(id));
                    let poll = sleep_until(not_before).then(|()| poll).boxed();
                    self.long_poll = Some((template.parent, poll));
                }
                self.pause =
                    if self.long_poll.is_some() { REFRESH_INTERVAL } else { POLL_INTERVAL };
            }
            Err(_) => (self.long_poll, self.pause) = (None, self.backoff.next_delay()),
        }
        fetched
    }

    /// Also returns the earliest time for the next long poll.
    async fn wait(&mut self) -> (Fetched, Instant) {
        let (request, began) = (self.fetch(None), Instant::now());
        let plain = async {
            tokio::select! {
                () = sleep(self.pause) => {}
                () = self.tip_moved.notified() => {}
            }
            request.await
        };
        let Some((tip, long_poll)) = &mut self.long_poll else {
            return (plain.await, began);
        };
        let (tip, polled) = tokio::select! {
            polled = long_poll => (*tip, polled),
            fetched = plain => return (fetched, began),
        };
        self.long_poll = None;
        match polled {
            Ok(template) if template.parent != tip => (Ok(template), began),
            Ok(template) => (Ok(template), began + POLL_INTERVAL),
            // A proxy may have cut it, so only a plain request can tell that the node is down.
            Err(reason) => {
                let node = self.node.settings;
                debug!("{node}: the long poll ended: {}", node.quote(&reason.to_string()));
                (self.fetch(None).await, began + POLL_INTERVAL)
            }
        }
    }

    fn fetch(&self, long_poll_id: Option<&str>) -> BoxFuture<'a, Fetched> {
        let Self { node, payout, .. } = *self;
        let mut rules = node.settings.protocol.template_rules.clone();
        if !rules.iter().any(|rule| rule == "segwit") {
            rules.push("segwit".into());
        }
        let mut request = json!({ "capabilities": ["coinbasevalue", "longpoll"], "rules": rules });
        let mut patience = node.settings.endpoint.reply_timeout;
        if let Some(id) = long_poll_id {
            (request["longpollid"], patience) = (id.into(), Duration::MAX);
        }
        async move {
            let offer = node.call("getblocktemplate", request, patience).await?;
            let offer =
                offer.ok_or(Disconnect::Unusable("the node gave no block template".into()))?;
            BlockTemplate::new(offer, &node.settings.protocol, payout).map_err(Disconnect::Unusable)
        }
        .boxed()
    }
}
