//! Search kernels and CPU paths against the host, over random layouts.

use fastrand::Rng;

use super::{bytes, launch};
use crate::{Accept, ByteOrder, Chain, CpuPath, Layout, ProofOfWork, Rule, SearchKernel, Tuning};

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
    let kernel = launch::compile(SearchKernel::new(pow, tuning));
    let values = kernel.1.launch_values(&header, first);
    // Interpreting is slow. A limit equal to a rank, then just below it, pins all its 32 bits.
    assert_eq!(launch::search(&kernel, &values, 7, limit), below(7), "{pow:?}");
    assert_eq!(launch::search(&kernel, &values, 1, ranks[0]), [0], "{pow:?}");
    if let Some(too_low) = ranks[0].checked_sub(1) {
        assert!(launch::search(&kernel, &values, 1, too_low).is_empty(), "{pow:?}");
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
    for seed in 0..12 {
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
    let instructions = |chain: &str| {
        let ptx = SearchKernel::new(&pow(chain, Layout::BITCOIN), Tuning::PLAIN).ptx(90);
        ptx.matches("lop3").count()
    };
    let prefixed = format!("sha256(prefix={})", "ab".repeat(256));
    assert_eq!(instructions(&format!("{prefixed}+{prefixed}")), instructions("sha256+sha256"));
}

#[test]
fn one_keccak_hands_its_words_to_the_next_without_converting_them() {
    let conversions = |chain: &str| {
        let ptx = SearchKernel::new(&pow(chain, Layout::BITCOIN), Tuning::PLAIN).ptx(90);
        ptx.matches("0x22222222").count()
    };
    // The nonce on its way in, and the rank on its way out.
    assert_eq!(conversions("sha3-256+keccak-512+sha3-256"), 2);
}

fn pow(chain: &str, layout: Layout) -> ProofOfWork {
    let rule = Rule { compare_bytes: 32, compare_order: ByteOrder::Little, accept: Accept::AtMost };
    ProofOfWork::new(chain.parse().unwrap(), layout, rule).unwrap()
}

#[test]
fn the_longest_header_works_with_and_without_a_value_buffer() {
    for (chain, buffered) in [("sha256", true), ("luffa-512", true), ("blake3", false)] {
        let pow = pow(chain, Layout { header_bytes: 1024, nonce_offset: 0, ..Layout::BITCOIN });
        assert_eq!(
            SearchKernel::new(&pow, Tuning::PLAIN).into_launcher().needs_value_buffer,
            buffered
        );
        assert_searches_agree(&mut Rng::with_seed(0), &pow);
    }
}

#[test]
fn long_chains_are_cut_into_bounded_modules_that_together_rank_as_the_host_does() {
    for seed in 0..6 {
        let mut random = Rng::with_seed(seed);
        let mut names = Chain::random_stage_names(&mut random);
        random.shuffle(&mut names);
        let fit = |name: String| match name.parse::<Chain>().unwrap().check_input(0) {
            Ok(()) => name,
            Err(_) => format!("sha3-384+{name}"),
        };
        let chain = names.into_iter().map(fit).collect::<Vec<_>>().join("+");
        let pow = random_pow(&mut random, &chain);
        let kernel = SearchKernel::new(&pow, SearchKernel::default_tuning(&pow, 90));
        let sizes: Vec<usize> = kernel.ptx_modules(90).map(|ptx| ptx.lines().count()).collect();
        assert!(sizes.len() > 2 && sizes.iter().all(|&lines| lines < 15_000), "{chain}: {sizes:?}");
        assert_searches_agree(&mut random, &pow);
    }
}

#[test]
fn modules_get_as_many_registers_as_their_thread_blocks_leave() {
    for (block_threads, free_registers, registers) in
        [(384, false, 64), (384, true, 80), (32, true, 64), (544, true, 96), (1024, true, 64)]
    {
        let tuning = Tuning { block_threads, free_registers, ..Tuning::PLAIN };
        assert_eq!(tuning.max_registers(), registers, "{tuning:?}");
    }
}

#[test]
fn a_new_key_needs_no_new_kernel() {
    let [one, other] = ["aaaa", "bbbb"].map(|key| {
        SearchKernel::new(
            &pow(&format!("blake2b-256(key={key})+blake2b-256(key={key})"), Layout::BITCOIN),
            Tuning::PLAIN,
        )
    });
    assert!(one.ptx(90) == other.ptx(90));
    let [one, other] = [one, other].map(|kernel| kernel.into_launcher().launch_values(&[0; 80], 0));
    assert_ne!(one, other);
}

#[test]
fn ptx_is_old_enough_for_any_driver_and_chip() {
    let pow = pow("blake2b-256", Layout::BITCOIN);
    let ptx = |arch| SearchKernel::new(&pow, SearchKernel::default_tuning(&pow, arch)).ptx(arch);
    assert!(ptx(150).contains(".version 6.3\n.target sm_75\n"));
    assert!(ptx(52).contains(".target sm_52\n") && !ptx(52).contains("dp4a"));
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
