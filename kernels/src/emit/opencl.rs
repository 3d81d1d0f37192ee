//! OpenCL C 1.2, for AMD and Intel GPUs. Their compilers pick the instructions.

use super::statements::{Dialect, Printer};
use super::{batch_inputs, batch_sizes, fill, flag, search_holes, search_inputs};
use crate::batch::BatchKernel;
use crate::graph::Program;
use crate::passes::Pass;

const SEARCH_FRAME: &str = include_str!("../../frames/search.cl");
const BATCH_FRAME: &str = include_str!("../../frames/batch.cl");

pub(crate) fn search(pass: &Pass, program: &Program) -> String {
    let (mut printer, mut holes) = (Printer::new(Dialect::OpenCl), search_holes(pass));
    let chain = printer.print(program, &search_inputs(pass, ""), |i| format!("uint out{i}"));
    let tables = printer.table("__constant uint entries");
    holes.extend([flag("has_tables", !tables.is_empty()), ("tables", tables), ("chain", chain)]);
    fill(SEARCH_FRAME, &holes)
}

pub(crate) fn batch(kernel: &BatchKernel) -> String {
    let (mut printer, inputs) = (Printer::new(Dialect::OpenCl), batch_inputs(kernel, ""));
    let mut holes = batch_sizes(kernel);
    holes.push(("absorb", printer.print(&kernel.absorb, &inputs, |i| format!("uint next{i}"))));
    holes.push(("finish", printer.print(&kernel.finish, &inputs, |i| format!("uint digest{i}"))));
    holes.push(("tables", printer.table("__constant uint table")));
    fill(BATCH_FRAME, &holes)
}
