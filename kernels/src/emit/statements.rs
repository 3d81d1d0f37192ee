//! A program as statements of C, for OpenCL and for the portable file. All the arithmetic is unsigned
//! and on words, so nothing in it is undefined or depends on the machine's byte order.

use std::sync::LazyLock;

use super::list;
use crate::graph::{Code, Instruction, Loop, Op, Operand, Program};
use crate::table::Page;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Dialect {
    OpenCl,
    Portable,
}

/// Prints any number of programs, which look their entries up in one array called `table`.
pub(super) struct Printer {
    dialect: Dialect,
    /// What that array holds.
    pages: Vec<Page>,
    lines: Vec<String>,
    variables: usize,
}

impl Printer {
    pub(super) fn new(dialect: Dialect) -> Self {
        Self { dialect, pages: Vec::new(), lines: Vec::new(), variables: 0 }
    }

    /// Statements that read `inputs`, and assign each output to what `output` says for its number.
    pub(super) fn print(
        &mut self,
        program: &Program,
        inputs: &[String],
        output: impl Fn(usize) -> String,
    ) -> String {
        self.variables = if self.dialect == Dialect::Portable { 0 } else { self.variables };
        for (i, value) in self.code(program, &program.thread, inputs).iter().enumerate() {
            self.lines.push(format!("{} = {value};", output(i)));
        }
        std::mem::take(&mut self.lines).join("\n    ")
    }

    /// The array for all that has been printed, as `declaration`; or nothing, if it has no look-up.
    pub(super) fn table(&self, declaration: &str) -> String {
        let words: Vec<u32> = self.pages.iter().flat_map(|page| page.words()).copied().collect();
        let entries = list(&words, 8, "    ", |word| format!("{word:#010x}"));
        if words.is_empty() {
            String::new()
        } else {
            format!("{declaration}[] = {{\n{entries}\n}};")
        }
    }

    fn types(&self) -> [&'static str; 2] {
        if self.dialect == Dialect::OpenCl { ["uint", "ulong"] } else { ["uint32_t", "uint64_t"] }
    }

    /// Returns the expressions for its outputs.
    fn code(&mut self, program: &Program, code: &Code, inputs: &[String]) -> Vec<String> {
        let dialect = self.dialect;
        let word = |registers: &[String], operand: &Operand| match *operand {
            Operand::Immediate(value) if dialect == Dialect::OpenCl => format!("{value:#x}u"),
            Operand::Immediate(value) => format!("UINT32_C({value:#x})"),
            Operand::Parameter(slot) => format!("values[{slot}]"),
            Operand::Input(index) => inputs[index as usize].clone(),
            Operand::Register(number) => registers[number as usize].clone(),
        };
        let mut registers = Vec::new();
        for Instruction { op, args, .. } in &code.instructions {
            let args: Vec<String> = args.iter().map(|arg| word(&registers, arg)).collect();
            registers.extend(self.parts(program, *op, &args));
        }
        code.outputs.iter().map(|output| word(&registers, output)).collect()
    }

    /// A part of a result is an expression and not a variable, so that none is ever unused.
    fn parts(&mut self, program: &Program, op: Op, args: &[String]) -> Vec<String> {
        let ([word, wide], a) = (self.types(), &args[0]);
        let halves =
            |name: &str| vec![format!("({word}){name}"), format!("({word})({name} >> 32)")];
        match op {
            Op::Sum64 => {
                let term = |pair: &[String]| match pair[0].strip_prefix(&format!("({word})")) {
                    Some(name) if halves(name) == pair => name.to_owned(),
                    _ if self.dialect == Dialect::OpenCl => {
                        format!("upsample({}, {})", pair[1], pair[0])
                    }
                    _ => format!("(({wide}){} << 32 | {})", pair[1], pair[0]),
                };
                let terms: Vec<String> = args.chunks(2).map(term).collect();
                halves(&self.define(wide, &terms.join(" + ")))
            }
            Op::WideningMul => halves(&self.define(wide, &format!("({wide}){a} * {}", args[1]))),
            Op::Subtract => {
                // A limb that borrows wraps, which fills its high half with ones.
                let (minuend, subtrahend) = args.split_at(args.len() / 2);
                let (mut parts, mut borrow) = (vec![String::new()], String::new());
                for (a, b) in minuend.iter().zip(subtrahend) {
                    let limb = self.define(wide, &format!("({wide}){a} - {b}{borrow}"));
                    parts.pop();
                    parts.extend(halves(&limb));
                    borrow = format!(" - ({limb} >> 63)");
                }
                parts
            }
            Op::LookUp(page, byte) => {
                if !self.pages.contains(&page) {
                    self.pages.push(page);
                }
                let before = self.pages.iter().take_while(|&&other| other != page);
                let start: usize = before.map(|page| page.words().len()).sum();
                let width = page.table.entry_words;
                let at = self.define(word, &format!("({a} >> {} & 255) * {width}", 8 * byte));
                (start..start + width).map(|part| format!("table[{at} + {part}]")).collect()
            }
            Op::Repeat(number) => self.repeat(program, &program.loops[number as usize], args),
            _ => vec![self.define(word, &self.expression(op, args))],
        }
    }

    fn repeat(&mut self, program: &Program, rounds: &Loop<Code>, first: &[String]) -> Vec<String> {
        let [word, _] = self.types();
        let state: Vec<String> = first.iter().map(|value| self.define(word, value)).collect();
        if self.dialect == Dialect::OpenCl {
            self.lines.push("#pragma unroll 1".into());
        }
        self.lines.push(format!("for (int round = 0; round < {}; round++) {{", rounds.times));
        // Through variables of their own, since an output may be another word of the state.
        let outputs = self.code(program, &rounds.body, &state);
        let next: Vec<String> = outputs.iter().map(|value| self.define(word, value)).collect();
        let assign = |(name, value)| format!("{name} = {value}; (void){name};");
        self.lines.extend(state.iter().zip(next).map(assign));
        self.lines.push("}".into());
        state
    }

    fn expression(&self, op: Op, args: &[String]) -> String {
        let (a, is_opencl) = (&args[0], self.dialect == Dialect::OpenCl);
        let byte = |word: &String, number: u16| format!("({word} >> {} & 255)", 8 * number);
        match op {
            Op::Sum => args.join(" + "),
            Op::Xor => args.join(" ^ "),
            Op::Gate(table) => gate_formula(table, args),
            Op::ShiftLeft(bits) => format!("{a} << {bits}"),
            Op::ShiftRight(bits) => format!("{a} >> {bits}"),
            Op::Funnel(bits) if is_opencl && *a == args[1] => {
                format!("rotate({a}, {}u)", 32 - bits)
            }
            Op::Funnel(bits) => format!("{a} >> {bits} | {} << {}", args[1], 32 - bits),
            Op::SwapBytes if is_opencl => format!("as_uint(as_uchar4({a}).wzyx)"),
            Op::SwapBytes => self.expression(Op::PickBytes(0x0123), args),
            Op::PickBytes(order) => {
                let picked = [0, 1, 2, 3].map(|i| {
                    let from = order >> (4 * i) & 7;
                    format!("{} << {}", byte(&args[usize::from(from / 4)], from % 4), 8 * i)
                });
                picked.join(" | ")
            }
            Op::DoubleBytesXor => {
                format!("({a} & 0x7f7f7f7fu) << 1 ^ ({a} >> 7 & 0x01010101u) * 27 ^ {}", args[1])
            }
            Op::MulAdd => format!("{a} * {} + {}", args[1], args[2]),
            Op::DotSignedBytes => {
                let terms = [0, 1, 2, 3]
                    .map(|i| format!("{} * (({} ^ 128) - 128)", byte(a, i), byte(&args[1], i)));
                format!("{} + {}", terms.join(" + "), args[2])
            }
            _ => unreachable!("{op:?} is an operand, has parts, or is only in balanced kernels"),
        }
    }

    /// Returns the variable's name.
    fn define(&mut self, kind: &str, value: &str) -> String {
        let name = format!("r{}", self.variables);
        self.variables += 1;
        self.lines.push(format!("{kind} {name} = {value};"));
        name
    }
}

/// A gate as a C expression in its three arguments.
fn gate_formula(table: u8, args: &[String]) -> String {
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
