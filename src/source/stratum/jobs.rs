//! The jobs that a pool has sent, their targets, and the shares that they yield.

use std::collections::VecDeque;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;

use hashloom_kernels::Rule;
use serde_json::Value;

use super::dialect::{Call, Headers, PoolJob};
use super::memory::{Fingerprint, Numbering, WorkMemory, fingerprint};
use super::rolling::Rolling;
use super::settings::{DifficultyPolicy, PoolSettings};
use crate::source::status::{Credit, Outcome};
use crate::work::{Hashed, Hit, Job, Origin, Space, Switch, Target, UpstreamId};

/// The bits that BIP 320 leaves to miners.
pub(super) const VERSION_MASK: u32 = 0x1fff_e000;
/// Jobs this far back count as void, even with no clean job since.
const MAX_VALID_JOBS: usize = 1024;
/// So do those whose ids, with the later ones', take more than this.
const MAX_ID_BYTES: usize = 128 << 10;

/// Equal for jobs with the same bytes, whatever their ids: their fingerprint and their time.
type Identity = (Fingerprint, u32);

/// A job for which the pool takes shares.
struct ValidJob {
    name: Value,
    identity: Identity,
    target: Target,
}

/// What it takes to turn a job's hits into shares. The job carries it.
struct SubmitInfo {
    identity: Identity,
    connection: u64,
    numbering: Numbering,
    extranonce2_bytes: usize,
    network_target: Option<Target>,
}

/// The mean number of hashes that a block takes, if the pool's job tells.
pub(super) fn block_hashes(job: &Job) -> Option<f64> {
    let rule = job.algorithm().rule();
    Some(job.submit_info::<SubmitInfo>()?.network_target?.top_bytes(rule).expected_hashes(rule))
}

/// A hit in the form that it waits in. It holds no job, and so no coinbase.
pub(super) struct Share {
    /// Equal for the same solution.
    pub key: u64,
    info: Arc<SubmitInfo>,
    rule: Rule,
    pub credit: Credit,
    pub hashed: Arc<Hashed>,
    fields: Vec<String>,
    version_bits: u32,
}

impl Share {
    /// `target` is a session's, 256 bits wide.
    pub(super) fn meets(&self, target: Target) -> bool {
        target.top_bytes(&self.rule).is_met_by(&self.rule, &self.hashed.digest)
    }
}

pub(super) struct Submission {
    pub call: Call,
    pub credit: Credit,
    pub hashed: Arc<Hashed>,
}

pub(super) struct Jobs {
    pool: Arc<PoolSettings>,
    upstream: UpstreamId,
    memory: WorkMemory,
    /// Counts connections. The fields below belong to the present one.
    connection: u64,
    /// Newest last.
    valid: VecDeque<ValidJob>,
    newest: Option<Arc<Headers>>,
    /// As the pool sent it. Absent unless it has agreed to version rolling.
    version_mask: Option<u32>,
}

impl Jobs {
    pub(super) fn new(pool: Arc<PoolSettings>, upstream: UpstreamId, memory: WorkMemory) -> Self {
        let (connection, valid, newest, version_mask) = Default::default();
        Self { pool, upstream, memory, connection, valid, newest, version_mask }
    }

    pub(super) fn forget_connection(&mut self) {
        self.connection += 1;
        (self.valid, self.newest, self.version_mask) = Default::default();
    }

    pub(super) fn rolls_version(&self) -> bool {
        self.version_mask.is_some()
    }

    /// `target` is the session's, 256 bits wide. It serves if the job has none of its own.
    pub(super) fn add(&mut self, job: PoolJob, target: Target) -> (Arc<Job>, Switch) {
        let PoolJob { name, clean, headers, .. } = job;
        let target = job.target.unwrap_or_else(|| target.top_bytes(headers.algorithm.rule()));
        let identity = (fingerprint(&headers), headers.time);
        let features = self.pool.protocol.dialect.features();
        let appends = features.more_work_method.is_some();
        let switch = match (clean || !features.has_clean_flag || self.valid.is_empty(), appends) {
            (true, _) => Switch::Interrupt,
            (false, true) => Switch::Append,
            (false, false) => Switch::Replace,
        };
        // A reused id replaces its job, except that one id may cover several nonce ranges.
        let stays = |job: &ValidJob| job.name != name || (appends && job.identity != identity);
        self.valid.retain(|job| !clean && stays(job));
        self.valid.push_back(ValidJob { name, identity, target });
        let id_bytes = |job: &ValidJob| job.name.as_str().map_or(0, str::len);
        while self.valid.len() > MAX_VALID_JOBS
            || self.valid.iter().map(id_bytes).sum::<usize>() > MAX_ID_BYTES
        {
            self.valid.pop_front();
        }
        self.newest = Some(Arc::new(headers));
        (self.issue_newest().expect("there is one now"), switch)
    }

    /// Applies a new target to the jobs already sent, as far as the policy says. Returns the
    /// newest job anew if that changes it.
    pub(super) fn retarget(
        &mut self,
        policy: DifficultyPolicy,
        target: Target,
    ) -> Option<Arc<Job>> {
        let (target, before) =
            (target.top_bytes(self.pool.algorithm.rule()), self.valid.back()?.target);
        for job in &mut self.valid {
            job.target = policy.applied(job.target, target);
        }
        if self.valid.back()?.target == before { None } else { self.issue_newest() }
    }

    /// Returns the newest job anew if the mask has changed.
    pub(super) fn set_version_mask(&mut self, mask: u32) -> Option<Arc<Job>> {
        if self.version_mask.replace(mask) == Some(mask) { None } else { self.issue_newest() }
    }

    /// The bits that may be rolled, if rolling is agreed.
    fn mask(&self) -> Option<u32> {
        self.version_mask.map(|mask| mask & VERSION_MASK)
    }

    /// Whether the newest job's version has a bit inside the agreed mask. Pools replace such bits
    /// with a share's, or add them, or flip them, so no share would suit them all.
    pub(super) fn version_clashes(&self) -> bool {
        self.version_mask
            .zip(self.newest.as_ref())
            .is_some_and(|(mask, job)| mask & job.version != 0)
    }

    /// The pool's newest job, as the engine takes it.
    fn issue_newest(&self) -> Option<Arc<Job>> {
        let (headers, &ValidJob { identity, target, .. }) =
            (self.newest.clone()?, self.valid.back()?);
        let Headers { extranonce2_bytes, time, network_target, .. } = *headers;
        let rolls_time = self.pool.protocol.dialect.features().rolls_header;
        let seconds = if rolls_time { self.pool.protocol.time_rolling.as_secs() as u32 } else { 0 };
        let rolling = Rolling::new(extranonce2_bytes, self.mask().unwrap_or(0), time, seconds);
        let (ledger, numbering) = self.memory.ledger(self.upstream, identity.0, &headers, rolling);
        let rule = headers.algorithm.rule();
        let shares_per_block = |network: Target| {
            network.top_bytes(rule).expected_hashes(rule) / target.expected_hashes(rule)
        };
        // Bits that no header holds need not be the network's: Knots' gateways send the share's.
        let is_credible = |&network: &Target| {
            self.pool.protocol.dialect.features().header_has_bits
                || shares_per_block(network) >= 2.0
        };
        let network_target = network_target.filter(is_credible);
        // A difficulty is a rounded number, so the two targets are never quite equal.
        let shares_are_blocks =
            network_target.is_some_and(|network| (0.5..2.0).contains(&shares_per_block(network)));
        let info = SubmitInfo {
            identity,
            connection: self.connection,
            numbering,
            extranonce2_bytes,
            network_target,
        };
        let origin = Some(Origin {
            upstream: self.upstream,
            shares_are_blocks,
            submit_info: Arc::new(info),
        });
        let space = Space::new(headers.algorithm.clone(), ledger, move |number| {
            (headers.build)(numbering.variant(number))
        });
        Some(Arc::new(Job { origin, ..Job::new(space, target) }))
    }

    /// `None` if the hit's job is not a pool's.
    pub(super) fn share(&self, hit: Hit) -> Option<Share> {
        let info: Arc<SubmitInfo> = hit.job.submit_info()?;
        let variant = info.numbering.variant(hit.template);
        let extranonce2 = hex::encode(variant.extranonce2_bytes(info.extranonce2_bytes));
        let rule = *hit.job.algorithm().rule();
        let is_met = |target: Target| target.top_bytes(&rule).is_met_by(&rule, &hit.digest);
        let is_block = info.network_target.is_some_and(is_met);
        Some(Share {
            key: BuildHasherDefault::<DefaultHasher>::new().hash_one((&hit.header, &hit.digest)),
            fields: self.pool.protocol.dialect.share_fields(&hit, extranonce2),
            info,
            credit: Credit { is_block, ..Credit::of(&hit) },
            rule,
            hashed: Arc::new(Hashed { header: hit.header, digest: hit.digest }),
            version_bits: variant.version_bits,
        })
    }

    /// The share as the pool would take it now, or how it ends if the pool would not. `token` is
    /// the login's.
    pub(super) fn submission(&self, share: &Share, token: &Value) -> Result<Submission, Outcome> {
        let SubmitInfo { identity, connection, .. } = *share.info;
        let void = if connection == self.connection { Outcome::Stale } else { Outcome::Dropped };
        let takes_it = |job: &&ValidJob| {
            job.identity == identity && job.target.is_met_by(&share.rule, &share.hashed.digest)
        };
        let mask = self.mask();
        let bits_allowed = share.version_bits & !mask.unwrap_or(0) == 0;
        let job = self.valid.iter().rfind(takes_it).filter(|_| bits_allowed).ok_or(void)?;
        // Once rolling is agreed, every share has to carry its bits.
        let version_bits = mask.map(|_| format!("{:08x}", share.version_bits));
        let fields = share.fields.iter().cloned().chain(version_bits).collect();
        let (dialect, user) = (self.pool.protocol.dialect, &self.pool.login.user);
        let call = dialect.submit_call(user, token, &job.name, fields);
        Ok(Submission {
            call,
            credit: Credit { hashes: job.target.expected_hashes(&share.rule), ..share.credit },
            hashed: share.hashed.clone(),
        })
    }
}
