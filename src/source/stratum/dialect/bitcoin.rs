//! The original Stratum. The header is `version ‖ previous ‖ merkle root ‖ time ‖ bits ‖ nonce`,
//! with little-endian numbers that the messages spell big-endian.

use hashloom_kernels::{Accept, Layout};

use super::job::unusable;
use super::notify::{self, Notify};
use super::{Dialect, Features, Headers, JobContext, PoolJob, decred};
use crate::net::json::Json;
use crate::source::disconnect::Disconnect;
use crate::source::stratum::message::{hex_bytes, hex_number};
use crate::work::{Algorithm, Hit, Target};

pub(super) struct Bitcoin;

impl Dialect for Bitcoin {
    fn name(&self) -> &'static str {
        "bitcoin"
    }

    fn unmet_need(&self, algorithm: &Algorithm) -> Option<&'static str> {
        let fits =
            *algorithm.layout() == Layout::BITCOIN && algorithm.rule().accept == Accept::AtMost;
        (!fits).then_some("an 80-byte header with a 4-byte little-endian nonce at 76")
    }

    fn features(&self) -> Features {
        Features { rolls_header: true, header_has_bits: true, ..notify::FEATURES }
    }

    fn read_job(&self, params: Json, context: &JobContext) -> Result<PoolJob, Disconnect> {
        let notify = Notify::read(params, context.extranonce)?;
        if hex_bytes(notify.time).is_some_and(|time| time.len() == 8) {
            return Err(Disconnect::WrongDialect(
                "its jobs are shaped for Sia, but the dialect is bitcoin; use the sia algorithm and dialect".into(),
            ));
        }
        if notify.coinbase.start.len() == decred::REST_BYTES && notify.coinbase.end.is_empty() {
            return Err(Disconnect::WrongDialect(
                "its jobs are shaped for Decred, but the dialect is bitcoin; use the decred algorithm".into(),
            ));
        }
        let word = |value, what| {
            hex_number::<u32>(value).ok_or(unusable(format!("{what} is not a 32-bit hex number")))
        };
        let (version, time) = (word(notify.version, "the version")?, word(notify.time, "ntime")?);
        let (bits, mut previous) = (word(notify.bits, "nbits")?, notify.previous);
        // It comes as eight words, each with its bytes reversed.
        previous.chunks_mut(4).for_each(<[u8]>::reverse);
        let (hash, coinbase) = (context.coinbase_hash.clone(), notify.coinbase.clone());
        let headers = context.headers(move |variant| {
            let root = hash.merkle_root(&coinbase.bytes(variant), &coinbase.branch);
            let [version, time, bits] =
                [version | variant.version_bits, variant.time, bits].map(u32::to_le_bytes);
            [&version[..], &previous, &root, &time, &bits, &[0; 4]].concat()
        });
        let network_target = Target::from_compact(bits);
        Ok(notify.job(Headers { version, time, network_target, ..headers }))
    }

    fn share_fields(&self, hit: &Hit, extranonce2: String) -> Vec<String> {
        let time: Vec<u8> = hit.header[68..72].iter().rev().copied().collect();
        vec![extranonce2, hex::encode(time), format!("{:08x}", hit.nonce)]
    }
}
