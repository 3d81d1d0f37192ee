//! The pool's side of each dialect: how a job is announced, and which header a share stands
//! for. None of this is shared with the client, so that a mistake in one shows up in the other.

mod bitcoin;
mod block;
mod decred;
mod sia;
mod tari;
mod template;

use fastrand::Rng;
use hashloom_kernels::ByteOrder;
use serde_json::{Value, json};

use super::refusal::Refusal;
use crate::net::json::Json;
use crate::source::solo::MinerJob;
use crate::source::stratum::dialect::{ALL, Call, DialectRef};
use crate::work::{Algorithm, Target};

pub(super) const EXTRANONCE2_BYTES: usize = 4;
/// A node's coinbase has room for 8 bytes: one that sets a miner's jobs apart, these, and the miner's.
pub(super) const NODE_EXTRANONCE1_BYTES: usize = 3;

/// The pool's side of one job.
pub(super) trait Work: Send {
    /// The notification that brings it.
    fn announcement(&self, id: &str, target: Target, clean: bool, algorithm: &Algorithm) -> Call;

    /// The header that a share stands for, with its nonce in place.
    fn header(&self, share: &Share, algorithm: &Algorithm) -> Result<Vec<u8>, Refusal>;
}

pub(super) struct Share<'a> {
    pub extranonce1: &'a [u8],
    pub version_mask: u32,
    /// The parameters after the job's id.
    pub fields: &'a [&'a str],
}

pub(super) fn random_work(
    dialect: DialectRef,
    algorithm: &Algorithm,
    unix_time: u32,
    random: &mut Rng,
) -> Box<dyn Work> {
    match dialect.name() {
        "bitcoin" => Box::new(bitcoin::Bitcoin::random(algorithm, unix_time, random)),
        "sia" => Box::new(sia::Sia(block::Block::random(unix_time, random))),
        "decred" => Box::new(decred::Decred::random(unix_time, random)),
        "tari" => Box::new(tari::Tari::random(random)),
        "template" => Box::new(template::Template(noise(algorithm.layout().header_bytes, random))),
        other => unreachable!("the {other} dialect needs a file in pool/dialect"),
    }
}

/// The dialect in which a node's work is served.
pub(super) fn for_nodes() -> DialectRef {
    *ALL.iter().find(|dialect| dialect.name() == "bitcoin").expect("it is built in")
}

/// A miner starts each job from the same extranonce2. So that it searches nothing twice when only
/// the difficulty changes, the job's `number` goes into the coinbase.
pub(super) fn node_work(job: &MinerJob, number: u64) -> Box<dyn Work> {
    Box::new(bitcoin::Bitcoin::of_node(job, number as u8))
}

/// What a sound share for that work has between the two parts of the node's coinbase.
pub(super) fn node_extranonce(number: u64, share: &Share) -> [u8; 8] {
    let extranonce2 = hex::decode(share.fields[0]).expect("a header was built from it");
    [&[number as u8], share.extranonce1, &extranonce2].concat().try_into().expect("8 bytes")
}

/// A request that the original Stratum lacks.
pub(super) enum Request {
    /// Subscribes and logs in. Its reply holds the first job.
    Login {
        name: String,
    },
    Submit {
        job_id: String,
        nonce: String,
    },
    Keepalive,
}

/// How a dialect wraps its messages. The defaults are those of the original Stratum.
pub(super) trait Envelope: Sync {
    fn read_request(&self, _method: &str, _params: Json) -> Option<Request> {
        None
    }

    /// The result of a [`Request::Login`].
    fn welcome(&self, _session_id: String, first_job: Value) -> Value {
        first_job
    }

    fn reply(&self, id: Value, answer: Result<Value, Refusal>) -> Value {
        match answer {
            Ok(result) => json!({"id": id, "result": result, "error": null}),
            Err(Refusal(code, why)) => {
                json!({"id": id, "result": null, "error": [code, why, null]})
            }
        }
    }
}

struct OriginalEnvelope;

impl Envelope for OriginalEnvelope {}

pub(super) fn envelope(dialect: DialectRef) -> &'static dyn Envelope {
    if dialect.name() == "tari" { &tari::TariEnvelope } else { &OriginalEnvelope }
}

const WRONG_FIELDS: Refusal = Refusal::other("wrong number of parameters for this dialect");

fn noise(count: usize, random: &mut Rng) -> Vec<u8> {
    (0..count).map(|_| random.u8(..)).collect()
}

fn field<const N: usize>(digits: &str, rule: &'static str) -> Result<[u8; N], Refusal> {
    let mut bytes = [0; N];
    hex::decode_to_slice(digits, &mut bytes).map(|()| bytes).map_err(|_| Refusal::other(rule))
}

/// `nonce` is as it lies in the header.
fn check_step(nonce: &[u8], algorithm: &Algorithm) -> Result<(), Refusal> {
    let append = |number: u64, &byte: &u8| number << 8 | u64::from(byte);
    let number = match algorithm.layout().nonce_order {
        ByteOrder::Little => nonce.iter().rev().fold(0, append),
        ByteOrder::Big => nonce.iter().fold(0, append),
    };
    let fits = number.is_multiple_of(algorithm.layout().nonce_step.into());
    fits.then_some(()).ok_or(Refusal::other("the nonce is not a multiple of the step"))
}
