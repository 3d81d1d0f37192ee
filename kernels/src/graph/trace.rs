//! The recording word: running a stage on it builds the stage's graph.

use std::cell::RefCell;
use std::ops::{Add, BitAnd, BitOr, BitXor, Not};

use super::{Graph, Id, Op};
use crate::word::{Wide, Word, Word64};

#[derive(Default)]
pub(crate) struct Tracer {
    graph: RefCell<Graph>,
}

impl Tracer {
    /// The graph of `function`, which returns its outputs.
    pub(crate) fn trace(function: impl for<'t> FnOnce(&'t Tracer) -> Vec<Symbol<'t>>) -> Graph {
        let tracer = Self::default();
        let outputs = function(&tracer).iter().map(|symbol| symbol.id).collect();
        Graph { outputs, ..tracer.graph.into_inner() }
    }

    pub(crate) fn fixed(&self, index: usize) -> Symbol<'_> {
        self.record(Op::Fixed(index), &[])
    }

    pub(crate) fn varying(&self, index: usize) -> Symbol<'_> {
        self.record(Op::Varying(index), &[])
    }

    pub(crate) fn constant(&self, value: u32) -> Symbol<'_> {
        self.record(Op::Constant(value), &[])
    }

    fn record(&self, op: Op, args: &[Id]) -> Symbol<'_> {
        Symbol { tracer: self, id: self.graph.borrow_mut().push(op, args) }
    }

    fn record_wide(&self, op: Op, args: &[Id]) -> WideSymbol<'_> {
        let [low, high] =
            self.graph.borrow_mut().push_wide(op, args).map(|id| Symbol { tracer: self, id });
        WideSymbol { low, high }
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Symbol<'t> {
    tracer: &'t Tracer,
    id: Id,
}

const A: u8 = Op::GATE_INPUTS[0];
const B: u8 = Op::GATE_INPUTS[1];

impl Add for Symbol<'_> {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        self.tracer.record(Op::Sum, &[self.id, other.id])
    }
}

impl BitXor for Symbol<'_> {
    type Output = Self;

    fn bitxor(self, other: Self) -> Self {
        self.tracer.record(Op::Xor, &[self.id, other.id])
    }
}

impl BitAnd for Symbol<'_> {
    type Output = Self;

    fn bitand(self, other: Self) -> Self {
        self.tracer.record(Op::Gate(A & B), &[self.id, other.id, other.id])
    }
}

impl BitOr for Symbol<'_> {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        self.tracer.record(Op::Gate(A | B), &[self.id, other.id, other.id])
    }
}

impl Not for Symbol<'_> {
    type Output = Self;

    fn not(self) -> Self {
        self ^ self.constant(u32::MAX)
    }
}

impl<'t> Word for Symbol<'t> {
    type Wide = WideSymbol<'t>;

    fn constant(self, value: u32) -> Self {
        self.tracer.constant(value)
    }

    fn shift_left(self, bits: u32) -> Self {
        self.tracer.record(Op::ShiftLeft(bits), &[self.id])
    }

    fn shift_right(self, bits: u32) -> Self {
        self.tracer.record(Op::ShiftRight(bits), &[self.id])
    }

    fn swap_bytes(self) -> Self {
        self.tracer.record(Op::SwapBytes, &[self.id])
    }

    fn join(self, high: Self) -> WideSymbol<'t> {
        WideSymbol { low: self, high }
    }

    fn widening_mul(self, other: Self) -> WideSymbol<'t> {
        self.tracer.record_wide(Op::WideningMul, &[self.id, other.id])
    }

    fn funnel_right(self, high: Self, bits: u32) -> Self {
        self.tracer.record(Op::Funnel(bits), &[self.id, high.id])
    }

    /// On constants the formula folds to its own truth table.
    fn gate(a: Self, b: Self, c: Self, formula: impl Fn(Self, Self, Self) -> Self) -> Self {
        let [x, y, z] = Op::GATE_INPUTS.map(|column| a.constant(column.into()));
        let result = formula(x, y, z).id;
        let table = a
            .tracer
            .graph
            .borrow()
            .constant_value(result)
            .expect("a gate reads only its arguments");
        a.tracer.record(Op::Gate(table as u8), &[a.id, b.id, c.id])
    }

    fn subtract_limbs(limbs: &mut [Self], subtrahend: &[Self]) -> Self {
        let tracer = limbs[0].tracer;
        let args: Vec<Id> = limbs.iter().chain(subtrahend).map(|limb| limb.id).collect();
        let whole = tracer.record(Op::Subtract, &args).id;
        for (part, limb) in limbs.iter_mut().enumerate() {
            *limb = tracer.record(Op::Part(part), &[whole]);
        }
        tracer.record(Op::Part(limbs.len()), &[whole])
    }
}

#[derive(Clone, Copy)]
pub(crate) struct WideSymbol<'t> {
    low: Symbol<'t>,
    high: Symbol<'t>,
}

impl Add for WideSymbol<'_> {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        self.low
            .tracer
            .record_wide(Op::Sum64, &[self.low.id, self.high.id, other.low.id, other.high.id])
    }
}

impl BitXor for WideSymbol<'_> {
    type Output = Self;

    fn bitxor(self, other: Self) -> Self {
        Self { low: self.low ^ other.low, high: self.high ^ other.high }
    }
}

impl<'t> Wide for WideSymbol<'t> {
    type Half = Symbol<'t>;

    fn split(self) -> (Symbol<'t>, Symbol<'t>) {
        (self.low, self.high)
    }
}

impl Word64 for WideSymbol<'_> {
    fn rotate_right(self, bits: u32) -> Self {
        let (low, high) = if bits < 32 { (self.low, self.high) } else { (self.high, self.low) };
        match bits % 32 {
            0 => Self { low, high },
            bits => Self { low: low.funnel_right(high, bits), high: high.funnel_right(low, bits) },
        }
    }
}
