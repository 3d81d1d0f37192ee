//! The `[algorithms.NAME]` tables.

use std::collections::BTreeSet;

use super::document::Problem;
use super::section::Section;
use crate::source::stratum::dialect::{self, DialectRef};
use crate::work::{Algorithm, AlgorithmSpec, Catalog};

/// Returns the tables' text too, which `check` shows after the keys that have to come first.
pub(super) fn read(top: &mut Section) -> Result<(Catalog, String), Problem> {
    let (mut catalog, mut names, mut shown) = (Catalog::built_in(), BTreeSet::new(), String::new());
    for named in top.named_tables("algorithms")? {
        let (name, mut table) = named?;
        if name.is_empty() || !names.insert(name.to_ascii_lowercase()) {
            let message = "each algorithm needs a name of its own; letter case does not count";
            return Err(table.refuse("algorithms", message));
        }
        table.require::<String>("chain", "blake2b-256+sha256")?;
        let spec: AlgorithmSpec = table.read()?;
        table.finish()?;
        let algorithm =
            Algorithm::new(name, &spec).map_err(|error| table.refuse(error.key, error.problem))?;
        if let Some(named) = table.get::<DialectRef>("dialect")? {
            dialect::check(named, &algorithm)
                .map_err(|problem| table.refuse("dialect", problem))?;
        }
        table.show(&AlgorithmSpec { aliases: spec.aliases.clone(), ..(&algorithm).into() });
        shown += &table.with_heading()?;
        catalog.insert(algorithm, &spec.aliases);
    }
    Ok((catalog, shown))
}
