//! OpenCL C 1.2, for AMD and Intel GPUs. Their compilers pick the instructions.

use std::sync::LazyLock;

use super::{batch_inputs, batch_sizes, fill};
use crate::batch::BatchKernel;
use crate::graph::{Instruction, Op, Operand, Program};
use crate::search::SearchKernel;

const SEARCH_FRAME: &str = include_str!("../../frames/search.cl");
const BATCH_FRAME: &str = include_str!("../../frames/batch.cl");

pub(crate) fn search(program: &Program) -> String {
    let chain = print(program, &["offset".into()], "rank");
    let max_candidates = SearchKernel::MAX_CANDIDATES.to_string();
    fill(SEARCH_FRAME, &[("max_candidates", max_candidates), ("chain", chain)])
}

pub(crate) fn batch(kernel: &BatchKernel) -> String {
    let inputs = batch_inputs(kernel, "");
    let mut holes = batch_sizes(kernel);
    holes.push(("absorb", print(&kernel.absorb, &inputs, "next")));
    holes.push(("finish", print(&kernel.finish, &inputs, "digest")));
    fill(BATCH_FRAME, &holes)
}

/// Statements that read the `inputs` variables and declare `{output}0`, `{output}1` and so on.
fn print(program: &Program, inputs: &[String], output: &str) -> String {
    let name = |operand: &Operand| match *operand {
        Operand::Immediate(value) => format!("{value:#x}u"),
        Operand::Parameter(slot) => format!("values[{slot}]"),
        Operand::Input(index) => inputs[index as usize].clone(),
        Operand::Register(number) => format!("r{number}"),
    };
    let code = &program.thread;
    let statement = |instruction: &Instruction| {
        statement(instruction, &instruction.args.iter().map(name).collect::<Vec<_>>())
    };
    let output = |(i, operand)| format!("uint {output}{i} = {};", name(operand));
    let outputs = code.outputs.iter().enumerate().map(output);
    code.instructions.iter().map(statement).chain(outputs).collect::<Vec<_>>().join("\n    ")
}

fn statement(&Instruction { op, result, .. }: &Instruction, args: &[String]) -> String {
    let a = &args[0];
    let word = |value: String| format!("uint r{result} = {value};");
    let wide = |value: String| {
        let (whole, high) = (format!("w{result}"), result + 1);
        format!(
            "ulong {whole} = {value}; uint r{result} = (uint){whole}, r{high} = (uint)({whole} >> 32);"
        )
    };
    match op {
        Op::Sum => word(args.join(" + ")),
        Op::Xor => word(args.join(" ^ ")),
        Op::Gate(table) => word(gate_formula(table, args)),
        Op::ShiftLeft(bits) => word(format!("{a} << {bits}")),
        Op::ShiftRight(bits) => word(format!("{a} >> {bits}")),
        Op::Funnel(bits) if *a == args[1] => word(format!("rotate({a}, {}u)", 32 - bits)),
        Op::Funnel(bits) => word(format!("{a} >> {bits} | {} << {}", args[1], 32 - bits)),
        Op::SwapBytes => word(format!("as_uint(as_uchar4({a}).wzyx)")),
        Op::Sum64 => {
            let terms = args.chunks(2).map(|term| format!("upsample({}, {})", term[1], term[0]));
            wide(terms.collect::<Vec<_>>().join(" + "))
        }
        Op::WideningMul => wide(format!("(ulong){a} * {}", args[1])),
        Op::Subtract => {
            let (limbs, borrow) = (args.len() / 2, format!("b{result}"));
            let limb = |i: usize| {
                let (a, b, r) = (&args[i], &args[limbs + i], result + i as u32);
                format!(
                    "{borrow} += (long){a} - {b}; uint r{r} = (uint){borrow}; {borrow} >>= 32; "
                )
            };
            let steps: String = (0..limbs).map(limb).collect();
            format!("long {borrow} = 0; {steps}uint r{} = (uint){borrow};", result + limbs as u32)
        }
        Op::MulAdd | Op::DotHalves | Op::DotBytes | Op::FloatShift(_) => {
            unreachable!("OpenCL kernels are not balanced")
        }
        Op::Constant(_) | Op::Opaque(_) | Op::Fixed(_) | Op::Varying(_) | Op::Part(_) => {
            unreachable!("{op:?} is an operand")
        }
    }
}

/// A gate as a C expression in its three arguments.
pub(super) fn gate_formula(table: u8, args: &[String]) -> String {
    let spell = |letter: char| match "ABC".find(letter) {
        Some(index) => args[index].clone(),
        None => letter.into(),
    };
    FORMULAS[usize::from(table)].chars().map(spell).collect()
}

/// A shortest formula in `A`, `B` and `C` for each truth table.
static FORMULAS: LazyLock<Vec<String>> = LazyLock::new(|| {
    let mut best: Vec<Option<String>> = vec![None; 256];
    let mut offers: Vec<(u8, String)> =
        Op::GATE_INPUTS.into_iter().zip(["A", "B", "C"].map(String::from)).collect();
    while !offers.is_empty() {
        for (table, formula) in offers.drain(..) {
            let slot = &mut best[usize::from(table)];
            *slot = slot.take().filter(|held| held.len() <= formula.len()).or(Some(formula));
        }
        let known = || {
            (0..=u8::MAX).zip(&best).filter_map(|(table, formula)| Some((table, formula.as_ref()?)))
        };
        let improves = |table: u8, length: usize| {
            best[usize::from(table)].as_ref().is_none_or(|held| length < held.len())
        };
        for (x, left) in known() {
            offers.extend(improves(!x, left.len() + 1).then(|| (!x, format!("~{left}"))));
            for (y, right) in known() {
                for (table, sign) in [(x & y, '&'), (x | y, '|'), (x ^ y, '^')] {
                    if improves(table, left.len() + right.len() + 5) {
                        offers.push((table, format!("({left} {sign} {right})")));
                    }
                }
            }
        }
    }
    best.into_iter().flatten().collect()
});
