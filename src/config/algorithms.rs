//! The `[algorithms.NAME]` tables.

use std::collections::BTreeSet;

use super::document::Problem;
use super::section::Section;
use crate::work::{Algorithm, AlgorithmSpec, Catalog};

/// Returns the tables too, which `check` shows after the keys that have to come first.
pub(super) fn read<'a>(top: &mut Section<'a>) -> Result<(Catalog, Vec<Section<'a>>), Problem> {
    let (mut catalog, mut tables) = (Catalog::built_in(), Vec::new());
    let mut names = BTreeSet::new();
    for (name, mut table) in top.named_tables("algorithms")? {
        if name.is_empty() || !names.insert(name.to_ascii_lowercase()) {
            let message = "each algorithm needs a name of its own; letter case does not count";
            return Err(table.refuse("algorithms", message));
        }
        catalog.insert(read_one(name, &mut table)?);
        tables.push(table);
    }
    Ok((catalog, tables))
}

fn read_one(name: &str, table: &mut Section) -> Result<Algorithm, Problem> {
    let spec = AlgorithmSpec {
        chain: table.require("chain", "blake2b-256+sha256")?,
        header_bytes: table.get("header_bytes")?,
        nonce_offset: table.get("nonce_offset")?,
        nonce_bytes: table.get("nonce_bytes")?,
        nonce_order: table.get("nonce_order")?,
        nonce_step: table.get("nonce_step")?,
        compare_bytes: table.get("compare_bytes")?,
        compare_order: table.get("compare_order")?,
        accept: table.get("accept")?,
    };
    table.finish()?;
    let algorithm =
        Algorithm::new(name, &spec).map_err(|error| table.refuse(error.key, error.problem))?;

    let (layout, rule) = (algorithm.layout(), algorithm.rule());
    table.show("chain", &algorithm.chain().to_string());
    table.show("header_bytes", &layout.header_bytes);
    table.show("nonce_offset", &layout.nonce_offset);
    table.show("nonce_bytes", &layout.nonce_bytes);
    table.show("nonce_order", &layout.nonce_order);
    table.show("nonce_step", &layout.nonce_step);
    table.show("compare_bytes", &rule.compare_bytes);
    table.show("compare_order", &rule.compare_order);
    table.show("accept", &rule.accept);
    Ok(algorithm)
}
