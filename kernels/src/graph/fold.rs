//! Simplifications made as each node is added. Padding and initial values vanish this way.
//!
//! ```text
//! before:  a = 0x80 << 24;  b = x + 0;  c = swap(swap(b));  d = c ^ a
//! after:   d = x ^ 0x80000000
//! ```

use super::op::gate;
use super::{Class, Graph, Id, Node, Op};

/// A node with the same value that costs less, if there is one.
pub(super) fn simplify(graph: &mut Graph, node: &Node) -> Option<Id> {
    let Node { op, args } = node;
    if args.is_empty() {
        return matches!(op, Op::Sum | Op::Xor).then(|| graph.constant(0));
    }
    if let Op::LookUp(page, byte) = *op {
        let (word, byte) = source_of_byte(graph, args[0], byte)?;
        return Some(graph.push(Op::LookUp(page, byte), &[word]));
    }
    if op.parts(args.len()) > 0 {
        return None;
    }
    if graph.class_of(args) == Class::Constant {
        let (source, part) =
            if let Op::Part(part) = *op { (&graph.nodes[args[0]], part) } else { (node, 0) };
        let values: Option<Vec<u32>> =
            source.args.iter().map(|&arg| graph.constant_value(arg)).collect();
        let value = source.op.apply(&values?, part as usize);
        return Some(graph.constant(value));
    }
    let is_zero = |id: Id| graph.constant_value(id) == Some(0);
    let first = &graph.nodes[args[0]];
    match *op {
        Op::Sum | Op::Xor if args.len() == 1 => Some(args[0]),
        Op::Sum | Op::Xor if args.iter().any(|&arg| is_zero(arg)) => {
            let terms: Vec<Id> = args.iter().copied().filter(|&arg| !is_zero(arg)).collect();
            Some(graph.push(*op, &terms))
        }
        Op::MulAdd | Op::DotSignedBytes if is_zero(args[0]) || is_zero(args[1]) => Some(args[2]),
        Op::Gate(table) => trivial_gate(graph, table, args),
        Op::ShiftLeft(0) | Op::ShiftRight(0) => Some(args[0]),
        Op::Funnel(bits) if is_zero(args[0]) => {
            Some(graph.push(Op::ShiftLeft(32 - bits), &args[1..]))
        }
        Op::Funnel(bits) if is_zero(args[1]) => Some(graph.push(Op::ShiftRight(bits), &args[..1])),
        Op::SwapBytes if first.op == Op::SwapBytes => Some(first.args[0]),
        Op::Part(part) if first.op == Op::Sum64 => {
            let mut terms =
                first.args.chunks(2).filter(|pair| !(is_zero(pair[0]) && is_zero(pair[1])));
            terms.next().filter(|_| terms.next().is_none()).map(|only| only[part as usize])
        }
        _ => None,
    }
}

/// The word and the place from which `word` has copied its byte `byte`, if it only moves bytes.
fn source_of_byte(graph: &Graph, word: Id, byte: u8) -> Option<(Id, u8)> {
    let Node { op, args } = &graph.nodes[word];
    let place = match *op {
        Op::Funnel(bits) if bits % 8 == 0 => byte + bits as u8 / 8,
        Op::SwapBytes => 3 - byte,
        _ => return None,
    };
    Some((args[usize::from(place / 4)], place % 4))
}

/// Spots a gate that, given its repeated, all-zero and all-one inputs, is a constant or a copy.
fn trivial_gate(graph: &mut Graph, table: u8, args: &[Id]) -> Option<Id> {
    let patterns: [u32; 3] = std::array::from_fn(|i| match graph.constant_value(args[i]) {
        Some(value @ (0 | u32::MAX)) => value,
        _ => u32::from_ne_bytes(
            [Op::GATE_INPUTS[args.iter().position(|&arg| arg == args[i]).unwrap_or(i)]; 4],
        ),
    });
    match gate(table, patterns) {
        value @ (0 | u32::MAX) => Some(graph.constant(value)),
        result => patterns.iter().position(|&pattern| pattern == result).map(|i| args[i]),
    }
}
