//! Many messages of one length on vector lanes, a message in each lane.
//!
//! The stages run as in a search, and share its compiled compressions. This file turns messages
//! into lanes, and lanes into digests.

use fearless_simd::prelude::*;

use super::vector::StageOnLanes;
use super::words::{Lanes, MAX_LANES};
use crate::chain::Chain;
use crate::stages::{Blocks, MAX_DIGEST_WORDS};

const MAX_VECTOR_BYTES: usize = 4 * MAX_LANES;

/// The digests, end to end. There is at least one message, and all have one order of stages.
pub(super) fn run<S: Simd>(simd: S, chain: &Chain, messages: &[&[u8]]) -> Vec<u8> {
    let (message_bytes, digest_bytes) = (messages[0].len(), chain.digest_bytes());
    assert!(messages.iter().all(|message| message.len() == message_bytes));
    let (mut all_blocks, mut input_bytes) = (Vec::new(), message_bytes);
    for stage in chain.stages_for(messages[0]) {
        all_blocks.push((Blocks::new(stage, input_bytes).without_leading_blocks(), input_bytes));
        input_bytes = stage.digest_bytes();
    }
    let mut digests = vec![0; messages.len() * digest_bytes];
    simd.vectorize(
        #[inline(always)]
        || {
            let (zero, lanes) = (Lanes::<S>(S::u32s::splat(simd, 0)), S::u32s::LEN);
            let mut stages = Vec::new();
            for (blocks, input_bytes) in &all_blocks {
                let output_bytes = blocks.function.digest_bytes();
                stages.push(StageOnLanes::new(zero, blocks, *input_bytes, output_bytes));
            }
            // What one stage hands the next: first the messages, then each digest.
            let words = message_bytes.div_ceil(4).max(MAX_DIGEST_WORDS).next_multiple_of(lanes);
            let (mut passed, mut odd) = (vec![zero; words], vec![zero; words]);
            for (group, digests) in
                messages.chunks(lanes).zip(digests.chunks_mut(lanes * digest_bytes))
            {
                load(simd, group, &mut passed);
                for stage in &mut stages {
                    stage.hash_every_lane(&mut passed, &mut odd);
                }
                store(&mut passed, digests, digest_bytes);
            }
        },
    );
    digests
}

/// Puts word `i` of each message in `words[i]`, with zeros after the last byte. Lanes that are left
/// over repeat the last message.
#[inline(always)]
fn load<S: Simd>(simd: S, group: &[&[u8]], words: &mut [Lanes<S>]) {
    let (lanes, vector_bytes) = (S::u32s::LEN, S::u8s::LEN);
    for (start, square) in (0..group[0].len()).step_by(vector_bytes).zip(words.chunks_mut(lanes)) {
        for (lane, row) in square[..lanes].iter_mut().enumerate() {
            let rest = &group[lane.min(group.len() - 1)][start..];
            let bytes = if rest.len() >= vector_bytes {
                S::u8s::from_slice(simd, &rest[..vector_bytes])
            } else {
                let mut filled = [0; MAX_VECTOR_BYTES];
                filled[..rest.len()].copy_from_slice(rest);
                S::u8s::from_slice(simd, &filled[..vector_bytes])
            };
            *row = Lanes(bytes.bitcast());
        }
        transpose(square);
    }
}

/// The reverse of [`load`], for as many digests as there is room for.
#[inline(always)]
fn store<S: Simd>(words: &mut [Lanes<S>], digests: &mut [u8], digest_bytes: usize) {
    let (lanes, vector_bytes) = (S::u32s::LEN, S::u8s::LEN);
    for (start, square) in (0..digest_bytes).step_by(vector_bytes).zip(words.chunks_mut(lanes)) {
        transpose(square);
        let length = vector_bytes.min(digest_bytes - start);
        for (row, digest) in square.iter().zip(digests.chunks_mut(digest_bytes)) {
            let bytes: S::u8s = row.0.bitcast();
            digest[start..][..length].copy_from_slice(&bytes.as_slice()[..length]);
        }
    }
}

/// Swaps the rows and columns of as many vectors as each has lanes. Interleaving the upper rows with
/// the lower ones trades one bit of a word's row number for one of its column number.
#[inline(always)]
fn transpose<S: Simd>(square: &mut [Lanes<S>]) {
    let lanes = S::u32s::LEN;
    let mut rows = [square[0]; MAX_LANES];
    rows[..lanes].copy_from_slice(&square[..lanes]);
    for _ in 0..lanes.ilog2() {
        let before = rows;
        for i in 0..lanes / 2 {
            let (first, second) = before[i].0.interleave(before[i + lanes / 2].0);
            (rows[2 * i], rows[2 * i + 1]) = (Lanes(first), Lanes(second));
        }
    }
    square[..lanes].copy_from_slice(&rows[..lanes]);
}
