//! PTX, which the driver compiles for whatever NVIDIA chip it has.

mod printer;
mod tables;

use self::printer::{Printer, Settings};
pub(crate) use self::tables::SharedTables;
use super::{batch_inputs, batch_sizes, fill, flag, search_holes, search_inputs};
use crate::batch::BatchKernel;
use crate::graph::Program;
use crate::passes::Pass;
use crate::tuning::Tuning;

const SEARCH_FRAME: &str = include_str!("../../../frames/search.ptx");
const BATCH_FRAME: &str = include_str!("../../../frames/batch.ptx");
/// PTX 6.3, which drivers have taken since 2018, knows no newer chip. Code for this one runs at
/// full speed on later ones.
const NEWEST_TARGET: u32 = 75;
/// A kernel's parameters have 4 KiB; this leaves 256 bytes of them to the frame.
const MAX_DIRECT_VALUES: usize = 960;
/// A warp for each of a multiprocessor's four schedulers.
pub(crate) const TEAM_THREADS: u32 = 128;

pub(crate) fn needs_value_buffer(program: &Program) -> bool {
    program.parameter_count() > MAX_DIRECT_VALUES
}

pub(crate) fn search(
    pass: &Pass,
    program: &Program,
    tables: &SharedTables,
    tuning: Tuning,
    arch: u32,
) -> String {
    let (has_value_buffer, has_tables) = (needs_value_buffer(program), tables.bytes() > 0);
    let values = match has_value_buffer {
        true => ".u64 values".into(),
        false => format!(".align 8 .b8 values[{}]", 4 * program.parameter_count().max(1)),
    };
    let span = match has_tables {
        true => "ld.param.u32 %span, [span]".into(),
        false => format!("mov.u32 %span, {}", tuning.block_nonces()),
    };
    let has_teams =
        has_tables && pass.stages.len() > 1 && tuning.block_threads.is_multiple_of(TEAM_THREADS);
    let [read, written] = pass.digest_words();
    let quads = |words: usize, name: &str, line: fn(String, String) -> String| {
        let quad = |i: usize| {
            let registers = [0, 1, 2, 3].map(|part| format!("%{name}{}", 4 * i + part));
            line(format!("{{{}}}", registers.join(", ")), format!("[%digest+{}]", 512 * i))
        };
        (0..words.div_ceil(4)).map(quad).collect::<String>()
    };
    let spare =
        (written..written.next_multiple_of(4)).map(|i| format!("mov.b32 %out{i}, 0;\n    "));
    let stores =
        quads(written, "out", |words, place| format!("st.global.v4.u32 {place}, {words};\n    "));
    let settings = Settings { arch, tables, has_value_buffer, is_balanced: tuning.balance > 0 };
    let mut holes = search_holes(pass);
    holes.extend(tables.holes());
    holes.extend([
        target(arch),
        flag("is_bounded", has_tables || read + written > 0),
        flag("has_tables", has_tables),
        flag("has_teams", has_teams),
        ("team_mask", format!("{:#x}", if has_teams { !(TEAM_THREADS - 1) } else { u32::MAX })),
        ("barrier", if has_teams { "bar.sync %team, 128" } else { "bar.sync 0" }.into()),
        ("values", values),
        ("span", span),
        ("occupancy", occupancy(tuning, pass.registers(), has_tables)),
        ("block_threads", tuning.block_threads.to_string()),
        (
            "loads",
            quads(read, "in", |words, place| format!("ld.global.v4.u32 {words}, {place};\n    ")),
        ),
        ("stores", spare.chain([stores]).collect()),
        ("chain", Printer::print(program, settings, &search_inputs(pass, "%"), "%out")),
    ]);
    fill(SEARCH_FRAME, &holes)
}

/// Tells the assembler how many threads share a multiprocessor's 65,536 registers.
fn occupancy(tuning: Tuning, registers: u32, has_tables: bool) -> String {
    let blocks = match registers {
        _ if has_tables => 1,
        ..=80 if !tuning.free_registers => return ".maxntid 1024".into(),
        // A thread gets 64 registers, or more if whole thread blocks do not add up to 1,024.
        ..=80 => 1024 / tuning.block_threads,
        _ => (65_536 / registers / tuning.block_threads).max(1),
    };
    format!(".maxntid {}\n.minnctapersm {blocks}", tuning.block_threads)
}

pub(crate) fn batch(kernel: &BatchKernel, arch: u32) -> String {
    let (inputs, mut holes) = (batch_inputs(kernel, "%"), batch_sizes(kernel));
    let settings =
        Settings { arch, tables: &kernel.tables, has_value_buffer: true, is_balanced: false };
    holes.extend(kernel.tables.holes());
    holes.extend([
        target(arch),
        ("absorb", Printer::print(&kernel.absorb, settings, &inputs, "%next")),
        ("finish", Printer::print(&kernel.finish, settings, &inputs, "%digest")),
    ]);
    fill(BATCH_FRAME, &holes)
}

fn target(arch: u32) -> (&'static str, String) {
    ("arch", arch.min(NEWEST_TARGET).to_string())
}
