//! A job is a mining hash and the nonce's first two bytes, `xn`. A share is the whole nonce.

use fastrand::Rng;
use serde_json::{Value, json};

use super::{
    Algorithm, Call, Envelope, Refusal, Request, Share, Target, WRONG_FIELDS, Work, field, noise,
};
use crate::net::json::Json;

pub(super) struct Tari {
    mining_hash: Vec<u8>,
    xn: Vec<u8>,
    height: u32,
}

impl Tari {
    pub(super) fn random(random: &mut Rng) -> Self {
        Self {
            mining_hash: noise(32, random),
            xn: noise(2, random),
            height: random.u32(1..1 << 20),
        }
    }
}

impl Work for Tari {
    fn announcement(&self, id: &str, target: Target, _: bool, algorithm: &Algorithm) -> Call {
        let whole = target.0 << (256 - 8 * algorithm.rule().compare_bytes);
        let job = json!({
            "job_id": id,
            "blob": hex::encode(&self.mining_hash),
            "target": hex::encode(&whole.to_le_bytes::<32>()[24..]),
            "xn": hex::encode(&self.xn),
            "algo": "sha3x",
            "height": self.height,
        });
        ("job", job)
    }

    fn header(&self, share: &Share, _: &Algorithm) -> Result<Vec<u8>, Refusal> {
        let [nonce] = *share.fields else { return Err(WRONG_FIELDS) };
        let nonce: [u8; 8] = field(nonce, "the nonce takes 16 hex digits")?;
        if !nonce.starts_with(&self.xn) {
            return Err(Refusal::other("the nonce does not begin with the job's xn"));
        }
        Ok([&nonce[..], &self.mining_hash, &[1]].concat())
    }
}

pub(super) struct TariEnvelope;

impl Envelope for TariEnvelope {
    /// A share's `id` is not checked, since some miners send their wallet there.
    fn read_request(&self, method: &str, params: Json) -> Option<Request> {
        let [name, job_id, nonce] =
            params.members(["login", "job_id", "nonce"]).map(|it| it.text().unwrap_or_default());
        match method {
            "login" => Some(Request::Login { name }),
            "submit" => Some(Request::Submit { job_id, nonce }),
            "keepalived" => Some(Request::Keepalive),
            _ => None,
        }
    }

    fn welcome(&self, session_id: String, first_job: Value) -> Value {
        json!({"id": session_id, "job": first_job, "status": "OK"})
    }

    fn reply(&self, id: Value, answer: Result<Value, Refusal>) -> Value {
        let (result, error) =
            answer.map_or_else(|Refusal(_, why)| (false.into(), Some(why)), |it| (it, None));
        json!({"id": id, "jsonrpc": "2.0", "result": result, "error": error})
    }
}
