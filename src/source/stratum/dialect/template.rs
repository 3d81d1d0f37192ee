//! hashloom's own dialect, for any layout: a job is a raw header, a target and a range of nonces.
//! `docs/protocol.md` defines it.

use super::job::{job_name, unusable};
use super::{Dialect, Extranonce, Features, Headers, JobContext, PoolJob, notify};
use crate::net::json::Json;
use crate::source::disconnect::Disconnect;
use crate::source::stratum::message::{hex_bytes, hex_number};
use crate::work::{Algorithm, Hit, IndexRange, Target};

pub(super) struct Template;

impl Dialect for Template {
    fn name(&self) -> &'static str {
        "template"
    }

    fn unmet_need(&self, _: &Algorithm) -> Option<&'static str> {
        None
    }

    fn features(&self) -> Features {
        Features {
            job_method: "mining.template",
            session_difficulty: false,
            header_has_bits: false,
            more_work_method: Some("mining.get_template"),
            ..notify::FEATURES
        }
    }

    fn read_subscription(&self, _: Json) -> Result<Extranonce, Disconnect> {
        Ok(Extranonce::default())
    }

    fn read_job(&self, params: Json, context: &JobContext) -> Result<PoolJob, Disconnect> {
        let [job] = params.items();
        if !job.is_object() {
            return Err(unusable("its parameter is no object"));
        }
        let [name, clean] = job.members(["job_id", "clean"]);
        let (headers, target) = read_work(job, context).map_err(unusable)?;
        let clean = clean.read().ok_or(unusable("clean is neither true nor false"))?;
        Ok(PoolJob { name: job_name(name)?, clean, target: Some(target), headers })
    }

    fn share_fields(&self, hit: &Hit, _: String) -> Vec<String> {
        vec![format!("{:01$x}", hit.nonce, 2 * hit.job.algorithm().layout().nonce_bytes)]
    }
}

fn read_work(job: Json, context: &JobContext) -> Result<(Headers, Target), String> {
    let [algorithm, header, target, first, last] =
        job.members(["algorithm", "header", "target", "nonce_first", "nonce_last"]);
    let algorithm = match algorithm.text() {
        Some(name) if !name.eq_ignore_ascii_case(&context.algorithm.name) => {
            let unknown = format!("its algorithm is not in the config; define [algorithms.{name}]");
            context.catalog.named(&name).ok_or(unknown)?
        }
        None if !algorithm.is_null() => return Err("algorithm is not a string".into()),
        _ => context.algorithm.clone(),
    };
    let (name, layout, rule) = (&algorithm.name, algorithm.layout(), algorithm.rule());
    let mut header = hex_bytes(header).ok_or("header is not hex")?;
    if header.len() != layout.header_bytes {
        let (given, wanted) = (header.len(), layout.header_bytes);
        return Err(format!("header has {given} bytes, but that of {name} has {wanted}"));
    }
    layout.place_nonce(&mut header, 0);
    let target = target.text().as_deref().and_then(Target::from_hex);
    let target = target.filter(|target| target.fits(rule)).ok_or_else(|| {
        let bytes = rule.compare_bytes;
        format!("target is not a hex number of the {bytes} bytes that {name} compares")
    })?;
    let nonce = |key: &str, value| {
        let nonce = hex_number(value).filter(|&nonce| nonce <= layout.max_nonce());
        nonce.ok_or(format!("{key} is not a hex number of up to {} bytes", layout.nonce_bytes))
    };
    let (first, last) = (nonce("nonce_first", first)?, nonce("nonce_last", last)?);
    if first > last {
        return Err("nonce_first is above nonce_last".into());
    }
    let nonces = IndexRange::between(layout, first, last);
    Ok((Headers { algorithm, nonces, ..context.headers(move |_| header.clone()) }, target))
}
