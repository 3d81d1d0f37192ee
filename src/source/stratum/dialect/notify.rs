//! What the dialects that use `mining.notify` have in common.

use serde_json::Value;

use super::job::unusable;
use super::{Extranonce, Features, Headers, PoolJob};
use crate::source::disconnect::Disconnect;
use crate::source::stratum::message::hex_bytes;
use crate::source::stratum::rolling::Variant;

pub(super) const FEATURES: Features = Features {
    job_method: "mining.notify",
    subscribes: true,
    session_terms: true,
    rolls_header: false,
    more_work_method: None,
};

/// `[subscriptions, extranonce1, extranonce2_size]`
pub(super) fn read_subscription(result: &Value) -> Result<Extranonce, Disconnect> {
    match result.as_array().map(Vec::as_slice) {
        Some([_, rest @ ..]) if !rest.is_empty() => Extranonce::parse(rest).map_err(|problem| {
            Disconnect::Unusable(format!("its reply to the subscription is malformed: {problem}"))
        }),
        _ => Err(Disconnect::WrongDialect(
            "its reply to the subscription has no extranonce; if it sends raw headers, use the \
             template dialect"
                .into(),
        )),
    }
}

/// The nine parameters. Dialects differ in how they spell the three that are left as values.
pub(super) struct Notify<'a> {
    name: &'a Value,
    pub previous: [u8; 32],
    pub coinbase: Coinbase,
    pub version: &'a Value,
    pub bits: &'a Value,
    pub time: &'a Value,
    clean: bool,
}

#[derive(Clone)]
pub(super) struct Coinbase {
    start: Vec<u8>,
    extranonce: Extranonce,
    end: Vec<u8>,
    /// The hashes that lead from the coinbase's to the merkle root.
    pub branch: Vec<[u8; 32]>,
}

impl<'a> Notify<'a> {
    pub(super) fn read(params: &'a [Value], extranonce: &Extranonce) -> Result<Self, Disconnect> {
        let [name, previous, start, end, branch, version, bits, time, clean] = params else {
            return Err(unusable(format!("it has {} parameters, not 9", params.len())));
        };
        let hash = |value: &Value| <[u8; 32]>::try_from(hex_bytes(value)?).ok();
        let previous = hash(previous).ok_or(unusable("the previous hash is not 64 hex digits"))?;
        let branch = branch.as_array().and_then(|entries| entries.iter().map(hash).collect());
        let coinbase = Coinbase {
            start: hex_bytes(start).ok_or(unusable("coinb1 is not hex"))?,
            extranonce: extranonce.clone(),
            end: hex_bytes(end).ok_or(unusable("coinb2 is not hex"))?,
            branch: branch
                .ok_or(unusable("the merkle branch is not a list of hashes of 64 hex digits"))?,
        };
        let clean = clean.as_bool().ok_or(unusable("clean_jobs is neither true nor false"))?;
        Ok(Self { name, previous, coinbase, version, bits, time, clean })
    }

    pub(super) fn job(&self, headers: Headers) -> PoolJob {
        PoolJob { name: self.name.clone(), clean: self.clean, target: None, headers }
    }
}

impl Coinbase {
    pub(super) fn bytes(&self, variant: Variant) -> Vec<u8> {
        [&self.start[..], &self.extranonce.bytes(variant), &self.end].concat()
    }
}
