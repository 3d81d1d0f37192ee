//! A share is `[extranonce2, time, nonce]`, and the version bits if they are rolled.

use bitcoin::hashes::{Hash, sha256d};

use super::block::{BITS, Block, check_time};
use super::{Algorithm, Call, Refusal, Share, Target, WRONG_FIELDS, Work, field};

const VERSION: u32 = 0x2000_0000;

pub(super) struct Bitcoin(pub Block);

impl Work for Bitcoin {
    fn announcement(&self, id: &str, _: Target, clean: bool, _: &Algorithm) -> Call {
        let words = self.0.previous.chunks(4);
        let swapped: Vec<u8> = words.flat_map(|word| word.iter().rev()).copied().collect();
        self.0.notify(id, [&swapped, &VERSION.to_be_bytes(), &self.0.time.to_be_bytes()], clean)
    }

    fn header(&self, share: &Share, algorithm: &Algorithm) -> Result<Vec<u8>, Refusal> {
        let (extranonce2, time, nonce, rolled) = match *share.fields {
            [extranonce2, time, nonce] => (extranonce2, time, nonce, "00000000"),
            [extranonce2, time, nonce, rolled] => (extranonce2, time, nonce, rolled),
            _ => return Err(WRONG_FIELDS),
        };
        let word = |digits, rule| field(digits, rule).map(u32::from_be_bytes);
        let rolled = word(rolled, "version bits take 8 hex digits")?;
        if rolled & !share.version_mask != 0 {
            return Err(Refusal::other("version bits lie outside the agreed mask"));
        }
        let time = word(time, "ntime takes 8 hex digits")?;
        check_time(time.into(), self.0.time)?;
        let hash = |bytes: &[u8]| sha256d::Hash::hash(bytes).to_byte_array();
        let coinbase = self.0.coinbase(share, extranonce2)?;
        let leaf = algorithm.conventions.coinbase_hash.txid(&coinbase);
        let root =
            self.0.branch.iter().fold(leaf, |root, right| hash(&[&root, &right[..]].concat()));
        let nonce = word(nonce, "the nonce takes 8 hex digits")?;
        let [version, time, bits, nonce] =
            [VERSION | rolled, time, BITS, nonce].map(u32::to_le_bytes);
        Ok([&version[..], &self.0.previous, &root, &time, &bits, &nonce].concat())
    }
}
