//! Finds a nonce for a new proof of work: `cargo run --release --example search`.

use hashloom::{Algorithm, Devices, Search};

fn main() -> Result<(), hashloom::Error> {
    let algorithm = Algorithm::from_toml(
        r#"
        chain = "luffa-384+bls12-381-reduce+sha256"
        header_bytes = 40
        nonce_bytes = 8
        compare_bytes = 8
        compare_order = "big"
        "#,
    )?;
    let search = Search::new(&algorithm, &[7; 40], "00000fffffffffff")?;
    match Devices::open("")?.search(&search)? {
        Some(hit) => println!("nonce {} gives {}", hit.nonce, hex::encode(hit.digest)),
        None => println!("no nonce meets the target"),
    }
    Ok(())
}
