//! The jobs that a pool has sent, the terms that they run under, and the shares that they yield.

use std::collections::{BTreeMap, VecDeque};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::{Arc, Weak};

use hashloom_kernels::Rule;
use serde_json::Value;
use tokio::time::Instant;

use super::notice::{Blueprint, Fingerprint, Notice, extranonce2};
use super::spaces::{Numbering, Spaces};
use crate::engine::Switch;
use crate::source::settings::{Dialect, DifficultyPolicy, PoolSettings};
use crate::source::upstream::Outcome;
use crate::work::{Hit, Job, JobId, Target};

/// Jobs this far back count as void once no launch is on them, even with no clean job since.
const MAX_VALID_JOBS: usize = 256;

/// Equal for jobs with the same bytes, whatever their ids.
type Identity = (Fingerprint, u32);

/// A job for which the pool takes shares.
struct Valid {
    /// The engine's job for it, as last issued.
    job: Weak<Job>,
    name: Value,
    identity: Identity,
    target: Target,
}

/// What it takes to turn one engine job's hits into shares.
struct Issued {
    job: Weak<Job>,
    identity: Identity,
    connection: u64,
    numbering: Numbering,
    extranonce2_bytes: usize,
    version: u32,
}

/// A hit in the form that it waits in. It holds no job, and so no coinbase.
pub(super) struct Share {
    /// Equal for the same solution.
    pub key: u64,
    identity: Identity,
    connection: u64,
    rule: Rule,
    digest: Vec<u8>,
    /// The parameters after the user and the job's id.
    fields: Vec<String>,
    job_version: u32,
    version_bits: u32,
}

pub(super) struct Submission {
    pub params: Value,
    /// What the pool will credit it for.
    pub hashes: f64,
}

pub(super) struct Jobs {
    pool: Arc<PoolSettings>,
    spaces: Spaces,
    issued: BTreeMap<JobId, Issued>,
    /// Counts connections. The fields below belong to the present one.
    connection: u64,
    /// Newest last.
    valid: VecDeque<Valid>,
    newest: Option<Arc<Blueprint>>,
    /// Absent unless the pool has agreed to version rolling.
    version_mask: Option<u32>,
}

impl Jobs {
    pub(super) fn new(pool: Arc<PoolSettings>, spaces: Spaces) -> Self {
        Self {
            pool,
            spaces,
            issued: BTreeMap::new(),
            connection: 0,
            valid: VecDeque::new(),
            newest: None,
            version_mask: None,
        }
    }

    pub(super) fn forget_connection(&mut self) {
        self.connection += 1;
        self.valid.clear();
        self.newest = None;
        self.version_mask = None;
    }

    pub(super) fn rolls_version(&self) -> bool {
        self.version_mask.is_some()
    }

    /// `target` is the session's, 256 bits wide. It serves if the notice has none of its own.
    pub(super) fn add(
        &mut self,
        notice: Notice,
        target: Target,
        now: Instant,
    ) -> (Arc<Job>, Switch) {
        let Notice { name, clean, blueprint, .. } = notice;
        let target = notice.target.unwrap_or_else(|| target.top_bytes(blueprint.algorithm.rule()));
        let (identity, queues) =
            ((blueprint.family, blueprint.time), self.pool.dialect == Dialect::Template);
        let switch = match (clean || self.valid.is_empty(), queues) {
            (true, _) => Switch::Interrupt,
            (false, true) => Switch::Append,
            (false, false) => Switch::Replace,
        };
        // A reused id replaces its job, except that one id may cover several nonce ranges.
        self.valid
            .retain(|job| !clean && (job.name != name || (queues && job.identity != identity)));
        if self.valid.len() >= MAX_VALID_JOBS
            && let Some(oldest) = self.valid.iter().position(|valid| valid.job.strong_count() == 0)
        {
            self.valid.remove(oldest);
        }
        let job = self.issue(&blueprint, target, now);
        self.valid.push_back(Valid { job: Arc::downgrade(&job), name, identity, target });
        self.newest = Some(blueprint);
        (job, switch)
    }

    /// Applies a new target to the jobs already sent, as far as the policy says. Returns the
    /// newest job anew if that changes it.
    pub(super) fn retarget(&mut self, target: Target, now: Instant) -> Option<Arc<Job>> {
        let (target, before) =
            (target.top_bytes(self.pool.algorithm.rule()), self.valid.back()?.target);
        for job in &mut self.valid {
            job.target = match self.pool.difficulty_policy {
                DifficultyPolicy::NextJob => job.target,
                DifficultyPolicy::Immediate => target,
                DifficultyPolicy::Stricter => job.target.min(target),
            };
        }
        if self.valid.back()?.target == before { None } else { self.reissue(now) }
    }

    /// Returns the newest job anew if the mask has changed.
    pub(super) fn set_version_mask(&mut self, mask: u32, now: Instant) -> Option<Arc<Job>> {
        if self.version_mask.replace(mask) == Some(mask) { None } else { self.reissue(now) }
    }

    fn reissue(&mut self, now: Instant) -> Option<Arc<Job>> {
        let (blueprint, target) = (self.newest.clone()?, self.valid.back()?.target);
        let job = self.issue(&blueprint, target, now);
        self.valid.back_mut()?.job = Arc::downgrade(&job);
        Some(job)
    }

    fn issue(&mut self, blueprint: &Arc<Blueprint>, target: Target, arrived: Instant) -> Arc<Job> {
        let seconds = self.pool.time_rolling.as_secs() as u32;
        let rolling = blueprint.rolling(self.version_mask.unwrap_or(0), seconds);
        let (space, numbering) = self.spaces.open(blueprint, rolling);
        let job = Arc::new(Job { arrived, ..Job::new(space, target) });
        let issued = Issued {
            job: Arc::downgrade(&job),
            identity: (blueprint.family, blueprint.time),
            connection: self.connection,
            numbering,
            extranonce2_bytes: blueprint.extranonce2_bytes,
            version: blueprint.version,
        };
        // A hit holds its job, so none can come for a job that is gone.
        self.issued.retain(|_, issued| issued.job.strong_count() > 0);
        self.issued.insert(job.id, issued);
        job
    }

    /// `None` if the hit's job is not one of these.
    pub(super) fn share(&self, hit: Hit) -> Option<Share> {
        let issued = self.issued.get(&hit.job.id)?;
        let (algorithm, variant) = (hit.job.algorithm(), issued.numbering.variant(hit.template));
        let extranonce2 = hex::encode(extranonce2(variant.extranonce2, issued.extranonce2_bytes));
        let nonce = format!("{:01$x}", hit.nonce, 2 * algorithm.layout().nonce_bytes);
        let fields = match self.pool.dialect {
            Dialect::Bitcoin => vec![extranonce2, format!("{:08x}", variant.time), nonce],
            Dialect::Sia => {
                vec![
                    extranonce2,
                    hex::encode(&hit.header[40..48]),
                    hex::encode(&hit.header[32..40]),
                ]
            }
            Dialect::Template => vec![nonce],
        };
        let mut key = DefaultHasher::new();
        (&hit.header, &hit.digest).hash(&mut key);
        Some(Share {
            key: key.finish(),
            identity: issued.identity,
            connection: issued.connection,
            rule: *algorithm.rule(),
            digest: hit.digest,
            fields,
            job_version: issued.version,
            version_bits: variant.version_bits,
        })
    }

    /// The share as the pool would take it now, or how it ends if the pool would not.
    pub(super) fn submission(&self, share: &Share) -> Result<Submission, Outcome> {
        let void =
            if share.connection == self.connection { Outcome::Stale } else { Outcome::Dropped };
        let takes_it = |job: &&Valid| {
            job.identity == share.identity && job.target.is_met_by(&share.rule, &share.digest)
        };
        // Without the sixth parameter every pool uses the job's version as it is.
        let mask = self.version_mask.filter(|mask| mask & share.job_version == 0);
        let bits_allowed = share.version_bits & !mask.unwrap_or(0) == 0;
        let job = self.valid.iter().rfind(takes_it).filter(|_| bits_allowed).ok_or(void)?;
        let version_bits = mask.map(|_| format!("{:08x}", share.version_bits));
        let rest = share.fields.iter().cloned().chain(version_bits).map(Value::from);
        Ok(Submission {
            params: [self.pool.user.as_str().into(), job.name.clone()]
                .into_iter()
                .chain(rest)
                .collect(),
            hashes: job.target.expected_hashes(&share.rule),
        })
    }
}
