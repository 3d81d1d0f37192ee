//! The `[server]` table.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::dialect;
use crate::input::keys::{self, interval, seconds};
use crate::net::Url;
use crate::source::failover::{FailoverSettings, Protocol};
use crate::source::stratum::dialect::{self as client_dialect, DialectRef};
use crate::work::Algorithm;

const DEFAULT_LISTEN: &str = "stratum+tcp://127.0.0.1:3333";
const DEFAULT_JOB_INTERVAL: Duration = Duration::from_secs(30);

/// As the operator gave them.
#[derive(Debug, Clone, Default, PartialEq, Deserialize, Serialize)]
#[serde(default)]
pub(crate) struct ServerSettings {
    pub listen: Option<Url>,
    pub dialect: Option<DialectRef>,
    /// A fixed share difficulty, on Bitcoin's scale.
    pub difficulty: Option<f64>,
    #[serde(deserialize_with = "interval::deserialize", serialize_with = "seconds::serialize")]
    pub job_interval: Option<Duration>,
    #[serde(deserialize_with = "keys::path")]
    pub tls_cert: Option<PathBuf>,
    #[serde(deserialize_with = "keys::path")]
    pub tls_key: Option<PathBuf>,
}

/// What is the same for every miner, and for the whole of its connection.
#[derive(PartialEq)]
pub(crate) struct Setup {
    pub algorithm: Arc<Algorithm>,
    pub dialect: DialectRef,
    pub fixed_difficulty: Option<f64>,
    /// Between the test pool's clean jobs.
    pub job_interval: Duration,
    pub mode: Mode,
}

/// Where the jobs come from, and whom they pay.
#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Mode {
    /// Random headers, which pay nobody.
    Test,
    /// A node's work, paying the operator.
    OneAddress,
    /// A node's work, paying the address that a miner logs in with.
    EachMiner,
}

impl ServerSettings {
    pub(crate) fn url(&self) -> Url {
        self.listen.clone().unwrap_or_else(|| DEFAULT_LISTEN.parse().expect("it is a URL"))
    }

    /// `usual` is the algorithm unless there are `nodes`, which have their own. An error has the
    /// key at fault, if it is one of this table, and the problem.
    pub(crate) fn setup(
        &self,
        usual: &Arc<Algorithm>,
        nodes: &FailoverSettings,
    ) -> Result<Setup, (Option<&'static str>, String)> {
        let refuse = |key, problem: &str| Err((Some(key), problem.to_owned()));
        let scheme = self.url().scheme;
        if scheme.is_node() {
            return refuse("listen", "use stratum+tcp://, stratum+ssl://, ws:// or wss://");
        }
        match (&self.tls_cert, &self.tls_key) {
            (Some(_), None) => return refuse("tls_cert", "it needs its key too"),
            (None, Some(_)) => return refuse("tls_key", "it needs its certificate too"),
            (Some(_), Some(_)) if !scheme.is_encrypted() => {
                return refuse("tls_cert", "TLS needs a stratum+ssl:// or wss:// URL to listen on");
            }
            _ => {}
        }
        if self.difficulty == Some(0.0) {
            return refuse("difficulty", "it is a number above 0, such as 0.001");
        }
        let algorithm = nodes.upstreams.first().map_or(usual, |node| &node.algorithm).clone();
        let mode = mode_of(nodes, &algorithm).map_err(|problem| (None, problem))?;
        let dialect = self.dialect.unwrap_or(client_dialect::fitting(&algorithm));
        client_dialect::check(dialect, &algorithm).map_err(|problem| (Some("dialect"), problem))?;
        if mode != Mode::Test && dialect != dialect::for_nodes() {
            let name = dialect::for_nodes().name();
            return refuse("dialect", &format!("a node's work is served in the {name} dialect"));
        }
        let job_interval = self.job_interval.unwrap_or(DEFAULT_JOB_INTERVAL);
        Ok(Setup { algorithm, dialect, fixed_difficulty: self.difficulty, job_interval, mode })
    }
}

fn mode_of(nodes: &FailoverSettings, algorithm: &Arc<Algorithm>) -> Result<Mode, String> {
    let pays_miners = |protocol: &_| matches!(protocol, Protocol::Solo(node) if node.pays_miners);
    let Some(first) = nodes.upstreams.first() else { return Ok(Mode::Test) };
    if client_dialect::check(dialect::for_nodes(), algorithm).is_err() {
        return Err(format!(
            "the pool cannot serve a node's {} work: it needs getblocktemplate and Bitcoin's header. \
             For Decred's getwork, use dcrpool, or point each rig at the node",
            algorithm.name
        ));
    }
    for node in &nodes.upstreams {
        if node.algorithm != *algorithm {
            return Err(format!("{node} has another algorithm than {first}; a pool has only one"));
        }
        if pays_miners(&node.protocol) != pays_miners(&first.protocol) {
            let way_out = "give every node a coinbase_address, or none, to pay each miner's own";
            return Err(format!("only one of {first} and {node} has an address; {way_out}"));
        }
    }
    Ok(if pays_miners(&first.protocol) { Mode::EachMiner } else { Mode::OneAddress })
}
