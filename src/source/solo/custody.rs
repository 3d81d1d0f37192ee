//! The found blocks that no node has judged yet. They belong to the process, not to an upstream's
//! task, so a reload cannot drop one.

use std::fmt;
use std::future::pending;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join;
use parking_lot::Mutex;
use tokio::sync::{SetOnce, watch};
use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;
use tracing::{error, info, warn};

use super::block::{Block, Hash256, PIECE_BYTES, Template, to_hex};
use super::budget::{Budget, Counted};
use super::rpc::Node;
use super::store::{self, Label};
use crate::runtime::OwnThread;
use crate::source::status::{Credit, Outcome, Scoreboard};
use crate::state::{self, in_turn};
use crate::work::{Hit, UpstreamId};

/// Room for the largest block, or five of Bitcoin's. Older ones wait on disk for the next start or
/// reload.
const MAX_HELD_BYTES: usize = 20 << 20;
pub(super) const MAX_HELD_BLOCKS: usize = 16;
/// Of the blocks of earlier runs, from all folders together. Each node's newest comes on top.
const MAX_ADOPTED_BLOCKS: usize = 256;
/// A block without a verdict after this long is in trouble, and the log says where it is. If it is
/// not on disk by then, the log gets its hex.
const TROUBLE_AFTER: Duration = Duration::from_secs(2);
/// At the end of the process, for a block that is not yet on disk or in the log.
const LAST_CHANCE: Duration = Duration::from_secs(3);
/// The same, for deleting the files of delivered blocks. One that stays is only sent once more.
const LAST_TIDYING: Duration = Duration::from_millis(250);
const TIDYING_PATIENCE: Duration = Duration::from_secs(60);
/// The log copies a line, so a block larger than Bitcoin's takes many shorter ones.
const PIECES_IN_ONE_LINE: usize = 1 + (4 << 20) / PIECE_BYTES;
const PIECES_IN_EACH_OF_MANY: usize = (256 << 10) / PIECE_BYTES;

/// The upstream that a block is found for. It outlives that upstream's task.
pub(super) struct Finder {
    pub upstream: UpstreamId,
    node: String,
    method: &'static str,
    /// Where its blocks are saved.
    folder: Result<PathBuf, String>,
    scoreboard: Scoreboard,
}

impl Finder {
    pub(super) fn new(node: &Node) -> Self {
        let folder = node.settings.protocol.state_dir.clone().or_else(state::usual_folder);
        Self {
            upstream: node.link.id,
            node: node.name.clone(),
            method: node.interface.submit_method(),
            folder: folder
                .map(|state| state.join("blocks"))
                .ok_or("there is no home folder".into()),
            scoreboard: node.link.scoreboard.clone(),
        }
    }
}

/// What turns a job's hit into a block.
pub(super) struct Terms {
    pub template: Template,
    pub finder: Arc<Finder>,
    pub _counted: Counted,
}

/// A block in custody.
pub(super) struct Waiting {
    /// Rising, in the order of arrival.
    pub number: u64,
    pub label: Label,
    pub since: Instant,
    /// Absent for a block of an earlier run, which is in no count.
    finder: Option<(Arc<Finder>, Credit)>,
    /// Absent for a block that is only on disk, and once nobody needs it.
    block: Mutex<Option<Block>>,
    /// Where its file is, or will be.
    path: Result<PathBuf, String>,
    pub saved: SetOnce<Result<(), String>>,
    /// Cancelled when a try at its own node has failed.
    pub troubled: CancellationToken,
    pub outcome: SetOnce<Outcome>,
}

impl Waiting {
    pub(super) fn was_found_for(&self, upstream: UpstreamId) -> bool {
        self.finder.as_ref().is_some_and(|(finder, _)| finder.upstream == upstream)
    }

    /// Whether its node had moved past `other` when this was found. Height alone cannot tell, since
    /// a saved block may be left from another chain.
    pub(super) fn supersedes(&self, other: &Self) -> bool {
        let age = |it: &Self| (it.finder.is_some(), it.number);
        let (ours, theirs) = (&self.label, &other.label);
        ours.node == theirs.node && ours.height > theirs.height && age(self) > age(other)
    }

    pub(super) fn in_memory(&self) -> Option<Block> {
        self.block.lock().clone()
    }

    /// What reading it from its file would add to the memory.
    pub(super) async fn saved_bytes(&self) -> usize {
        self.with_file(store::block_bytes).await.unwrap_or(0)
    }

    /// From memory, or else from its file. `None` if another rig has dealt with that.
    pub(super) async fn block(&self) -> Result<Option<Block>, String> {
        match self.in_memory() {
            Some(block) => Ok(Some(block)),
            None => self.with_file(store::load).await?,
        }
    }

    /// Counts the first outcome that it is given, and says whether this is that one.
    pub(super) fn end(&self, outcome: &Outcome, round_trip: Option<Duration>) -> bool {
        let is_first = self.outcome.set(outcome.clone()).is_ok();
        if let Some((finder, credit)) = self.finder.as_ref().filter(|_| is_first) {
            finder.scoreboard.count(outcome, Some(*credit), round_trip);
        }
        is_first
    }

    /// Its parent, and its outcome once there is one.
    pub(super) async fn ending(self: Arc<Self>) -> (Hash256, Outcome) {
        (self.label.parent, self.outcome.wait().await.clone())
    }

    fn is_safe(&self) -> bool {
        matches!(self.saved.get(), Some(Ok(())))
            || self.outcome.get().is_some_and(|outcome| *outcome != Outcome::Unanswered)
    }

    async fn with_file<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Path) -> T + Send + 'static,
    ) -> Result<T, String> {
        let path = self.path.clone()?;
        let folder = path.parent().unwrap_or(&path).to_owned();
        Ok(in_turn(&folder, move |_| work(&path)).await)
    }

    /// Returns once the block has its outcome, and the log has whatever a person would need to
    /// deliver it by hand.
    async fn report(&self) {
        let save = || timeout(TROUBLE_AFTER, self.saved.wait());
        let trouble = join(save(), timeout(TROUBLE_AFTER, self.troubled.cancelled()));
        let is_logged = tokio::select! {
            biased;
            _ = self.outcome.wait() => false,
            _ = trouble => self.log_copy(self.path.clone()).await,
        };
        let path = match self.outcome.wait().await {
            Outcome::Rejected(_) => {
                self.path.as_deref().map(store::rejected).map_err(String::clone)
            }
            Outcome::Unanswered => {
                let Label { height, node, .. } = &self.label;
                error!("block {height} could not be delivered to {node}");
                self.path.clone()
            }
            _ => return,
        };
        drop(save().await);
        if !is_logged {
            self.log_copy(path).await;
        }
    }

    /// Names the file, or else logs the hex. Says whether it was the hex.
    async fn log_copy(&self, path: Result<PathBuf, String>) -> bool {
        let Label { height, method, .. } = self.label.clone();
        let saved = self.saved.get().cloned().unwrap_or(Err("the disk does not answer".into()));
        match saved.and(path) {
            Ok(path) => {
                error!("block {height} for {method}: see the file {}", path.display());
                return false;
            }
            Err(why) => error!("block {height} is not saved, so its hex follows: {why}"),
        }
        let pieces = self.in_memory().as_ref().map(Block::pieces).unwrap_or_default();
        let log = move || {
            let is_large = pieces.len() > PIECES_IN_ONE_LINE;
            let in_a_line = if is_large { PIECES_IN_EACH_OF_MANY } else { PIECES_IN_ONE_LINE };
            for (number, line) in pieces.chunks(in_a_line).enumerate() {
                let part = if number == 0 { "" } else { ", continued," };
                let hex = fmt::from_fn(|f| {
                    line.iter()
                        .try_for_each(|piece| f.write_str(&String::from_utf8_lossy(&to_hex(piece))))
                });
                error!(target: "block", "block {height}{part} for {method}: {hex}");
            }
        };
        static LOGGER: OwnThread = OwnThread::new();
        LOGGER.run(log).await;
        true
    }

    /// Deletes or renames the file of a block that a node has judged.
    async fn tidy(&self) {
        let work = match self.outcome.get() {
            _ if matches!(self.saved.get(), Some(Err(_))) => return,
            Some(Outcome::Accepted | Outcome::Stale) => store::remove,
            Some(Outcome::Rejected(_)) => store::mark_rejected,
            _ => return,
        };
        if let Ok(Ok(Err(problem))) = timeout(TIDYING_PATIENCE, self.with_file(work)).await {
            warn!("{problem}");
        }
    }
}

#[derive(Default)]
pub(super) struct Held {
    /// Oldest first.
    pub blocks: Vec<Arc<Waiting>>,
    arrivals: u64,
    /// Blocks that have left without a verdict or a file.
    lost: usize,
}

impl Held {
    /// Those without an outcome.
    pub(super) fn open(&self) -> impl DoubleEndedIterator<Item = &Arc<Waiting>> {
        self.blocks.iter().filter(|waiting| !waiting.outcome.initialized())
    }
}

/// Whether the blocks in memory are within the limits. Those of one template share their bytes.
fn fit<'a>(blocks: impl Iterator<Item = &'a Arc<Waiting>>) -> bool {
    let mut blocks: Vec<Block> = blocks.filter_map(|waiting| waiting.in_memory()).collect();
    let count = blocks.len();
    blocks.dedup_by_key(|block| block.shared.as_ptr());
    count <= MAX_HELD_BLOCKS && blocks.iter().map(Block::len).sum::<usize>() <= MAX_HELD_BYTES
}

#[derive(Clone, Default)]
pub(crate) struct Custody {
    held: watch::Sender<Held>,
    /// The rest of what the nodes of a list share.
    pub(super) budget: Budget,
}

impl Custody {
    /// Takes the block of a hit whose upstream has gone, unless a rival is waiting or it is no block.
    pub(crate) fn rescue(&self, hit: &Hit) -> bool {
        let has_rival = |terms: Arc<Terms>| {
            self.held.borrow().open().any(|waiting| waiting.label.parent == terms.template.parent)
        };
        !hit.job.terms().is_some_and(has_rival) && self.take(hit).is_some()
    }

    /// To follow the upstreams' tasks: whatever still waits is counted, and left on disk or in the log.
    pub(crate) async fn close(&self) {
        for waiting in self.held.borrow().open() {
            waiting.end(&Outcome::Unanswered, None);
        }
        let mut held = self.held.subscribe();
        let is_reported = |held: &Held| held.blocks.iter().all(|one| one.in_memory().is_none());
        drop(timeout(LAST_CHANCE, held.wait_for(is_reported)).await);
        drop(timeout(LAST_TIDYING, held.wait_for(|held| held.blocks.is_empty())).await);
    }

    /// How many blocks are neither delivered nor saved.
    pub(crate) fn lost_blocks(&self) -> usize {
        let held = self.held.borrow();
        held.lost + held.blocks.iter().filter(|waiting| !waiting.is_safe()).count()
    }

    pub(super) fn subscribe(&self) -> watch::Receiver<Held> {
        self.held.subscribe()
    }

    /// Waits while the blocks that are on their way out still fill the memory.
    pub(super) async fn room(&self) {
        drop(self.held.subscribe().wait_for(|held| fit(held.blocks.iter())).await);
    }

    /// `None` if the hit is not of a node's job.
    pub(super) fn take(&self, hit: &Hit) -> Option<Arc<Waiting>> {
        let Terms { template, finder, .. } = &*hit.job.terms()?;
        let (node, method) = (finder.node.clone(), finder.method.to_owned());
        let label = Label { node, method, height: template.height, parent: template.parent };
        let path = finder.folder.clone().map(|folder| store::new_path(&folder, &label));
        let credit = Credit { is_block: true, ..Credit::of(hit) };
        let block = template.blocks.block(hit.template, &hit.header);
        let waiting = self.admit(label, path, Some((finder.clone(), credit, block)));
        let held = self.held.borrow();
        while !fit(held.open()) {
            let oldest = held.open().find(|waiting| waiting.in_memory().is_some())?;
            oldest.end(&Outcome::Unanswered, None);
        }
        Some(waiting)
    }

    /// Takes on the blocks in the finder's folder, and warns if no more can be saved there.
    pub(super) async fn adopt_saved(&self, finder: &Finder) {
        let survey = |folder: &Path| (store::list(folder), store::probe(folder));
        let (files, probed) = match &finder.folder {
            Ok(folder) => in_turn(folder, survey).await,
            Err(why) => (Vec::new(), Err(why.clone())),
        };
        if let Err(why) = probed {
            let node = &finder.node;
            warn!(
                "blocks for {node} cannot be saved, only logged: {why}; state_dir sets the place"
            );
        }
        let is_own = |label: &Label| label.node == finder.node && label.method == finder.method;
        let newest_own = files.iter().rfind(|file| file.1.as_ref().is_ok_and(is_own));
        let (newest_own, mut new) = (newest_own.map(|file| file.0.clone()), Vec::new());
        for (path, label) in files {
            let is_held =
                self.held.borrow().blocks.iter().any(|one| one.path.as_ref() == Ok(&path));
            match label {
                Ok(label) if !is_held && label.method == finder.method => new.push((path, label)),
                Ok(_) => {}
                Err(problem) => warn!("{problem}"),
            }
        }
        let adopted = self.held.borrow().blocks.iter().filter(|one| one.finder.is_none()).count();
        let excess = (adopted + new.len()).saturating_sub(MAX_ADOPTED_BLOCKS).min(new.len());
        let left_out = new.extract_if(..excess, |(path, _)| Some(&*path) != newest_own.as_ref());
        if let (left_out @ 1.., Ok(folder)) = (left_out.count(), &finder.folder) {
            warn!(
                "{MAX_ADOPTED_BLOCKS} saved blocks are tried at a time, so {left_out} old ones \
                 in {} are not",
                folder.display()
            );
        }
        for (path, label) in new {
            info!("block {} for {} is waiting in {}", label.height, label.node, path.display());
            self.admit(label, Ok(path), None);
        }
    }

    fn admit(
        &self,
        label: Label,
        path: Result<PathBuf, String>,
        found: Option<(Arc<Finder>, Credit, Block)>,
    ) -> Arc<Waiting> {
        let (finder, block) =
            found.map(|(finder, credit, block)| ((finder, credit), block)).unzip();
        let waiting = Arc::new(Waiting {
            number: self.held.borrow().arrivals,
            label,
            since: Instant::now(),
            saved: SetOnce::new_with(finder.is_none().then_some(Ok(()))),
            finder,
            block: Mutex::new(block),
            path,
            troubled: CancellationToken::new(),
            outcome: SetOnce::new(),
        });
        self.held.send_modify(|held| {
            held.arrivals += 1;
            held.blocks.push(waiting.clone());
        });
        tokio::spawn(self.clone().keep(waiting.clone()));
        waiting
    }

    /// A block's life in custody, apart from its delivery.
    async fn keep(self, waiting: Arc<Waiting>) {
        if waiting.finder.is_some() {
            tokio::select! {
                biased;
                () = async { self.save(&waiting).await; pending().await } => {}
                () = waiting.report() => {}
            }
            self.held.send_modify(|_| *waiting.block.lock() = None);
        }
        waiting.outcome.wait().await;
        waiting.tidy().await;
        self.held.send_modify(|held| {
            held.blocks.retain(|other| other.number != waiting.number);
            held.lost += usize::from(!waiting.is_safe());
        });
    }

    /// Once begun, the writing goes on and is recorded even if this is dropped.
    async fn save(&self, waiting: &Arc<Waiting>) {
        let (custody, this) = (self.clone(), waiting.clone());
        let displaced = move |path: &Path| {
            warn!("{} was never delivered, and is deleted to make room", path.display());
            custody.held.send_modify(|held| held.lost += 1);
        };
        let write = move |path: &Path| {
            if let Some(block) = this.in_memory() {
                let _ = this.saved.set(store::save(path, &this.label, &block, displaced));
            }
        };
        if let Err(why) = waiting.with_file(write).await {
            let _ = waiting.saved.set(Err(why));
        }
    }
}
