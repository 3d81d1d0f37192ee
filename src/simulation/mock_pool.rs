//! A pool that checks every share, and that a test can make misbehave.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, DuplexStream};
use tokio::sync::mpsc;
use tokio::task::AbortHandle;
use tokio::time::{Instant, sleep, sleep_until};

use super::judge::{Dialect, SentJob, TARI_SESSION, VersionBits};
use crate::net::{Endpoint, NetError};
use crate::source::settings::UpstreamSettings;
use crate::source::stratum::{PoolSettings, StratumSettings};
use crate::work::{Algorithm, algorithm};

pub(super) const PASSWORD: &str = "hunter\"2";
const PIPE_BYTES: usize = 64 * 1024;

/// The difficulty at which one nonce in `nonces` is a share.
pub(super) fn one_in(nonces: u32) -> f64 {
    f64::from(nonces) / 2f64.powi(32)
}

pub(super) fn notification(method: &str, params: Value) -> Value {
    json!({"id": null, "method": method, "params": params})
}

pub(super) fn reply(request: &Value, result: Value) -> Value {
    json!({"id": request["id"], "result": result, "error": null})
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Verdict {
    Accepted,
    Stale,
    Duplicate,
    /// It met its job's difficulty, but not a newer one that the pool enforces.
    Weak,
    Invalid,
}

#[derive(Debug, Clone)]
pub(super) struct Share {
    pub at: Instant,
    /// The number of the connection that it came on.
    pub connection: usize,
    pub params: Value,
    /// Empty if it is invalid.
    pub header: Vec<u8>,
    /// Those that it would stand for, and by luck solve, under earlier jobs of the same name.
    pub other_headers: Vec<Vec<u8>>,
    pub verdict: Verdict,
}

/// Sees each request with the messages that would answer it, and may change them.
type Quirk = Box<dyn FnMut(&Value, &mut Vec<Value>) + Send>;

/// In a quirk's messages, the moment to hang up.
pub(super) const HANG_UP: Value = Value::Null;

struct Connection {
    outgoing: mpsc::UnboundedSender<Option<Vec<u8>>>,
    task: AbortHandle,
    extranonce1: Vec<u8>,
    extranonce2_size: usize,
    version_mask: u32,
    is_authorized: bool,
    jobs: Vec<SentJob>,
}

pub(super) struct State {
    pub algorithm: Arc<Algorithm>,
    pub difficulty: f64,
    pub extranonce2_size: usize,
    pub version_mask: u32,
    pub version_bits: VersionBits,
    /// Rather than by the difficulty that the share's job came with.
    pub judges_by_latest: bool,
    /// Every connection gets the same extranonce, and so the same work.
    pub has_one_extranonce: bool,
    pub coinbase_bytes: usize,
    /// In the `tari` dialect, jobs fix the nonce's first two bytes.
    pub gives_xn: bool,
    /// How many nonces a job of the `template` dialect has.
    pub range: u64,
    /// The parameters of the job that a new login gets. It is made when first needed.
    pub job: Option<Value>,
    pub is_listening: bool,
    pub restores_sessions: bool,
    /// It neither reads nor writes before this.
    pub stalled_until: Instant,
    /// It reads no more, but still writes.
    pub is_deaf: bool,
    /// It writes this much in a millisecond.
    pub write_bytes: usize,
    pub quirk: Quirk,

    pub dials: Vec<(Instant, Endpoint)>,
    pub received: Vec<Value>,
    pub shares: Vec<Share>,

    pub dialect: Dialect,
    pub random: fastrand::Rng,
    connections: BTreeMap<usize, Connection>,
    solved: HashSet<Vec<u8>>,
}

#[derive(Clone)]
pub(super) struct MockPool {
    pub host: String,
    state: Arc<Mutex<State>>,
}

impl MockPool {
    /// It speaks the dialect that fits the algorithm.
    pub(super) fn new(name: &str, algorithm_name: &str) -> Self {
        let algorithm = algorithm(algorithm_name);
        let state = State {
            dialect: Dialect::fitting(&algorithm),
            algorithm,
            difficulty: one_in(100),
            extranonce2_size: 4,
            version_mask: 0,
            version_bits: VersionBits::Replace,
            judges_by_latest: false,
            has_one_extranonce: false,
            coinbase_bytes: 60,
            gives_xn: false,
            range: 1 << 32,
            job: None,
            is_listening: true,
            restores_sessions: false,
            stalled_until: Instant::now(),
            is_deaf: false,
            write_bytes: usize::MAX,
            dials: Vec::new(),
            received: Vec::new(),
            shares: Vec::new(),
            quirk: Box::new(|_, _| {}),
            random: fastrand::Rng::new(),
            connections: BTreeMap::new(),
            solved: HashSet::new(),
        };
        Self { host: format!("{name}.test"), state: Arc::new(Mutex::new(state)) }
    }

    pub(super) fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }

    /// What a client needs to mine here.
    pub(super) fn settings(&self) -> PoolSettings {
        let url = format!("rig:{PASSWORD}@{}:3333", self.host).parse().unwrap();
        let algorithm = self.state().algorithm.clone();
        UpstreamSettings::new(url, algorithm.clone()).speaking(StratumSettings::fitting(&algorithm))
    }

    pub(super) fn settings_with(&self, edit: impl FnOnce(&mut PoolSettings)) -> PoolSettings {
        let mut settings = self.settings();
        edit(&mut settings);
        settings
    }

    /// Changes the answers to one method, or to its counterpart in the `tari` dialect.
    pub(super) fn on(
        &self,
        method: &'static str,
        mut change: impl FnMut(&Value, &mut Vec<Value>) + Send + 'static,
    ) {
        self.state().quirk = Box::new(move |request, messages| {
            let asked = match request["method"].as_str().unwrap_or_default() {
                "login" => "mining.authorize",
                "submit" => "mining.submit",
                other => other,
            };
            if asked == method {
                change(request, messages);
            }
        });
    }

    pub(super) fn runs_out_soon(&self) -> bool {
        let state = self.state();
        state.dialect == Dialect::Template && state.range < 1000
    }

    /// In the `template` dialect, it has no more jobs to give.
    pub(super) fn run_dry(&self) {
        self.on("mining.get_template", |_, messages| messages.truncate(1));
    }

    pub(super) fn refuse_shares(&self, reason: &'static str) {
        self.on("mining.submit", move |request, messages| {
            *messages = vec![json!({"id": request["id"], "error": [23, reason]})];
        });
    }

    /// dcrpool gives a connection five requests, and one more each fifth of a second.
    pub(super) fn act_as_dcrpool(&self) {
        let (mut allowance, mut last_request) = (5f64, Instant::now());
        self.state().quirk = Box::new(move |request, messages| {
            allowance = (allowance + 5.0 * last_request.elapsed().as_secs_f64()).min(5.0);
            last_request = Instant::now();
            if allowance < 1.0 {
                let why = "unable to process submit work request, client request limit reached";
                return *messages = vec![json!({"id": request["id"], "error": [20, why, null]})];
            }
            allowance -= 1.0;
            if request["method"] == "mining.subscribe" {
                let name = format!("mn{}", messages[0]["result"][1].as_str().unwrap());
                messages[0]["result"][0] =
                    json!([["mining.set_difficulty", name], ["mining.notify", name]]);
            }
        });
    }

    pub(super) fn behave(&self) {
        self.state().quirk = Box::new(|_, _| {});
    }

    pub(super) fn requests(&self, method: &str) -> Vec<Value> {
        self.state().received.iter().filter(|line| line["method"] == method).cloned().collect()
    }

    pub(super) fn count(&self, verdict: Verdict) -> u64 {
        self.state().shares.iter().filter(|share| share.verdict == verdict).count() as u64
    }

    pub(super) fn accepted_since(&self, moment: Instant) -> Vec<Share> {
        let wanted = |share: &&Share| share.at > moment && share.verdict == Verdict::Accepted;
        self.state().shares.iter().filter(wanted).cloned().collect()
    }

    /// The client's end of a new connection.
    pub(super) fn connect(&self, endpoint: Endpoint) -> Result<DuplexStream, NetError> {
        let state = &mut *self.state();
        state.dials.push((Instant::now(), endpoint));
        if !state.is_listening {
            return Err(NetError::Unreachable(std::io::ErrorKind::ConnectionRefused.into()));
        }
        let (theirs, ours) = tokio::io::duplex(PIPE_BYTES);
        let (number, (outgoing, unwritten)) = (state.dials.len(), mpsc::unbounded_channel());
        let extranonce1 = if state.has_one_extranonce { 7 } else { state.random.u32(..) };
        let connection = Connection {
            outgoing,
            task: tokio::spawn(self.clone().serve(number, ours, unwritten)).abort_handle(),
            extranonce1: extranonce1.to_be_bytes().to_vec(),
            extranonce2_size: state.extranonce2_size,
            version_mask: 0,
            is_authorized: false,
            jobs: Vec::new(),
        };
        state.connections.insert(number, connection);
        Ok(theirs)
    }

    async fn stall(&self) {
        let until = self.state().stalled_until;
        if until > Instant::now() {
            sleep_until(until).await;
        }
    }

    async fn serve(
        self,
        number: usize,
        stream: DuplexStream,
        mut unwritten: mpsc::UnboundedReceiver<Option<Vec<u8>>>,
    ) {
        let (reader, mut writer) = tokio::io::split(stream);
        let reading = async {
            let mut lines = BufReader::new(reader).lines();
            while let Ok(Some(line)) = lines.next_line().await {
                self.stall().await;
                if self.state().is_deaf {
                    std::future::pending::<()>().await;
                }
                // Only the client's hanging up can cut a line short.
                self.state().answer(number, serde_json::from_str(&line).ok()?);
            }
            Some(())
        };
        let writing = async {
            while let Some(Some(bytes)) = unwritten.recv().await {
                let write_bytes = self.state().write_bytes;
                for piece in bytes.chunks(write_bytes) {
                    self.stall().await;
                    writer.write_all(piece).await.ok()?;
                    if piece.len() == write_bytes {
                        sleep(Duration::from_millis(1)).await;
                    }
                }
            }
            Some(())
        };
        tokio::select! { biased; _ = reading => {}, _ = writing => {} }
        self.state().connections.remove(&number);
    }

    /// Ends every connection at once, even in the middle of a line.
    pub(super) fn hang_up(&self) {
        for connection in std::mem::take(&mut self.state().connections).into_values() {
            connection.task.abort();
        }
    }

    pub(super) fn kill(&self) {
        self.state().is_listening = false;
        self.hang_up();
    }

    pub(super) fn send_bytes(&self, bytes: &[u8]) {
        for connection in self.state().connections.values() {
            let _ = connection.outgoing.send(Some(bytes.to_vec()));
        }
    }

    pub(super) fn send(&self, method: &str, params: Value) {
        self.send_bytes(format!("{}\n", notification(method, params)).as_bytes());
    }

    pub(super) fn set_difficulty(&self, difficulty: f64) {
        self.state().difficulty = difficulty;
        self.send("mining.set_difficulty", json!([difficulty]));
    }

    pub(super) fn set_extranonce(&self, extranonce1: &[u8], size: usize) {
        let state = &mut *self.state();
        state.extranonce2_size = size;
        for connection in state.connections.values_mut().filter(|it| it.is_authorized) {
            (connection.extranonce1, connection.extranonce2_size) = (extranonce1.to_vec(), size);
            let params = json!([hex::encode(extranonce1), size]);
            connection.send(vec![notification("mining.set_extranonce", params)]);
        }
    }

    /// Sends a job that nobody has seen, and returns its parameters.
    pub(super) fn new_job(&self, clean: bool) -> Value {
        let params = self.state().random_job(clean);
        self.send_job(params.clone());
        params
    }

    /// Sends the latest job again, after `edit`.
    pub(super) fn repeat_job(&self, edit: impl FnOnce(&mut Value)) {
        let mut params = self.state().job.clone().unwrap();
        edit(&mut params);
        self.send_job(params);
    }

    fn send_job(&self, params: Value) {
        let state = &mut *self.state();
        state.job = Some(params);
        let listeners = state.connections.iter().filter(|(_, connection)| connection.is_authorized);
        for number in listeners.map(|(&number, _)| number).collect::<Vec<_>>() {
            let message = state.give_job(number);
            state.connections[&number].send(vec![message]);
        }
    }
}

impl Connection {
    /// In one write.
    fn send(&self, messages: Vec<Value>) {
        let lines = messages.iter().take_while(|&message| *message != HANG_UP);
        let text: String = lines.map(|message| format!("{message}\n")).collect();
        let _ = self.outgoing.send(Some(text.into_bytes()));
        if messages.contains(&HANG_UP) {
            let _ = self.outgoing.send(None);
        }
    }
}

impl State {
    /// Notes that a connection has the latest job, and returns the message that says so.
    fn give_job(&mut self, number: usize) -> Value {
        let params = self.job.take().unwrap_or_else(|| self.random_job(true));
        self.job = Some(params.clone());
        let (method, announced, target, clean) = self.announcement(&params);
        let connection = self.connections.get_mut(&number).unwrap();
        connection.jobs.iter_mut().for_each(|job| job.is_void |= clean);
        connection.jobs.push(SentJob {
            params: params.clone(),
            extranonce1: connection.extranonce1.clone(),
            extranonce2_size: connection.extranonce2_size,
            version_mask: connection.version_mask,
            version_bits: self.version_bits,
            target,
            algorithm: params[0]["algorithm"].as_str().map_or(self.algorithm.clone(), algorithm),
            is_void: false,
        });
        notification(method, announced)
    }

    fn answer(&mut self, number: usize, request: Value) {
        let Some(connection) = self.connections.get_mut(&number) else { return };
        let mut messages = match request["method"].as_str().unwrap_or_default() {
            _ if self.dialect == Dialect::Tari => self.answer_as_tari(number, &request),
            "mining.configure" | "mining.suggest_difficulty" | ""
                if self.dialect == Dialect::Decred =>
            {
                vec![HANG_UP]
            }
            "mining.configure" if self.version_mask != 0 => {
                connection.version_mask = self.version_mask;
                let mask = format!("{:08x}", self.version_mask);
                vec![reply(
                    &request,
                    json!({"version-rolling": true, "version-rolling.mask": mask}),
                )]
            }
            "mining.subscribe" => {
                if let Some(session) =
                    request["params"][1].as_str().filter(|_| self.restores_sessions)
                {
                    connection.extranonce1 = hex::decode(session).unwrap();
                }
                let session = hex::encode(&connection.extranonce1);
                let result =
                    json!([[["mining.notify", session]], session, connection.extranonce2_size]);
                vec![reply(&request, result)]
            }
            "mining.authorize" => {
                connection.is_authorized = true;
                let difficulty = notification("mining.set_difficulty", json!([self.difficulty]));
                vec![reply(&request, true.into()), difficulty, self.give_job(number)]
            }
            "mining.extranonce.subscribe" => vec![reply(&request, true.into())],
            "mining.get_template" => {
                self.job = Some(self.random_job(false));
                vec![reply(&request, true.into()), self.give_job(number)]
            }
            "mining.submit" => vec![match self.judge(number, &request["params"]) {
                Verdict::Accepted => reply(&request, true.into()),
                Verdict::Stale => json!({"id": request["id"], "error": [21, "job not found"]}),
                verdict => json!({"id": request["id"], "error": [20, format!("{verdict:?}")]}),
            }],
            _ => Vec::new(),
        };
        (self.quirk)(&request, &mut messages);
        self.connections[&number].send(messages);
        self.received.push(request);
    }

    fn answer_as_tari(&mut self, number: usize, request: &Value) -> Vec<Value> {
        let (key, value) = match request["method"].as_str() {
            Some("login") => {
                self.connections.get_mut(&number).unwrap().is_authorized = true;
                let job = self.give_job(number)["params"].take();
                ("result", json!({"id": TARI_SESSION, "job": job, "status": "OK"}))
            }
            Some("submit") => {
                let listed = ["id", "job_id", "nonce", "result"].map(|key| &request["params"][key]);
                match self.judge(number, &json!(listed)) {
                    Verdict::Accepted => ("result", json!(true)),
                    verdict => ("error", json!(format!("{verdict:?}"))),
                }
            }
            Some("keepalived") => ("result", json!("KEEPALIVED")),
            _ => return Vec::new(),
        };
        vec![json!({"id": request["id"], "jsonrpc": "2.0", key: value})]
    }

    /// A share that crossed a resent job on the wire is judged by the job that it was made for.
    fn judge(&mut self, number: usize, params: &Value) -> Verdict {
        let named =
            self.connections[&number].jobs.iter().rev().filter(|job| *job.name() == params[1]);
        let mut solved =
            named.filter_map(|job| Some((job.solved_header(self.dialect, params)?, job.is_void)));
        let (latest, rule) = (self.target(), self.algorithm.rule());
        let is_weak = |header: &[u8]| !latest.is_met_by(rule, &self.algorithm.digest(header));
        let (header, verdict) = match solved.next() {
            None => (Vec::new(), Verdict::Invalid),
            Some((header, _)) if self.judges_by_latest && is_weak(&header) => {
                (header, Verdict::Weak)
            }
            Some((header, _)) if !self.solved.insert(header.clone()) => {
                (header, Verdict::Duplicate)
            }
            Some((header, true)) => (header, Verdict::Stale),
            Some((header, false)) => (header, Verdict::Accepted),
        };
        let other_headers = solved.map(|(header, _)| header).collect();
        self.shares.push(Share {
            at: Instant::now(),
            connection: number,
            params: params.clone(),
            header,
            other_headers,
            verdict,
        });
        verdict
    }
}
