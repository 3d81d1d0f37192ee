//! The recording word: running a stage on it builds the stage's graph.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::ops::{Add, BitAnd, BitOr, BitXor, Not};

use super::woven::WovenSymbol;
use super::{Graph, Id, Op};
use crate::word::{Bits, Bits64, Word, Word64, halves, operators};

#[derive(Default)]
pub(crate) struct Tracer {
    graph: RefCell<Graph>,
    fixed_inputs: Cell<u32>,
    /// For each pair of halves that was unwoven, the even and odd bits that it came from.
    unwoven: RefCell<HashMap<[Id; 2], [Id; 2]>>,
}

impl Tracer {
    /// The graph of `function`, which returns its outputs.
    pub(crate) fn trace(function: impl for<'t> FnOnce(&'t Tracer) -> Vec<Symbol<'t>>) -> Graph {
        let tracer = Self::default();
        let outputs = function(&tracer).iter().map(|symbol| symbol.id).collect();
        Graph { outputs, ..tracer.graph.into_inner() }
    }

    /// A new input that is the same for a whole launch. They are numbered from zero.
    pub(crate) fn next_fixed(&self) -> Symbol<'_> {
        self.record(Op::Fixed(self.fixed_inputs.replace(self.fixed_inputs.get() + 1)), &[])
    }

    /// All the inputs that differ between threads.
    pub(crate) fn varying(&self, count: usize) -> Vec<Symbol<'_>> {
        (0..count as u32).map(|index| self.record(Op::Varying(index), &[])).collect()
    }

    pub(crate) fn constant(&self, value: u32) -> Symbol<'_> {
        self.record(Op::Constant(value), &[])
    }

    /// Stages inline all that they call. Left to spread, this would add minutes to the build.
    #[inline(never)]
    fn record(&self, op: Op, args: &[Id]) -> Symbol<'_> {
        Symbol { tracer: self, id: self.graph.borrow_mut().push(op, args) }
    }

    #[inline(never)]
    fn record_wide(&self, op: Op, args: &[Id]) -> WideSymbol<'_> {
        let parts = self.graph.borrow_mut().push_wide(op, args);
        WideSymbol(parts.map(|id| Symbol { tracer: self, id }))
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Symbol<'t> {
    tracer: &'t Tracer,
    id: Id,
}

const A: u8 = Op::GATE_INPUTS[0];
const B: u8 = Op::GATE_INPUTS[1];

operators!([] Symbol<'_>: Add add |a, b| a.tracer.record(Op::Sum, &[a.id, b.id]));
operators!([] Symbol<'_>: BitXor bitxor |a, b| a.tracer.record(Op::Xor, &[a.id, b.id]));
operators!([] Symbol<'_>: BitAnd bitand |a, b| a.tracer.record(Op::Gate(A & B), &[a.id, b.id, b.id]));
operators!([] Symbol<'_>: BitOr bitor |a, b| a.tracer.record(Op::Gate(A | B), &[a.id, b.id, b.id]));
operators!([] Symbol<'_>: Not);

impl Bits for Symbol<'_> {
    /// On constants the formula folds to its own truth table.
    #[inline(never)]
    fn gate(a: Self, b: Self, c: Self, formula: impl Fn(Self, Self, Self) -> Self) -> Self {
        let [x, y, z] = Op::GATE_INPUTS.map(|column| a.constant(column.into()));
        let table = formula(x, y, z).id;
        let table = a.tracer.graph.borrow().constant_value(table);
        let table = table.expect("a gate reads only its arguments");
        a.tracer.record(Op::Gate(table as u8), &[a.id, b.id, c.id])
    }
}

impl<'t> Word for Symbol<'t> {
    type Wide = WideSymbol<'t>;
    type Woven = WovenSymbol<'t>;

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
        WideSymbol([self, high])
    }

    fn split(wide: WideSymbol<'t>) -> [Self; 2] {
        wide.0
    }

    /// Weaving what was just unwoven costs nothing, and leaves that conversion to be pruned.
    fn weave(self, high: Self) -> WovenSymbol<'t> {
        let known = self.tracer.unwoven.borrow().get(&[self.id, high.id]).copied();
        let known = known.map(|ids| WovenSymbol(ids.map(|id| Symbol { id, ..self })));
        known.unwrap_or_else(|| WovenSymbol::from_halves([self, high]))
    }

    fn unweave(woven: WovenSymbol<'t>) -> [Self; 2] {
        let (halves, ids) = (woven.halves(), |pair: [Self; 2]| pair.map(|word| word.id));
        halves[0].tracer.unwoven.borrow_mut().insert(ids(halves), ids(woven.0));
        halves
    }

    fn widening_mul(self, other: Self) -> WideSymbol<'t> {
        self.tracer.record_wide(Op::WideningMul, &[self.id, other.id])
    }

    fn funnel_right(self, high: Self, bits: u32) -> Self {
        self.tracer.record(Op::Funnel(bits), &[self.id, high.id])
    }

    fn rotate_right(self, bits: u32) -> Self {
        if bits == 0 { self } else { self.funnel_right(self, bits) }
    }

    fn subtract_limbs(limbs: &mut [Self], subtrahend: &[Self]) -> Self {
        let tracer = limbs[0].tracer;
        let args: Vec<Id> = limbs.iter().chain(subtrahend).map(|limb| limb.id).collect();
        let whole = tracer.record(Op::Subtract, &args).id;
        for (part, limb) in limbs.iter_mut().enumerate() {
            *limb = tracer.record(Op::Part(part as u32), &[whole]);
        }
        tracer.record(Op::Part(limbs.len() as u32), &[whole])
    }
}

/// The low and the high half.
#[derive(Clone, Copy)]
pub(crate) struct WideSymbol<'t>([Symbol<'t>; 2]);

operators!([] WideSymbol<'_>: logic |a, b, op| Self([op(a.0[0], b.0[0]), op(a.0[1], b.0[1])]));
operators!([] WideSymbol<'_>: Add add |a, b| {
    a.0[0].tracer.record_wide(Op::Sum64, &[a.0[0].id, a.0[1].id, b.0[0].id, b.0[1].id])
});

impl Bits for WideSymbol<'_> {
    #[inline(never)]
    fn gate(a: Self, b: Self, c: Self, formula: impl Fn(Self, Self, Self) -> Self) -> Self {
        let formula = |x, y, z| formula(Self([x; 2]), Self([y; 2]), Self([z; 2])).0[0];
        Self([0, 1].map(|i| Bits::gate(a.0[i], b.0[i], c.0[i], formula)))
    }
}

impl Word64 for WideSymbol<'_> {
    fn shift_right(self, bits: u32) -> Self {
        let ([low, high], zero) = (self.0, self.0[0].constant(0));
        Self(match bits {
            0 => [low, high],
            1..32 => [low.funnel_right(high, bits), high.shift_right(bits)],
            _ => [high.shift_right(bits - 32), zero],
        })
    }
}

impl Bits64 for WideSymbol<'_> {
    fn constant(self, value: u64) -> Self {
        Self(halves(value).map(|half| self.0[0].constant(half)))
    }

    #[inline(never)]
    fn rotate_right(self, bits: u32) -> Self {
        let [low, high] = if bits < 32 { self.0 } else { [self.0[1], self.0[0]] };
        Self(match bits % 32 {
            0 => [low, high],
            bits => [low.funnel_right(high, bits), high.funnel_right(low, bits)],
        })
    }
}
