//! The pool's side of each dialect: how a random job is announced, and which header a share stands
//! for. None of this is shared with the client, so that a mistake in one shows up in the other.

mod bitcoin;
mod block;
mod sia;
mod template;

use fastrand::Rng;

use super::refusal::Refusal;
use crate::source::stratum::dialect::{Call, DialectRef};
use crate::work::{Algorithm, Target};

pub(super) const EXTRANONCE2_BYTES: usize = 4;

/// The pool's side of one job.
pub(super) trait Work: Send {
    /// The notification that brings it.
    fn announcement(&self, id: &str, target: Target, clean: bool, algorithm: &Algorithm) -> Call;

    /// The header that a share stands for, with its nonce in place.
    fn header(&self, share: &Share, algorithm: &Algorithm) -> Result<Vec<u8>, Refusal>;
}

pub(super) struct Share<'a> {
    pub extranonce1: [u8; 4],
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
        "bitcoin" => Box::new(bitcoin::Bitcoin(block::Block::random(unix_time, random))),
        "sia" => Box::new(sia::Sia(block::Block::random(unix_time, random))),
        "template" => Box::new(template::Template(noise(algorithm.layout().header_bytes, random))),
        other => unreachable!("the {other} dialect needs a file in pool/dialect"),
    }
}

const WRONG_FIELDS: Refusal = Refusal::other("wrong number of parameters for this dialect");

fn noise(count: usize, random: &mut Rng) -> Vec<u8> {
    (0..count).map(|_| random.u8(..)).collect()
}

fn field<const N: usize>(digits: &str, rule: &'static str) -> Result<[u8; N], Refusal> {
    let mut bytes = [0; N];
    hex::decode_to_slice(digits, &mut bytes).map(|()| bytes).map_err(|_| Refusal::other(rule))
}

fn check_step(nonce: u64, algorithm: &Algorithm) -> Result<(), Refusal> {
    let fits = nonce.is_multiple_of(algorithm.layout().nonce_step.into());
    fits.then_some(()).ok_or(Refusal::other("the nonce is not a multiple of the step"))
}
