//! Moves work from an NVIDIA GPU's ALU pipe, which bounds every hash, to its idle FMA pipe.
//!
//! ```text
//! before, on the ALU pipe    after, on the FMA pipe
//! a + b                      a × 1 + b
//! x rotated right by 16      x × 2^16 + top_half(x)
//! x rotated right by 19      x × 2^13 + float_shift(top_half(x), 3)
//! ```
//!
//! Each move costs more instructions than it removes, so this step keeps a running account and
//! moves only as much as brings the two pipes to the ratio asked for. The credit is capped, so
//! that one stage cannot spend what another saved: a thread block runs one stage at a time, and so
//! each has to be balanced by itself.

use super::{Graph, Id, Op};

/// How far ahead of its share, in instructions, the FMA pipe may get on cheap moves.
const SLACK: f64 = 24.0;

struct Account {
    /// FMA instructions wanted for each ALU instruction.
    ratio: f64,
    /// FMA instructions that could still be spent.
    credit: f64,
}

impl Account {
    fn spend(&mut self, alu: usize, fma: usize) {
        self.credit =
            (self.credit + self.ratio * alu as f64 - fma as f64).clamp(-2.0 * SLACK, SLACK);
    }

    /// A cheap move spends fewer than three FMA instructions to save one of the ALU's. The others
    /// are made only with what the cheap ones leave over.
    fn affords(&self, is_cheap: bool) -> bool {
        self.ratio > 0.0 && self.credit > if is_cheap { -SLACK } else { SLACK / 2.0 }
    }
}

/// `percent` is FMA instructions for each hundred of the ALU's. Zero moves nothing.
pub(super) fn run(old: Graph, percent: u8) -> Graph {
    let uses = old.use_counts();
    // Rotations whose only use is a sum. One ALU instruction does both, so they stay.
    let mut added_in_passing = old.nodes.each(false);
    // For each word, the rotations that would take its top half. They share that instruction.
    let mut top_half_takers = old.nodes.each(0);
    for (_, node) in old.live() {
        match node.op {
            Op::Sum => node.args.iter().for_each(|&term| {
                let is_rotation = matches!(old.nodes[term].op, Op::Funnel(_));
                added_in_passing[term] = is_rotation && old.varies(term) && uses[term] == 1;
            }),
            Op::Funnel(17..=23 | 25..) => top_half_takers[node.args[0]] += 1,
            _ => {}
        }
    }
    let mut account = Account { ratio: f64::from(percent) / 100.0, credit: 0.0 };
    old.rebuild(|graph, id, args| {
        let node = &old.nodes[id];
        match node.op {
            op if !old.varies(id) => graph.push(op, args),
            Op::Sum if account.affords(true) => {
                let terms =
                    args.iter().zip(&node.args).map(|(&term, &was)| (term, added_in_passing[was]));
                move_sum(graph, &mut account, terms.collect())
            }
            Op::Funnel(bits @ 16..)
                if !added_in_passing[id]
                    && account
                        .affords(matches!(bits, 16 | 24) || top_half_takers[node.args[0]] > 1) =>
            {
                move_funnel(graph, &mut account, bits, args)
            }
            Op::DoubleBytesXor if account.affords(true) => move_doubling(graph, &mut account, args),
            Op::DotSignedBytes if percent > 0 => {
                // The instruction can read a parameter, but has no room for a constant.
                let weights =
                    graph.constant_value(args[1]).map(|it| graph.push(Op::Opaque(it), &[]));
                account.spend(0, 1);
                graph.push(node.op, &[args[0], weights.unwrap_or(args[1]), args[2]])
            }
            op => {
                let (alu, fma) = cost(op, args.len());
                account.spend(alu, fma);
                graph.push(op, args)
            }
        }
    })
}

/// The ALU and FMA instructions that the assembler makes of an operation left as it is.
fn cost(op: Op, arguments: usize) -> (usize, usize) {
    match op {
        Op::Varying(_) | Op::Part(_) | Op::Repeat(_) => (0, 0),
        Op::Sum | Op::Xor => (arguments / 2, 0),
        // Of two terms, the high half is an add with carry, which the FMA pipe can do.
        Op::Sum64 if arguments == 4 => (1, 1),
        Op::Sum64 | Op::Subtract => (arguments / 2 - 1, 0),
        Op::ShiftLeft(_) | Op::WideningMul | Op::MulAdd | Op::LookUp(..) => (0, 1),
        Op::DoubleBytesXor => (3, 1),
        _ => (1, 0),
    }
}

/// `a + b` becomes `a × 1 + b`. Terms flagged as rotations are added by the rotating instruction.
fn move_sum(graph: &mut Graph, account: &mut Account, mut terms: Vec<(Id, bool)>) -> Id {
    terms.sort_by_key(|&(_, is_rotation)| is_rotation);
    let one = graph.push(Op::Opaque(1), &[]);
    terms[1..].iter().fold(terms[0].0, |total, &(term, is_rotation)| {
        account.spend(0, usize::from(!is_rotation));
        // The assembler puts the add of a constant or parameter on the FMA pipe by itself. Multiplying
        // there would move `one` to a register, and register reads are scarce.
        if is_rotation || !graph.varies(total) {
            graph.push(Op::Sum, &[term, total])
        } else {
            graph.push(Op::MulAdd, &[term, one, total])
        }
    })
}

/// `low >> bits | high << (32 - bits)`, for 16 bits or more. The left shift is a multiplication.
/// A dot product picks out the top half or byte, and a float shift drops any further bits.
fn move_funnel(graph: &mut Graph, account: &mut Account, bits: u32, args: &[Id]) -> Id {
    let (dot, weights, dropped) =
        if bits == 24 { (Op::DotBytes, 1 << 24, 24) } else { (Op::DotHalves, 1 << 8, 16) };
    let weights = graph.push(Op::Opaque(weights), &[]);
    let nodes_before = graph.nodes.len();
    let mut top = graph.push(dot, &[args[0], weights]);
    let new_dots = (graph.nodes.len() - nodes_before) as usize;
    if bits > dropped {
        top = graph.push(Op::FloatShift(bits - dropped), &[top]);
    }
    account.spend(0, new_dots + 1 + usize::from(bits > dropped));
    let scale = graph.push(Op::Opaque(1 << (32 - bits)), &[]);
    graph.push(Op::MulAdd, &[args[1], scale, top])
}

/// Doubles bytes with one gate less. Let `mask` be 255 in each byte that carries. Then `2x - mask`
/// rotates each byte, and leaves 0x1a to be xored into those, which is a multiple of the mask.
fn move_doubling(graph: &mut Graph, account: &mut Account, args: &[Id]) -> Id {
    const INVERSE_OF_255: u32 = 0x0101_0101_u32.wrapping_neg();
    let (zero, two) = (graph.constant(0), graph.push(Op::Opaque(2), &[]));
    let factor = graph.constant(INVERSE_OF_255.wrapping_mul(0x1a));
    let mask = graph.push(Op::PickBytes(0xba98), &[args[0], zero]);
    let rotated = graph.push(Op::MulSubtract, &[args[0], two, mask]);
    let reduction = graph.push(Op::MulAdd, &[mask, factor, zero]);
    account.spend(2, 2);
    graph.push(Op::Xor, &[args[1], rotated, reduction])
}
