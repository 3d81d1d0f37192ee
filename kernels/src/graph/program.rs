//! A finished graph, split into what the host computes once and what each thread computes. What
//! no output needs is pruned, and what is fixed for a launch is hoisted to the host.
//!
//! ```text
//! before:  a = header0 + header1;  b = a ^ nonce;  c = b + header2;  output b
//! after:   host: parameter0 = header0 + header1    thread: output parameter0 ^ nonce
//! ```

use super::{Class, Graph, Id, Op};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Operand {
    Immediate(u32),
    /// One of [`Program::launch_values`].
    Parameter(usize),
    /// An input; the list is the host's or the thread's, whichever runs the instruction.
    Input(usize),
    Register(usize),
}

/// Writes register `result`, and the following ones if the operation has parts.
pub(crate) struct Instruction {
    pub op: Op,
    pub args: Vec<Operand>,
    pub result: usize,
}

/// Straight-line code that assigns each register once.
#[derive(Default)]
pub(crate) struct Code {
    pub instructions: Vec<Instruction>,
    pub registers: usize,
    pub outputs: Vec<Operand>,
}

impl Code {
    fn append(&mut self, op: Op, args: Vec<Operand>) -> Operand {
        let result = self.registers;
        self.registers += op.parts(args.len()).max(1);
        self.instructions.push(Instruction { op, args, result });
        Operand::Register(result)
    }

    pub(crate) fn evaluate(&self, parameters: &[u32], inputs: &[u32]) -> Vec<u32> {
        let read = |registers: &[u32], operand: &Operand| match *operand {
            Operand::Immediate(value) => value,
            Operand::Parameter(slot) => parameters[slot],
            Operand::Input(index) => inputs[index],
            Operand::Register(number) => registers[number],
        };
        let (mut registers, mut values) = (Vec::with_capacity(self.registers), Vec::new());
        for Instruction { op, args, .. } in &self.instructions {
            values.clear();
            values.extend(args.iter().map(|arg| read(&registers, arg)));
            registers.extend((0..op.parts(args.len()).max(1)).map(|part| op.apply(&values, part)));
        }
        self.outputs.iter().map(|output| read(&registers, output)).collect()
    }
}

#[derive(Default)]
pub(crate) struct Program {
    /// Its outputs are the thread's parameters.
    host: Code,
    pub thread: Code,
}

impl Program {
    pub(super) fn new(graph: &Graph) -> Self {
        let mut program = Self::default();
        let mut operands = vec![Operand::Immediate(0); graph.nodes.len()];
        let mut slots = vec![None; graph.nodes.len()];
        let mut seen_by_thread =
            |host: &mut Code, operands: &[Operand], id: Id| match graph.classes[id] {
                Class::Fixed => Operand::Parameter(*slots[id].get_or_insert_with(|| {
                    host.outputs.push(operands[id]);
                    host.outputs.len() - 1
                })),
                _ => operands[id],
            };
        let uses = graph.use_counts();
        for (id, node) in graph.nodes.iter().enumerate().filter(|&(id, _)| uses[id] > 0) {
            operands[id] = match (node.op, node.args.first().map(|&arg| operands[arg])) {
                (Op::Constant(value) | Op::Opaque(value), _) => Operand::Immediate(value),
                (Op::Fixed(index) | Op::Varying(index), _) => Operand::Input(index),
                (Op::Part(part), Some(Operand::Register(first))) => Operand::Register(first + part),
                (op, _) if graph.varies(id) => {
                    let seen = |&arg: &Id| seen_by_thread(&mut program.host, &operands, arg);
                    program.thread.append(op, node.args.iter().map(seen).collect())
                }
                (op, _) => {
                    program.host.append(op, node.args.iter().map(|&arg| operands[arg]).collect())
                }
            };
        }
        let seen = |&id: &Id| seen_by_thread(&mut program.host, &operands, id);
        program.thread.outputs = graph.outputs.iter().map(seen).collect();
        program
    }

    pub(crate) fn parameter_count(&self) -> usize {
        self.host.outputs.len()
    }

    /// The parameters of one launch: midstates, merged constants and the like. Never empty, since
    /// drivers refuse an empty buffer.
    pub(crate) fn launch_values(&self, fixed_inputs: &[u32]) -> Vec<u32> {
        let mut values = self.host.evaluate(&[], fixed_inputs);
        values.resize(values.len().max(1), 0);
        values
    }
}
