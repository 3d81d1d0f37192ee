//! Where one miner's next job comes from: chance, or the node's latest template.

use std::time::Duration;

use hashloom_kernels::Accept;
use tokio::time::Instant;

use super::Setup;
use super::dialect::{node_work, random_work};
use super::jobs::Job;
use crate::source::solo::{MinerJob, Payout, PoolTemplate};
use crate::work::Target;

/// Miners stay for this long without work from a node. It covers a move to the backup node, and a
/// block that is on its way.
pub(super) const NO_WORK_GRACE: Duration = Duration::from_secs(3);
pub(super) const NO_WORK: &str = "no node gives work";
/// The bits that BIP 320 sets aside.
const VERSION_MASK: u32 = 0x1fff_e000;

pub(crate) enum Supply {
    Random(RandomSupply),
    Node(NodeSupply),
}

pub(crate) struct RandomSupply {
    random: fastrand::Rng,
    /// A moment, and the same in seconds since 1970.
    epoch: (Instant, u32),
    next_block: Instant,
}

pub(crate) struct NodeSupply {
    template: PoolTemplate,
    is_template_new: bool,
    withdrawn: Option<Instant>,
    /// Known from the first login.
    payout: Option<Payout>,
    /// The template with that payout.
    job: Option<Box<MinerJob>>,
}

/// Why the miner needs a new job.
#[derive(PartialEq)]
pub(super) enum News {
    Nothing,
    /// Other transactions, on the same block.
    Template,
    Block,
}

impl Supply {
    pub(crate) fn random(seed: u64, unix_time: u32, now: Instant) -> Self {
        let random = fastrand::Rng::with_seed(seed);
        Self::Random(RandomSupply { random, epoch: (now, unix_time), next_block: now })
    }

    pub(super) fn node(template: PoolTemplate) -> Self {
        let (withdrawn, payout, job) = Default::default();
        Self::Node(NodeSupply { template, is_template_new: true, withdrawn, payout, job })
    }

    /// `None` says that no node gives work.
    pub(super) fn set_template(&mut self, template: Option<PoolTemplate>, now: Instant) {
        match (self, template) {
            (Self::Node(node), Some(template)) => {
                (node.template, node.is_template_new, node.withdrawn) = (template, true, None);
            }
            (Self::Node(node), None) => node.withdrawn = node.withdrawn.or(Some(now)),
            (Self::Random(_), _) => {}
        }
    }

    /// An error is the reason to refuse the login.
    pub(super) fn set_payout(&mut self, payout: Payout) -> Result<(), String> {
        let Self::Node(node) = self else { return Ok(()) };
        if node.payout.as_ref().is_some_and(|first| *first != payout) {
            return Err("this connection already mines for another address".into());
        }
        node.template.job(&payout)?;
        node.payout = Some(payout);
        Ok(())
    }

    /// When [`Self::news`] is next due.
    pub(super) fn deadline(&self) -> Option<Instant> {
        match self {
            Self::Random(random) => Some(random.next_block),
            Self::Node(node) => node.withdrawn.map(|since| since + NO_WORK_GRACE),
        }
    }

    /// What has changed since the last call. An error is the reason to hang up.
    pub(super) fn news(&mut self, setup: &Setup, now: Instant) -> Result<News, String> {
        let is_due = self.deadline().is_some_and(|deadline| now >= deadline);
        match self {
            Self::Random(random) if is_due => {
                random.next_block = now + setup.job_interval;
                Ok(News::Block)
            }
            Self::Node(_) if is_due => Err(NO_WORK.into()),
            Self::Node(NodeSupply {
                template, is_template_new, payout: Some(payout), job, ..
            }) if *is_template_new => {
                *is_template_new = false;
                let new = template.job(payout)?;
                if new.algorithm != setup.algorithm {
                    return Err("the pool's algorithm has changed".into());
                }
                let parent = new.parent;
                let is_same_block = job.replace(new.into()).is_some_and(|old| old.parent == parent);
                Ok(if is_same_block { News::Template } else { News::Block })
            }
            _ => Ok(News::Nothing),
        }
    }

    /// The version bits that a miner may roll. Other chains than Bitcoin's kin keep their algorithm
    /// or their chain's id in those bits, so that a rolled block would be invalid.
    pub(super) fn version_mask(&self, setup: &Setup) -> u32 {
        let Self::Node(node) = self else { return VERSION_MASK };
        let version = node.template.version();
        let has_version_bits = version >> 29 == 1;
        let is_sha256d = setup.algorithm.chain().to_string() == "sha256+sha256";
        if is_sha256d && has_version_bits { VERSION_MASK & !version } else { 0 }
    }

    /// That of a block, on Bitcoin's scale.
    pub(super) fn network_difficulty(&self, setup: &Setup) -> f64 {
        let Self::Node(node) = self else { return f64::INFINITY };
        node.template.target().expected_hashes(setup.algorithm.rule()) / 2f64.powi(32) * 0.999
    }

    /// To follow [`Self::news`]. Jobs of different numbers have different headers.
    pub(super) fn job(&mut self, setup: &Setup, number: u64, difficulty: f64, now: Instant) -> Job {
        let rule = setup.algorithm.rule();
        let low = Target::from_difficulty(difficulty).unwrap_or(Target::MAX).top_bytes(rule);
        let target = match rule.accept {
            Accept::AtMost => low,
            Accept::AtLeast => Target(Target::MAX.top_bytes(rule).0 - low.0),
        };
        let (work, of_node) = match self {
            Self::Random(RandomSupply { random, epoch: (then, unix_time), .. }) => {
                let time = unix_time.wrapping_add((now - *then).as_secs() as u32);
                (random_work(setup.dialect, &setup.algorithm, time, random), None)
            }
            Self::Node(node) => {
                let job = *node.job.clone().expect("a miner has a payout before it has a job");
                (node_work(&job, number), Some(job))
            }
        };
        Job { work, difficulty, target, of_node }
    }
}
