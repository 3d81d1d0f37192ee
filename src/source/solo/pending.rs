//! The found blocks that no node has judged yet. Each is saved, and tried again if that fails.
//! Whatever is not on disk when it is in trouble goes to the log, in hex.

use std::convert::Infallible;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join;
use parking_lot::Mutex;
use tokio::sync::{SetOnce, watch};
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;
use tracing::{error, info, warn};

use super::block::{Block, Hash256};
use super::job::{Destination, NodeJob};
use super::store::{self, Label};
use crate::runtime::off_thread;
use crate::source::status::{Credit, Outcome};
use crate::state::with_path;
use crate::work::Hit;

/// Blocks in memory, each of at most half a node's longest reply. Older ones wait on disk for the
/// next start or reload.
const MAX_HELD_BLOCKS: usize = 16;
/// A block without a verdict after this long is in trouble, and the log says where it is.
const TROUBLE_AFTER: Duration = Duration::from_secs(2);
const SAVE_INTERVAL: Duration = Duration::from_secs(5);
/// At the end of the process, for a block that is not yet on disk or in the log.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(3);
/// The same, for deleting the files of delivered blocks. One that stays is only sent once more.
const LAST_TIDY_TIMEOUT: Duration = Duration::from_millis(250);
const TIDY_TIMEOUT: Duration = Duration::from_secs(60);

pub(super) struct PendingBlock {
    /// Rising, in the order of arrival.
    pub number: u64,
    pub label: Label,
    pub since: Instant,
    /// Absent for a block of an earlier run, which is in no count.
    pub found: Option<(Arc<Destination>, Credit)>,
    /// Absent for a block that is only on disk, and once nobody needs them.
    bytes: Mutex<Option<Block>>,
    /// Where its file is, or will be.
    path: Result<PathBuf, String>,
    /// How the latest try to save it has ended.
    saved: watch::Sender<Option<Result<(), String>>>,
    /// A flag that can be waited for: it is set, by cancelling, when a try at its own node fails.
    pub own_node_failed: CancellationToken,
    pub outcome: SetOnce<Outcome>,
}

impl PendingBlock {
    /// Resolves once the first try to save it is over.
    pub(super) async fn after_first_save(&self) {
        drop(self.saved.subscribe().wait_for(Option::is_some).await);
    }

    /// From memory, or else from its file. `None` if another rig has dealt with that.
    pub(super) async fn load(&self) -> Result<Option<Block>, String> {
        match self.in_memory() {
            Some(block) => Ok(Some(block)),
            None => self.with_file(store::load).await?,
        }
    }

    /// Counts the first outcome that it is given, and says whether this is that one.
    pub(super) fn end(&self, outcome: &Outcome, round_trip: Option<Duration>) -> bool {
        let is_first = self.outcome.set(outcome.clone()).is_ok();
        if let Some((destination, credit)) = self.found.as_ref().filter(|_| is_first) {
            destination.scoreboard.count(outcome, Some(*credit), round_trip);
        }
        is_first
    }

    /// Its parent, and its outcome once there is one.
    pub(super) async fn ended(self: Arc<Self>) -> (Hash256, Outcome) {
        (self.label.parent, self.outcome.wait().await.clone())
    }

    fn in_memory(&self) -> Option<Block> {
        self.bytes.lock().clone()
    }

    fn is_saved(&self) -> bool {
        matches!(*self.saved.borrow(), Some(Ok(())))
    }

    fn is_safe(&self) -> bool {
        self.is_saved() || self.outcome.get().is_some_and(|it| *it != Outcome::Unanswered)
    }

    /// Does `work` on another thread, after all earlier work in the file's folder.
    async fn with_file<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Path) -> T + Send + 'static,
    ) -> Result<T, String> {
        let path = self.path.clone()?;
        let folder = path.parent().unwrap_or(&path).to_owned();
        Ok(with_path(&folder, move |_| work(&path)).await)
    }

    /// Names the file, or else logs the hex, so that a person could deliver it. Says whether it
    /// was the hex.
    async fn log_copy(&self, rename: fn(&Path) -> PathBuf) -> bool {
        let Label { height, method, .. } = self.label.clone();
        let saved = self.saved.borrow().clone().unwrap_or(Err("the disk does not answer".into()));
        match saved.and(self.path.clone()) {
            Ok(path) => {
                error!("block {height} for {method}: see the file {}", rename(&path).display());
                return false;
            }
            Err(why) => error!("block {height} is not saved, so its hex follows: {why}"),
        }
        let hex = self.in_memory().into_iter().flat_map(|block| block.hex());
        off_thread(move || {
            error!(target: "block", "block {height} for {method}: {}", String::from_iter(hex));
        })
        .await;
        true
    }

    /// Deletes or renames the file of a block that a node has judged.
    async fn tidy(&self) {
        let work = match self.outcome.get() {
            Some(Outcome::Accepted | Outcome::Stale) => store::remove,
            Some(Outcome::Rejected(_)) => store::mark_rejected,
            _ => return,
        };
        if let Ok(Ok(Err(problem))) = timeout(TIDY_TIMEOUT, self.with_file(work)).await
            && self.is_saved()
        {
            warn!("{problem}");
        }
    }
}

#[derive(Default)]
pub(super) struct List {
    /// Oldest first. A block stays until its file has been dealt with.
    blocks: Vec<Arc<PendingBlock>>,
    arrivals: u64,
    /// Blocks that have left without a verdict or a file.
    lost: usize,
}

impl List {
    /// Those without an outcome.
    pub(super) fn open(&self) -> impl DoubleEndedIterator<Item = &Arc<PendingBlock>> {
        self.blocks.iter().filter(|block| !block.outcome.initialized())
    }
}

#[derive(Clone, Default)]
pub(crate) struct PendingBlocks(watch::Sender<List>);

impl PendingBlocks {
    /// Takes the block of a hit whose upstream has gone, unless it is no block, or another of ours
    /// waits on the same parent.
    pub(crate) fn rescue(&self, hit: &Hit) -> bool {
        let has_sibling = |job: Arc<NodeJob>| {
            self.0.borrow().open().any(|block| block.label.parent == job.template.parent)
        };
        !NodeJob::of(&hit.job).is_some_and(has_sibling) && self.add(hit).is_some()
    }

    /// To follow the upstreams' tasks: whatever still waits is counted, and left on disk or in the
    /// log.
    pub(crate) async fn close(&self) {
        for block in self.0.borrow().open() {
            block.end(&Outcome::Unanswered, None);
        }
        let mut list = self.subscribe();
        let is_put_away = |list: &List| list.blocks.iter().all(|it| it.in_memory().is_none());
        drop(timeout(CLOSE_TIMEOUT, list.wait_for(is_put_away)).await);
        drop(timeout(LAST_TIDY_TIMEOUT, list.wait_for(|list| list.blocks.is_empty())).await);
    }

    /// How many blocks are neither delivered nor saved.
    pub(crate) fn lost(&self) -> usize {
        let list = self.0.borrow();
        list.lost + list.blocks.iter().filter(|block| !block.is_safe()).count()
    }

    pub(super) fn subscribe(&self) -> watch::Receiver<List> {
        self.0.subscribe()
    }

    /// `None` if the hit is not of a node's job.
    pub(super) fn add(&self, hit: &Hit) -> Option<Arc<PendingBlock>> {
        let job = NodeJob::of(&hit.job)?;
        let (template, destination) = (&job.template, job.destination.clone());
        let (node, method) = (destination.node.clone(), destination.method.to_owned());
        let label = Label { node, method, height: template.height, parent: template.parent };
        let path = destination.folder.clone().map(|folder| store::new_path(&folder, &label));
        let credit = Credit { is_block: true, ..Credit::of(hit) };
        let added = self.admit(label, path, Some(((destination, credit), job.block(hit))));
        for old in
            self.0.borrow().open().filter(|it| it.found.is_some()).rev().skip(MAX_HELD_BLOCKS)
        {
            old.end(&Outcome::Unanswered, None);
        }
        Some(added)
    }

    /// Takes on the blocks in a node's folder, and warns if no more can be saved there.
    pub(super) async fn adopt_saved(&self, Destination { node, method, folder, .. }: &Destination) {
        let survey = |folder: &Path| (store::list(folder), store::probe(folder));
        let (files, probed) = match folder {
            Ok(folder) => with_path(folder, survey).await,
            Err(why) => (Vec::new(), Err(why.clone())),
        };
        if let Err(why) = probed {
            warn!(
                "blocks for {node} cannot be saved, only logged: {why}; state_dir sets the place"
            );
        }
        for (path, label) in files {
            let is_known = self.0.borrow().blocks.iter().any(|it| it.path.as_ref() == Ok(&path));
            match label {
                Ok(label) if !is_known && label.method == *method => {
                    let Label { height, node, .. } = &label;
                    info!("block {height} for {node} is waiting in {}", path.display());
                    self.admit(label, Ok(path), None);
                }
                Ok(_) => {}
                Err(problem) => warn!("{problem}"),
            }
        }
    }

    fn admit(
        &self,
        label: Label,
        path: Result<PathBuf, String>,
        found: Option<((Arc<Destination>, Credit), Block)>,
    ) -> Arc<PendingBlock> {
        let (found, bytes) = found.unzip();
        let block = Arc::new(PendingBlock {
            number: self.0.borrow().arrivals,
            label,
            since: Instant::now(),
            saved: watch::Sender::new(found.is_none().then_some(Ok(()))),
            found,
            bytes: Mutex::new(bytes),
            path,
            own_node_failed: CancellationToken::new(),
            outcome: SetOnce::new(),
        });
        self.0.send_modify(|list| {
            list.arrivals += 1;
            list.blocks.push(block.clone());
        });
        tokio::spawn(self.clone().keep(block.clone()));
        block
    }

    /// A pending block's life, apart from its delivery.
    async fn keep(self, block: Arc<PendingBlock>) {
        if block.found.is_some() {
            self.secure(&block).await;
            self.0.send_modify(|_| *block.bytes.lock() = None);
        }
        block.outcome.wait().await;
        block.tidy().await;
        self.0.send_modify(|list| {
            list.blocks.retain(|other| other.number != block.number);
            list.lost += usize::from(!block.is_safe());
        });
    }

    /// Returns once the block has its outcome, and unless a node has it, is on disk or in the log.
    async fn secure(&self, block: &Arc<PendingBlock>) {
        // While it waits, it is saved. If that wait goes wrong, the log says at once where the
        // block is, since the process may be killed before there is an outcome.
        let trouble = join(
            timeout(TROUBLE_AFTER, block.after_first_save()),
            timeout(TROUBLE_AFTER, block.own_node_failed.cancelled()),
        );
        let report = async {
            let is_logged = tokio::select! {
                biased;
                _ = block.outcome.wait() => false,
                _ = trouble => block.log_copy(Path::to_owned).await,
            };
            (is_logged, block.outcome.wait().await)
        };
        let (is_logged, outcome) = tokio::select! {
            biased;
            never = self.keep_saving(block) => match never {},
            reported = report => reported,
        };
        // A block that no node has taken gets a last try at the disk, and is logged if it was not.
        let rename: fn(&Path) -> PathBuf = match outcome {
            Outcome::Rejected(_) => store::rejected,
            Outcome::Unanswered => {
                let Label { height, node, .. } = &block.label;
                error!("block {height} could not be delivered to {node}");
                Path::to_owned
            }
            _ => return,
        };
        if !block.is_saved() {
            drop(timeout(TROUBLE_AFTER, self.save(block)).await);
        }
        if !is_logged {
            block.log_copy(rename).await;
        }
    }

    async fn keep_saving(&self, block: &Arc<PendingBlock>) -> Infallible {
        self.save(block).await;
        while !block.is_saved() {
            sleep(SAVE_INTERVAL).await;
            self.save(block).await;
            if block.is_saved() {
                block.log_copy(Path::to_owned).await;
            }
        }
        std::future::pending().await
    }

    /// Once begun, the writing goes on and is recorded even if this is dropped.
    async fn save(&self, block: &Arc<PendingBlock>) {
        let (list, this) = (self.0.clone(), block.clone());
        let displaced = move |path: &Path| {
            warn!("{} was never delivered, and is deleted to make room", path.display());
            list.send_modify(|list| list.lost += 1);
        };
        let write = move |path: &Path| {
            if let Some(bytes) = this.in_memory().filter(|_| !this.is_saved()) {
                this.saved.send_replace(Some(store::save(path, &this.label, &bytes, displaced)));
            }
        };
        if let Err(why) = block.with_file(write).await {
            block.saved.send_replace(Some(Err(why)));
        }
    }
}
