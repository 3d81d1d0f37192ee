//! PTX, which the driver compiles for whatever NVIDIA chip it has.

use super::{batch_inputs, batch_sizes, fill};
use crate::batch::BatchKernel;
use crate::graph::{Instruction, Op, Operand, Program};
use crate::search::SearchKernel;
use crate::tuning::Tuning;

const SEARCH_FRAME: &str = include_str!("../../frames/search.ptx");
const BATCH_FRAME: &str = include_str!("../../frames/batch.ptx");
/// PTX 6.3, which drivers have taken since 2018, knows no newer chip. Code for this one runs at
/// full speed on later ones.
const NEWEST_TARGET: u32 = 75;
/// A kernel's parameters have 4 KiB; this leaves 256 bytes of them to the frame.
const MAX_DIRECT_VALUES: usize = 960;

pub(crate) fn needs_value_buffer(program: &Program) -> bool {
    program.parameter_count() > MAX_DIRECT_VALUES
}

pub(crate) fn search(program: &Program, tuning: Tuning, arch: u32) -> String {
    let buffered = needs_value_buffer(program);
    let values = if buffered {
        ".u64 values".into()
    } else {
        format!(".align 8 .b8 values[{}]", 4 * program.parameter_count().max(1))
    };
    // A thread gets up to 64 registers, or more if whole thread blocks do not add up to 1,024.
    let occupancy = match (tuning.free_registers, tuning.block_threads) {
        (true, threads) => format!(".maxntid {threads}\n.minnctapersm {}", 1024 / threads),
        (false, _) => ".maxntid 1024".into(),
    };
    fill(
        SEARCH_FRAME,
        &[
            ("arch", arch.min(NEWEST_TARGET).to_string()),
            ("values", values),
            ("occupancy", occupancy),
            ("block_threads", tuning.block_threads.to_string()),
            ("block_nonces", tuning.block_nonces().to_string()),
            ("max_candidates", SearchKernel::MAX_CANDIDATES.to_string()),
            ("chain", print(program, &["%offset".into()], "%rank", buffered)),
        ],
    )
}

pub(crate) fn batch(kernel: &BatchKernel, arch: u32) -> String {
    let inputs = batch_inputs(kernel, "%");
    let mut holes = batch_sizes(kernel);
    holes.push(("arch", arch.min(NEWEST_TARGET).to_string()));
    holes.push(("absorb", print(&kernel.absorb, &inputs, "%next", true)));
    holes.push(("finish", print(&kernel.finish, &inputs, "%digest", true)));
    fill(BATCH_FRAME, &holes)
}

/// A block that reads the `inputs` registers and writes `{output}0`, `{output}1` and so on.
fn print(program: &Program, inputs: &[String], output: &str, buffered: bool) -> String {
    let code = &program.thread;
    let mut printer = Printer { lines: Vec::new(), inputs, buffered, loaded: 0 };
    let (registers, parameters) = (code.registers + 1, program.parameter_count() + 1);
    printer.lines.push(format!(".reg .b32 %r<{registers}>, %p<{parameters}>"));
    printer.lines.push(".reg .b64 %wide, %term, %values".into());
    if buffered {
        printer.lines.push("ld.param.u64 %values, [values]".into());
        printer.lines.push("cvta.to.global.u64 %values, %values".into());
    }
    code.instructions.iter().for_each(|instruction| printer.instruction(instruction));
    for (i, &operand) in code.outputs.iter().enumerate() {
        let value = printer.operand(operand);
        printer.lines.push(format!("mov.b32 {output}{i}, {value}"));
    }
    format!("{{\n    {};\n    }}", printer.lines.join(";\n    "))
}

struct Printer<'a> {
    lines: Vec<String>,
    inputs: &'a [String],
    buffered: bool,
    /// Parameters are numbered in order of first use, and each is loaded just before that.
    loaded: usize,
}

impl Printer<'_> {
    fn operand(&mut self, operand: Operand) -> String {
        match operand {
            Operand::Immediate(value) => format!("{value:#x}"),
            Operand::Input(index) => self.inputs[index].clone(),
            Operand::Register(number) => format!("%r{number}"),
            Operand::Parameter(slot) => {
                if slot == self.loaded {
                    let (space, base) =
                        if self.buffered { ("global.nc", "%values") } else { ("param", "values") };
                    self.lines.push(format!("ld.{space}.u32 %p{slot}, [{base}+{}]", 4 * slot));
                    self.loaded += 1;
                }
                format!("%p{slot}")
            }
        }
    }

    fn instruction(&mut self, &Instruction { op, ref args, result }: &Instruction) {
        let args: Vec<String> = args.iter().map(|&arg| self.operand(arg)).collect();
        let (all, d) = (args.join(", "), format!("%r{result}"));
        let unpack = format!("mov.b64 {{{d}, %r{}}}, %wide", result + 1);
        let mut line = |text: String| self.lines.push(text);
        match op {
            Op::Sum | Op::Xor => {
                let mut total = &args[0];
                for terms in args[1..].chunks(if op == Op::Xor { 2 } else { 1 }) {
                    line(match (op, terms) {
                        (_, [b, c]) => format!("lop3.b32 {d}, {total}, {b}, {c}, 0x96"),
                        (Op::Xor, _) => format!("xor.b32 {d}, {total}, {}", terms[0]),
                        _ => format!("add.u32 {d}, {total}, {}", terms[0]),
                    });
                    total = &d;
                }
            }
            Op::Gate(table) => line(format!("lop3.b32 {d}, {all}, {table:#04x}")),
            Op::ShiftLeft(bits) => line(format!("shl.b32 {d}, {all}, {bits}")),
            Op::ShiftRight(bits) => line(format!("shr.u32 {d}, {all}, {bits}")),
            // Written as a left shift, it can share an instruction with an add that follows.
            Op::Funnel(bits) => line(format!("shf.l.wrap.b32 {d}, {all}, {}", 32 - bits)),
            Op::SwapBytes => line(format!("prmt.b32 {d}, {all}, 0, 0x0123")),
            Op::Sum64 => {
                line(format!("mov.b64 %wide, {{{}, {}}}", args[0], args[1]));
                for term in args[2..].chunks(2) {
                    line(format!("mov.b64 %term, {{{}, {}}}", term[0], term[1]));
                    line("add.u64 %wide, %wide, %term".into());
                }
                line(unpack);
            }
            Op::WideningMul => {
                line(format!("mul.wide.u32 %wide, {all}"));
                line(unpack);
            }
            Op::Subtract => {
                let limbs = args.len() / 2;
                for i in 0..limbs {
                    let name = if i == 0 { "sub" } else { "subc" };
                    let (a, b) = (&args[i], &args[limbs + i]);
                    line(format!("{name}.cc.u32 %r{}, {a}, {b}", result + i));
                }
                line(format!("subc.u32 %r{}, 0, 0", result + limbs));
            }
            Op::MulAdd => line(format!("mad.lo.u32 {d}, {all}")),
            Op::DotHalves => line(format!("dp2a.lo.u32.u32 {d}, {all}, 0")),
            Op::DotBytes => line(format!("dp4a.u32.u32 {d}, {all}, 0")),
            Op::FloatShift(bits) => {
                let factor = Op::float_shift_factor(bits).to_bits();
                line(format!("mul.rz.f32 {d}, {all}, 0f{factor:08x}"));
            }
            Op::Constant(_) | Op::Opaque(_) | Op::Fixed(_) | Op::Varying(_) | Op::Part(_) => {
                unreachable!("{op:?} is an operand")
            }
        }
    }
}
