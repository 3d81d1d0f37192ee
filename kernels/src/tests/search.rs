//! Search kernels and CPU paths against the host, over random layouts.

use std::collections::HashSet;

use fastrand::Rng;

use super::{bytes, launch};
use crate::{
    Accept, ByteOrder, Chain, Chip, CpuPath, Layout, Passes, ProofOfWork, Rule, SearchKernel,
    Tuning,
};

const CHAINS: [&str; 12] = [
    "sha256",
    "sha256+sha256+sha256",
    "blake2b-8",
    "blake2b-512+sha256+luffa-512",
    "blake2b-264(key=0102)+blake2b-24(key=03)",
    "luffa-384+bls12-381-reduce+sha256",
    "luffa-224+blake2b-384+bls12-381-reduce",
    "sha256+luffa-256",
    "blake3",
    "sha3-256+keccak-224",
    "sha512-256+sha512",
    "sha256(prefix=01,suffix=02)+sha256(suffix=030405)",
];

fn random_pow(random: &mut Rng, chain: &str) -> ProofOfWork {
    let order = |random: &mut Rng| [ByteOrder::Little, ByteOrder::Big][random.usize(..2)];
    let nonce_bytes = [4, 8][random.usize(..2)];
    let header_bytes = random.usize(nonce_bytes..200);
    let layout = Layout {
        header_bytes,
        nonce_offset: random.usize(..=header_bytes - nonce_bytes),
        nonce_bytes,
        nonce_order: order(random),
        nonce_step: [1, 1009, random.u32(1..1 << 24)][random.usize(..3)],
    };
    let rule = Rule {
        compare_bytes: [random.usize(1..=5), random.usize(1..=32)][random.usize(..2)],
        compare_order: order(random),
        accept: [Accept::AtMost, Accept::AtLeast][random.usize(..2)],
    };
    ProofOfWork::new(chain.parse().unwrap(), layout, rule).unwrap()
}

fn assert_searches_agree(random: &mut Rng, pow: &ProofOfWork) {
    const COUNT: u32 = 37;
    let (layout, rule) = (pow.layout(), pow.rule());
    let (header, step) = (bytes(random, layout.header_bytes), u64::from(layout.nonce_step));
    let highest = layout.max_nonce() / step - u64::from(COUNT - 1);
    // The very top; a nonce that carries into its upper half; anywhere.
    let carrying = if step == 1 { 0 } else { (1 << 32) / step - 9 };
    let first = [highest, carrying.min(highest), random.u64(..highest) & !63][random.usize(..3)];
    let rank = |offset: u32| {
        let mut header = header.clone();
        layout.place_nonce(&mut header, (first + u64::from(offset)) * step);
        rule.rank(&rule.value(&pow.digest(&header)))
    };
    let ranks: Vec<u32> = (0..COUNT).map(rank).collect();

    let limit = ranks[random.usize(..ranks.len())];
    let below = |count| (0..count).filter(|&at| ranks[at as usize] <= limit).collect::<Vec<u32>>();
    let expected = below(COUNT);

    let tuning = Tuning {
        balance: [0, 30, 100][random.usize(..3)],
        block_threads: 2,
        nonces_per_thread: random.u32(1..=2),
        ..Tuning::PLAIN
    };
    let chip = Chip::of_arch([52, 75, 86, 90][random.usize(..4)]);
    let search = launch::Search::new(pow, &header, tuning, chip);
    // Interpreting is slow. A limit equal to a rank, then just below it, pins all its 32 bits.
    assert_eq!(search.candidates(first, 7, limit), below(7), "{pow:?} on {chip:?}");
    assert_eq!(search.candidates(first, 1, ranks[0]), [0], "{pow:?}");
    if let Some(too_low) = ranks[0].checked_sub(1) {
        assert!(search.candidates(first, 1, too_low).is_empty(), "{pow:?}");
    }
    for path in CpuPath::available(pow) {
        assert_eq!(
            path.load(pow, &header).candidates(first, COUNT, limit),
            expected,
            "{path}: {pow:?}"
        );
    }
}

#[test]
fn printed_ptx_and_cpu_paths_rank_nonces_as_the_host_does() {
    for seed in 0..240 {
        let mut random = Rng::with_seed(seed);
        let pow = random_pow(&mut random, CHAINS[seed as usize % CHAINS.len()]);
        assert_searches_agree(&mut random, &pow);
    }
}

#[test]
fn every_kind_of_stage_searches_with_random_arguments() {
    for seed in 0..6 {
        let mut random = Rng::with_seed(seed);
        for name in Chain::random_stage_names(&mut random) {
            let chain = match name.parse::<Chain>().unwrap().check_input(0) {
                Ok(()) => format!("{name}+{name}"),
                Err(_) => format!("sha3-384+{name}"),
            };
            let pow = random_pow(&mut random, &chain);
            assert_searches_agree(&mut random, &pow);
        }
    }
}

#[test]
fn whole_blocks_of_prefix_cost_a_kernel_nothing() {
    let instructions =
        |chain: &str| plain(&pow(chain, Layout::BITCOIN)).text.matches("lop3").count();
    let prefixed = format!("sha256(prefix={})", "ab".repeat(256));
    assert_eq!(instructions(&format!("{prefixed}+{prefixed}")), instructions("sha256+sha256"));
}

#[test]
fn one_keccak_hands_its_words_to_the_next_without_converting_them() {
    let conversions =
        |chain: &str| plain(&pow(chain, Layout::BITCOIN)).text.matches("0x22222222").count();
    // The nonce on its way in, and the rank on its way out.
    assert_eq!(conversions("sha3-256+keccak-512+sha3-256"), 2);
}

/// The kernel of a search that has one pass.
fn plain(pow: &ProofOfWork) -> SearchKernel {
    let passes = Passes::new(pow);
    let [pass] = passes.all() else { panic!("{pow:?} has several passes") };
    SearchKernel::ptx(pass, Tuning::PLAIN, Chip::of_arch(90))
}

fn pow(chain: &str, layout: Layout) -> ProofOfWork {
    let rule = Rule { compare_bytes: 32, compare_order: ByteOrder::Little, accept: Accept::AtMost };
    ProofOfWork::new(chain.parse().unwrap(), layout, rule).unwrap()
}

#[test]
fn the_longest_header_works_with_and_without_a_value_buffer() {
    for (chain, buffered) in [("sha256", true), ("luffa-512", false), ("blake3", false)] {
        let pow = pow(chain, Layout { header_bytes: 1024, nonce_offset: 0, ..Layout::BITCOIN });
        assert_eq!(plain(&pow).launcher.needs_value_buffer, buffered);
        assert_searches_agree(&mut Rng::with_seed(0), &pow);
    }
}

#[test]
fn long_chains_are_cut_into_passes_that_together_rank_as_the_host_does() {
    for seed in 0..3 {
        let mut random = Rng::with_seed(seed);
        let mut names = Chain::random_stage_names(&mut random);
        random.shuffle(&mut names);
        let fit = |name: String| match name.parse::<Chain>().unwrap().check_input(0) {
            Ok(()) => name,
            Err(_) => format!("sha3-384+{name}"),
        };
        let chain = names.into_iter().map(fit).collect::<Vec<_>>().join("+");
        let pow = random_pow(&mut random, &chain);
        assert!(Passes::new(&pow).all().len() > 8, "{chain}");
        assert_searches_agree(&mut random, &pow);
    }
}

#[test]
fn an_ordered_chain_ranks_as_the_host_does_with_two_passes_for_each_choice() {
    let choices = "sha256|blake3|tiger+sha256|haval-256-5|".repeat(4);
    for (seed, order) in (0..).zip(["by-previous", "shuffled-by-previous", "by-time"]) {
        let chain = format!("{order}[{}]", choices.trim_end_matches('|'));
        let pow = pow(&chain, Layout::BITCOIN);
        assert_eq!(pow.chain().to_string(), chain);
        // Tiger's SHA-256 has a shorter input than the other, whatever comes before; and one ranks.
        assert_eq!(Passes::new(&pow).all().len(), 2 * 4 + 1 + 1);
        let (passes, mut random) = (Passes::new(&pow), Rng::with_seed(seed));
        assert_searches_agree(&mut random, &pow);
        assert!((passes.weight(&pow.typical_header(&mut random)) - 1.0).abs() < 1e-9);
        let headers = pow.covering_headers(&mut random);
        let run: HashSet<usize> = headers.iter().flat_map(|it| passes.sequence(it)).collect();
        assert_eq!(run.len(), passes.all().len());
    }
}

#[test]
fn a_launch_that_has_enough_candidates_names_the_first_nonce_that_it_skipped() {
    let tuning = Tuning { block_threads: 1, ..Tuning::PLAIN };
    for (chain, searched) in [("sha256", 1), ("tiger+sha256", 1), ("sha256+tiger", 5)] {
        let search =
            launch::Search::new(&pow(chain, Layout::BITCOIN), &[0; 80], tuning, Chip::of_arch(90));
        assert_eq!(search.run(0, 12, u32::MAX, 1), ((0..searched).collect(), searched), "{chain}");
    }
}

#[test]
fn loops_are_fused_with_the_look_ups_after_them_and_run_in_teams() {
    let pow = pow("cubehash-512+tiger+echo-512+sha256+blake3", Layout::BITCOIN);
    let names: Vec<String> = Passes::new(&pow).all().iter().map(|pass| pass.name()).collect();
    assert_eq!(names, ["cubehash-512+tiger", "echo-512", "sha256+blake3"]);
    let ranks = (0..3).map(|nonce| {
        let digest = pow.digest(&[&[0; 76][..], &[nonce, 0, 0, 0]].concat());
        pow.rule().rank(&pow.rule().value(&digest))
    });
    let (best, limit) = (0..).zip(ranks).min_by_key(|&(_, rank)| rank).unwrap();
    let tuning = Tuning { block_threads: 128, ..Tuning::PLAIN };
    assert_eq!(
        launch::Search::new(&pow, &[0; 80], tuning, Chip::of_arch(86)).candidates(0, 3, limit),
        [best]
    );
}

#[test]
fn a_new_key_needs_no_new_kernel() {
    let chain = |key| format!("blake2b-256(key={key})+blake2b-256(key={key})");
    let [one, other] = ["aaaa", "bbbb"].map(|key| plain(&pow(&chain(key), Layout::BITCOIN)));
    assert!(one.text == other.text);
    let [one, other] = [one, other].map(|kernel| kernel.launcher.launch_values(&[0; 80], 0));
    assert_ne!(one, other);
}

#[test]
fn ptx_is_old_enough_for_any_driver_and_chip() {
    let passes = Passes::new(&pow("blake2b-256+simd-512+echo-512", Layout::BITCOIN));
    for pass in passes.all() {
        let ptx = |arch| {
            SearchKernel::ptx(pass, Tuning::for_nvidia(pass, arch), Chip::of_arch(arch)).text
        };
        assert!(ptx(150).contains(".version 6.3\n.target sm_75\n"));
        assert!(ptx(52).contains(".target sm_52\n") && !ptx(52).contains("dp4a"));
    }
}

#[test]
fn the_usual_layout_agrees_on_its_unrolled_paths() {
    let chains = [
        "sha256+sha256",
        "blake2b-256",
        "blake2b-512",
        "blake2b-256(key=01)",
        "sha512-256+sha512-256",
        "sha3-256+sha3-256",
        "keccak-256+keccak-256+keccak-256",
        "sha3-256+keccak-256",
        "sha256+sha256(suffix=00)",
    ];
    for (seed, chain) in chains.repeat(4).into_iter().enumerate() {
        assert_searches_agree(&mut Rng::with_seed(seed as u64), &pow(chain, Layout::BITCOIN));
    }
}

#[test]
fn a_nonce_whose_low_bytes_are_fixed_keeps_the_rest_of_its_place() {
    let mut random = Rng::with_seed(4);
    for (nonce_offset, fixed) in (0..4).flat_map(|at| (0..=4).map(move |fixed| (at, fixed))) {
        let layout = Layout { header_bytes: 41, nonce_offset, nonce_bytes: 8, ..Layout::BITCOIN };
        let whole = pow("sha256", layout);
        let derived = whole.without_low_nonce_bytes(fixed).unwrap();
        assert_searches_agree(&mut random, &derived);
        let (mut one, mut other) = ([0; 41], [0; 41]);
        derived.layout().place_nonce(&mut one, 0x0102_0304);
        layout.place_nonce(&mut other, 0x0102_0304 << (8 * fixed));
        assert_eq!(one, other);
        assert_eq!(whole.without_low_nonce_bytes(5), None);
        for odd in
            [Layout { nonce_step: 2, ..layout }, Layout { nonce_order: ByteOrder::Big, ..layout }]
        {
            assert_eq!(pow("sha256", odd).without_low_nonce_bytes(2), None);
        }
    }
}
