//! Hashes a million messages, on a GPU if there is one: `cargo run --release --example hash`.

fn main() -> Result<(), hashloom::Error> {
    let chain = "blake2b-512+sha256";
    let messages: Vec<String> = (0..1_000_000).map(|number| format!("message {number}")).collect();
    let digests = hashloom::Devices::open("")?.hash_batch(chain, &messages)?;
    assert_eq!(digests[42], hashloom::digest(chain, b"message 42")?);
    println!("{} digests; the first is {}", digests.len(), hex::encode(&digests[0]));
    Ok(())
}
