//! A finished graph, split into what the host computes once and what each thread computes. What
//! no output needs is pruned, and what is fixed for a launch is hoisted to the host.
//!
//! ```text
//! before:  a = header0 + header1;  b = a ^ nonce;  c = b + header2;  output b
//! after:   host: parameter0 = header0 + header1    thread: output parameter0 ^ nonce
//! ```

use smallvec::SmallVec;

use super::{Class, Graph, Id, Loop, Op, PerNode};
use crate::table::Page;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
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
    fn append(&mut self, op: Op, args: SmallVec<[Operand; 3]>) -> Operand {
        let result = self.registers;
        self.registers += op.parts(args.len()).max(1) as u32;
        self.instructions.push(Instruction { op, args, result });
        Operand::Register(result)
    }

    fn evaluate(&self, loops: &[Loop<Self>], parameters: &[u32], inputs: &[u32]) -> Vec<u32> {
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
            if let Op::Repeat(number) = *op {
                let Loop { times, body } = &loops[number as usize];
                let round = |state: Vec<u32>, _| body.evaluate(loops, parameters, &state);
                registers.extend((0..*times).fold(values.clone(), round));
            } else {
                let parts = 0..op.parts(args.len()).max(1);
                registers.extend(parts.map(|part| op.apply(&values, part)));
            }
        }
        self.outputs.iter().map(|output| read(&registers, output)).collect()
    }
}

#[derive(Default)]
pub(crate) struct Program {
    /// Its outputs are the thread's parameters.
    host: Code,
    pub thread: Code,
    /// What each [`Op::Repeat`] of the thread runs.
    pub loops: Vec<Loop<Code>>,
}

impl Program {
    pub(super) fn new(graph: &Graph) -> Self {
        let mut program = Self::default();
        program.thread = program.split(graph);
        for Loop { times, body } in &graph.loops {
            let body = program.split(body);
            program.loops.push(Loop { times: *times, body });
        }
        program
    }

    /// Adds the graph's fixed nodes to the host's code, and returns the thread's.
    fn split(&mut self, graph: &Graph) -> Code {
        let mut thread = Code::default();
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
                    let seen = |&arg: &Id| seen_by_thread(&mut self.host, &operands, arg);
                    thread.append(op, node.args.iter().map(seen).collect())
                }
                (op, _) => {
                    self.host.append(op, node.args.iter().map(|&arg| operands[arg]).collect())
                }
            };
        }
        let seen = |&id: &Id| seen_by_thread(&mut self.host, &operands, id);
        thread.outputs = graph.outputs.iter().map(seen).collect();
        thread
    }

    /// The thread's instructions, and each one of its loops', with how often they run.
    pub(crate) fn executed(&self) -> impl Iterator<Item = (&Instruction, u32)> {
        self.thread.instructions.iter().flat_map(|instruction| {
            let (code, times) = match instruction.op {
                Op::Repeat(number) => {
                    let Loop { times, body } = &self.loops[number as usize];
                    (&body.instructions[..], *times)
                }
                _ => (std::slice::from_ref(instruction), 1),
            };
            code.iter().map(move |instruction| (instruction, times))
        })
    }

    /// How many operations a thread does.
    pub(crate) fn operations(&self) -> usize {
        self.executed().map(|(_, times)| times as usize).sum()
    }

    /// The pages that a thread reads, each once.
    pub(crate) fn pages(&self) -> Vec<Page> {
        let mut pages = Vec::new();
        for (instruction, _) in self.executed() {
            match instruction.op {
                Op::LookUp(page, _) if !pages.contains(&page) => pages.push(page),
                _ => {}
            }
        }
        pages
    }

    /// What a thread computes.
    #[cfg(test)]
    pub(crate) fn outputs(&self, fixed_inputs: &[u32], inputs: &[u32]) -> Vec<u32> {
        self.thread.evaluate(&self.loops, &self.launch_values(fixed_inputs), inputs)
    }

    /// Frees all but what [`Self::launch_values`] needs.
    pub(crate) fn into_host_part(self) -> Self {
        Self { host: self.host, ..Self::default() }
    }

    pub(crate) fn parameter_count(&self) -> usize {
        self.host.outputs.len()
    }

    /// The parameters of one launch: midstates, merged constants and the like. Never empty, since
    /// drivers refuse an empty buffer.
    pub(crate) fn launch_values(&self, fixed_inputs: &[u32]) -> Vec<u32> {
        let mut values = self.host.evaluate(&[], &[], fixed_inputs);
        values.resize(values.len().max(1), 0);
        values
    }
}
