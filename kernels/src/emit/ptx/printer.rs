//! Instructions as PTX statements.

use std::collections::HashSet;

use super::SharedTables;
use crate::graph::{Code, Instruction, Loop, Op, Operand, Program};
use crate::table::Page;

/// The first chip with dot products.
const DOT_PRODUCT_ARCH: u32 = 61;

#[derive(Clone, Copy)]
pub(super) struct Settings<'a> {
    pub arch: u32,
    pub tables: &'a SharedTables,
    /// Whether the launch values are in a buffer, or else the kernel's last parameter.
    pub has_value_buffer: bool,
    /// Whether to use the FMA pipe where there is a choice.
    pub is_balanced: bool,
}

pub(super) struct Printer<'a> {
    program: &'a Program,
    settings: Settings<'a>,
    lines: Vec<String>,
    /// What its labels start with, which no other block's do.
    label: String,
    /// How many have been given out.
    registers: u32,
    /// Each parameter is loaded just before its first use.
    loaded: HashSet<u32>,
}

/// The names by which some code knows its inputs and its registers.
struct Scope<'a> {
    inputs: &'a [String],
    first_register: u32,
}

impl Scope<'_> {
    fn register(&self, number: u32) -> String {
        format!("%r{}", self.first_register + number)
    }
}

impl<'a> Printer<'a> {
    /// A block that reads the `inputs` registers and writes `{output}0`, `{output}1` and so on.
    pub(super) fn print(
        program: &'a Program,
        settings: Settings<'a>,
        inputs: &[String],
        output: &str,
    ) -> String {
        let (lines, loaded) = Default::default();
        let label = output.trim_start_matches('%').to_uppercase();
        let mut printer = Self { program, settings, lines, label, registers: 0, loaded };
        if settings.has_value_buffer {
            printer.lines.push("ld.param.u64 %values, [values]".into());
            printer.lines.push("cvta.to.global.u64 %values, %values".into());
        }
        for (i, value) in printer.code(&program.thread, inputs).iter().enumerate() {
            printer.lines.push(format!("mov.b32 {output}{i}, {value}"));
        }
        let (registers, parameters) = (printer.registers + 1, program.parameter_count() + 1);
        format!(
            "{{\n    .reg .b32 %r<{registers}>, %p<{parameters}>, %t, %u, %rounds;\n    \
             .reg .b64 %wide, %term, %values;\n    .reg .pred %again;\n    {};\n    }}",
            printer.lines.join(";\n    ")
        )
    }

    fn scope<'b>(&mut self, inputs: &'b [String], registers: u32) -> Scope<'b> {
        self.registers += registers;
        Scope { inputs, first_register: self.registers - registers }
    }

    /// Returns its outputs.
    fn code(&mut self, code: &Code, inputs: &[String]) -> Vec<String> {
        let scope = self.scope(inputs, code.registers);
        code.instructions.iter().for_each(|instruction| self.instruction(&scope, instruction));
        code.outputs.iter().map(|&output| self.operand(&scope, output)).collect()
    }

    fn operand(&mut self, scope: &Scope, operand: Operand) -> String {
        match operand {
            Operand::Immediate(value) => format!("{value:#x}"),
            Operand::Input(index) => scope.inputs[index as usize].clone(),
            Operand::Register(number) => scope.register(number),
            Operand::Parameter(slot) => {
                if self.loaded.insert(slot) {
                    let is_buffer = self.settings.has_value_buffer;
                    let (space, base) =
                        if is_buffer { ("global.nc", "%values") } else { ("param", "values") };
                    self.lines.push(format!("ld.{space}.u32 %p{slot}, [{base}+{}]", 4 * slot));
                }
                format!("%p{slot}")
            }
        }
    }

    fn copy(&mut self, to: &[String], from: &[String]) {
        self.lines.extend(to.iter().zip(from).map(|(to, from)| format!("mov.b32 {to}, {from}")));
    }

    /// A loop whose `state` starts as `first`.
    fn repeat(&mut self, Loop { times, body }: &Loop<Code>, state: &[String], first: &[String]) {
        let label = format!("{}_{}", self.label, self.registers);
        self.copy(state, first);
        self.lines.push(format!("mov.u32 %rounds, {times}"));
        self.lines.push(format!("{label}:\n    .pragma \"nounroll\""));
        let outputs = self.code(body, state);
        // Through registers of their own, since an output may be another word of the state.
        let scope = self.scope(&[], state.len() as u32);
        let next: Vec<String> = (0..state.len() as u32).map(|i| scope.register(i)).collect();
        self.copy(&next, &outputs);
        self.copy(state, &next);
        self.lines.push("sub.u32 %rounds, %rounds, 1".into());
        self.lines.push("setp.ne.u32 %again, %rounds, 0".into());
        self.lines.push(format!("@%again bra {label}"));
    }

    /// One dot product makes the address from any byte of a word, on the FMA pipe.
    fn look_up(&mut self, page: Page, word: &str, byte: u8, parts: &[String]) {
        let Settings { arch, tables, is_balanced, .. } = self.settings;
        let (row_bytes, lane) = (tables.row_bytes as u32, format!("%lane{}", parts.len()));
        if is_balanced && arch >= DOT_PRODUCT_ARCH {
            self.lines
                .push(format!("dp4a.u32.u32 %t, {word}, {:#x}, {lane}", row_bytes << (8 * byte)));
        } else {
            self.lines.push(format!("prmt.b32 %t, {word}, 0, 0x444{byte}"));
            self.lines.push(format!("mad.lo.u32 %t, %t, {row_bytes}, {lane}"));
        }
        let place = format!("[%t+{}]", tables.offset(Some(page)));
        self.lines.push(match parts {
            [only] => format!("ld.shared.u32 {only}, {place}"),
            _ => format!("ld.shared.v{}.u32 {{{}}}, {place}", parts.len(), parts.join(", ")),
        });
    }

    fn instruction(&mut self, scope: &Scope, &Instruction { op, ref args, result }: &Instruction) {
        let args: Vec<String> = args.iter().map(|&arg| self.operand(scope, arg)).collect();
        let part = |i: usize| scope.register(result + i as u32);
        let parts = || (0..op.parts(args.len())).map(part).collect::<Vec<String>>();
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
            Op::PickBytes(order) => line(format!("prmt.b32 {d}, {all}, {order:#06x}")),
            Op::DoubleBytesXor => {
                // Each gate is `(a & b) ^ c`.
                line(format!("prmt.b32 %t, {}, 0, 0xba98", args[0]));
                line(format!("lop3.b32 %t, %t, 0x1b1b1b1b, {}, 0x6a", args[1]));
                line(format!("add.u32 %u, {0}, {0}", args[0]));
                line(format!("lop3.b32 {d}, %u, 0xfefefefe, %t, 0x6a"));
            }
            Op::LookUp(page, byte) => self.look_up(page, &args[0], byte, &parts()),
            Op::Repeat(number) => {
                self.repeat(&self.program.loops[number as usize], &parts(), &args)
            }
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
            Op::MulSubtract => {
                line(format!("mul.lo.u32 %t, {}, {}", args[0], args[1]));
                line(format!("sub.u32 {d}, %t, {}", args[2]));
            }
            Op::DotSignedBytes if self.settings.arch >= DOT_PRODUCT_ARCH => {
                line(format!("dp4a.u32.s32 {d}, {all}"));
            }
            Op::DotSignedBytes => {
                for byte in 0..4 {
                    line(format!("prmt.b32 %t, {}, 0, 0x444{byte}", args[0]));
                    line(format!("prmt.b32 %u, {}, 0, {:#x}", args[1], 0x8880 + 0x1111 * byte));
                    line(format!(
                        "mad.lo.u32 {d}, %t, %u, {}",
                        if byte == 0 { &args[2] } else { &d }
                    ));
                }
            }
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
