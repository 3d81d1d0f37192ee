//! A program as the body of a C function from `in[]` to `out[]`. All its arithmetic is unsigned and
//! on words, so nothing in it is undefined or depends on the machine's byte order.

use crate::emit::opencl::gate_formula;
use crate::graph::{Instruction, Op, Operand, Program};

/// A part of a 64-bit result is an expression and not a variable, so that none is ever unused.
#[derive(Default)]
struct Printer {
    text: String,
    /// What stands for each register.
    registers: Vec<String>,
}

pub(super) fn body(program: &Program) -> String {
    let mut printer = Printer::default();
    program.thread.instructions.iter().for_each(|instruction| printer.print(instruction));
    for (i, output) in program.thread.outputs.iter().enumerate() {
        printer.text += &format!("    out[{i}] = {};\n", printer.word(output));
    }
    printer.text
}

impl Printer {
    fn word(&self, operand: &Operand) -> String {
        match *operand {
            Operand::Immediate(value) => format!("UINT32_C({value:#x})"),
            Operand::Input(index) => format!("in[{index}]"),
            Operand::Register(number) => self.registers[number as usize].clone(),
            Operand::Parameter(_) => unreachable!("every input varies"),
        }
    }

    fn print(&mut self, Instruction { op, args, .. }: &Instruction) {
        let args: Vec<String> = args.iter().map(|arg| self.word(arg)).collect();
        let a = &args[0];
        match *op {
            Op::Sum => self.define(args.join(" + ")),
            Op::Xor => self.define(args.join(" ^ ")),
            Op::Gate(table) => self.define(gate_formula(table, &args)),
            Op::ShiftLeft(bits) => self.define(format!("{a} << {bits}")),
            Op::ShiftRight(bits) => self.define(format!("{a} >> {bits}")),
            Op::Funnel(bits) => {
                self.define(format!("{a} >> {bits} | {} << {}", args[1], 32 - bits))
            }
            Op::SwapBytes => self.define(format!(
                "{a} << 24 | ({a} & 0xff00u) << 8 | ({a} >> 8 & 0xff00u) | {a} >> 24"
            )),
            Op::Sum64 => {
                let terms: Vec<String> = args.chunks(2).map(joined).collect();
                let sum = self.define_wide(terms.join(" + "));
                self.registers.extend(halves(&sum));
            }
            Op::WideningMul => {
                let product = self.define_wide(format!("(uint64_t){a} * {}", args[1]));
                self.registers.extend(halves(&product));
            }
            Op::Subtract => {
                // A limb that borrows wraps, which fills its high half with ones.
                let (minuend, subtrahend) = args.split_at(args.len() / 2);
                let (mut borrow, mut borrowed) = (String::new(), String::new());
                for (a, b) in minuend.iter().zip(subtrahend) {
                    let limb = self.define_wide(format!("(uint64_t){a} - {b}{borrow}"));
                    let [low, high] = halves(&limb);
                    self.registers.push(low);
                    (borrow, borrowed) = (format!(" - ({limb} >> 63)"), high);
                }
                self.registers.push(borrowed);
            }
            _ => unreachable!("{op:?} is an operand, or only in balanced kernels"),
        }
    }

    fn define(&mut self, value: String) {
        let name = format!("r{}", self.registers.len());
        self.text += &format!("    const uint32_t {name} = {value};\n");
        self.registers.push(name);
    }

    /// Returns the variable's name.
    fn define_wide(&mut self, value: String) -> String {
        let name = format!("w{}", self.registers.len());
        self.text += &format!("    const uint64_t {name} = {value};\n");
        name
    }
}

fn halves(wide: &str) -> [String; 2] {
    [format!("(uint32_t){wide}"), format!("(uint32_t)({wide} >> 32)")]
}

/// The 64-bit word of a low and a high half, which may be those of one variable.
fn joined(pair: &[String]) -> String {
    match pair[0].strip_prefix("(uint32_t)") {
        Some(wide) if halves(wide) == pair => wide.to_owned(),
        _ => format!("((uint64_t){} << 32 | {})", pair[1], pair[0]),
    }
}
