//! PTX, which the driver compiles for whatever NVIDIA chip it has.

pub(crate) mod linked;
mod printer;

pub(crate) use self::printer::Registers;
use self::printer::{Printer, Values};
use super::{batch_inputs, batch_sizes, fill};
use crate::batch::BatchKernel;
use crate::graph::Program;
use crate::search::SearchKernel;
use crate::tuning::Tuning;

const SEARCH_FRAME: &str = include_str!("../../../frames/search.ptx");
const BATCH_FRAME: &str = include_str!("../../../frames/batch.ptx");
/// PTX 6.3, which drivers have taken since 2018, knows no newer chip. Code for this one runs at
/// full speed on later ones.
const NEWEST_TARGET: u32 = 75;
/// A kernel's parameters have 4 KiB; this leaves 256 bytes of them to the frame.
const MAX_DIRECT_VALUES: usize = 960;

pub(crate) fn needs_value_buffer(program: &Program) -> bool {
    program.parameter_count() > MAX_DIRECT_VALUES
}

pub(crate) fn search(program: &Program, tuning: Tuning, arch: u32, registers: Registers) -> String {
    let (values, parameter) = if needs_value_buffer(program) {
        (Values::InBuffer, ".u64 values".into())
    } else {
        let bytes = 4 * program.parameter_count().max(1);
        (Values::InParameters, format!(".align 8 .b8 values[{bytes}]"))
    };
    search_frame(
        parameter,
        print(program, &["%offset".into()], "%rank", values, registers),
        tuning,
        arch,
    )
}

/// `values` declares the last parameter, and `chain` works out a nonce's rank.
fn search_frame(values: String, chain: String, tuning: Tuning, arch: u32) -> String {
    // A thread gets up to 64 registers, or more if whole thread blocks do not add up to 1,024.
    let occupancy = match (tuning.free_registers, tuning.block_threads) {
        (true, threads) => format!(".maxntid {threads}\n.minnctapersm {}", 1024 / threads),
        (false, _) => ".maxntid 1024".into(),
    };
    fill(
        SEARCH_FRAME,
        &[
            target(arch),
            ("values", values),
            ("occupancy", occupancy),
            ("block_threads", tuning.block_threads.to_string()),
            ("block_nonces", tuning.block_nonces().to_string()),
            ("max_candidates", SearchKernel::MAX_CANDIDATES.to_string()),
            ("chain", chain),
        ],
    )
}

pub(crate) fn batch(kernel: &BatchKernel, arch: u32) -> String {
    let inputs = batch_inputs(kernel, "%");
    let mut holes = batch_sizes(kernel);
    holes.push(target(arch));
    holes.push((
        "absorb",
        print(&kernel.absorb, &inputs, "%next", Values::InBuffer, Registers::Fresh),
    ));
    holes.push((
        "finish",
        print(&kernel.finish, &inputs, "%digest", Values::InBuffer, Registers::Fresh),
    ));
    fill(BATCH_FRAME, &holes)
}

/// A block that reads the `inputs` registers and writes `{output}0`, `{output}1` and so on.
fn print(
    program: &Program,
    inputs: &[String],
    output: &str,
    values: Values,
    registers: Registers,
) -> String {
    let code = &program.thread;
    let mut printer = Printer::new(program, code, inputs, values, registers);
    code.instructions.iter().for_each(|instruction| printer.instruction(instruction));
    printer.finish(&code.outputs, output)
}

fn target(arch: u32) -> (&'static str, String) {
    ("arch", arch.min(NEWEST_TARGET).to_string())
}
