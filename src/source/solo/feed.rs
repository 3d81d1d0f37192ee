//! Follows a node's templates, by asking for its tip: the cheapest call that there is.

use std::future::pending;
use std::time::Duration;

use futures_util::future::{BoxFuture, OptionFuture, join};
use futures_util::{FutureExt, Stream, stream};
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tracing::{info, warn};

use super::block::{Hash256, PIECE_BYTES, Template};
use super::budget::{RECHECK_INTERVAL, Room};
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
/// For the list to choose a node that has just come up, which spares it a second template.
const CHOICE_PATIENCE: Duration = Duration::from_millis(10);
/// A card that has hung may never let go of a template.
const LAST_LAUNCH_PATIENCE: Duration = Duration::from_secs(1);
/// So many failed calls for the tip in a row, between good templates, mean that it is not offered.
const TIP_FAILURES_TO_WARN: u32 = 3;

pub(super) enum News {
    Template(Template),
    /// Why there is none.
    Down(Disconnect),
    /// The node is not being mined. If its template has found no room, it has to go on call.
    StandingBy {
        has_room: bool,
    },
}

/// What has become of the latest template.
enum Latest {
    /// There is none, or the node is on call.
    Gone,
    /// It needs no room for as long as the node is mined.
    InUse {
        bytes: usize,
    },
    Kept {
        bytes: usize,
        _room: Room,
    },
}

#[derive(PartialEq)]
enum Waited {
    /// It is time to replace the template.
    Outdated,
    /// The list has begun to mine the node, or has stopped.
    RoleChanged,
}

pub(super) struct Feed<'a> {
    node: &'a Node,
    custody: &'a Custody,
    /// Held for as long as the node gives templates.
    latest: Latest,
    /// What its reply took of the budget, until the list has said what becomes of it.
    reply_room: Option<Room>,
    /// When it came.
    fetched: Instant,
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
        let (latest, fetched) = (Latest::Gone, Instant::now());
        Self {
            node,
            custody,
            latest,
            reply_room: None,
            fetched,
            backoff,
            pause,
            best_block,
            tip_failures,
            extras,
            long_poll,
        }
    }

    pub(super) fn news(self) -> impl Stream<Item = News> {
        stream::unfold(self, |mut feed| async { Some((feed.next().await, feed)) })
    }

    async fn next(&mut self) -> News {
        let node = self.node;
        let fetched = loop {
            let parent = *node.tip.borrow();
            if let Some(parent) = parent {
                if let Some(news) = self.follow(parent).await {
                    return news;
                }
            } else {
                drop(timeout(self.pause, node.tip_moved.notified()).await);
            }
            self.give_back_reply_room();
            tokio::select! {
                biased;
                fetched = self.custody.room().then(|()| node.template()) => break fetched,
                // The template is still outdated, once it has been dealt with.
                () = self.left_without_room() => node.tip_moved.notify_one(),
            }
        };
        node.tip.send_replace(fetched.as_ref().ok().map(|(template, _)| template.parent));
        match fetched {
            Ok((template, reply_room)) => {
                self.reply_room = reply_room;
                self.note(&template);
                News::Template(template)
            }
            Err(reason) => {
                self.latest = Latest::Gone;
                (self.pause, self.tip_failures) = (self.backoff.next_delay(), 0);
                News::Down(reason)
            }
        }
    }

    /// Returns `None` when it is time for a new template, and news if the list has some before.
    async fn follow(&mut self, parent: Hash256) -> Option<News> {
        let node = self.node;
        loop {
            match (&self.latest, node.is_mined()) {
                (Latest::Gone, true) => return None,
                (&Latest::Kept { bytes, .. }, true) => self.latest = Latest::InUse { bytes },
                (&Latest::InUse { bytes }, false) => {
                    let room = self.custody.budget.for_standby(bytes);
                    let has_room = room.is_some();
                    if !has_room {
                        sleep(CHOICE_PATIENCE).await;
                        if node.is_mined() {
                            continue;
                        }
                    }
                    self.latest = room.map_or(Latest::Gone, |_room| Latest::Kept { bytes, _room });
                    return Some(News::StandingBy { has_room });
                }
                _ => {}
            }
            self.give_back_reply_room();
            if self.wait(parent).await == Waited::Outdated {
                return None;
            }
        }
    }

    /// Resolves once a large template is no longer mined. It then has to find room or go, however
    /// long the node takes over the call in hand.
    fn left_without_room(&self) -> impl Future<Output = ()> + use<'a> {
        let node = self.node;
        let is_large = matches!(self.latest, Latest::InUse { bytes } if bytes > PIECE_BYTES);
        async move {
            if !is_large {
                return pending().await;
            }
            while node.is_mined() {
                sleep(RECHECK_INTERVAL).await;
            }
        }
    }

    /// The next node starts to fill it at once. So first the older templates have to be out of the
    /// launches that still use them, and the blocks found on them have to fit.
    fn give_back_reply_room(&mut self) {
        let Some(room) = self.reply_room.take() else { return };
        let custody = self.custody.clone();
        tokio::spawn(async move {
            drop(timeout(LAST_LAUNCH_PATIENCE, custody.budget.templates_fit()).await);
            custody.room().await;
            drop(room);
        });
    }

    fn note(&mut self, template: &Template) {
        let node = self.node;
        (self.latest, self.fetched) = (Latest::InUse { bytes: template.bytes }, Instant::now());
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

    /// The latest template builds on `parent`.
    async fn wait(&mut self, parent: Hash256) -> Waited {
        let (node, mut long_poll) = (self.node, self.long_poll.take());
        let (has_long_poll, left_without_room) = (long_poll.is_some(), self.left_without_room());
        let waited = tokio::select! {
            waited = self.watch_tip(parent, has_long_poll) => waited,
            () = left_without_room => Waited::RoleChanged,
            () = node.tip_moved.notified() => Waited::Outdated,
            Some(()) = OptionFuture::from(long_poll.as_mut().map(|(_, poll)| poll)) => {
                long_poll = None;
                Waited::Outdated
            }
        };
        self.long_poll = long_poll;
        waited
    }

    async fn watch_tip(&mut self, parent: Hash256, has_long_poll: bool) -> Waited {
        let (node, fetched) = (self.node, self.fetched);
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
                return Waited::Outdated;
            }
            if node.is_mined() != matches!(self.latest, Latest::InUse { .. }) {
                return Waited::RoleChanged;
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
                Ok(tip) if self.best_block.replace(tip) != Some(tip) => return Waited::Outdated,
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
            sleep_until(fetched + BLIND_INTERVAL).await;
            return Waited::Outdated;
        }
    }
}

fn is_standby(node: &Node) -> bool {
    node.state() == UpstreamState::Standby
}
