//! One miner's session: it takes a request and the time, and yields messages to send.

use std::collections::VecDeque;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::Duration;

use hashloom_kernels::Accept;
use serde_json::{Value, json};
use tokio::time::Instant;
use tracing::debug;

use super::Setup;
use super::dialect::{EXTRANONCE2_BYTES, Request, Share, Work, envelope, random_work};
use super::difficulty::Difficulty;
use super::fingerprints::Fingerprints;
use super::refusal::Refusal;
use crate::net::json::Json;
use crate::work::{Hashed, Target};

pub(super) const LOGIN_TIMEOUT: Duration = Duration::from_secs(30);
/// The bits that BIP 320 sets aside.
const VERSION_MASK: u32 = 0x1fff_e000;
/// More than a miner queues.
const KEPT_JOBS: usize = 128;
/// Shares are remembered to catch duplicates. Past this many, the oldest jobs become stale.
const KEPT_SHARES: usize = 16_384;
/// So many miners get that many.
const FIRST_MINERS: usize = 32;
/// Each later one gets a part of this, so that all fit in memory,
const LATER_KEPT_SHARES: usize = 4 * KEPT_SHARES;
/// but at least twice what a miner sends before it waits for replies.
const FEWEST_KEPT_SHARES: usize = 128;
/// Ids are sent back, so they have to be short.
const MAX_ID_BYTES: usize = 256;
/// A proxy logs several workers in on one connection.
const MAX_WORKERS: usize = 256;

/// How a share ended.
pub(super) type Verdict = Result<(), Refusal>;

/// Its bytes are made anew from its number whenever they are needed.
struct OpenJob {
    number: u64,
    difficulty: f64,
    unix_time: u32,
    /// Fingerprints of the accepted headers.
    shares: Fingerprints,
}

pub(crate) struct Session {
    setup: Arc<Setup>,
    extranonce1: [u8; 4],
    job_seed: u64,
    kept_shares: usize,
    fingerprints: RandomState,
    opened: Instant,
    unix_time_opened: u32,
    subscribed: bool,
    /// Fingerprints of the authorized names.
    workers: Fingerprints,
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
    /// `seed` decides the jobs, and its low bytes are the extranonce1. `others` counts the
    /// miners that are there already.
    pub(crate) fn new(
        setup: Arc<Setup>,
        seed: u64,
        others: usize,
        unix_time: u32,
        now: Instant,
    ) -> Self {
        Self {
            setup,
            extranonce1: (seed as u32).to_be_bytes(),
            job_seed: fastrand::Rng::with_seed(seed).u64(..),
            kept_shares: match others {
                ..FIRST_MINERS => KEPT_SHARES,
                _ => FEWEST_KEPT_SHARES.max(LATER_KEPT_SHARES / others),
            },
            fingerprints: RandomState::new(),
            opened: now,
            unix_time_opened: unix_time,
            subscribed: false,
            workers: Fingerprints::default(),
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
        let request = Json::parse(line).filter(|json| json.is_object());
        let [id, method, params] =
            request.ok_or("it sent no Stratum request")?.members(["id", "method", "params"]);
        // A reply has no method.
        let Some(method) = method.text() else { return Ok(()) };
        let id = id.name(MAX_ID_BYTES).or(id.is_null().then_some(Value::Null));
        let id = id.ok_or(format!(
            "its id is neither a number nor a string of up to {MAX_ID_BYTES} bytes"
        ))?;
        let envelope = envelope(self.setup.dialect);
        let answer = match envelope.read_request(&method, params) {
            Some(Request::Login) if self.mining.is_some() => {
                Err(Refusal::other("already logged in"))
            }
            Some(Request::Login) => {
                self.start_mining(now);
                self.handle_time(now)?;
                let mut announcement = self.messages.pop().unwrap_or_default();
                Ok(envelope.welcome(hex::encode(self.extranonce1), announcement["params"].take()))
            }
            Some(Request::Submit { job_id, nonce }) => {
                let verdict = self.judge(&job_id, &[&nonce], now);
                self.note(verdict)
            }
            Some(Request::Keepalive) => Ok(json!(true)),
            None => self.answer(&method, params, now),
        };
        if !id.is_null() {
            self.messages.push(envelope.reply(id, answer));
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
        // A busy job is replaced long before it has to become stale.
        let is_full =
            self.jobs.back().is_some_and(|open| open.shares.len() >= self.kept_shares / 4);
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

        if features.session_difficulty && before != Some(difficulty) {
            self.notify(("mining.set_difficulty", json!([difficulty * self.multiplier()])));
        }
        self.jobs_issued += 1;
        let unix_time = self.unix_time_opened.wrapping_add((now - self.opened).as_secs() as u32);
        let job = OpenJob {
            number: self.jobs_issued,
            difficulty,
            unix_time,
            shares: Fingerprints::default(),
        };
        let (id, (work, target)) = (format!("{:x}", job.number), self.work_of(&job));
        self.notify(work.announcement(&id, target, clean, &self.setup.algorithm));
        if self.jobs.len() == KEPT_JOBS.min(self.kept_shares / 4) {
            self.jobs.pop_front();
        }
        self.jobs.push_back(job);
        Ok(())
    }

    /// From the pool's own scale of difficulty, which is Bitcoin's, to that of the network.
    fn multiplier(&self) -> f64 {
        self.setup.algorithm.conventions.difficulty_multiplier
    }

    fn work_of(&self, job: &OpenJob) -> (Box<dyn Work>, Target) {
        let (algorithm, rule) = (&self.setup.algorithm, self.setup.algorithm.rule());
        let low = Target::from_difficulty(job.difficulty).unwrap_or(Target::MAX).top_bytes(rule);
        let target = match rule.accept {
            Accept::AtMost => low,
            Accept::AtLeast => Target(Target::MAX.top_bytes(rule).0 - low.0),
        };
        let random = &mut fastrand::Rng::with_seed(self.job_seed.wrapping_add(job.number));
        (random_work(self.setup.dialect, algorithm, job.unix_time, random), target)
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

    fn answer(&mut self, method: &str, params: Json, now: Instant) -> Result<Value, Refusal> {
        let [first] = params.items();
        match method {
            "mining.configure" => return Ok(self.configure(params)),
            "mining.subscribe" => {
                self.subscribed = true;
                self.finish_login(now);
                let id = hex::encode(self.extranonce1);
                return Ok(json!([[["mining.notify", id]], id, EXTRANONCE2_BYTES]));
            }
            "mining.authorize" => {
                let name = first.text().ok_or(Refusal::UNAUTHORIZED)?;
                if self.workers.len() == MAX_WORKERS {
                    return Err(Refusal(24, "a connection has at most 256 workers"));
                }
                self.workers.insert(self.fingerprints.hash_one(name));
                self.finish_login(now);
            }
            "mining.submit" => {
                let verdict = self.judge_listed(params, now);
                return self.note(verdict);
            }
            _ if self.setup.dialect.features().more_work_method == Some(method) => {
                self.mining.as_mut().ok_or(Refusal::UNAUTHORIZED)?.job_wanted = true;
            }
            "mining.suggest_difficulty" => {
                let value = first.read::<f64>().filter(|&value| value > 0.0);
                let value = value.ok_or(Refusal::other("a difficulty is a number above 0"))?
                    / self.multiplier();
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
    fn configure(&mut self, params: Json) -> Value {
        let mut result = json!({});
        let [names, options] = params.items();
        let names = names.items::<8>().into_iter().filter_map(Json::text);
        for name in names.filter(|name| name.len() <= MAX_ID_BYTES) {
            let offered = name == "version-rolling" && self.setup.dialect.features().rolls_header;
            result[name] = json!(offered);
            if offered {
                let [theirs] = options.members(["version-rolling.mask"]);
                let theirs = theirs.text().unwrap_or("ffffffff".into());
                self.version_mask = VERSION_MASK & u32::from_str_radix(&theirs, 16).unwrap_or(0);
                result["version-rolling.mask"] = json!(format!("{:08x}", self.version_mask));
            }
        }
        result
    }

    fn finish_login(&mut self, now: Instant) {
        if self.subscribed && self.workers.len() > 0 && self.mining.is_none() {
            self.start_mining(now);
        }
    }

    fn start_mining(&mut self, now: Instant) {
        let mut difficulty = Difficulty::new(self.setup.fixed_difficulty, now);
        if let Some(value) = self.suggested_difficulty {
            difficulty.suggest(value, now);
        }
        self.mining = Some(Mining { difficulty, next_block: now, job_wanted: false });
    }

    fn note(&mut self, verdict: Verdict) -> Result<Value, Refusal> {
        self.verdicts.push(verdict);
        verdict.map(|()| json!(true))
    }

    /// A share as `mining.submit` has it.
    fn judge_listed(&mut self, params: Json, now: Instant) -> Verdict {
        if !self.subscribed {
            return Err(Refusal::NOT_SUBSCRIBED);
        }
        let texts = params.read::<Vec<&str>>().unwrap_or_default();
        let [worker, job_id, fields @ ..] = texts.as_slice() else {
            return Err(Refusal::other("a share is a list of strings: the worker, the job, ..."));
        };
        if !self.workers.contains(self.fingerprints.hash_one(worker)) {
            return Err(Refusal::UNAUTHORIZED);
        }
        self.judge(job_id, fields, now)
    }

    fn judge(&mut self, job_id: &str, fields: &[&str], now: Instant) -> Verdict {
        self.mining.as_ref().ok_or(Refusal::UNAUTHORIZED)?;
        let number = u64::from_str_radix(job_id, 16).ok();
        let index = self.jobs.iter().rposition(|open| Some(open.number) == number);
        let index = index.ok_or(Refusal::STALE)?;
        let ((work, target), job) = (self.work_of(&self.jobs[index]), &mut self.jobs[index]);

        let algorithm = &self.setup.algorithm;
        let share =
            Share { extranonce1: self.extranonce1, version_mask: self.version_mask, fields };
        let header = work.header(&share, algorithm)?;
        let hashed = Hashed { digest: algorithm.digest(&header), header };
        let refuse = |refusal: Refusal| {
            debug!("rejected the share with {hashed}: {}; its target is {target}", refusal.1);
            Err(refusal)
        };
        if !target.is_met_by(algorithm.rule(), &hashed.digest) {
            return refuse(Refusal::WEAK);
        }
        if !job.shares.insert(self.fingerprints.hash_one(&hashed.header)) {
            return refuse(Refusal::DUPLICATE);
        }
        if let Some(mining) = &mut self.mining {
            mining.difficulty.count_share(job.difficulty, now);
        }
        while self.jobs.iter().map(|open| open.shares.len()).sum::<usize>() > self.kept_shares {
            self.jobs.pop_front();
        }
        Ok(())
    }
}
