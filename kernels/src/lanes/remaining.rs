//! What is left to do for each nonce, once a header's leading blocks are absorbed.

use crate::proof_of_work::ProofOfWork;
use crate::stages::Blocks;

/// Each stage from its first block that varies, with zeros where the nonce or the previous digest
/// goes. To the first stage, the nonce alone is the message.
pub(super) fn blocks<'a>(pow: &'a ProofOfWork, header: &[u8]) -> Vec<Blocks<'a>> {
    let (layout, stages) = (pow.layout(), pow.chain().stages_for(header).collect::<Vec<_>>());
    let mut first = Blocks::new(stages[0], header.len());
    for (at, byte) in (first.message_start..).zip(layout.without_nonce(header)) {
        first.words[at / 4] ^= u32::from(byte) << (8 * (at % 4));
    }
    first.message_start += layout.nonce_offset;
    let later = stages.windows(2).map(|pair| Blocks::new(pair[1], pair[0].digest_bytes()));
    [first].into_iter().chain(later).map(Blocks::without_leading_blocks).collect()
}
