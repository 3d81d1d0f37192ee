//! What the dialects that use `mining.notify` have in common.

use serde::Deserialize;
use serde_json::Value;

use super::job::{job_name, unusable};
use super::{Extranonce, Features, Headers, PoolJob};
use crate::net::json::Json;
use crate::source::disconnect::Disconnect;
use crate::source::stratum::message::{hex_array, hex_bytes};
use crate::source::stratum::rolling::Variant;

/// Nine, and room for those that some pools add.
const MAX_PARAMETERS: usize = 16;

pub(super) const FEATURES: Features = Features {
    follows_from_layout: true,
    job_method: "mining.notify",
    subscribes: true,
    session_difficulty: true,
    header_has_bits: false,
    rolls_header: false,
    more_work_method: None,
    names_json_rpc: false,
    has_clean_flag: true,
};

/// `[subscriptions, extranonce1, extranonce2_size]`
pub(super) fn read_subscription(result: Json) -> Result<Extranonce, Disconnect> {
    match result.items() {
        [_, first, size] if !(first.is_null() && size.is_null()) => {
            Extranonce::parse([first, size]).map_err(|problem| {
                Disconnect::Unusable(format!(
                    "its reply to the subscription is malformed: {problem}"
                ))
            })
        }
        _ => Err(Disconnect::WrongDialect(
            "its reply to the subscription has no extranonce; if it sends raw headers, use the \
             template dialect"
                .into(),
        )),
    }
}

/// The nine parameters. Dialects differ in how they spell the three that are left as JSON.
pub(super) struct Notify<'a> {
    name: Value,
    pub previous: [u8; 32],
    pub coinbase: Coinbase,
    pub version: Json<'a>,
    pub bits: Json<'a>,
    pub time: Json<'a>,
    clean: bool,
}

#[derive(Clone)]
pub(super) struct Coinbase {
    pub start: Vec<u8>,
    extranonce: Extranonce,
    pub end: Vec<u8>,
    /// The hashes that lead from the coinbase's to the merkle root.
    pub branch: Vec<[u8; 32]>,
}

#[derive(Deserialize)]
struct Hash(#[serde(with = "hex")] [u8; 32]);

impl<'a> Notify<'a> {
    pub(super) fn read(params: Json<'a>, extranonce: &Extranonce) -> Result<Self, Disconnect> {
        let [name, previous, start, end, branch, version, bits, time, rest @ ..] =
            params.items::<MAX_PARAMETERS>();
        if time.is_null() {
            return Err(unusable("it has too few parameters"));
        }
        let previous =
            hex_array(previous).ok_or(unusable("the previous hash is not 64 hex digits"))?;
        let branch =
            branch.read::<Vec<Hash>>().map(|all| all.into_iter().map(|hash| hash.0).collect());
        let coinbase = Coinbase {
            start: hex_bytes(start).ok_or(unusable("coinb1 is not hex"))?,
            extranonce: extranonce.clone(),
            end: hex_bytes(end).ok_or(unusable("coinb2 is not hex"))?,
            branch: branch
                .ok_or(unusable("the merkle branch is not a list of hashes of 64 hex digits"))?,
        };
        Ok(Self {
            name: job_name(name)?,
            previous,
            coinbase,
            version,
            bits,
            time,
            clean: is_clean(&rest),
        })
    }

    pub(super) fn job(&self, headers: Headers) -> PoolJob {
        PoolJob { name: self.name.clone(), clean: self.clean, target: None, headers }
    }
}

/// `clean_jobs`, from the parameters after the time. Pools add values of their own on either side
/// of it, or spell it as a number. In doubt, earlier jobs' shares are still worth sending.
fn is_clean(rest: &[Json]) -> bool {
    let boolean = rest.iter().find_map(|value| value.read());
    boolean.unwrap_or(matches!(rest[0].raw(), "1" | "\"1\"" | "\"true\""))
}

impl Coinbase {
    /// With both extranonces in place.
    pub(super) fn bytes(&self, variant: Variant) -> Vec<u8> {
        let second = variant.extranonce2_bytes(self.extranonce.second_bytes);
        [&self.start[..], &self.extranonce.first, &second, &self.end].concat()
    }
}
