//! `hashloom emit --target c`, compiled and run.

use std::fs::File;
use std::process::{Command, Output};

use fastrand::Rng;
use hashloom::Algorithm;
use hashloom_kernels::Chain;

use super::{Ran, run};
use crate::support::{Folder, repository};

const STRICT: &str = "-Wall -Wextra -pedantic -Wshadow -Wconversion -Werror";
const SANITIZED: &str = "gcc -std=c99 -fsanitize=address,undefined -fno-sanitize-recover=all";
/// Each of the older functions, in several sizes.
const LONGEST: &str = "sha3-224+luffa-224+luffa-256+luffa-384+bls12-381-reduce+luffa-512+sha3-256+\
    sha3-384+sha3-512+sha512+blake3+sha256+blake2b-256(key=00)+sha512-256+keccak-256+blake2b-40";

fn emit(keys: &str) -> Ran {
    let folder = Folder::new();
    let config = folder.write("chain.toml", format!("[algorithms.'*/ mine']\n{keys}"));
    run(&["emit", "-c", &config, "-a", "*/ mine", "--target", "c"], "")
}

/// Compiles `source` with `compiler` and no warning, and runs `digests.c` on the headers.
fn digests(compiler: &str, source: &str, headers: &[Vec<u8>], digest_bytes: usize) -> Output {
    let folder = Folder::new();
    let (object, program) = (folder.path("pow.o"), folder.path("digests"));
    let compile = |command: &str, arguments: &[&str]| {
        let mut words = command.split(' ').chain(STRICT.split(' '));
        let output = Command::new(words.next().unwrap()).args(words).args(arguments).output();
        let output = output.unwrap();
        assert!(output.status.success(), "{:.3000}", String::from_utf8_lossy(&output.stderr));
    };
    compile(compiler, &["-c", &folder.write("pow.c", source), "-o", &object]);
    let main = repository("tests/it/tools/digests.c");
    let linker = if compiler == SANITIZED { SANITIZED } else { "cc" };
    compile(linker, &[main.to_str().unwrap(), &object, "-o", &program]);
    let input = File::open(folder.write("headers", headers.concat())).unwrap();
    let sizes = [headers[0].len(), digest_bytes].map(|bytes| bytes.to_string());
    // The leak checker needs ptrace, which containers forbid, and the printed C allocates nothing.
    Command::new(program)
        .args(sizes)
        .env("ASAN_OPTIONS", "detect_leaks=0")
        .stdin(input)
        .output()
        .unwrap()
}

fn assert_agrees_with_the_host(compiler: &str, keys: &str, header_bytes: usize, random: &mut Rng) {
    let keys = format!("{keys}\nheader_bytes = {header_bytes}");
    let algorithm = Algorithm::from_toml(&keys).unwrap();
    let headers: Vec<Vec<u8>> =
        (0..50).map(|_| (0..header_bytes).map(|_| random.u8(..)).collect()).collect();
    let expected: Vec<Vec<u8>> =
        headers.iter().map(|header| algorithm.digest(header).unwrap()).collect();
    let output = digests(compiler, &emit(&keys).results(), &headers, expected[0].len());
    assert!(output.status.success(), "{keys}: {}", String::from_utf8_lossy(&output.stderr));
    assert!(output.stdout == expected.concat(), "{keys}");
}

#[test]
#[ignore = "needs gcc's sanitizers"]
fn random_chains_and_layouts_agree_with_the_host_under_the_sanitizers() {
    for seed in 0..3 {
        let mut random = Rng::with_seed(seed);
        // Each kind of stage once, in chains of one to three.
        let mut stages = Chain::random_stage_names(&mut random);
        random.shuffle(&mut stages);
        while !stages.is_empty() {
            let taken = stages.split_off(stages.len().saturating_sub(random.usize(1..=3)));
            let chain = taken.join("+").replace("+bls12", "+blake2b-384+bls12");
            let parsed: Chain = chain.parse().unwrap();
            let longest = parsed.longest_device_input().min(1024);
            let lengths = [8, random.usize(8..300), random.usize(8..=longest), longest];
            let header_bytes = Some(random.choice(lengths).unwrap())
                .filter(|&bytes| parsed.check_input(bytes as u64).is_ok())
                .unwrap_or(48);
            let nonce_bytes = random.choice([4, 8]).unwrap();
            let keys = format!(
                "chain = '{chain}'\nnonce_bytes = {nonce_bytes}\nnonce_offset = {}\ncompare_bytes = {}",
                random.usize(..=header_bytes - nonce_bytes),
                random.usize(1..=32),
            );
            assert_agrees_with_the_host(SANITIZED, &keys, header_bytes, &mut random);
        }
    }
}

#[test]
#[ignore = "needs g++"]
fn sixteen_stages_over_the_longest_header_compile_as_c_and_as_cpp() {
    for compiler in ["gcc -std=c99", "g++ -x c++ -std=c++20 -fno-exceptions"] {
        let keys = format!("chain = '{LONGEST}'");
        assert_agrees_with_the_host(compiler, &keys, 1024, &mut Rng::with_seed(1));
    }
}

#[test]
#[cfg(unix)]
fn the_self_test_passes_when_optimised_and_notices_a_wrong_constant() {
    let (keys, compiler) = ("chain = 'sha256d'", "cc -std=c99 -O2");
    assert_agrees_with_the_host(compiler, keys, 80, &mut Rng::with_seed(1));
    let wrong = emit(keys).results().replace("0x6a09e667", "0x6a09e666");
    assert_eq!(digests("cc", &wrong, &[vec![0; 80]], 32).status.code(), Some(3));
}

#[test]
fn a_hash_is_printed_once_however_often_it_is_used() {
    let lines = |keys: &str| emit(keys).results().lines().count();
    let many = format!("chain = '{}'\nheader_bytes = 1024", ["sha3-256+keccak-512"; 8].join("+"));
    assert!(lines(&many) < lines("chain = 'sha3-256'") * 11 / 10);
}

#[test]
fn the_file_says_what_it_holds_of_a_key_and_does_not_spell_it() {
    let keyed = emit(&format!("chain = 'sha256+blake2b-256(key={})'", "a7".repeat(40)));
    assert!(keyed.stderr.contains("as secret as the key"), "{}", keyed.stderr);
    let source = keyed.results();
    assert!(source.contains("as secret as the key") && !source.contains("a7a7a7"));
    let plain = emit("chain = 'blake2b-256'");
    assert!(plain.stderr.is_empty() && plain.stdout.contains("holds no secret"));
}

#[test]
#[cfg(unix)]
fn each_rule_of_order_is_printed() {
    let choices = ["sha256", "blake3", "tiger+sha256", "haval-256-5"].repeat(4).join("|");
    for order in ["by-previous", "shuffled-by-previous", "by-time"] {
        let keys = format!("chain = '{order}[{choices}]'");
        assert_agrees_with_the_host("cc -std=c99", &keys, 80, &mut Rng::with_seed(2));
    }
}

#[test]
#[ignore = "needs gcc"]
fn the_longest_built_in_chains_compile_and_agree() {
    for name in ["skydoge", "x16rv2"] {
        assert_agrees_with_the_host(
            "gcc -std=c99",
            &format!("chain = '{name}'"),
            80,
            &mut Rng::with_seed(3),
        );
    }
}
