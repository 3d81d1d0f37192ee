//! One miner's session: it takes a request and the time, and yields messages to send.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::Instant;

use super::dialect::{EXTRANONCE2_BYTES, NODE_EXTRANONCE1_BYTES, Request, Share, envelope};
use super::difficulty::{Difficulty, NODE_INTERVAL, TEST_INTERVAL};
use super::jobs::{Jobs, Judgement, Solution};
use super::refusal::{Refusal, Strikes, Verdict};
use super::scores::{FoundBlock, Scores, Worker};
use super::supply::{News, Supply};
use super::{Mode, Setup};
use crate::net::json::Json;
use crate::source::solo::{Payout, PoolTemplate};
use crate::source::stratum::dialect::Call;

pub(super) const LOGIN_TIMEOUT: Duration = Duration::from_secs(30);
/// Ids are sent back and names are kept, so they have to be short.
const MAX_ID_BYTES: usize = 256;
/// A proxy logs several workers in on one connection.
const MAX_WORKERS: usize = 256;

/// A `mining.authorize` that waits to hear whom it pays.
pub(crate) struct PendingLogin {
    id: Value,
    pub(super) name: String,
}

pub(crate) struct Session {
    setup: Arc<Setup>,
    supply: Supply,
    scores: Arc<Scores>,
    extranonce1: Vec<u8>,
    opened: Instant,
    subscribed: bool,
    /// By their logins.
    workers: HashMap<String, Worker>,
    version_mask: u32,
    suggested_difficulty: Option<f64>,
    /// Present from the end of the login.
    difficulty: Option<Difficulty>,
    /// The miner has asked for more work.
    is_job_wanted: bool,
    jobs: Jobs,
    strikes: Strikes,
    messages: Vec<String>,
    verdicts: Vec<Verdict>,
    blocks: Vec<(Solution, FoundBlock)>,
}

impl Session {
    /// The low bytes of `number` are the extranonce1.
    pub(super) fn new(
        setup: Arc<Setup>,
        supply: Supply,
        scores: Arc<Scores>,
        number: u64,
        now: Instant,
    ) -> Self {
        let bytes = if setup.mode == Mode::Test { 4 } else { NODE_EXTRANONCE1_BYTES };
        Self {
            setup,
            supply,
            scores,
            extranonce1: number.to_be_bytes()[8 - bytes..].into(),
            opened: now,
            subscribed: false,
            workers: HashMap::new(),
            version_mask: 0,
            suggested_difficulty: None,
            difficulty: None,
            is_job_wanted: false,
            jobs: Jobs::default(),
            strikes: Strikes::default(),
            messages: Vec::new(),
            verdicts: Vec::new(),
            blocks: Vec::new(),
        }
    }

    /// Takes lines until there are none, or one is a login for [`Self::finish_vetting`]. Here and
    /// below, an error is the reason to hang up.
    pub(super) fn handle_lines(
        &mut self,
        lines: &mut VecDeque<String>,
        now: Instant,
    ) -> Result<Option<PendingLogin>, String> {
        let mut outcomes = std::iter::from_fn(|| Some(self.handle_line(&lines.pop_front()?, now)));
        outcomes.find_map(Result::transpose).transpose()
    }

    pub(crate) fn handle_line(
        &mut self,
        line: &str,
        now: Instant,
    ) -> Result<Option<PendingLogin>, String> {
        let request = Json::parse(line).filter(|json| json.is_object());
        let [id, method, params] =
            request.ok_or("it sent no Stratum request")?.members(["id", "method", "params"]);
        // A reply has no method.
        let Some(method) = method.text() else { return self.handle_time(now).map(|()| None) };
        let id = id.name(MAX_ID_BYTES).or(id.is_null().then_some(Value::Null));
        let id = id.ok_or_else(|| {
            format!("its id is neither a number nor a string of up to {MAX_ID_BYTES} bytes")
        })?;
        let envelope = envelope(self.setup.dialect);
        let answer = match envelope.read_request(&method, params) {
            Some(Request::Login { .. }) if self.difficulty.is_some() => {
                Err(Refusal::other("already logged in"))
            }
            Some(Request::Login { name }) => {
                self.subscribed = true;
                self.admit(name, now);
                let (_, first_job) = self.next_job(now)?.unwrap_or_default();
                Ok(envelope.welcome(hex::encode(&self.extranonce1), first_job))
            }
            Some(Request::Submit { job_id, nonce }) => {
                let worker = self.workers.values().next().cloned();
                self.judge(worker.ok_or(Refusal::UNAUTHORIZED), &job_id, &[&nonce], now)
            }
            Some(Request::Keepalive) => Ok(json!(true)),
            None if method == "mining.authorize" => match self.new_login(params) {
                Ok(Some(name)) if self.setup.mode != Mode::Test => {
                    return Ok(Some(PendingLogin { id, name }));
                }
                login => login.map(|name| {
                    name.into_iter().for_each(|name| self.admit(name, now));
                    json!(true)
                }),
            },
            None => self.answer(&method, params, now),
        };
        if !id.is_null() {
            self.messages.push(envelope.reply(id, answer).to_string());
        }
        self.handle_time(now).map(|()| None)
    }

    /// `payout` is whom the login pays, or why it is refused.
    pub(super) fn finish_vetting(
        &mut self,
        PendingLogin { id, name }: PendingLogin,
        payout: Result<Payout, String>,
        now: Instant,
    ) -> Result<(), String> {
        let refusal = payout.and_then(|payout| self.supply.set_payout(payout)).err();
        match refusal {
            Some(_) => self.strikes.count_refused_login(),
            None => self.admit(name, now),
        }
        if !id.is_null() {
            let error = refusal.map(|why| json!([Refusal::UNAUTHORIZED.0, why, null]));
            let reply = json!({"id": id, "result": error.is_none(), "error": error});
            self.messages.push(reply.to_string());
        }
        self.handle_time(now)
    }

    /// `None` says that no node gives work.
    pub(super) fn handle_template(
        &mut self,
        template: Option<PoolTemplate>,
        now: Instant,
    ) -> Result<(), String> {
        self.supply.set_template(template, now);
        self.handle_time(now)
    }

    /// When [`Self::handle_time`] is next due.
    pub(super) fn deadline(&self) -> Option<Instant> {
        let Some(difficulty) = &self.difficulty else { return Some(self.opened + LOGIN_TIMEOUT) };
        difficulty.deadline().into_iter().chain(self.supply.deadline()).min()
    }

    /// Issues a job if one is due.
    pub(super) fn handle_time(&mut self, now: Instant) -> Result<(), String> {
        // The test pool is for miners that do not work yet.
        if self.strikes.are_too_many() && self.setup.mode != Mode::Test {
            return Err("it sent too many bad shares or logins".into());
        }
        if self.difficulty.is_none() && now >= self.opened + LOGIN_TIMEOUT {
            return Err(format!("no login in {LOGIN_TIMEOUT:?}"));
        }
        self.next_job(now).map(|job| job.into_iter().for_each(|call| self.notify(call)))
    }

    /// The announcement of a new job, if one is due. Its difficulty has been sent.
    fn next_job(&mut self, now: Instant) -> Result<Option<Call>, String> {
        let Some(difficulty) = &mut self.difficulty else { return Ok(None) };
        difficulty.review(now);
        let (difficulty, before) = (difficulty.value(), self.jobs.newest().map(|it| it.difficulty));
        let news = self.supply.news(&self.setup, now)?;
        let is_wanted = std::mem::take(&mut self.is_job_wanted);
        let features = self.setup.dialect.features();

        // Only a new block makes shares stale. The test pool marks other jobs clean where the miner
        // might otherwise stay on the old one: its jobs queue, or the old one was harder. That
        // could make a real miner drop a block that it has in hand.
        let clean = if news == News::Block {
            self.jobs.void();
            true
        } else if self.jobs.is_newest_full() || before != Some(difficulty) {
            let might_stay = features.more_work_method.is_some() || before > Some(difficulty);
            might_stay && self.setup.mode == Mode::Test
        } else if is_wanted || news == News::Template {
            false
        } else {
            return Ok(None);
        };

        if features.session_difficulty && before != Some(difficulty) {
            self.notify(("mining.set_difficulty", json!([difficulty * self.multiplier()])));
        }
        let number = self.jobs.next_number();
        let job = self.supply.job(&self.setup, number, difficulty, now);
        let id = format!("{number:x}");
        let announcement = job.work.announcement(&id, job.target, clean, &self.setup.algorithm);
        self.jobs.push(job);
        Ok(Some(announcement))
    }

    /// From the pool's own scale of difficulty, which is Bitcoin's, to that of the network.
    fn multiplier(&self) -> f64 {
        self.setup.algorithm.conventions.difficulty_multiplier
    }

    /// The messages to send, in order.
    pub(crate) fn take_messages(&mut self) -> Vec<String> {
        std::mem::take(&mut self.messages)
    }

    pub(super) fn take_verdicts(&mut self) -> Vec<Verdict> {
        std::mem::take(&mut self.verdicts)
    }

    pub(super) fn take_blocks(&mut self) -> Vec<(Solution, FoundBlock)> {
        std::mem::take(&mut self.blocks)
    }

    fn notify(&mut self, (method, params): Call) {
        self.messages.push(format!(r#"{{"id":null,"method":"{method}","params":{params}}}"#));
    }

    fn answer(&mut self, method: &str, params: Json, now: Instant) -> Result<Value, Refusal> {
        match method {
            "mining.submit" => return self.judge_listed(params, now),
            "mining.configure" => return Ok(self.configure(params)),
            "mining.subscribe" => {
                self.subscribed = true;
                self.finish_login(now);
                let id = hex::encode(&self.extranonce1);
                return Ok(json!([[["mining.notify", id]], id, EXTRANONCE2_BYTES]));
            }
            _ if self.setup.dialect.features().more_work_method == Some(method) => {
                self.difficulty.as_ref().ok_or(Refusal::UNAUTHORIZED)?;
                self.is_job_wanted = true;
            }
            "mining.suggest_difficulty" => {
                let [value] = params.items();
                let value = value.read::<f64>().filter(|&value| value > 0.0);
                let value = value.ok_or(Refusal::other("a difficulty is a number above 0"))?
                    / self.multiplier();
                match &mut self.difficulty {
                    Some(difficulty) => difficulty.suggest(value, now),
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
        let (mut result, ours) = (json!({}), self.supply.version_mask(&self.setup));
        let may_roll = ours != 0 && self.setup.dialect.features().rolls_header;
        let [names, options] = params.items();
        let names = names.items::<8>().into_iter().filter_map(Json::text);
        for name in names.filter(|name| name.len() <= MAX_ID_BYTES) {
            let offered = name == "version-rolling" && may_roll;
            result[name] = json!(offered);
            if offered {
                let [theirs] = options.members(["version-rolling.mask"]);
                let theirs = theirs.text().unwrap_or("ffffffff".into());
                self.version_mask = ours & u32::from_str_radix(&theirs, 16).unwrap_or(0);
                result["version-rolling.mask"] = json!(format!("{:08x}", self.version_mask));
            }
        }
        result
    }

    /// The name in a `mining.authorize`, unless it is logged in already.
    fn new_login(&mut self, params: Json) -> Result<Option<String>, Refusal> {
        let [name] = params.items();
        let login = match name.text() {
            None => Err(Refusal::UNAUTHORIZED),
            Some(name) if self.workers.contains_key(&name) => Ok(None),
            Some(name) if name.len() > MAX_ID_BYTES => {
                Err(Refusal(24, "a login has at most 256 bytes"))
            }
            Some(_) if self.workers.len() == MAX_WORKERS => {
                Err(Refusal(24, "a connection has at most 256 workers"))
            }
            Some(name) => return Ok(Some(name)),
        };
        self.strikes.count_needless_login();
        login
    }

    fn admit(&mut self, name: String, now: Instant) {
        let worker = self.scores.log_in(&name, now);
        self.workers.insert(name, worker);
        self.finish_login(now);
    }

    fn finish_login(&mut self, now: Instant) {
        if !self.subscribed || self.workers.is_empty() || self.difficulty.is_some() {
            return;
        }
        let interval = if self.setup.mode == Mode::Test { TEST_INTERVAL } else { NODE_INTERVAL };
        let network = self.supply.network_difficulty(&self.setup);
        let mut difficulty = Difficulty::new(self.setup.fixed_difficulty, interval, network, now);
        if let Some(value) = self.suggested_difficulty {
            difficulty.suggest(value, now);
        }
        self.difficulty = Some(difficulty);
    }

    /// A share as `mining.submit` has it.
    fn judge_listed(&mut self, params: Json, now: Instant) -> Result<Value, Refusal> {
        // Some encoders escape the slash or the accent in a worker's name, so it cannot be borrowed.
        let texts = params.read::<Vec<String>>().unwrap_or_default();
        let texts = Vec::from_iter(texts.iter().map(String::as_str));
        let (worker, job_id, fields) = match texts[..] {
            _ if !self.subscribed => (Err(Refusal::NOT_SUBSCRIBED), "", &[][..]),
            [name, job_id, ref fields @ ..] => {
                (self.workers.get(name).cloned().ok_or(Refusal::UNAUTHORIZED), job_id, fields)
            }
            _ => (Err(Refusal::NO_SHARE), "", &[][..]),
        };
        self.judge(worker, job_id, fields, now)
    }

    /// Judges and counts a share. In place of its worker, there may be a reason to refuse it.
    fn judge(
        &mut self,
        worker: Result<Worker, Refusal>,
        job_id: &str,
        fields: &[&str],
        now: Instant,
    ) -> Result<Value, Refusal> {
        let share =
            Share { extranonce1: &self.extranonce1, version_mask: self.version_mask, fields };
        let algorithm = &self.setup.algorithm;
        let verdict = worker.as_ref().map_err(|refusal| *refusal).and_then(|worker| {
            let Judgement { verdict, counted, solution } =
                self.jobs.judge(job_id, &share, algorithm)?;
            if let (Some(difficulty), Some(counted)) = (&mut self.difficulty, counted) {
                difficulty.count_share(counted, now);
            }
            if let Some(solution) = solution {
                let (hashed, height) = (&solution.hashed, solution.job.height);
                let id = algorithm.conventions.block_id.of(&hashed.header, &hashed.digest);
                self.blocks.push((solution, self.scores.count_block(worker, height, id)));
            }
            verdict
        });
        self.scores.count_share(worker.as_ref().ok(), verdict, now);
        self.strikes.count_share(verdict);
        self.verdicts.push(verdict);
        verdict.map(|_| json!(true))
    }
}
