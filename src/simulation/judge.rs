//! How a mock pool checks a share. It builds headers with none of the client's code.

use std::sync::Arc;

use serde_json::Value;
use sha2::{Digest, Sha256};

use crate::source::stratum::dialect;
use crate::work::{Algorithm, Target};

/// The most that pools let a header's time run past the job's.
const TIME_WINDOW: u32 = 7000;
pub(super) const TARI_SESSION: &str = "e0b5baa28cb125ed";

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Dialect {
    Bitcoin,
    Sia,
    Decred,
    Tari,
    Template,
}

impl Dialect {
    pub(super) fn fitting(algorithm: &Algorithm) -> Self {
        match dialect::fitting(algorithm).name() {
            "bitcoin" => Self::Bitcoin,
            "sia" => Self::Sia,
            "decred" => Self::Decred,
            "tari" => Self::Tari,
            _ => Self::Template,
        }
    }
}

/// What a pool does with a share's version bits.
#[derive(Clone, Copy)]
pub(super) enum VersionBits {
    /// BIP 310, p2pool and Miningcore.
    Replace,
    /// DATUM and ckpool.
    Add,
    /// public-pool.
    Flip,
}

/// A job as one connection was given it.
pub(super) struct SentJob {
    pub params: Value,
    pub extranonce1: Vec<u8>,
    pub extranonce2_size: usize,
    /// Zero unless rolling is agreed.
    pub version_mask: u32,
    pub version_bits: VersionBits,
    pub target: Target,
    pub algorithm: Arc<Algorithm>,
    pub is_void: bool,
}

fn bytes(value: &Value) -> Option<Vec<u8>> {
    hex::decode(value.as_str()?).ok()
}

fn word(value: &Value) -> Option<u32> {
    Some(u32::from_be_bytes(bytes(value)?.try_into().ok()?))
}

fn sha256d(data: &[u8]) -> Vec<u8> {
    Sha256::digest(Sha256::digest(data)).to_vec()
}

impl SentJob {
    pub(super) fn name(&self) -> &Value {
        self.params[0].get("job_id").unwrap_or(&self.params[0])
    }

    /// The header that `submit` stands for, if it is in shape and meets the target.
    pub(super) fn solved_header(&self, dialect: Dialect, submit: &Value) -> Option<Vec<u8>> {
        let header = match dialect {
            Dialect::Bitcoin => self.bitcoin_header(submit),
            Dialect::Sia => self.sia_header(submit),
            Dialect::Decred => self.decred_header(submit),
            Dialect::Tari => self.tari_header(submit),
            Dialect::Template => self.template_header(submit),
        }?;
        self.target
            .is_met_by(self.algorithm.rule(), &self.algorithm.digest(&header))
            .then_some(header)
    }

    fn coinbase(&self, submit: &Value) -> Option<Vec<u8>> {
        let extranonce2 = bytes(&submit[2]).filter(|bytes| bytes.len() == self.extranonce2_size)?;
        Some(
            [
                bytes(&self.params[2])?,
                self.extranonce1.clone(),
                extranonce2,
                bytes(&self.params[3])?,
            ]
            .concat(),
        )
    }

    fn branch(&self) -> impl Iterator<Item = Vec<u8>> {
        self.params[4].as_array().into_iter().flatten().filter_map(bytes)
    }

    fn bitcoin_header(&self, submit: &Value) -> Option<Vec<u8>> {
        let job = &self.params;
        let leaf = sha256d(&self.coinbase(submit)?);
        let root = self.branch().fold(leaf, |root, entry| sha256d(&[root, entry].concat()));
        let mut version = u32::from_str_radix(job[5].as_str()?, 16).ok()?;
        if self.version_mask != 0 || submit.get(5).is_some() {
            let bits = word(&submit[5]).filter(|bits| bits & !self.version_mask == 0)?;
            version = match self.version_bits {
                VersionBits::Replace => version & !self.version_mask | bits,
                VersionBits::Add => version | bits,
                VersionBits::Flip => version ^ bits,
            };
        }
        let time = word(&submit[3])?;
        time.checked_sub(word(&job[7])?).filter(|&ahead| ahead <= TIME_WINDOW)?;
        let mut header = version.to_le_bytes().to_vec();
        header.extend(bytes(&job[1])?.chunks(4).flat_map(|group| group.iter().rev()));
        header.extend(root);
        header.extend(
            [time, word(&job[6])?, word(&submit[4])?].into_iter().flat_map(u32::to_le_bytes),
        );
        Some(header)
    }

    fn sia_header(&self, submit: &Value) -> Option<Vec<u8>> {
        let hash = |parts: [Vec<u8>; 3]| self.algorithm.chain().digest(&parts.concat()).unwrap();
        let leaf = hash([vec![0], self.coinbase(submit)?, Vec::new()]);
        let root = self.branch().fold(leaf, |root, entry| hash([vec![1], entry, root]));
        let nonce: [u8; 8] = bytes(&submit[4])?.try_into().ok()?;
        let time = bytes(&submit[3]).filter(|_| submit[3] == self.params[7])?;
        let header = [bytes(&self.params[1])?, nonce.to_vec(), time, root].concat();
        u64::from_le_bytes(nonce).is_multiple_of(1009).then_some(header)
    }

    /// dcrpool writes the share's text over that of the job's header.
    fn decred_header(&self, submit: &Value) -> Option<Vec<u8>> {
        let mut header = [5, 1, 2].map(|index| self.params[index].as_str().unwrap()).concat();
        let [extranonce2, time, nonce] = [2, 3, 4].map(|index| submit[index].as_str());
        let text = [time?, nonce?, &hex::encode(&self.extranonce1), extranonce2?].concat();
        header.replace_range(272..296 + 2 * self.extranonce2_size, &text);
        hex::decode(header).ok().filter(|header| header.len() == 180 && submit[3] == self.params[7])
    }

    /// `submit` is `[id, job_id, nonce, result]`.
    fn tari_header(&self, submit: &Value) -> Option<Vec<u8>> {
        let (job, nonce) = (&self.params[0], bytes(&submit[2])?);
        let header = [nonce.clone(), bytes(&job["blob"])?, vec![1]].concat();
        let is_right = submit[0] == TARI_SESSION
            && nonce.len() == 8
            && nonce.starts_with(&bytes(&job["xn"]).unwrap_or_default())
            && bytes(&submit[3])? == self.algorithm.digest(&header);
        is_right.then_some(header)
    }

    fn template_header(&self, submit: &Value) -> Option<Vec<u8>> {
        let (job, layout) = (&self.params[0], self.algorithm.layout());
        let number = |value: &Value| u64::from_str_radix(value.as_str()?, 16).ok();
        let nonce = number(&submit[2])
            .filter(|_| bytes(&submit[2]).unwrap().len() == layout.nonce_bytes)?;
        let mut header = bytes(&job["header"])?;
        layout.place_nonce(&mut header, nonce);
        (number(&job["nonce_first"])?..=number(&job["nonce_last"])?)
            .contains(&nonce)
            .then_some(header)
    }
}
