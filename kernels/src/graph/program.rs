//! A finished graph, split into what the host computes once and what each thread computes. What
//! no output needs is pruned, and what is fixed for a launch is hoisted to the host.
//!
//! ```text
//! before:  a = header0 + header1;  b = a ^ nonce;  c = b + header2;  output b
//! after:   host: parameter0 = header0 + header1    thread: output parameter0 ^ nonce
//! ```

use std::collections::{BTreeMap, VecDeque};

use smallvec::SmallVec;

use super::{Class, Graph, Id, Op, PerNode};

/// In their order, registers come last.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Operand {
    Immediate(u32),
    /// One of [`Program::launch_values`].
    Parameter(u32),
    /// An input; the list is the host's or the thread's, whichever runs the instruction.
    Input(u32),
    Register(u32),
}

/// Writes register `result`, and the following ones if the operation has parts.
pub(crate) struct Instruction {
    pub op: Op,
    pub args: SmallVec<[Operand; 3]>,
    pub result: u32,
}

/// Straight-line code that assigns each register once.
#[derive(Default)]
pub(crate) struct Code {
    pub instructions: Vec<Instruction>,
    pub registers: u32,
    pub outputs: Vec<Operand>,
}

impl Code {
    pub(super) fn append(&mut self, op: Op, args: SmallVec<[Operand; 3]>) -> Operand {
        let result = self.registers;
        self.registers += op.parts(args.len()).max(1) as u32;
        self.instructions.push(Instruction { op, args, result });
        Operand::Register(result)
    }

    /// A number for each register, such that those which are never needed at once can share one.
    pub(crate) fn shared_numbers(&self) -> Vec<u32> {
        let register = |operand: &Operand| match *operand {
            Operand::Register(number) => Some(number as usize),
            _ => None,
        };
        let mut uses_left = vec![0u32; self.registers as usize];
        let all_args = self.instructions.iter().flat_map(|instruction| &instruction.args);
        all_args.chain(&self.outputs).filter_map(register).for_each(|used| uses_left[used] += 1);
        let (mut numbers, mut free, mut unused) = (Vec::new(), VecDeque::new(), 0..);
        for Instruction { op, args, .. } in &self.instructions {
            // Results come first, since one may be written before the last argument is read.
            for _ in 0..op.parts(args.len()).max(1) {
                numbers.extend(free.pop_front().or_else(|| unused.next()));
            }
            for used in args.iter().filter_map(register) {
                uses_left[used] -= 1;
                free.extend((uses_left[used] == 0).then(|| numbers[used]));
            }
        }
        numbers
    }

    pub(crate) fn evaluate(&self, parameters: &[u32], inputs: &[u32]) -> Vec<u32> {
        let read = |registers: &[u32], operand: &Operand| match *operand {
            Operand::Immediate(value) => value,
            Operand::Parameter(slot) => parameters[slot as usize],
            Operand::Input(index) => inputs[index as usize],
            Operand::Register(number) => registers[number as usize],
        };
        let (mut registers, mut values) = (Vec::with_capacity(self.registers as usize), Vec::new());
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
    /// The parameters that are the same for every launch, by slot.
    pub constants: BTreeMap<u32, u32>,
}

impl Program {
    pub(super) fn new(graph: &Graph) -> Self {
        let mut program = Self::default();
        let mut operands = graph.nodes.each(Operand::Immediate(0));
        let mut slots = graph.nodes.each(None);
        let mut seen_by_thread =
            |host: &mut Code, operands: &PerNode<Operand>, id: Id| match graph.classes[id] {
                Class::Fixed => Operand::Parameter(*slots[id].get_or_insert_with(|| {
                    host.outputs.push(operands[id]);
                    host.outputs.len() as u32 - 1
                })),
                _ => operands[id],
            };
        for (id, node) in graph.live() {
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
        let constant = |(slot, operand): (u32, &Operand)| match *operand {
            Operand::Immediate(value) => Some((slot, value)),
            _ => None,
        };
        program.constants = (0..).zip(&program.host.outputs).filter_map(constant).collect();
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
