//! The nodes' work for the built-in pool. The pool stands where the engine does, behind a failover
//! list, so it has solo mining's backups and saved blocks, and asks no more of a node than one rig.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::{Mutex as AsyncMutex, mpsc, watch};
use tokio::time::{Instant, sleep_until};

use super::job::NodeJob;
use super::payout::{Address, check_guarded};
use crate::net::Dialler;
use crate::source::failover::{Failover, FailoverSettings, JobSink};
use crate::work::{Algorithm, Catalog, CoinbaseHash, Hit, Job, Report, Switch, Target};

/// Only on a test chain, where every share is a block, do more than a few ever wait.
const HIT_BACKLOG: usize = 8192;
/// Addresses whose scripts are remembered, so that a miner's return costs the node nothing.
const KNOWN_ADDRESSES: usize = 16_384;
/// Between two questions about an address, so that strangers cannot keep the node busy.
const LOOK_UP_INTERVAL: Duration = Duration::from_millis(5);
const NO_NODE: &str = "the pool's node is down";

/// Whom a miner's blocks pay.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Payout {
    /// The address in the node's settings.
    Operator,
    /// An output script.
    Miner(Arc<[u8]>),
}

/// The latest template of the node that is mined.
#[derive(Clone)]
pub(crate) struct PoolTemplate(Arc<Job>);

/// A template with its payout: the parts of a `mining.notify`.
#[derive(Clone)]
pub(crate) struct MinerJob {
    /// As it lies in the header.
    pub parent: [u8; 32],
    pub height: u32,
    pub version: u32,
    pub bits: u32,
    pub time: u32,
    /// The 8 bytes of the two extranonces go between these.
    pub coinbase_start: Bytes,
    pub coinbase_end: Bytes,
    pub coinbase_hash: CoinbaseHash,
    pub branch: Arc<[[u8; 32]]>,
    /// The network's.
    pub target: Target,
    pub algorithm: Arc<Algorithm>,
    template: PoolTemplate,
    payout: Arc<[u8]>,
}

impl PoolTemplate {
    fn node_job(&self) -> Result<Arc<NodeJob>, String> {
        NodeJob::of(&self.0).ok_or_else(|| "the pool's work is not a node's".into())
    }

    /// The network's.
    pub(crate) fn target(&self) -> Target {
        self.0.target
    }

    /// That of its blocks.
    pub(crate) fn version(&self) -> u32 {
        let version = |job: Arc<NodeJob>| Some(job.template.blocks.parts()?.header.version);
        self.node_job().ok().and_then(version).map_or(0, |it| it.to_consensus() as u32)
    }

    /// An error is the reason to let the miner go.
    pub(crate) fn job(&self, payout: &Payout) -> Result<MinerJob, String> {
        let node_job = self.node_job()?;
        let (template, payout) = match payout {
            Payout::Operator if node_job.payout.is_empty() => {
                return Err("the pool now pays each miner's own address, so log in with one".into());
            }
            Payout::Operator => (&node_job.template, node_job.payout.as_slice().into()),
            Payout::Miner(script) => (&node_job.template, script.clone()),
        };
        check_guarded(&payout, template)?;
        let parts = template.blocks.parts().ok_or("the node's work cannot be served to miners")?;
        let (start, end) = parts.coinbase.around_extranonce(&payout);
        Ok(MinerJob {
            parent: template.parent.0,
            height: template.height,
            version: parts.header.version.to_consensus() as u32,
            bits: parts.header.bits.to_consensus(),
            time: parts.header.time,
            coinbase_start: start.into(),
            coinbase_end: end.into(),
            coinbase_hash: parts.coinbase_hash.clone(),
            branch: parts.branch.clone(),
            target: self.0.target,
            algorithm: self.0.algorithm().clone(),
            template: self.clone(),
            payout,
        })
    }
}

impl JobSink for watch::Sender<Option<PoolTemplate>> {
    fn publish(&self, job: Arc<Job>, _: Switch) {
        self.send_replace(Some(PoolTemplate(job)));
    }

    fn withdraw(&self) {
        self.send_replace(None);
    }
}

/// What addresses stand for, by the node's name and the address.
type Scripts = HashMap<(String, String), Arc<[u8]>>;

/// A handle to the pool's nodes.
#[derive(Clone)]
pub(crate) struct PoolSource {
    failover: Failover,
    templates: watch::Receiver<Option<PoolTemplate>>,
    hits: mpsc::Sender<Report>,
    scripts: Arc<Mutex<Scripts>>,
    /// Held while a node is asked about an address. It has the earliest time for the next question.
    next_look_up: Arc<AsyncMutex<Instant>>,
}

impl PoolSource {
    pub(crate) fn start(dialler: Dialler, settings: FailoverSettings, catalog: Catalog) -> Self {
        let ((sink, templates), (hits, reports)) =
            (watch::channel(None), mpsc::channel(HIT_BACKLOG));
        Self {
            failover: Failover::start(dialler, settings, catalog, sink, reports),
            templates,
            hits,
            scripts: Arc::default(),
            next_look_up: Arc::new(Instant::now().into()),
        }
    }

    /// Its shares are the pool's blocks.
    pub(crate) fn failover(&self) -> &Failover {
        &self.failover
    }

    /// `None` while no node gives work.
    pub(crate) fn templates(&self) -> watch::Receiver<Option<PoolTemplate>> {
        self.templates.clone()
    }

    /// Unless the operator has given an address, `login` is `ADDRESS` or `ADDRESS.rig`. An error is
    /// the reason to refuse it.
    pub(crate) async fn payout_for(&self, login: &str) -> Result<Payout, String> {
        let node_job = self.templates.borrow().as_ref().ok_or(NO_NODE)?.node_job()?;
        if !node_job.payout.is_empty() {
            return Ok(Payout::Operator);
        }
        let address = login.split('.').next().unwrap_or(login);
        let script = self.script(&node_job.destination.node, address).await?;
        check_guarded(&script, &node_job.template)?;
        Ok(Payout::Miner(script))
    }

    async fn script(&self, node: &str, text: &str) -> Result<Arc<[u8]>, String> {
        let address = Address::parse(text)
            .map_err(|why| format!("log in as ADDRESS or ADDRESS.rig to be paid; {why}"))?;
        let key = (node.to_owned(), text.trim().to_owned());
        let known = || self.scripts.lock().get(&key).cloned();
        if let Some(script) = known() {
            return Ok(script);
        }
        let mut next_look_up = self.next_look_up.lock().await;
        // A farm's rigs log in together, and all but the first find it now.
        if let Some(script) = known() {
            return Ok(script);
        }
        sleep_until(*next_look_up).await;
        *next_look_up = Instant::now() + LOOK_UP_INTERVAL;
        let mut nodes = self.failover.nodes().live().into_iter();
        let (node, _) = nodes.find(|(live, _)| live.name == node).ok_or(NO_NODE)?;
        let script: Arc<[u8]> = match address.script(&node).await {
            Ok(script) => script.into(),
            Err(error) if error.is_passing() => return Err(NO_NODE.into()),
            Err(error) => return Err(error.to_string()),
        };
        let scripts = &mut *self.scripts.lock();
        if scripts.len() == KNOWN_ADDRESSES {
            scripts.clear();
        }
        scripts.insert(key, script.clone());
        Ok(script)
    }

    /// Takes a share that meets the network's target. From here on it is a block like a rig's own.
    pub(crate) fn submit(
        &self,
        job: &MinerJob,
        extranonce: [u8; 8],
        header: Vec<u8>,
        digest: Vec<u8>,
    ) {
        let Ok(node_job) = job.template.node_job() else { return };
        let paying = NodeJob {
            template: node_job.template.clone(),
            payout: job.payout.to_vec(),
            first_extranonce: 0,
            destination: node_job.destination.clone(),
        };
        let nonce = header.last_chunk().map_or(0, |nonce| u32::from_le_bytes(*nonce).into());
        let job = Arc::new(Job { id: job.template.0.id, ..paying.into_job(&job.algorithm) });
        let hit =
            Hit { job, device: 0, template: u64::from_le_bytes(extranonce), nonce, header, digest };
        match self.hits.try_reserve() {
            Ok(place) => place.send(Report::Hit(hit)),
            Err(_) => drop(self.failover.nodes().pending.rescue(&hit)),
        }
    }
}
