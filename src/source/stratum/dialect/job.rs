//! A pool's job, in the form that every dialect reads it into.

use std::sync::Arc;

use serde_json::Value;

use crate::net::json::Json;
use crate::source::disconnect::Disconnect;
use crate::source::stratum::message::{MAX_NAME_BYTES, hex_bytes, whole_number};
use crate::source::stratum::rolling::Variant;
use crate::work::{Algorithm, Catalog, CoinbaseHash, IndexRange, Target};

/// Miners take up to 100 bytes of extranonce2.
const MAX_EXTRANONCE_BYTES: usize = 128;

/// The bytes that set one miner's headers apart: extranonce1 from the pool, then extranonce2,
/// which the miner counts through.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Extranonce {
    pub(super) first: Vec<u8>,
    pub second_bytes: usize,
}

impl Extranonce {
    pub(crate) fn parse([first, size]: [Json; 2]) -> Result<Self, String> {
        let most = MAX_EXTRANONCE_BYTES;
        let first = hex_bytes(first).filter(|bytes| bytes.len() <= most);
        let size = whole_number(size).filter(|&size| size <= most as u64);
        Ok(Self {
            first: first.ok_or(format!("extranonce1 is not hex of up to {most} bytes"))?,
            second_bytes: size.ok_or(format!("the extranonce2 size is not 0 to {most}"))? as usize,
        })
    }
}

/// What it takes to read a job, beside the job.
pub(crate) struct JobContext<'a> {
    pub algorithm: &'a Arc<Algorithm>,
    pub coinbase_hash: CoinbaseHash,
    pub extranonce: &'a Extranonce,
    /// The algorithms that a job may name.
    pub catalog: &'a Catalog,
    /// Random, and the same for as long as the process runs.
    pub scatter: u64,
}

pub(crate) struct PoolJob {
    /// The pool's id for the job, which goes back untouched.
    pub name: Value,
    /// Earlier jobs are void.
    pub clean: bool,
    /// Absent where the session has one.
    pub target: Option<Target>,
    pub headers: Headers,
}

/// Every header that a job stands for.
pub(crate) struct Headers {
    pub algorithm: Arc<Algorithm>,
    pub nonces: IndexRange,
    pub extranonce2_bytes: usize,
    /// This and the next are zero unless the dialect rolls them.
    pub version: u32,
    pub time: u32,
    /// What a block takes, 256 bits wide, if the job tells.
    pub network_target: Option<Target>,
    /// Leaves the nonce zero.
    pub build: Box<dyn Fn(Variant) -> Vec<u8> + Send + Sync>,
}

impl JobContext<'_> {
    /// Headers that differ only in extranonce2, each with all of its nonces.
    pub(super) fn headers(
        &self,
        build: impl Fn(Variant) -> Vec<u8> + Send + Sync + 'static,
    ) -> Headers {
        Headers {
            algorithm: self.algorithm.clone(),
            nonces: IndexRange::full(self.algorithm.layout()),
            extranonce2_bytes: self.extranonce.second_bytes,
            version: 0,
            time: 0,
            network_target: None,
            build: Box::new(build),
        }
    }
}

pub(super) fn job_name(id: Json) -> Result<Value, Disconnect> {
    let problem =
        || unusable(format!("its job id is not a string of up to {MAX_NAME_BYTES} bytes"));
    id.name(MAX_NAME_BYTES).ok_or_else(problem)
}

pub(super) fn unusable(problem: impl std::fmt::Display) -> Disconnect {
    Disconnect::Unusable(format!("it sent a job that cannot be used: {problem}"))
}
