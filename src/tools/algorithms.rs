//! `hashloom algorithms`: what `-a` takes.

use hashloom_kernels::Chain;

use super::{Context, print};
use crate::failure::Failure;
use crate::monitor::log::one_line;
use crate::source::stratum::dialect;

pub(super) fn run(context: &Context) -> Result<(), Failure> {
    let mut rows = vec![["NAME", "ALIASES", "DIALECT", "NETWORK", "CHAIN"].map(String::from)];
    for algorithm in context.algorithms() {
        let or_dash = |text: String| if text.is_empty() { "-".into() } else { one_line(&text) };
        let cells = [
            algorithm.name.to_string(),
            context.catalog.aliases_of(&algorithm.name).join(","),
            dialect::fitting(&algorithm).to_string(),
            algorithm.conventions.network.clone().unwrap_or_default(),
            algorithm.chain().to_string(),
        ];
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
