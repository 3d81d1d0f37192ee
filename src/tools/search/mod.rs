//! `hashloom search`.

mod lines;

use serde::Serialize;
use tracing::warn;

use super::header::{self, Bits};
use super::{Context, Stopped, print_json, solver};
use crate::failure::Failure;
use crate::input;
use crate::standalone::Query;
use crate::work::{Hit, Target};

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("goal").required(true))]
pub(crate) struct Arguments {
    /// The header; its nonce bytes are ignored, and may be left out
    #[arg(long, value_name = "HEX", required_unless_present = "stdin")]
    header: Option<String>,
    /// The target, as a big-endian number
    #[arg(long, group = "goal", value_name = "HEX", value_parser = parse_target)]
    target: Option<Target>,
    /// The target in Bitcoin's compact form, such as 1d00ffff
    #[arg(long, group = "goal", value_name = "HEX", value_parser = parse_bits)]
    bits: Option<Bits>,
    /// The first nonce, in decimal or 0x hex; it is rounded up to the algorithm's step
    #[arg(long, value_name = "N", value_parser = parse_number::<u64>, default_value = "0")]
    start: u64,
    /// How many nonces to try [default: all]
    #[arg(long, value_name = "N", value_parser = parse_number::<u128>)]
    count: Option<u128>,
    /// Add one to the 4-byte little-endian field at this offset whenever the nonces are spent
    #[arg(long, value_name = "OFFSET", value_parser = parse_number::<usize>)]
    roll: Option<usize>,
    /// Print every hit in order, rather than the lowest
    #[arg(long)]
    all: bool,
    /// Answer each JSON line of standard input, which has header, target or bits, and perhaps id,
    /// start and count
    #[arg(long, group = "goal", conflicts_with_all = ["header", "start", "count", "roll", "all"])]
    stdin: bool,
}

fn parse_target(text: &str) -> Result<Target, &'static str> {
    Target::from_pasted(text).ok_or("expected 1 to 64 hex digits")
}

pub(super) fn parse_bits(text: &str) -> Result<Bits, String> {
    let compact = parse_target(text).ok().and_then(|number| u32::try_from(number.0).ok());
    // In decimal, as some nodes and explorers show them, they have too many digits for hex.
    let decimal = text.trim().parse().ok().filter(|_| compact.is_none()).and_then(Bits::new);
    compact.and_then(Bits::new).ok_or_else(|| match decimal {
        Some(bits) => format!("bits are in hex here; type {:08x}", bits.compact),
        None => {
            "expected a compact target that is not negative and fits 256 bits, such as 1d00ffff"
                .into()
        }
    })
}

pub(super) fn parse_number<T: TryFrom<u128>>(text: &str) -> Result<T, &'static str> {
    let number = match input::hex::digits(text) {
        Ok(digits) if text.contains(['x', 'X']) => u128::from_str_radix(&digits, 16),
        _ => text.trim().parse(),
    };
    let number = number.map_err(|_| "expected a whole number, in decimal or 0x hex")?;
    number.try_into().map_err(|_| "the number is too large")
}

/// A hit as it is printed.
#[derive(Serialize)]
struct Found {
    nonce: String,
    header: String,
    digest: String,
}

impl From<&Hit> for Found {
    fn from(hit: &Hit) -> Self {
        let digits = 2 * hit.job.algorithm().layout().nonce_bytes;
        Self {
            nonce: format!("0x{:0digits$x}", hit.nonce),
            header: hex::encode(&hit.header),
            digest: hex::encode(&hit.digest),
        }
    }
}

pub(super) fn run(arguments: Arguments, context: &Context) -> Result<(), Failure> {
    let Arguments { header, target, bits, start, count, roll, all, stdin } = arguments;
    let algorithm = context.one_algorithm()?;
    if stdin {
        return lines::serve(&algorithm, context);
    }
    let header = input::hex::bytes(&header.expect("clap requires it"))
        .map_err(|error| Failure::Usage(format!("--header is not hex: {error}")))?;
    let from_bits = bits.map(|bits| bits.target.top_bytes(algorithm.rule()));
    let target = target.or(from_bits).expect("clap requires one");
    let query = Query { algorithm, header, target, start, count, roll, all };
    let query = query.with_full_header().map_err(Failure::Usage)?;
    if let Some(bits) = bits.filter(|_| header::is_bitcoin_shaped(&query.algorithm)) {
        compare_with_header(bits, header::bits(&query.header));
    }
    let if_stopped = |left: Query| {
        let mut flags = format!("--start {:#x}", left.start);
        flags.extend(left.count.map(|count| format!(" --count {count}")));
        if left.header != query.header {
            flags += &format!(" --header {}", hex::encode(left.header));
        }
        Stopped::Done(format!("to resume, use {flags}"))
    };
    solver::solve(&query, context, if_stopped, |hit| print_json(&Found::from(&hit)))
}

/// A node judges a header by the bits in it.
fn compare_with_header(given: Bits, in_header: u32) {
    if Target::from_compact(in_header) != Some(given.target) {
        let is_reversed = in_header.swap_bytes() == given.compact;
        let hint = if is_reversed { "; a header holds them lowest byte first" } else { "" };
        warn!(
            "--bits is {:08x}, but the header's own bits are {in_header:08x}{hint}",
            given.compact
        );
    }
}
