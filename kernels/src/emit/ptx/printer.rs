//! Instructions as PTX statements.

use std::collections::HashSet;

use crate::graph::{Code, Instruction, Op, Operand, Program};

/// Where the code finds its launch values.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Values<'a> {
    InParameters,
    InBuffer,
    /// Those that never change are in the table of this name, from which an instruction can read
    /// without a register, as it can from a kernel's parameters.
    BufferOrConstants(&'a str),
}

#[derive(Clone, Copy)]
pub(crate) enum Registers {
    /// Each is written once, which is easier to read.
    Fresh,
    /// The machine code is the same, but the assembler takes a kibibyte for each name.
    Reused,
}

/// How many statements [`Printer::instruction`] prints, not counting loads.
pub(super) fn statements(instruction: &Instruction) -> usize {
    let arguments = instruction.args.len();
    match instruction.op {
        Op::Sum => arguments - 1,
        Op::Xor => arguments / 2,
        Op::Sum64 => arguments,
        Op::WideningMul => 2,
        Op::Subtract => arguments / 2 + 1,
        _ => 1,
    }
}

pub(super) struct Printer<'a> {
    program: &'a Program,
    lines: Vec<String>,
    inputs: &'a [String],
    values: Values<'a>,
    /// The number in each register's name.
    numbers: Vec<u32>,
    /// Each parameter is loaded just before its first use.
    loaded: HashSet<u32>,
}

impl<'a> Printer<'a> {
    /// Begins a block for `code`, which is all or part of `program` and reads the `inputs` registers.
    pub(super) fn new(
        program: &'a Program,
        code: &Code,
        inputs: &'a [String],
        values: Values<'a>,
        registers: Registers,
    ) -> Self {
        let numbers = match registers {
            Registers::Fresh => (0..code.registers).collect(),
            Registers::Reused => code.shared_numbers(),
        };
        let registers = numbers.iter().map(|number| number + 2).fold(1, u32::max);
        let parameters = program.parameter_count() + 1;
        let mut lines = vec![
            format!(".reg .b32 %r<{registers}>, %p<{parameters}>"),
            ".reg .b64 %wide, %term, %values".into(),
        ];
        if values != Values::InParameters {
            lines.push("ld.param.u64 %values, [values]".into());
            lines.push("cvta.to.global.u64 %values, %values".into());
        }
        Self { program, lines, inputs, values, numbers, loaded: HashSet::new() }
    }

    /// The block, which ends by writing `outputs` to `{name}0`, `{name}1` and so on.
    pub(super) fn finish(mut self, outputs: &[Operand], name: &str) -> String {
        for (i, &operand) in outputs.iter().enumerate() {
            let value = self.operand(operand);
            self.lines.push(format!("mov.b32 {name}{i}, {value}"));
        }
        format!("{{\n    {};\n    }}", self.lines.join(";\n    "))
    }

    /// Waits for the block's other threads. Those that have skipped their work and left hold none up.
    pub(super) fn barrier(&mut self) {
        self.lines.push("bar.sync 0".into());
    }

    fn operand(&mut self, operand: Operand) -> String {
        match operand {
            Operand::Immediate(value) => format!("{value:#x}"),
            Operand::Input(index) => self.inputs[index as usize].clone(),
            Operand::Register(number) => format!("%r{}", self.numbers[number as usize]),
            Operand::Parameter(slot) => {
                if self.loaded.insert(slot) {
                    self.load(slot);
                }
                format!("%p{slot}")
            }
        }
    }

    fn load(&mut self, slot: u32) {
        let in_table = self.program.constants.keys().position(|&constant| constant == slot);
        let (space, base, index) = match (self.values, in_table) {
            (Values::InParameters, _) => ("param", "values", slot as usize),
            (Values::BufferOrConstants(table), Some(index)) => ("const", table, index),
            _ => ("global.nc", "%values", slot as usize),
        };
        self.lines.push(format!("ld.{space}.u32 %p{slot}, [{base}+{}]", 4 * index));
    }

    pub(super) fn instruction(&mut self, &Instruction { op, ref args, result }: &Instruction) {
        let args: Vec<String> = args.iter().map(|&arg| self.operand(arg)).collect();
        let part = |i: usize| format!("%r{}", self.numbers[result as usize + i]);
        let (all, d) = (args.join(", "), part(0));
        let unpack = || format!("mov.b64 {{{d}, {}}}, %wide", part(1));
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
                line(unpack());
            }
            Op::WideningMul => {
                line(format!("mul.wide.u32 %wide, {all}"));
                line(unpack());
            }
            Op::Subtract => {
                let limbs = args.len() / 2;
                for i in 0..limbs {
                    let name = if i == 0 { "sub" } else { "subc" };
                    let (a, b) = (&args[i], &args[limbs + i]);
                    line(format!("{name}.cc.u32 {}, {a}, {b}", part(i)));
                }
                line(format!("subc.u32 {}, 0, 0", part(limbs)));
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
