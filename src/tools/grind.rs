//! `hashloom grind`, which stands in for `bitcoin-util grind`.

use super::header::{self, Bits};
use super::{Context, Stopped, print, solver};
use crate::failure::Failure;
use crate::input;
use crate::standalone::Query;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// All 80 bytes, in hex. Its bits give the target, and only its nonce is changed
    header: String,
}

pub(super) fn run(arguments: &Arguments, context: &Context) -> Result<(), Failure> {
    let algorithm = match &context.algorithm {
        Some(algorithm) if context.algorithm_from_flag => algorithm.clone(),
        _ => context.catalog.resolve("sha256d")?,
    };
    header::require_bitcoin_shape(&algorithm)?;
    let header = input::hex::bytes(&arguments.header)
        .map_err(|error| Failure::Usage(format!("the header is not hex: {error}")))?;
    let wanted = algorithm.layout().header_bytes;
    if header.len() != wanted {
        return Err(Failure::Usage(format!("a header has {wanted} bytes, not {}", header.len())));
    }
    let compact = header::bits(&header);
    let bits = Bits::for_block(compact).ok_or_else(|| {
        Failure::Usage(format!("the header's bits, {compact:08x}, are zero, negative or too large"))
    })?;
    let target = bits.target.top_bytes(algorithm.rule());
    // The signet miner would take status 0 for a solved header.
    let if_stopped = |_| Stopped::Unmet("stopped before a nonce was found".into());
    let query = Query::new(algorithm, header, target);
    solver::solve(&query, context, if_stopped, |hit| print(hex::encode(hit.header)))
}
