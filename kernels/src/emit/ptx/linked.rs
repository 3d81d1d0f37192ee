//! A long search kernel, as modules that are assembled one by one and then linked.
//!
//! NVIDIA's assembler takes some 4 KiB of memory for each statement of a module, and the longest
//! chain has over 600,000.

use super::printer::{Printer, Registers, Values, statements};
use super::{fill, search_frame, target};
use crate::graph::{Code, Program};
use crate::tuning::Tuning;

const PIECE_FRAME: &str = include_str!("../../../frames/piece.ptx");
const CALLS_FRAME: &str = include_str!("../../../frames/calls.ptx");
/// More than any built-in algorithm has, since calls would cost those some speed.
const MAX_WHOLE_STATEMENTS: usize = 17_000;
/// Room for a stage of Luffa-512. It is less, since the whole program is in memory beside it.
const MAX_PIECE_STATEMENTS: usize = 13_500;
/// Loads make a block's warps drift apart, and then each has to fetch the code for itself.
const STATEMENTS_BETWEEN_BARRIERS: usize = 1500;

pub(crate) fn is_needed(program: &Program) -> bool {
    program.thread.instructions.iter().map(statements).sum::<usize>() > MAX_WHOLE_STATEMENTS
}

/// The entry point's module comes first. Each is printed only when it is asked for.
pub(crate) fn search(program: &Program, tuning: Tuning, arch: u32) -> impl Iterator<Item = String> {
    let pieces = program.thread.cut(MAX_PIECE_STATEMENTS, statements);
    let carried_words = pieces.iter().map(|piece| piece.inputs.len()).fold(1, usize::max);
    let sizes =
        [("pieces", pieces.len().to_string()), ("carried_words", carried_words.to_string())];
    let declare = |number| format!(".extern .func piece{number}(.param .b64 a, .param .b64 b);\n");
    let declarations: String = (0..pieces.len()).map(declare).collect();
    let entry = search_frame(".u64 values".into(), fill(CALLS_FRAME, &sizes), tuning, arch)
        .replace(".visible .entry", &(declarations + "\n.visible .entry"));
    let modules = pieces.into_iter().enumerate().map(move |(number, piece)| {
        let code = program.thread.extract(&piece);
        module(program, &code, piece.inputs.len(), format!("piece{number}"), arch)
    });
    std::iter::once(entry).chain(modules)
}

fn module(program: &Program, code: &Code, input_words: usize, name: String, arch: u32) -> String {
    let inputs: Vec<String> = (0..input_words).map(|number| format!("%in{number}")).collect();
    let table = format!("{name}_constants");
    let mut printer =
        Printer::new(program, code, &inputs, Values::BufferOrConstants(&table), Registers::Reused);
    let mut since_barrier = STATEMENTS_BETWEEN_BARRIERS;
    for instruction in &code.instructions {
        if since_barrier >= STATEMENTS_BETWEEN_BARRIERS {
            printer.barrier();
            since_barrier = 0;
        }
        printer.instruction(instruction);
        since_barrier += statements(instruction);
    }
    // The last one is there because a table may not be empty.
    let constants = program.constants.values().chain(&[0]).map(|value| format!("{value:#x}"));
    let holes = [
        target(arch),
        ("name", name),
        ("constants", constants.collect::<Vec<_>>().join(", ")),
        ("inputs", input_words.to_string()),
        ("outputs", code.outputs.len().to_string()),
        ("code", printer.finish(&code.outputs, "%out")),
    ];
    fill(PIECE_FRAME, &holes)
}
