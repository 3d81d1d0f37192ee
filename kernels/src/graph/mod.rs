//! A chain as a graph of 32-bit operations, and the steps that turn it into a fast kernel.
//!
//! Every node is constant, fixed for a launch, or varies with a thread's nonce or message. Constants
//! [`fold`] as the graph is built. [`merge`] gathers sums and xors so that their fixed terms combine,
//! [`balance`] spreads the rest over a GPU's two integer pipes, and [`Program`] prunes what no output
//! needs and hoists fixed nodes to the host.

mod balance;
mod fold;
mod interleaved;
mod merge;
mod op;
mod per_node;
mod program;
mod trace;

use std::hash::{BuildHasher, RandomState};

use hashbrown::HashTable;
pub(crate) use op::Op;
use per_node::{Id, PerNode};
pub(crate) use program::{Code, Instruction, Operand, Program};
use smallvec::SmallVec;
pub(crate) use trace::Tracer;

/// How often a node's value changes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Class {
    Constant,
    Fixed,
    Varying,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
struct Node {
    op: Op,
    args: SmallVec<[Id; 4]>,
}

#[derive(Default)]
pub(crate) struct Graph {
    nodes: PerNode<Node>,
    classes: PerNode<Class>,
    /// Every id, by the hash of its node.
    known: HashTable<Id>,
    hasher: RandomState,
    outputs: Vec<Id>,
    /// What each [`Op::Repeat`] runs.
    loops: Vec<Loop<Self>>,
}

/// A body whose varying inputs are a state, and whose outputs are the next one.
pub(crate) struct Loop<Body> {
    pub times: u32,
    pub body: Body,
}

impl Graph {
    /// Adds an operation, unless it simplifies to a node that exists.
    fn push(&mut self, op: Op, args: &[Id]) -> Id {
        let node = Node { op, args: SmallVec::from_slice(args) };
        fold::simplify(self, &node).unwrap_or_else(|| self.intern(node))
    }

    fn intern(&mut self, node: Node) -> Id {
        let hash = self.hasher.hash_one(&node);
        if let Some(&id) = self.known.find(hash, |&id| self.nodes[id] == node) {
            return id;
        }
        self.classes.push(match node.op {
            Op::Fixed(_) | Op::Opaque(_) => Class::Fixed,
            Op::Varying(_) => Class::Varying,
            _ => self.class_of(&node.args),
        });
        let id = self.nodes.len();
        self.nodes.push(node);
        self.known.insert_unique(hash, id, |&id| self.hasher.hash_one(&self.nodes[id]));
        id
    }

    fn constant(&mut self, value: u32) -> Id {
        self.intern(Node { op: Op::Constant(value), args: SmallVec::new() })
    }

    fn constant_value(&self, id: Id) -> Option<u32> {
        if let Op::Constant(value) = self.nodes[id].op { Some(value) } else { None }
    }

    fn class_of(&self, ids: &[Id]) -> Class {
        ids.iter().fold(Class::Constant, |class, &id| class.max(self.classes[id]))
    }

    fn varies(&self, id: Id) -> bool {
        self.classes[id] == Class::Varying
    }

    /// The low and high words of a 64-bit result.
    fn push_wide(&mut self, op: Op, args: &[Id]) -> [Id; 2] {
        let whole = self.push(op, args);
        [0, 1].map(|part| self.push(Op::Part(part), &[whole]))
    }

    /// How often each node is read on the way to the outputs. Zero marks a dead one.
    fn use_counts(&self) -> PerNode<u32> {
        let mut uses = self.nodes.each(0);
        self.outputs.iter().for_each(|&id| uses[id] += 1);
        for id in (0..self.nodes.len()).rev() {
            if uses[id] > 0 {
                self.nodes[id].args.iter().for_each(|&arg| uses[arg] += 1);
            }
        }
        uses
    }

    /// The nodes that some output needs, in order.
    fn live(&self) -> impl Iterator<Item = (Id, &Node)> {
        let uses = self.use_counts();
        (0..self.nodes.len()).filter(move |&id| uses[id] > 0).map(|id| (id, &self.nodes[id]))
    }

    /// Copies the live nodes through `rewrite`, which gets the new graph, the old node's id, and
    /// its arguments' new ids.
    fn rebuild(&self, mut rewrite: impl FnMut(&mut Self, Id, &[Id]) -> Id) -> Self {
        let mut graph = Self::default();
        let mut moved = self.nodes.each(0);
        for (id, node) in self.live() {
            let args: Vec<Id> = node.args.iter().map(|&arg| moved[arg]).collect();
            moved[id] = rewrite(&mut graph, id, &args);
        }
        graph.outputs = self.outputs.iter().map(|&id| moved[id]).collect();
        graph
    }

    /// Takes every step, each of which frees the graph before. `balance` is as in [`crate::Tuning`].
    pub(crate) fn lower(mut self, balance: u8) -> Program {
        let optimise = |graph: Self| balance::run(merge::run(graph), balance);
        let loops = std::mem::take(&mut self.loops).into_iter();
        let loops =
            loops.map(|Loop { times, body }| Loop { times, body: optimise(body) }).collect();
        Program::new(&Self { loops, ..optimise(self) })
    }
}
