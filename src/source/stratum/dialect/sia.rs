//! Sia's Stratum. The header is `previous ‖ nonce ‖ time ‖ merkle root`, and the messages spell
//! each part as it lies there.

use std::sync::LazyLock;

use hashloom_kernels::{Accept, Chain};

use super::notify::Notify;
use super::{Dialect, Headers, JobContext, PoolJob};
use crate::net::json::Json;
use crate::source::disconnect::Disconnect;
use crate::source::stratum::message::{hex_bytes, hex_number};
use crate::work::{Algorithm, Hit, Target};

pub(super) struct Sia;

impl Dialect for Sia {
    fn name(&self) -> &'static str {
        "sia"
    }

    fn unmet_need(&self, algorithm: &Algorithm) -> Option<&'static str> {
        let layout = algorithm.layout();
        let shape = (layout.header_bytes, layout.nonce_offset, layout.nonce_bytes);
        let fits = shape == (80, 32, 8) && algorithm.rule().accept == Accept::AtMost;
        (!fits).then_some("an 80-byte header with an 8-byte nonce at 32")
    }

    fn read_job(&self, params: Json, context: &JobContext) -> Result<PoolJob, Disconnect> {
        let notify = Notify::read(params, context.extranonce)?;
        let Some(time) = hex_bytes(notify.time).filter(|time| time.len() == 8) else {
            return Err(Disconnect::WrongDialect(
                "its time is not the 16 hex digits of the sia dialect; a Bitcoin-style pool needs \
                 the bitcoin dialect, and an algorithm such as blake2b"
                    .into(),
            ));
        };
        let (previous, coinbase) = (notify.previous, notify.coinbase.clone());
        let headers = context.headers(move |variant| {
            // In Sia's tree a leaf begins with 0 and a node with 1, and the coinbase comes last.
            let leaf = blake2b(&[&[0], &coinbase.bytes(variant)]);
            let root =
                coinbase.branch.iter().fold(leaf, |root, left| blake2b(&[&[1], left, &root]));
            [&previous[..], &[0; 8], &time, &root].concat()
        });
        let network_target = hex_number(notify.bits).and_then(Target::from_compact);
        Ok(notify.job(Headers { network_target, ..headers }))
    }

    fn share_fields(&self, hit: &Hit, extranonce2: String) -> Vec<String> {
        vec![extranonce2, hex::encode(&hit.header[40..48]), hex::encode(&hit.header[32..40])]
    }
}

fn blake2b(parts: &[&[u8]]) -> [u8; 32] {
    static CHAIN: LazyLock<Chain> = LazyLock::new(|| "blake2b-256".parse().expect("a stage"));
    let digest = CHAIN.digest(&parts.concat()).expect("BLAKE2b takes any length");
    digest.try_into().expect("it gives 32 bytes")
}
