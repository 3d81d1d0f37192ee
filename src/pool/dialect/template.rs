//! A job is a raw header, and a share is `[nonce]`, as a big-endian number.

use std::sync::LazyLock;

use hashloom_kernels::ByteOrder;
use serde_json::json;

use super::{Algorithm, Call, Refusal, Share, Target, WRONG_FIELDS, Work, check_step};
use crate::work::Catalog;

pub(super) struct Template(pub Vec<u8>);

impl Work for Template {
    fn announcement(&self, id: &str, target: Target, clean: bool, algorithm: &Algorithm) -> Call {
        static BUILT_IN: LazyLock<Catalog> = LazyLock::new(Catalog::built_in);
        let mut job = json!({
            "job_id": id,
            "header": hex::encode(&self.0),
            "target": target.to_string()[64 - 2 * algorithm.rule().compare_bytes..],
            "nonce_first": "0",
            "nonce_last": format!("{:x}", algorithm.layout().max_nonce()),
            "clean": clean,
        });
        // Any other name may mean nothing to the miner.
        if BUILT_IN.iter().any(|known| **known == *algorithm) {
            job["algorithm"] = json!(algorithm.name);
        }
        ("mining.template", json!([job]))
    }

    fn header(&self, share: &Share, algorithm: &Algorithm) -> Result<Vec<u8>, Refusal> {
        let ([nonce], layout) = (share.fields, algorithm.layout()) else {
            return Err(WRONG_FIELDS);
        };
        let mut header = self.0.clone();
        let field = &mut header[layout.nonce_offset..][..layout.nonce_bytes];
        hex::decode_to_slice(nonce, field)
            .map_err(|_| Refusal::other("the nonce takes two hex digits for each byte"))?;
        if layout.nonce_order == ByteOrder::Little {
            field.reverse();
        }
        check_step(field, algorithm)?;
        Ok(header)
    }
}
