//! `hashloom algorithms`: what `-a` takes.

use hashloom_kernels::Chain;
use serde::Serialize;

use super::{Context, Listing, print, print_json};
use crate::failure::Failure;
use crate::monitor::log::one_line;
use crate::source::stratum::dialect;
use crate::work::{Algorithm, AlgorithmSpec};

/// An algorithm's name, and every key of its `[algorithms]` table.
#[derive(Serialize)]
struct Entry {
    name: String,
    #[serde(flatten)]
    keys: AlgorithmSpec,
}

fn entry(algorithm: &Algorithm, context: &Context) -> Entry {
    let aliases = context.catalog.aliases_of(&algorithm.name).into_iter().map(From::from).collect();
    let dialect = Some(dialect::fitting(algorithm).to_string());
    let keys = AlgorithmSpec { aliases, dialect, ..algorithm.into() };
    Entry { name: algorithm.name.to_string(), keys }
}

pub(super) fn run(listing: &Listing, context: &Context) -> Result<(), Failure> {
    let entries = Vec::from_iter(context.algorithms().iter().map(|it| entry(it, context)));
    if listing.json {
        return print_json(&entries);
    }
    let mut rows = vec![["NAME", "ALIASES", "DIALECT", "NETWORK", "CHAIN"].map(String::from)];
    for Entry { name, keys } in entries {
        let or_dash = |text: String| if text.is_empty() { "-".into() } else { one_line(&text) };
        let [dialect, network] = [keys.dialect, keys.network].map(Option::unwrap_or_default);
        let cells = [name, keys.aliases.join(","), dialect, network, keys.chain];
        rows.push(cells.map(or_dash));
    }
    let widest = |column: usize| rows.iter().map(|row| row[column].chars().count()).max();
    let [a, b, c, d] = [0, 1, 2, 3].map(|column| widest(column).unwrap_or(0).min(40));
    for [name, aliases, dialect, network, chain] in &rows {
        print(format_args!("{name:a$}  {aliases:b$}  {dialect:c$}  {network:d$}  {chain}"))?;
    }
    print(format_args!("\nStages, to join with +: {}", Chain::stage_names()))?;
    print("A hash also takes constant bytes around its input, as in sha256(prefix=00,suffix=01).")
}
