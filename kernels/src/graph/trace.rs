//! The recording word: running a stage on it builds the stage's graph.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::ops::{Add, BitAnd, BitOr, BitXor, Not, Sub};

use super::interleaved::InterleavedSymbol;
use super::{Graph, Id, Loop, Op};
use crate::table::Page;
use crate::word::{Bits, Bits64, LastRound, Word, Word64, halves, operators, packed};

#[derive(Default)]
pub(crate) struct Tracer {
    graph: RefCell<Graph>,
    fixed_inputs: Cell<u32>,
    rotated_pages: usize,
    /// For each pair of halves that was deinterleaved, the even and odd bits that it came from.
    deinterleaved: RefCell<HashMap<[Id; 2], [Id; 2]>>,
}

impl Tracer {
    /// The graph of `function`, which returns its outputs. See [`Word::rotated_pages`].
    pub(crate) fn trace(
        rotated_pages: usize,
        function: impl for<'t> FnOnce(&'t Tracer) -> Vec<Symbol<'t>>,
    ) -> Graph {
        let tracer = Self { rotated_pages, ..Self::default() };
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

    /// Records an operation, and fills `parts` with those of its result.
    #[inline(never)]
    fn record_parts<'t>(&'t self, op: Op, args: &[Id], parts: &mut [Symbol<'t>]) {
        let whole = self.record(op, args).id;
        for (number, part) in (0..).zip(parts) {
            *part = self.record(Op::Part(number), &[whole]);
        }
    }

    /// Rounds are written out for as long as a quarter of the state is the same in every thread,
    /// since much of such a round folds or goes to the host.
    fn record_rounds<'t>(
        &'t self,
        state: &mut [Symbol<'t>],
        mut times: u32,
        last: LastRound,
        round: &dyn Fn(&mut [Symbol<'t>]),
    ) {
        let shared = |state: &[Symbol]| {
            state.iter().filter(|word| !self.graph.borrow().varies(word.id)).count()
        };
        while times > 0 && 4 * shared(state) >= state.len() {
            round(state);
            times -= 1;
        }
        let looped = times.saturating_sub((last == LastRound::WrittenOut).into());
        if looped > 0 {
            let ids = |words: &[Symbol]| words.iter().map(|word| word.id).collect::<Vec<Id>>();
            let (outer, deinterleaved) = (self.graph.take(), self.deinterleaved.take());
            let mut inner = self.varying(state.len());
            round(&mut inner);
            let body = Graph { outputs: ids(&inner), ..self.graph.replace(outer) };
            assert!(body.loops.is_empty(), "loops do not nest");
            self.deinterleaved.replace(deinterleaved);
            let number = self.graph.borrow().loops.len() as u32;
            self.graph.borrow_mut().loops.push(Loop { times: looped, body });
            self.record_parts(Op::Repeat(number), &ids(state), state);
        }
        if looped < times {
            round(state);
        }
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
    type Interleaved = InterleavedSymbol<'t>;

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

    /// Interleaving what was just deinterleaved costs nothing, and leaves that conversion to be pruned.
    fn interleave(self, high: Self) -> InterleavedSymbol<'t> {
        let known = self.tracer.deinterleaved.borrow().get(&[self.id, high.id]).copied();
        let known = known.map(|ids| InterleavedSymbol(ids.map(|id| Symbol { id, ..self })));
        known.unwrap_or_else(|| InterleavedSymbol::from_halves([self, high]))
    }

    fn deinterleave(interleaved: InterleavedSymbol<'t>) -> [Self; 2] {
        let (halves, ids) = (interleaved.halves(), |pair: [Self; 2]| pair.map(|word| word.id));
        halves[0].tracer.deinterleaved.borrow_mut().insert(ids(halves), ids(interleaved.0));
        halves
    }

    fn widening_mul(self, other: Self) -> WideSymbol<'t> {
        self.tracer.record_wide(Op::WideningMul, &[self.id, other.id])
    }

    #[inline(never)]
    fn mul_add(self, factor: u32, addend: Self) -> Self {
        match factor {
            1 => self + addend,
            _ => self.tracer.record(Op::MulAdd, &[self.id, self.constant(factor).id, addend.id]),
        }
    }

    #[inline(never)]
    fn look_up<const N: usize>(self, byte: usize, page: Page) -> [Self; N] {
        assert_eq!(N, page.table.entry_words);
        let mut parts = [self; N];
        self.tracer.record_parts(Op::LookUp(page, byte as u8), &[self.id], &mut parts);
        parts
    }

    fn rotated_pages(self) -> usize {
        self.tracer.rotated_pages
    }

    fn pick_bytes(self, other: Self, order: u16) -> Self {
        self.tracer.record(Op::PickBytes(order), &[self.id, other.id])
    }

    #[inline(never)]
    fn dot_bytes(self, weights: [i8; 4], addend: Self) -> Self {
        let weights = self.constant(packed(weights));
        self.tracer.record(Op::DotSignedBytes, &[self.id, weights.id, addend.id])
    }

    #[inline(never)]
    fn sub_bytes(self) -> Self {
        crate::aes::sub_bytes(self)
    }

    fn double_bytes_xor(self, other: Self) -> Self {
        self.tracer.record(Op::DoubleBytesXor, &[self.id, other.id])
    }

    #[inline(never)]
    fn aes_round(block: [Self; 4], key: [Self; 4]) -> [Self; 4] {
        crate::aes::round(block, key)
    }

    fn repeat<const N: usize>(
        state: &mut [Self; N],
        times: u32,
        last: LastRound,
        round: impl Fn(&mut [Self; N]),
    ) {
        let round = |words: &mut [Self]| round(words.try_into().expect("it is the state"));
        state[0].tracer.record_rounds(state, times, last, &round);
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
        let mut parts = vec![limbs[0]; limbs.len() + 1];
        tracer.record_parts(Op::Subtract, &args, &mut parts);
        limbs.copy_from_slice(&parts[..limbs.len()]);
        parts[limbs.len()]
    }
}

/// The low and the high half.
#[derive(Clone, Copy)]
pub(crate) struct WideSymbol<'t>([Symbol<'t>; 2]);

operators!([] WideSymbol<'_>: logic |a, b, op| Self([op(a.0[0], b.0[0]), op(a.0[1], b.0[1])]));
operators!([] WideSymbol<'_>: Add add |a, b| {
    a.0[0].tracer.record_wide(Op::Sum64, &[a.0[0].id, a.0[1].id, b.0[0].id, b.0[1].id])
});
operators!([] WideSymbol<'_>: Sub sub |a, b| {
    let mut difference = a.0;
    Word::subtract_limbs(&mut difference, &b.0);
    Self(difference)
});

impl Bits for WideSymbol<'_> {
    #[inline(never)]
    fn gate(a: Self, b: Self, c: Self, formula: impl Fn(Self, Self, Self) -> Self) -> Self {
        let formula = |x, y, z| formula(Self([x; 2]), Self([y; 2]), Self([z; 2])).0[0];
        Self([0, 1].map(|i| Bits::gate(a.0[i], b.0[i], c.0[i], formula)))
    }
}

impl Word64 for WideSymbol<'_> {
    #[inline(never)]
    fn shift_left(self, bits: u32) -> Self {
        let ([low, high], zero) = (self.0, self.0[0].constant(0));
        Self(match bits {
            0 => [low, high],
            1..32 => [low.shift_left(bits), low.funnel_right(high, 32 - bits)],
            _ => [zero, low.shift_left(bits - 32)],
        })
    }

    #[inline(never)]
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
