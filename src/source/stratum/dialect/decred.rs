//! Decred's Stratum. `mining.notify` carries the 180-byte header in pieces, each as it lies there:
//! the version, the previous hash, and the rest in the coinbase's place. The extranonces go in the
//! header itself, so there is no merkle work.

use std::time::Duration;

use hashloom_kernels::Accept;

use super::job::unusable;
use super::notify::{self, Notify};
use super::{Dialect, Features, Headers, JobContext, PoolJob, ShareRate};
use crate::net::json::Json;
use crate::source::disconnect::Disconnect;
use crate::source::stratum::message::hex_array;
use crate::work::{Algorithm, Hit, Target};

const HEADER_BYTES: usize = 180;
const BITS_AT: usize = 116;
const TIME_AT: usize = 136;
const NONCE_AT: usize = 140;
const EXTRANONCE1_AT: usize = 144;
const EXTRANONCE2_AT: usize = 148;
const EXTRANONCES_END: usize = 176;
/// All that follows the version and the previous hash.
pub(super) const REST_BYTES: usize = HEADER_BYTES - 36;
/// Until 2023 pools sent it only as far as the nonce, and swapped the previous hash's words.
const BLAKE_256_REST_BYTES: usize = 108;
/// dcrpool refuses what passes five requests a second, or five at once. A burst of three leaves
/// room for shares that the network delays and then delivers together. The login's requests count
/// too, and after them it reads nothing for a second.
const DCRPOOL_RATE: ShareRate =
    ShareRate { per_second: 5, burst: 3, first_after: Duration::from_secs(1) };

pub(super) struct Decred;

impl Dialect for Decred {
    fn name(&self) -> &'static str {
        "decred"
    }

    fn unmet_need(&self, algorithm: &Algorithm) -> Option<&'static str> {
        let layout = algorithm.layout();
        let shape = (layout.header_bytes, layout.nonce_offset, layout.nonce_bytes);
        let fits =
            shape == (HEADER_BYTES, NONCE_AT, 4) && algorithm.rule().accept == Accept::AtMost;
        (!fits).then_some("a 180-byte header with a 4-byte nonce at 140")
    }

    fn features(&self) -> Features {
        Features { follows_from_layout: false, header_has_bits: true, ..notify::FEATURES }
    }

    /// dcrpool names a session `mn` and its first extranonce.
    fn share_rate(&self, session_id: &str) -> ShareRate {
        let extranonce = session_id.strip_prefix("mn").and_then(|it| hex::decode(it).ok());
        if extranonce.is_some_and(|it| it.len() == 4) { DCRPOOL_RATE } else { ShareRate::USUAL }
    }

    fn read_job(&self, params: Json, context: &JobContext) -> Result<PoolJob, Disconnect> {
        let notify = Notify::read(params, context.extranonce)?;
        let (rest, extranonce) = (&notify.coinbase.start, context.extranonce.clone());
        let mismatch = |sign: &str| Err(Disconnect::WrongDialect(sign.into()));
        match rest.len() {
            REST_BYTES => {}
            BLAKE_256_REST_BYTES => {
                return mismatch(
                    "its jobs are those of Decred's BLAKE-256 era, which ended in 2023; use a pool \
                     or port for BLAKE3",
                );
            }
            _ => {
                return mismatch(
                    "its jobs hold no Decred header; check the port, or use the algorithm that the \
                     pool is for",
                );
            }
        }
        if extranonce.first.len() > EXTRANONCE2_AT - EXTRANONCE1_AT
            || extranonce.second_bytes > EXTRANONCES_END - EXTRANONCE2_AT
        {
            return Err(unusable("Decred's header has room for extranonces of 4 and 28 bytes"));
        }
        let word = |value, what| {
            hex_array::<4>(value).ok_or(unusable(format!("{what} is not 8 hex digits")))
        };
        let (version, time) = (word(notify.version, "the version")?, word(notify.time, "ntime")?);
        let mut header = [&version[..], &notify.previous, rest].concat();
        header[TIME_AT..NONCE_AT].copy_from_slice(&time);
        header[NONCE_AT..EXTRANONCE1_AT].fill(0);
        header[EXTRANONCE1_AT..][..extranonce.first.len()].copy_from_slice(&extranonce.first);
        let bits = header[BITS_AT..].first_chunk().copied().map(u32::from_le_bytes);
        let network_target = bits.and_then(Target::from_compact);
        let headers = context.headers(move |variant| {
            let (mut header, second) =
                (header.clone(), variant.extranonce2_bytes(extranonce.second_bytes));
            header[EXTRANONCE2_AT..][..second.len()].copy_from_slice(&second);
            header
        });
        Ok(notify.job(Headers { network_target, ..headers }))
    }

    fn share_fields(&self, hit: &Hit, extranonce2: String) -> Vec<String> {
        let [time, nonce] = [TIME_AT, NONCE_AT].map(|at| hex::encode(&hit.header[at..][..4]));
        vec![extranonce2, time, nonce]
    }
}
