//! What chains and layouts are refused, and what the refusal says.

use crate::{Accept, ByteOrder, Chain, Layout, ProofOfWork, Rule};

#[test]
fn bad_chains_are_refused_with_the_way_out() {
    for (name, expected) in [
        ("", "the stages are sha256, blake2b-N"),
        ("sha256+", "unknown stage \"\""),
        ("md5(key=5ec2e7)", "unknown stage \"md5\""),
        ("blake2b", "as in blake2b-256"),
        ("blake2b-0", "8 to 512"),
        ("blake2b-520", "8 to 512"),
        ("blake2b-0256", "8 to 512"),
        ("blake2b-256(key=5ec2e7f)", "even number of hex digits"),
        (&format!("blake2b-256(key={})", "00".repeat(65)), "at most 64 bytes, not 65"),
        ("sha3-128", "224, 256, 384 or 512 bits, as in sha3-256"),
        ("keccak", "as in keccak-256"),
        ("sha256(key=5ec2e7)", "write a key as blake2b-256(key=HEX)"),
        ("blake2b-256(5ec2e7)", "write a key as blake2b-256(key=HEX)"),
        ("blake2b-256(5ec2e7=1,5ec2e7=1)", "blake2b-256(prefix=HEX,suffix=HEX)"),
        ("blake2b-256(key=5ec2e7", "closing bracket"),
        ("blake2b-256(key=5ec2e7,key=5ec2e7)", "more than one key"),
        ("blake3(prefix=5ec2e7f)", "a prefix is an even number of hex digits"),
        (&format!("blake3(suffix={})", "00".repeat(257)), "at most 256 bytes, not 257"),
        ("bls12-381-reduce(prefix=00)", "takes no arguments"),
        ("luffa-128", "224, 256, 384 or 512"),
        ("sha256+bls12-381-reduce", "put a 384-bit stage such as blake2b-384 before it"),
        (&["sha256"; 65].join("+"), "at most 64 stages, not 65"),
        ("by-time[sha256|sha256]", "with 16 choices"),
        (&format!("by-time[{}sha512]", "sha256|".repeat(15)), "equally long"),
        (&format!("by-time[{}sha256]+sha256", "sha256|".repeat(15)), "is a whole chain"),
    ] {
        let message = name.parse::<Chain>().unwrap_err().to_string();
        assert!(message.contains(expected) && !message.contains("5ec2e7"), "{name}: {message}");
    }
    assert!(["sha256"; 64].join("+").parse::<Chain>().is_ok());
}

#[test]
fn case_and_spaces_do_not_matter_and_keys_do_not_print() {
    let chain: Chain = " SHA256 + Blake2b-256(key=5EC2E7) ".parse().unwrap();
    assert_eq!(chain, "sha256+blake2b-256(key=5ec2e7)".parse().unwrap());
    assert_eq!(format!("{chain:?}"), "sha256+blake2b-256(key=<3 bytes>)");
    let chain: Chain =
        "blake2b-8(Suffix=AB, key=5ec2e7, prefix=)+sha512(prefix=01)".parse().unwrap();
    assert_eq!(chain.to_string(), "blake2b-8(key=<3 bytes>,suffix=ab)+sha512(prefix=01)");
}

#[test]
fn bad_layouts_name_their_key() {
    let usual = Layout::BITCOIN;
    for (chain, layout, compare_bytes, key) in [
        ("sha256", Layout { header_bytes: 1025, ..usual }, 32, "header_bytes"),
        ("sha256", Layout { header_bytes: 3, ..usual }, 32, "header_bytes"),
        ("sha256", Layout { nonce_offset: 77, ..usual }, 32, "nonce_offset"),
        ("sha256", Layout { nonce_offset: usize::MAX, ..usual }, 32, "nonce_offset"),
        ("sha256", Layout { nonce_bytes: 2, ..usual }, 32, "nonce_bytes"),
        ("sha256", Layout { nonce_step: 0, ..usual }, 32, "nonce_step"),
        ("blake3(suffix=00)", Layout { header_bytes: 1024, ..usual }, 32, "header_bytes"),
        ("sha256", usual, 0, "compare_bytes"),
        ("luffa-512", usual, 33, "compare_bytes"),
        ("bls12-381-reduce", usual, 32, "chain"),
    ] {
        let rule = Rule { compare_bytes, compare_order: ByteOrder::Little, accept: Accept::AtMost };
        assert_eq!(ProofOfWork::new(chain.parse().unwrap(), layout, rule).unwrap_err().key, key);
    }
}
