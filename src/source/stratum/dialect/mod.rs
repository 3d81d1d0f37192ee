//! The forms of Stratum. Each is one file that implements [`Dialect`], and one entry in [`ALL`].
//! The built-in pool has its own side of each, in `pool/dialect`.

mod bitcoin;
mod decred;
mod job;
mod notify;
mod sia;
mod tari;
mod template;

use std::fmt;
use std::time::Duration;

use clap::builder::PossibleValue;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use serde_json::{Value, json};

pub(crate) use self::job::{Extranonce, Headers, JobContext, PoolJob};
use super::message::{Refusal, approval};
use crate::net::json::Json;
use crate::source::disconnect::Disconnect;
use crate::work::{Algorithm, Hit};

pub(crate) type DialectRef = &'static dyn Dialect;

/// An algorithm that names none gets the first that follows from its layout. The last fits all.
pub(crate) const ALL: &[DialectRef] =
    &[&bitcoin::Bitcoin, &sia::Sia, &decred::Decred, &tari::Tari, &template::Template];

/// A request's method and parameters.
pub(crate) type Call = (&'static str, Value);

/// Which parts of the protocol a dialect has.
pub(crate) struct Features {
    /// It serves any algorithm that fits, rather than only those that name it.
    pub follows_from_layout: bool,
    /// The notification that brings a job.
    pub job_method: &'static str,
    /// `mining.subscribe` goes before the login.
    pub subscribes: bool,
    /// The pool sets the difficulty and the extranonce for the session, rather than in each job.
    pub session_difficulty: bool,
    /// The header has a version and a time that the miner may vary.
    pub rolls_header: bool,
    /// The header holds the network's target, so a pool cannot send another in its place.
    pub header_has_bits: bool,
    /// Where jobs queue rather than replace each other, the request for another.
    pub more_work_method: Option<&'static str>,
    /// Requests carry `"jsonrpc": "2.0"`.
    pub names_json_rpc: bool,
    /// A job says whether it voids the earlier ones. Otherwise any may: their shares are still sent,
    /// but their launches are cut short.
    pub has_clean_flag: bool,
}

/// How fast a pool is sent shares.
#[derive(Clone, Copy)]
pub(crate) struct ShareRate {
    pub per_second: u32,
    /// So many may go at once.
    pub burst: usize,
    /// None goes this soon after the login.
    pub first_after: Duration,
}

impl ShareRate {
    /// No pool gets more.
    pub(crate) const USUAL: Self =
        Self { per_second: 1000, burst: 1000, first_after: Duration::ZERO };

    /// No span this long holds more than one burst.
    pub(crate) fn period(self) -> Duration {
        Duration::from_secs(self.burst as u64) / self.per_second
    }
}

/// The defaults are those of the original Stratum.
pub(crate) trait Dialect: Sync {
    fn name(&self) -> &'static str;

    /// What the dialect needs of an algorithm, if this one lacks it.
    fn unmet_need(&self, algorithm: &Algorithm) -> Option<&'static str>;

    fn features(&self) -> Features {
        notify::FEATURES
    }

    fn read_subscription(&self, result: Json) -> Result<Extranonce, Disconnect> {
        notify::read_subscription(result)
    }

    /// What the pool takes, as far as the session id in that reply tells which pool it is.
    fn share_rate(&self, _session_id: &str) -> ShareRate {
        ShareRate::USUAL
    }

    fn login_call(&self, user: &str, password: &str, _agent: &str) -> Call {
        ("mining.authorize", json!([user, password]))
    }

    /// Takes any result but `false`, since p2pool and others say yes with `null`.
    fn read_login<'a>(&self, _result: Json<'a>) -> Result<Welcome<'a>, Refusal> {
        Ok(Welcome::default())
    }

    /// One that a job brings with it. It holds for the connection's later jobs too.
    fn extranonce_in_job(&self, _params: Json) -> Result<Option<Extranonce>, Disconnect> {
        Ok(None)
    }

    fn read_job(&self, params: Json, context: &JobContext) -> Result<PoolJob, Disconnect>;

    /// How a share spells the hit. `extranonce2` is in hex.
    fn share_fields(&self, hit: &Hit, extranonce2: String) -> Vec<String>;

    /// `_token` is that of the [`Welcome`].
    fn submit_call(&self, user: &str, _token: &Value, job: &Value, fields: Vec<String>) -> Call {
        let start = [user.into(), job.clone()];
        ("mining.submit", start.into_iter().chain(fields.into_iter().map(Value::from)).collect())
    }

    /// From the result of a reply that has no error.
    fn read_verdict(&self, result: Json) -> Result<(), Refusal> {
        approval(result)
    }
}

/// What the reply to a login may bring.
#[derive(Default)]
pub(crate) struct Welcome<'a> {
    /// The pool's name for this login, if shares have to repeat it.
    pub token: Value,
    /// As the parameters of a job's notification.
    pub first_job: Option<Json<'a>>,
    /// A request that makes a silent pool show that it is still there.
    pub keepalive: Option<Call>,
}

/// The algorithm's own, or else the one that follows from its layout.
pub(crate) fn fitting(algorithm: &Algorithm) -> DialectRef {
    let fitting = || ALL.iter().filter(|dialect| dialect.unmet_need(algorithm).is_none());
    let own =
        fitting().find(|dialect| algorithm.conventions.dialect.as_deref() == Some(dialect.name()));
    *own.or_else(|| fitting().find(|it| it.features().follows_from_layout))
        .expect("the last fits all")
}

/// Whether `dialect` can carry this algorithm's jobs.
pub(crate) fn check(dialect: DialectRef, algorithm: &Algorithm) -> Result<(), String> {
    let Some(need) = dialect.unmet_need(algorithm) else { return Ok(()) };
    Err(format!(
        "the {dialect} dialect needs {need} and accept = \"at-most\", which {} does not have; use \
         the {} dialect or another algorithm",
        algorithm.name,
        fitting(algorithm)
    ))
}

/// Fails if `method`, which `dialect` does not know, brings jobs in another.
pub(super) fn check_foreign_method(dialect: DialectRef, method: &str) -> Result<(), Disconnect> {
    let mut senders: Vec<_> =
        ALL.iter().filter(|other| other.features().job_method == method).collect();
    // A dialect that only its own algorithm speaks is the less likely guess.
    if senders.len() > 1 {
        senders.retain(|other| other.features().follows_from_layout);
    }
    match senders.iter().map(|other| other.name()).collect::<Vec<_>>().join(" or ").as_str() {
        "" => Ok(()),
        names => Err(Disconnect::WrongDialect(format!(
            "it sends {method}, but the dialect is {dialect}; use the {names} dialect, with an \
             algorithm that fits it"
        ))),
    }
}

impl PartialEq for dyn Dialect {
    fn eq(&self, other: &Self) -> bool {
        self.name() == other.name()
    }
}

impl fmt::Display for dyn Dialect {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl fmt::Debug for dyn Dialect {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl clap::ValueEnum for DialectRef {
    fn value_variants<'a>() -> &'a [Self] {
        ALL
    }

    fn to_possible_value(&self) -> Option<PossibleValue> {
        Some(self.name().into())
    }
}

impl Serialize for dyn Dialect {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.serialize_str(self.name())
    }
}

impl<'de> Deserialize<'de> for DialectRef {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let names: Vec<&str> = ALL.iter().map(|dialect| dialect.name()).collect();
        let wanted = format!("expected one of \"{}\"", names.join("\", \""));
        let name = String::deserialize(from).unwrap_or_default();
        clap::ValueEnum::from_str(&name, true).map_err(|_| de::Error::custom(wanted))
    }
}
