//! Gathers binary sums and xors into wide ones, so that all their fixed terms become one.
//!
//! ```text
//! before:  t = x + k1;  u = t + y;  v = u + k2     three adds for each nonce
//! after:   k = k1 + k2;  v = k + x + y             two, since the host works out k
//! ```

use super::{Graph, Id, Node, Op};

pub(super) fn run(old: &Graph) -> Graph {
    let uses = old.use_counts();
    old.rebuild(|graph, id, args| {
        let node = &old.nodes[id];
        match node.op {
            Op::Sum | Op::Xor | Op::Sum64 if old.varies(id) => {
                let width = if node.op == Op::Sum64 { 2 } else { 1 };
                let single_use =
                    node.args.chunks(width).map(|term| term.iter().all(|&word| uses[word] == 1));
                merge(graph, node.op, args.chunks(width).zip(single_use).collect())
            }
            op => graph.push(op, args),
        }
    })
}

/// A term is one word, or the two of a 64-bit sum. Each comes with whether it has no other use.
fn merge(graph: &mut Graph, op: Op, operands: Vec<(&[Id], bool)>) -> Id {
    let width = operands[0].0.len();
    let varies = |term: &[Id]| term.iter().any(|&word| graph.varies(word));
    let has_fixed_term = |words: &[Id]| !words.chunks(width).all(varies);
    let own_terms: Vec<Id> = operands
        .iter()
        .flat_map(|&(term, single_use)| {
            terms_of(graph, op, term).filter(|_| single_use).unwrap_or(term)
        })
        .copied()
        .collect();
    // A shared `x + fixed` can be opened up for free if there is a fixed term for it to join.
    let is_free = |inner: &&[Id]| {
        inner.len() == 2 * width && has_fixed_term(inner) && has_fixed_term(&own_terms)
    };
    let opened = own_terms
        .chunks(width)
        .flat_map(|term| terms_of(graph, op, term).filter(is_free).unwrap_or(term).chunks(width));
    let (mut varying, fixed): (Vec<&[Id]>, Vec<&[Id]>) = opened.partition(|term| varies(term));
    // Earliest first keeps the path through the last value short.
    varying.sort_by_key(|term| term.iter().max().copied());
    let (varying, fixed) = (varying.concat(), fixed.concat());

    let mut args = match op {
        _ if fixed.is_empty() => fixed,
        Op::Sum64 => graph.push_wide(op, &fixed).to_vec(),
        _ => vec![graph.push(op, &fixed)],
    };
    if args.iter().all(|&word| graph.constant_value(word) == Some(0)) {
        args.clear();
    }
    for &word in &varying {
        args.push(if op == Op::Sum { factor_rotation(graph, word).unwrap_or(word) } else { word });
    }
    graph.push(op, &args)
}

/// The terms of a varying `term` that is itself the whole result of an `op`.
fn terms_of<'a>(graph: &'a Graph, op: Op, term: &[Id]) -> Option<&'a [Id]> {
    let part_of = |word: Id, part: usize| {
        Some(&graph.nodes[word]).filter(|node| node.op == Op::Part(part)).map(|node| node.args[0])
    };
    let whole = match *term {
        [low, high] => part_of(low, 0).filter(|&whole| part_of(high, 1) == Some(whole))?,
        _ => term[0],
    };
    (graph.nodes[whole].op == op && graph.varies(whole)).then_some(&graph.nodes[whole].args)
}

/// Rewrites an xor of rotations of one word so that a rotation comes last. The count is the same,
/// but a GPU adds a rotated word in the instruction that rotates it.
fn factor_rotation(graph: &mut Graph, id: Id) -> Option<Id> {
    let rotation = |&term: &Id| match &graph.nodes[term] {
        Node { op: Op::Funnel(bits), args } if args[0] == args[1] => Some((*bits, args[0])),
        _ => None,
    };
    let mut rotations: Vec<(u32, Id)> =
        terms_of(graph, Op::Xor, &[id])?.iter().map(rotation).collect::<Option<_>>()?;
    rotations.sort_unstable();
    let (outer, word) = rotations[0];
    if !rotations[1..].iter().all(|&(bits, other)| other == word && bits > outer) {
        return None;
    }
    let mut terms = vec![word];
    terms.extend(
        rotations[1..].iter().map(|(bits, _)| graph.push(Op::Funnel(bits - outer), &[word, word])),
    );
    let inner = graph.push(Op::Xor, &terms);
    Some(graph.push(Op::Funnel(outer), &[inner, inner]))
}
