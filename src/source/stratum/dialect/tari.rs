//! Tari's Stratum, which descends from Monero's: one call logs in and brings the first job, and
//! parameters are objects. The header is `nonce ‖ mining hash ‖ 01`.

use std::sync::Arc;

use hashloom_kernels::{Accept, ByteOrder};
use serde_json::{Value, json};

use super::job::{job_name, unusable};
use super::{Call, Dialect, Extranonce, Features, Headers, JobContext, PoolJob, Welcome};
use crate::net::json::Json;
use crate::source::disconnect::Disconnect;
use crate::source::stratum::message::{MAX_NAME_BYTES, Refusal, hex_array, hex_bytes};
use crate::work::{Algorithm, Hit, IndexRange, Target};

const NONCE_BYTES: usize = 8;
const BAD_XN: &str = "its xn is not hex of up to 4 bytes";
/// The header's last byte, which says that the proof of work is SHA3x.
const SHA3X: u8 = 1;

pub(super) struct Tari;

impl Dialect for Tari {
    fn name(&self) -> &'static str {
        "tari"
    }

    fn unmet_need(&self, algorithm: &Algorithm) -> Option<&'static str> {
        let (layout, rule) = (algorithm.layout(), algorithm.rule());
        let fits = (layout.header_bytes, layout.nonce_offset, layout.nonce_bytes)
            == (41, 0, NONCE_BYTES)
            && (layout.nonce_order, layout.nonce_step) == (ByteOrder::Little, 1)
            && (rule.compare_order, rule.accept) == (ByteOrder::Big, Accept::AtMost);
        (!fits).then_some("a 41-byte header that begins with an 8-byte little-endian nonce, a digest read big-endian")
    }

    fn features(&self) -> Features {
        Features {
            follows_from_layout: false,
            job_method: "job",
            subscribes: false,
            session_difficulty: false,
            header_has_bits: false,
            rolls_header: false,
            more_work_method: None,
            names_json_rpc: true,
            has_clean_flag: false,
        }
    }

    fn login_call(&self, user: &str, password: &str, agent: &str) -> Call {
        ("login", json!({"login": user, "pass": password, "agent": agent, "algo": ["sha3x"]}))
    }

    fn read_login<'a>(&self, result: Json<'a>) -> Result<Welcome<'a>, Refusal> {
        let [id, job] = result.members(["id", "job"]);
        let token = id.name(MAX_NAME_BYTES).unwrap_or_default();
        check_status(result)?;
        // A standby would otherwise hear nothing between blocks, which can be minutes apart.
        let keepalive = Some(("keepalived", json!({"id": token})));
        Ok(Welcome { token, first_job: job.is_object().then_some(job), keepalive })
    }

    /// Some pools give `xn` only with the login's job.
    fn extranonce_in_job(&self, params: Json) -> Result<Option<Extranonce>, Disconnect> {
        let [xn] = params.items::<1>()[0].members(["xn"]);
        if xn.is_null() {
            return Ok(None);
        }
        Ok(Some(Extranonce { first: hex_bytes(xn).ok_or(unusable(BAD_XN))?, second_bytes: 0 }))
    }

    fn read_job(&self, params: Json, context: &JobContext) -> Result<PoolJob, Disconnect> {
        let [name, blob, target] = params.items::<1>()[0].members(["job_id", "blob", "target"]);
        let hash: [u8; 32] = hex_array(blob).ok_or(unusable(
            "its blob is not the 64 hex digits of a SHA3x job; this may be a port for RandomX",
        ))?;
        let top = hex_array(target).ok_or(unusable("its target is not 16 hex digits"))?;
        let target =
            Target::from_top_word(u64::from_le_bytes(top)).top_bytes(context.algorithm.rule());

        // `xn` is the nonce's low bytes. The kernel takes them for header, and counts in the rest.
        let mut header = context.extranonce.first.clone();
        let pow =
            context.algorithm.without_low_nonce_bytes(header.len()).ok_or(unusable(BAD_XN))?;
        header.resize(NONCE_BYTES, 0);
        header.extend(hash.into_iter().chain([SHA3X]));

        // A pool may give many rigs the same job, and count on each to start somewhere else.
        let layout = pow.layout();
        let first = context.scatter & (layout.max_nonce() >> 1) & !u64::from(u32::MAX);
        let nonces = IndexRange::between(layout, first, u64::MAX);
        let algorithm = Arc::new(Algorithm { pow, ..Algorithm::clone(context.algorithm) });
        let headers = Headers { algorithm, nonces, ..context.headers(move |_| header.clone()) };
        // No job says that it voids the others, and pools take their shares for a while.
        Ok(PoolJob { name: job_name(name)?, clean: false, target: Some(target), headers })
    }

    fn share_fields(&self, hit: &Hit, _: String) -> Vec<String> {
        vec![hex::encode(&hit.header[..NONCE_BYTES]), hex::encode(&hit.digest)]
    }

    fn submit_call(&self, _: &str, token: &Value, job: &Value, fields: Vec<String>) -> Call {
        ("submit", json!({"id": token, "job_id": job, "nonce": fields[0], "result": fields[1]}))
    }

    /// Pools say yes with `true`, with a status, or with no error.
    fn read_verdict(&self, result: Json) -> Result<(), Refusal> {
        match result.raw() {
            "true" | "null" => Ok(()),
            _ if result.is_object() => check_status(result),
            _ => Err(Refusal::read(result)),
        }
    }
}

fn check_status(result: Json) -> Result<(), Refusal> {
    let [status] = result.members(["status"]);
    match status.text().map(|text| text.to_lowercase()).as_deref() {
        None | Some("ok" | "accepted") => Ok(()),
        Some(_) => Err(Refusal::read(status)),
    }
}
