//! A node's template as a job, and a hit on that job as a block.

use std::path::PathBuf;
use std::sync::Arc;

use super::block::{Block, BlockTemplate};
use super::node::Node;
use crate::source::status::Scoreboard;
use crate::state;
use crate::work::{Algorithm, Hit, IndexRange, Job, Ledger, Origin, Space, UpstreamId};

/// With a block in fewer hashes than this, a whole launch would bring a flood of them.
const EASY_HASHES: f64 = 65_536.0;

/// What a block needs of the node that it is found for. It outlives that node's task.
pub(super) struct Destination {
    pub upstream: UpstreamId,
    pub node: String,
    pub method: &'static str,
    /// Where its blocks are saved.
    pub folder: Result<PathBuf, String>,
    pub scoreboard: Scoreboard,
}

impl Destination {
    pub(super) fn new(node: &Node) -> Self {
        let state = node.rpc.settings.protocol.state_dir.clone().or_else(state::usual_folder);
        Self {
            upstream: node.rpc.link.id,
            node: node.name.clone(),
            method: node.interface.submit_method(),
            folder: state.map(|state| state.join("blocks")).ok_or("there is no home folder".into()),
            scoreboard: node.rpc.link.scoreboard.clone(),
        }
    }
}

/// What a node's job carries, so that a hit on it can be made a block.
pub(super) struct NodeJob {
    pub template: Arc<BlockTemplate>,
    /// The output script for the reward. Empty where the node, or each of a pool's miners, names
    /// it.
    pub payout: Vec<u8>,
    /// That of the job's first header. It is random, so that rigs on one node never search the
    /// same.
    pub first_extranonce: u64,
    pub destination: Arc<Destination>,
}

impl NodeJob {
    pub(super) fn of(job: &Job) -> Option<Arc<Self>> {
        job.submit_info()
    }

    pub(super) fn into_job(self, algorithm: &Arc<Algorithm>) -> Job {
        let (this, rule) = (Arc::new(self), algorithm.rule());
        let (upstream, target) = (this.destination.upstream, this.template.target.top_bytes(rule));
        let origin = Some(Origin { upstream, shares_are_blocks: true, submit_info: this.clone() });
        let ledger = Ledger::new(u64::MAX, IndexRange::full(algorithm.layout()));
        let header =
            move |number| this.template.blocks.header(&this.payout, this.extranonce(number));
        let first_hit_wins = target.expected_hashes(rule) < EASY_HASHES;
        let space = Space::new(algorithm.clone(), ledger, header);
        Job { origin, first_hit_wins, ..Job::new(space, target) }
    }

    pub(super) fn block(&self, hit: &Hit) -> Block {
        // The zeros that Galleoncoin hashes after the nonce are a field of its header.
        let last_field: &[u8] =
            if &*hit.job.algorithm().name == "sha256csm" { &[0; 32] } else { &[] };
        let header = [&hit.header, last_field].concat();
        self.template.blocks.block(&self.payout, self.extranonce(hit.template), &header)
    }

    fn extranonce(&self, header_number: u64) -> u64 {
        self.first_extranonce.wrapping_add(header_number)
    }
}
