//! One miner's session: it takes a request and the time, and yields messages to send.

use std::collections::{HashSet, VecDeque};
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::Duration;

use hashloom_kernels::Accept;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::Setup;
use super::dialect::{EXTRANONCE2_BYTES, Share, Work, random_work};
use super::difficulty::Difficulty;
use super::refusal::Refusal;
use crate::work::Target;

pub(super) const LOGIN_TIMEOUT: Duration = Duration::from_secs(30);
/// The bits that BIP 320 sets aside.
const VERSION_MASK: u32 = 0x1fff_e000;
/// More than a miner queues.
const KEPT_JOBS: usize = 128;
/// Shares are remembered to catch duplicates. Past this many, the oldest jobs become stale.
const KEPT_SHARES: usize = 16_384;
/// A job with this many shares is replaced, long before it has to become stale.
const SHARES_PER_JOB: usize = KEPT_SHARES / 4;
/// A proxy logs several workers in on one connection.
const MAX_WORKERS: usize = 256;

#[derive(Deserialize)]
struct Request {
    #[serde(default)]
    id: Value,
    /// A reply has none.
    method: Option<String>,
    #[serde(default)]
    params: Value,
}

/// How a share ended.
pub(super) type Verdict = Result<(), Refusal>;

struct OpenJob {
    id: String,
    difficulty: f64,
    target: Target,
    work: Box<dyn Work>,
    /// Fingerprints of the accepted headers.
    shares: HashSet<u64>,
}

pub(crate) struct Session {
    setup: Arc<Setup>,
    extranonce1: [u8; 4],
    random: fastrand::Rng,
    fingerprints: RandomState,
    opened: Instant,
    unix_time_opened: u32,
    subscribed: bool,
    /// Fingerprints of the authorized names.
    workers: HashSet<u64>,
    version_mask: u32,
    suggested_difficulty: Option<f64>,
    /// Present from the end of the login.
    mining: Option<Mining>,
    jobs: VecDeque<OpenJob>,
    jobs_issued: u64,
    messages: Vec<Value>,
    verdicts: Vec<Verdict>,
}

struct Mining {
    difficulty: Difficulty,
    next_block: Instant,
    /// The miner has asked for more work.
    job_wanted: bool,
}

impl Session {
    /// `seed` decides the jobs, and its low bytes are the extranonce1.
    pub(crate) fn new(setup: Arc<Setup>, seed: u64, unix_time: u32, now: Instant) -> Self {
        Self {
            setup,
            extranonce1: (seed as u32).to_be_bytes(),
            random: fastrand::Rng::with_seed(seed),
            fingerprints: RandomState::new(),
            opened: now,
            unix_time_opened: unix_time,
            subscribed: false,
            workers: HashSet::new(),
            version_mask: 0,
            suggested_difficulty: None,
            mining: None,
            jobs: VecDeque::new(),
            jobs_issued: 0,
            messages: Vec::new(),
            verdicts: Vec::new(),
        }
    }

    /// Takes one line. An error is the reason to hang up.
    pub(crate) fn handle_line(&mut self, line: &str, now: Instant) -> Result<(), String> {
        let Request { id, method, params } = serde_json::from_str(line).map_err(|error| {
            // The error's own text may quote the line, and so a password.
            format!("it sent no Stratum request (fault at column {})", error.column())
        })?;
        let Some(method) = method else { return Ok(()) };
        let reply = match self.answer(&method, &params, now) {
            Ok(result) => json!({"id": id, "result": result, "error": null}),
            Err(Refusal(code, why)) => {
                json!({"id": id, "result": null, "error": [code, why, null]})
            }
        };
        if !id.is_null() {
            self.messages.push(reply);
        }
        self.handle_time(now)
    }

    /// When [`Self::handle_time`] is next due.
    pub(super) fn deadline(&self) -> Instant {
        let Some(mining) = &self.mining else { return self.opened + LOGIN_TIMEOUT };
        mining.difficulty.deadline().map_or(mining.next_block, |due| due.min(mining.next_block))
    }

    /// Issues a job if one is due. An error is the reason to hang up.
    pub(super) fn handle_time(&mut self, now: Instant) -> Result<(), String> {
        let Some(mining) = &mut self.mining else {
            let late = now >= self.deadline();
            return if late { Err(format!("no login in {LOGIN_TIMEOUT:?}")) } else { Ok(()) };
        };
        mining.difficulty.review(now);
        let difficulty = mining.difficulty.value();
        let before = self.jobs.back().map(|open| open.difficulty);
        let is_full = self.jobs.back().is_some_and(|open| open.shares.len() >= SHARES_PER_JOB);
        let is_wanted = std::mem::take(&mut mining.job_wanted);
        let features = self.setup.dialect.features();

        // Only a new block makes shares stale. Other jobs are marked clean where the miner might
        // otherwise stay on the old one: its jobs queue, or the old one was harder.
        let clean = if now >= mining.next_block {
            mining.next_block = now + self.setup.job_interval;
            self.jobs.clear();
            true
        } else if is_full || before != Some(difficulty) {
            features.more_work_method.is_some() || before > Some(difficulty)
        } else if is_wanted {
            false
        } else {
            return Ok(());
        };

        if features.session_terms && before != Some(difficulty) {
            self.notify(("mining.set_difficulty", json!([difficulty])));
        }
        self.jobs_issued += 1;
        let id = format!("{:x}", self.jobs_issued);
        let unix_time = self.unix_time_opened.wrapping_add((now - self.opened).as_secs() as u32);
        let (algorithm, rule) = (&self.setup.algorithm, self.setup.algorithm.rule());
        let low = Target::from_difficulty(difficulty).unwrap_or(Target::MAX).top_bytes(rule);
        let target = match rule.accept {
            Accept::AtMost => low,
            Accept::AtLeast => Target(Target::MAX.top_bytes(rule).0 - low.0),
        };
        let work = random_work(self.setup.dialect, algorithm, unix_time, &mut self.random);
        self.notify(work.announcement(&id, target, clean, algorithm));
        self.jobs.push_back(OpenJob { id, difficulty, target, work, shares: HashSet::new() });
        self.forget_old_jobs();
        Ok(())
    }

    /// The messages to send, in order.
    pub(crate) fn take_messages(&mut self) -> Vec<Value> {
        std::mem::take(&mut self.messages)
    }

    pub(super) fn take_verdicts(&mut self) -> Vec<Verdict> {
        std::mem::take(&mut self.verdicts)
    }

    fn notify(&mut self, (method, params): (&str, Value)) {
        self.messages.push(json!({"id": null, "method": method, "params": params}));
    }

    fn answer(&mut self, method: &str, params: &Value, now: Instant) -> Result<Value, Refusal> {
        match method {
            "mining.configure" => return Ok(self.configure(params)),
            "mining.subscribe" => {
                self.subscribed = true;
                self.finish_login(now);
                let id = hex::encode(self.extranonce1);
                return Ok(json!([[["mining.notify", id]], id, EXTRANONCE2_BYTES]));
            }
            "mining.authorize" => {
                let name = params[0].as_str().ok_or(Refusal::UNAUTHORIZED)?;
                if self.workers.len() == MAX_WORKERS {
                    return Err(Refusal(24, "a connection has at most 256 workers"));
                }
                self.workers.insert(self.fingerprints.hash_one(name));
                self.finish_login(now);
            }
            "mining.submit" => {
                let verdict = self.judge(params, now);
                self.verdicts.push(verdict);
                verdict?;
            }
            _ if self.setup.dialect.features().more_work_method == Some(method) => {
                self.mining.as_mut().ok_or(Refusal::UNAUTHORIZED)?.job_wanted = true;
            }
            "mining.suggest_difficulty" => {
                let value = params[0].as_f64().filter(|&value| value > 0.0);
                let value = value.ok_or(Refusal::other("a difficulty is a number above 0"))?;
                match &mut self.mining {
                    Some(mining) => mining.difficulty.suggest(value, now),
                    None => self.suggested_difficulty = Some(value),
                }
            }
            "mining.extranonce.subscribe" => {}
            "mining.ping" => return Ok(json!("pong")),
            _ => return Err(Refusal::other("unknown method")),
        }
        Ok(json!(true))
    }

    /// BIP 310. Of its extensions, only version rolling is offered.
    fn configure(&mut self, params: &Value) -> Value {
        let mut result = json!({});
        for name in params[0].as_array().into_iter().flatten().filter_map(Value::as_str) {
            let offered = name == "version-rolling" && self.setup.dialect.features().rolls_header;
            result[name] = json!(offered);
            if offered {
                let theirs = params[1]["version-rolling.mask"].as_str().unwrap_or("ffffffff");
                self.version_mask = VERSION_MASK & u32::from_str_radix(theirs, 16).unwrap_or(0);
                result["version-rolling.mask"] = json!(format!("{:08x}", self.version_mask));
            }
        }
        result
    }

    fn finish_login(&mut self, now: Instant) {
        if self.subscribed && !self.workers.is_empty() && self.mining.is_none() {
            let mut difficulty = Difficulty::new(self.setup.fixed_difficulty, now);
            if let Some(value) = self.suggested_difficulty {
                difficulty.suggest(value, now);
            }
            self.mining = Some(Mining { difficulty, next_block: now, job_wanted: false });
        }
    }

    fn judge(&mut self, params: &Value, now: Instant) -> Verdict {
        if !self.subscribed {
            return Err(Refusal::NOT_SUBSCRIBED);
        }
        let texts = Vec::<&str>::deserialize(params).unwrap_or_default();
        let [worker, job_id, fields @ ..] = texts.as_slice() else {
            return Err(Refusal::other("a share is a list of strings: the worker, the job, ..."));
        };
        let known = self.workers.contains(&self.fingerprints.hash_one(worker));
        let mining = self.mining.as_mut().filter(|_| known).ok_or(Refusal::UNAUTHORIZED)?;
        let open = self.jobs.iter_mut().rfind(|open| open.id == *job_id);
        let job = open.ok_or(Refusal::STALE)?;

        let algorithm = &self.setup.algorithm;
        let share =
            Share { extranonce1: self.extranonce1, version_mask: self.version_mask, fields };
        let header = job.work.header(&share, algorithm)?;
        if !job.target.is_met_by(algorithm.rule(), &algorithm.digest(&header)) {
            return Err(Refusal::WEAK);
        }
        if !job.shares.insert(self.fingerprints.hash_one(header)) {
            return Err(Refusal::DUPLICATE);
        }
        mining.difficulty.count_share(job.difficulty, now);
        self.forget_old_jobs();
        Ok(())
    }

    fn forget_old_jobs(&mut self) {
        while self.jobs.len() > KEPT_JOBS
            || self.jobs.iter().map(|open| open.shares.len()).sum::<usize>() > KEPT_SHARES
        {
            self.jobs.pop_front();
        }
    }
}
