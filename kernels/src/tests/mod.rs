//! One harness for every way of running a stage, judged by published answers and by other
//! people's code.

mod launch;
mod names;
mod operations;
mod ptx;
mod search;
#[allow(unsafe_code)]
mod sphlib;

use std::num::Wrapping;

use fastrand::Rng;
use num_bigint::BigUint;

use self::launch::Batch;
use crate::graph::Tracer;
use crate::host::{Incremental, ScalarStage};
use crate::word::{Bits64, Word, Word64, bytes_of, halves, words_of};
use crate::{BatchKernel, Chain, Chip, CpuPath, fuse};

fn bytes(random: &mut Rng, length: usize) -> Vec<u8> {
    (0..length).map(|_| random.u8(..)).collect()
}

fn on_scalar_words(chain: &Chain, message: &[u8]) -> Vec<u8> {
    chain.fixed_stages().iter().fold(message.to_vec(), |input, stage| {
        let mut hasher = Box::new(ScalarStage::new(&stage.function));
        [&stage.prefix[..], &input, &stage.suffix]
            .concat()
            .chunks(37)
            .for_each(|piece| hasher.absorb(piece));
        hasher.digest()
    })
}

/// Unrolled and balanced, as in a search, with the message's last four words varying.
fn on_a_balanced_graph(chain: &Chain, message: &[u8]) -> Vec<u8> {
    let mut fixed: Vec<u32> = words_of(message).collect();
    let varying = fixed.split_off(fixed.len().saturating_sub(4));
    let graph = Tracer::trace(1 << (message.len() % 3), |tracer| {
        let words = fixed.iter().map(|_| tracer.next_fixed()).chain(tracer.varying(varying.len()));
        let (input, wanted) = ((words.collect(), message.len()), chain.digest_bytes().div_ceil(4));
        fuse::digest(chain.fixed_stages(), tracer.constant(0), input, wanted, || {
            tracer.next_fixed()
        })
    });
    fixed.extend(fuse::key_words(chain.fixed_stages()));
    let program = graph.lower(100);
    bytes_of(program.outputs(&fixed, &varying), chain.digest_bytes())
}

fn assert_every_way_gives(batch: &Batch, chain: &Chain, message: &[u8], expected: &[u8]) {
    let check = |way: &str, digest: Vec<u8>| {
        assert_eq!(
            hex::encode(digest),
            hex::encode(expected),
            "{chain} of {} bytes on {way}",
            message.len()
        )
    };
    check("the host", chain.digest(message).unwrap());
    if message.len() > chain.longest_device_input() {
        return;
    }
    check("scalar words", on_scalar_words(chain, message));
    check("the batch kernel's PTX", batch.digest(message));
    if message.len() <= 1024 {
        check("a balanced graph", on_a_balanced_graph(chain, message));
    }
    for width in CpuPath::vector_widths() {
        check(&width.to_string(), width.digest(chain, message));
    }
}

fn assert_agrees(
    name: &str,
    messages: impl IntoIterator<Item = Vec<u8>>,
    judge: impl Fn(&[u8]) -> Vec<u8>,
) {
    let chain = name.parse().unwrap();
    let batch = Batch::new(&chain);
    messages
        .into_iter()
        .for_each(|message| assert_every_way_gives(&batch, &chain, &message, &judge(&message)));
}

/// Lengths on either side of each stage's padding and block boundaries.
fn boundary_messages() -> impl Iterator<Item = Vec<u8>> {
    let mut random = Rng::with_seed(1);
    [0, 1, 31, 32, 33, 55, 56, 63, 64, 65, 80, 127, 128, 129, 256, 1501]
        .into_iter()
        .map(move |length| bytes(&mut random, length))
}

#[test]
fn sha256_agrees_with_the_sha2_crate() {
    assert_agrees("sha256", boundary_messages(), |message| {
        <sha2::Sha256 as sha2::Digest>::digest(message).to_vec()
    });
}

#[test]
fn blake2b_agrees_with_the_blake2b_simd_crate_at_every_digest_and_key_length() {
    let mut random = Rng::with_seed(2);
    for length in 1..=64 {
        let key = bytes(&mut random, [0, length][length % 2] + usize::from(length == 63));
        let messages = boundary_messages()
            .enumerate()
            .filter(|(i, _)| i % 7 == length % 7)
            .map(|(_, message)| message);
        assert_agrees(
            &format!("blake2b-{}(key={})", 8 * length, hex::encode(&key)),
            messages,
            |message| {
                blake2b_simd::Params::new()
                    .hash_length(length)
                    .key(&key)
                    .hash(message)
                    .as_bytes()
                    .to_vec()
            },
        );
    }
}

#[test]
fn blake3_agrees_with_the_blake3_crate_up_to_a_whole_chunk() {
    let messages = boundary_messages().chain([vec![7; 1023], vec![8; 1024], vec![9; 1025]]);
    assert_agrees("blake3", messages, |message| blake3::hash(message).as_bytes().into());
}

/// The host's digest, which comes from the `sha2` and `sha3` crates, is the judge.
#[test]
fn sha512_sha3_and_keccak_agree_with_their_crates_around_each_block() {
    let sponges =
        [224, 256, 384, 512].map(|bits| [format!("sha3-{bits}"), format!("keccak-{bits}")]);
    let mut random = Rng::with_seed(5);
    for name in sponges.concat().into_iter().chain(["sha512".into(), "sha512-256".into()]) {
        let chain: Chain = name.parse().unwrap();
        let block = chain.fixed_stages()[0].function.block_bytes();
        let lengths = [0, 41, block - 17, block - 16, block - 1, block, 2 * block + 1];
        let messages = lengths.map(|length| bytes(&mut random, length));
        assert_agrees(&name, messages, |message| chain.digest(message).unwrap());
    }
}

#[test]
fn a_prefix_and_a_suffix_are_the_same_as_writing_them_around_the_input() {
    let mut random = Rng::with_seed(6);
    let hashes =
        ["sha256(", "blake2b-200(key=0102,", "luffa-224(", "blake3(", "sha3-224(", "sha512("];
    for (i, (before, after)) in
        [(1, 0), (0, 3), (2, 70), (7, 1), (64, 0), (128, 256), (256, 5), (255, 2)]
            .into_iter()
            .enumerate()
    {
        for hash in hashes.iter().skip(i % 2).step_by(2) {
            let (prefix, suffix) = (bytes(&mut random, before), bytes(&mut random, after));
            let stage =
                format!("{hash}prefix={},suffix={})", hex::encode(&prefix), hex::encode(&suffix));
            let bare: Chain = format!("{hash})").parse().unwrap();
            let around = |input: &[u8]| bare.digest(&[&prefix, input, &suffix].concat()).unwrap();
            let messages = [0, 63].map(|length| bytes(&mut random, length));
            assert_agrees(&format!("{stage}+{stage}"), messages, |message| {
                around(&around(message))
            });
        }
    }
}

#[test]
fn luffa_agrees_with_sphlib_in_every_size() {
    for bits in [224, 256, 384, 512] {
        assert_agrees(&format!("luffa-{bits}"), boundary_messages(), |message| {
            sphlib::digest(&format!("luffa-{bits}"), message).unwrap()
        });
    }
}

/// Tiger is judged by its crate, which is the host's digest. No outside HAVAL is at hand, so it is
/// judged by its published answers alone.
#[test]
fn the_x11_family_agrees_with_sphlib_around_each_padding_and_at_random() {
    let mut random = Rng::with_seed(8);
    let sizes =
        "blake bmw groestl jh skein cubehash shavite simd echo hamsi fugue shabal".split(' ');
    for name in sizes.map(|name| format!("{name}-512")).chain(["whirlpool".into(), "tiger".into()])
    {
        let chain: Chain = name.parse().unwrap();
        let edges = [0, 1, 31, 32, 55, 56, 64, 80, 109, 110, 111, 112, 119, 120, 128];
        let lengths: Vec<usize> =
            edges.into_iter().chain([0; 3].map(|_| random.usize(..400))).collect();
        assert_agrees(
            &name,
            lengths.into_iter().map(|length| bytes(&mut random, length)),
            |message| {
                sphlib::digest(&name, message).unwrap_or_else(|| chain.digest(message).unwrap())
            },
        );
    }
}

#[test]
fn haval_gives_the_answers_of_its_authors() {
    let answers = [
        ("", "be417bb4dd5cfb76c7126f4f8eeb1553a449039307b1a3cd451dbfdc0fbbe330"),
        (
            "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789",
            "b45cb6e62f2b1320e4f8f1b0b273d45add47c321fd23999dcf403ac37636d963",
        ),
    ];
    for (message, digest) in answers {
        assert_agrees("haval-256-5", [message.into()], |_| hex::decode(digest).unwrap());
    }
}

#[test]
fn every_table_together_fits_the_shared_memory_of_any_card() {
    let names = Chain::random_stage_names(&mut Rng::with_seed(0));
    let hashes = names.iter().filter(|name| name.parse::<Chain>().unwrap().check_input(0).is_ok());
    let chain = hashes.cloned().collect::<Vec<_>>().join("+").parse().unwrap();
    assert!(BatchKernel::new(&chain).shared_bytes() as usize <= Chip::of_arch(50).shared_bytes);
}

#[test]
fn the_reduction_agrees_with_long_division() {
    let x = BigUint::from(0xd201_0000_0001_0000_u64);
    let p = (&x + 1u32).pow(2) * (x.pow(4) - x.pow(2) + 1u32) / 3u32 - &x;
    let to_bytes = |number: BigUint| {
        let mut bytes = number.to_bytes_le();
        bytes.resize(48, 0);
        bytes
    };
    let mut random = Rng::with_seed(3);
    let near_multiples =
        (1..10u32).flat_map(|k| [&p * k - 1u32, &p * k, &p * k + 1u32]).map(to_bytes);
    let messages = near_multiples
        .chain([vec![0; 48], vec![0xff; 48]])
        .chain((0..300).map(|_| bytes(&mut random, 48)));
    assert_agrees("bls12-381-reduce", messages, |message| {
        to_bytes(BigUint::from_bytes_le(message) % &p)
    });
}

#[test]
#[ignore = "needs the published vectors in HASHLOOM_SHARED"]
fn every_way_gives_the_published_answers() {
    let folder =
        std::path::Path::new(&std::env::var_os("HASHLOOM_SHARED").unwrap()).join("vectors");
    let mut compiled: Option<(Chain, Batch)> = None;
    let files = "sha256 blake2b blake2b-sizes luffa bls12-381-reduce chains pow more-stages more-pow family-stages";
    for name in files.split(' ') {
        let rows = std::fs::read_to_string(folder.join(format!("{name}.jsonl"))).unwrap();
        assert!(rows.lines().count() > 10);
        for row in rows.lines().map(|line| serde_json::from_str::<serde_json::Value>(line).unwrap())
        {
            let field = |usual: &str, in_pow: &str| {
                row.get(usual).unwrap_or(&row[in_pow]).as_str().unwrap()
            };
            let chain: Chain = field("chain", "algo").parse().unwrap();
            compiled.take_if(|(last, _)| *last != chain);
            let (_, batch) = compiled.get_or_insert_with(|| (chain.clone(), Batch::new(&chain)));
            let [message, expected] = [field("input", "header"), field("output", "digest")]
                .map(|text| hex::decode(text).unwrap());
            assert_every_way_gives(batch, &chain, &message, &expected);
        }
    }
}

#[test]
fn words_rotate_and_shift_by_every_amount_including_none() {
    fn rotations<W: Word>(low: W, high: W, bits: u32) -> Vec<W> {
        let [wide_low, wide_high] = W::split(low.join(high).rotate_right(bits));
        let interleaved = W::deinterleave(low.interleave(high).rotate_left(bits));
        let shifted = W::split(low.join(high).shift_right(bits));
        let narrow = [low.rotate_left(bits % 32), low.rotate_right(bits % 32)];
        [[wide_low, wide_high], interleaved, shifted, narrow].concat()
    }
    let value = 0x0123_4567_89ab_cdef_u64;
    let [low, high] = halves(value);
    for bits in 0..64 {
        let narrow = [low.rotate_left(bits), low.rotate_right(bits)];
        let wide = [value.rotate_right(bits), value.rotate_left(bits), value >> bits].map(halves);
        let expected = [wide.as_flattened(), &narrow].concat();
        let scalar = rotations(Wrapping(low), Wrapping(high), bits);
        assert_eq!(scalar.iter().map(|word| word.0).collect::<Vec<u32>>(), expected);
        let graph = Tracer::trace(4, |tracer| {
            let inputs = tracer.varying(2);
            rotations(inputs[0], inputs[1], bits)
        });
        assert_eq!(graph.lower(0).outputs(&[], &[low, high]), expected);
    }
}
