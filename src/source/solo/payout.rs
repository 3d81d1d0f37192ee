//! Where a block's reward goes.

use bitcoin::address::{Address, NetworkUnchecked};
use hashloom_kernels::{Accept, Layout};

use crate::source::settings::PoolSettings;

/// No chain can spend a longer script.
const MAX_SCRIPT_BYTES: usize = 10_000;

/// The output script for `coinbase_address` or `coinbase_script`, or why the settings are unfit.
pub(crate) fn payout_script(settings: &PoolSettings) -> Result<Vec<u8>, String> {
    let algorithm = &settings.algorithm;
    if *algorithm.layout() != Layout::BITCOIN || algorithm.rule().accept != Accept::AtMost {
        return Err(format!(
            "{} cannot be mined on a node, whose blocks need an 80-byte header that ends in a 4-byte nonce, and a digest at most the target",
            algorithm.name
        ));
    }
    match (&settings.coinbase_address, &settings.coinbase_script) {
        (Some(address), None) => address_script(address.trim()),
        (None, Some(script)) if (1..=MAX_SCRIPT_BYTES).contains(&script.len()) => Ok(script.clone()),
        (None, Some(_)) => Err(format!("coinbase_script must have 1 to {MAX_SCRIPT_BYTES} bytes")),
        (Some(_), Some(_)) => Err("give coinbase_address or coinbase_script, not both".into()),
        (None, None) => Err(
            "a node needs an address for the reward: give --coinbase-addr, or coinbase_address or coinbase_script in the config file"
                .into(),
        ),
    }
}

/// Any network's address will do: one key has the same script on all of them.
fn address_script(text: &str) -> Result<Vec<u8>, String> {
    // The text is not quoted, since the likeliest wrong thing to paste here is a private key.
    let address: Address<NetworkUnchecked> = text.parse().map_err(|_| {
        "the coinbase address is not a valid Bitcoin address: check it for a typing mistake, or give coinbase_script if the chain has its own address format"
    })?;
    Ok(address.assume_checked().script_pubkey().into_bytes())
}
