//! Each operation of a word by itself, so that a wrong one fails by name and not as a wrong digest.

use std::num::Wrapping;

use fastrand::Rng;

use crate::graph::Tracer;
use crate::word::{LastRound, Word, Word64, constants, first, transpose_bytes};

const NAMES: [&str; 9] = [
    "mul_add",
    "dot_bytes",
    "pick_bytes",
    "sub_bytes",
    "double_bytes_xor",
    "aes_round",
    "shift_words",
    "wide",
    "repeat",
];

fn apply<W: Word>(name: &str, x: &[W]) -> Vec<W> {
    let (a, b): ([W; 4], [W; 4]) = (first(x), first(&x[4..]));
    match name {
        "mul_add" => vec![a[0].mul_add(u32::MAX, a[1]), a[0].mul_add(257, a[1])],
        "dot_bytes" => vec![a[0].dot_bytes([-128, 127, -1, 2], a[1])],
        "pick_bytes" => transpose_bytes(a).into(),
        "sub_bytes" => vec![a[0].sub_bytes(), a[0].funnel_right(a[1], 24).sub_bytes()],
        "double_bytes_xor" => vec![a[0].double_bytes_xor(a[1])],
        "aes_round" => W::ungroup(W::aes_round(W::group(a), W::group(b))).into(),
        "shift_words" => W::ungroup(W::shift_words(W::group(a), W::group(b))).into(),
        "wide" => {
            let (p, q) = (a[0].join(a[1]), a[2].join(a[3]));
            [p - q, p.shift_left(5), p.shift_left(37)].map(W::split).concat()
        }
        _ => {
            let mut state = a;
            W::repeat(&mut state, 5, LastRound::WrittenOut, |s| {
                *s = [s[1], s[0], s[3], s[2] + s[0]]
            });
            state.into()
        }
    }
}

fn on_integers(name: &str, x: &[u32]) -> Vec<u32> {
    apply(name, &constants(Wrapping(0), x)).iter().map(|word| word.0).collect()
}

/// The first round of the example in FIPS 197, appendix B; and its section 4.2.1.
#[test]
fn the_aes_operations_give_the_standards_answers() {
    let state_and_key = [
        0x193de3be, 0xa0f4e22b, 0x9ac68d2a, 0xe9f84808, 0xa0fafe17, 0x88542cb1, 0x23a33939,
        0x2a6c7605,
    ]
    .map(u32::swap_bytes);
    let next = [0xa49c7ff2, 0x689f352b, 0x6b5bea43, 0x026a5049].map(u32::swap_bytes);
    assert_eq!(on_integers("aes_round", &state_and_key), next);
    assert_eq!(on_integers("sub_bytes", &state_and_key)[0], 0xd42711ae_u32.swap_bytes());
    assert_eq!(on_integers("double_bytes_xor", &[0x57ae478e, 0, 0, 0, 0, 0, 0, 0]), [0xae478e07]);
}

#[test]
fn each_operation_is_the_same_on_a_graph_with_any_pages_and_balance() {
    let mut random = Rng::with_seed(9);
    for name in NAMES {
        for (pages, balance) in [(4, 0), (2, 100), (1, 100)] {
            let program =
                Tracer::trace(pages, |tracer| apply(name, &tracer.varying(8))).lower(balance);
            for _ in 0..50 {
                let x = [0; 8]
                    .map(|_| [0, u32::MAX, random.u32(..), random.u32(..)][random.usize(..4)]);
                assert_eq!(program.outputs(&[], &x), on_integers(name, &x), "{name} of {x:x?}");
            }
        }
    }
}
