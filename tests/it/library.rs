//! The library's `Algorithm`, and names in place of chains.

use hashloom::{Algorithm, Devices, Search, digest};

#[test]
fn a_hit_verifies_up_to_its_own_value_and_only_on_the_step() {
    let keys = "chain = 'sha256d'\nnonce_order = 'big'\nnonce_step = 7\ncompare_order = 'big'\n\
                compare_bytes = 4";
    let algorithm = Algorithm::from_toml(keys).unwrap();
    let search = Search::new(&algorithm, &[1; 80], "00ffffff").unwrap();
    let mut hit = Devices::open("cpu").unwrap().search(&search).unwrap().unwrap();
    assert_eq!(algorithm.digest(&hit.header).unwrap(), hit.digest);
    let value = u32::from_be_bytes(*hit.digest.first_chunk().unwrap());
    let meets = |header: &[u8], target: u32| algorithm.verify(header, &format!("{target:x}"));
    assert!(meets(&hit.header, value).unwrap() && !meets(&hit.header, value - 1).unwrap());
    hit.header[79] ^= 1;
    assert!(!meets(&hit.header, u32::MAX).unwrap());

    for (header, target, cause) in [
        (&[0; 76][..], "ff", "a header of 80 bytes, not 76"),
        (&[0; 80], "100000000", "wider than the 4 bytes"),
        (&[0; 80], "easy", "1 to 64 hex digits"),
    ] {
        let error = algorithm.verify(header, target).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn a_built_in_name_stands_for_its_stages_and_a_stage_keeps_its_meaning() {
    let of = |chain: &str| digest(chain, b"abc").unwrap();
    assert_eq!(of(" SHA256D "), of("sha256+sha256"));
    assert_eq!(of("doom+sha256d+blake2b"), of("luffa-512+sha256+sha256+blake2b-256"));
    assert_eq!(of("sha256+sha256t"), of("sha256q"));
    assert_eq!(hex::encode(&of("sha256")[..4]), "ba7816bf");
    let mut devices = Devices::open("cpu").unwrap();
    assert_eq!(devices.hash_batch("bsl", &["abc"]).unwrap(), [of("blake2b-512+sha256+luffa-512")]);
    let header = [9; 80];
    let named = Algorithm::named("sha256d+luffa").unwrap().digest(&header).unwrap();
    assert_eq!(named, digest("sha256+sha256+luffa-512", &header).unwrap());

    let refusal = |chain: &str| digest(chain, b"").unwrap_err().to_string();
    assert!(refusal(&["sha256q"; 17].join("+")).contains("at most 64 stages, not 68"));
    assert!(refusal("x16r").contains("header of 80 bytes, but would get 0"));
    assert!(refusal("x16r+sha256").contains("is a whole chain"));
    assert!(refusal("sha256d+scrypt").contains("unknown stage \"scrypt\""));
}
