//! Gathers binary sums and xors into wide ones, so that all their fixed terms become one.
//!
//! ```text
//! before:  t = x + k1;  u = t + y;  v = u + k2     three adds for each nonce
//! after:   k = k1 + k2;  v = k + x + y             two, since the host works out k
//! ```

use super::{Graph, Id, Node, Op};

pub(super) fn run(old: Graph) -> Graph {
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
    for term in varying.chunks(width) {
        let factored = if op == Op::Xor { None } else { factor_rotation(graph, term) };
        args.extend(factored.as_deref().unwrap_or(term));
    }
    graph.push(op, &args)
}

/// The terms of a varying `term` that is itself the whole result of an `op`.
fn terms_of<'a>(graph: &'a Graph, op: Op, term: &[Id]) -> Option<&'a [Id]> {
    let part_of = |word: Id, part: u32| {
        Some(&graph.nodes[word]).filter(|node| node.op == Op::Part(part)).map(|node| node.args[0])
    };
    let whole = match *term {
        [low, high] => part_of(low, 0).filter(|&whole| part_of(high, 1) == Some(whole))?,
        _ => term[0],
    };
    (graph.nodes[whole].op == op && graph.varies(whole)).then_some(&graph.nodes[whole].args[..])
}

/// Rewrites an xor of rotations of one word, as SHA-2 has, so that a rotation comes last:
///
/// ```text
/// before:  rot(x, 2) ^ rot(x, 13) ^ rot(x, 22)
/// after:   rot(x ^ rot(x, 11) ^ rot(x, 20), 2)
/// ```
///
/// The count is the same, but a GPU adds a 32-bit word in the instruction that rotates it. The
/// rotation put last is the one that leaves most of the others fit for the FMA pipe.
fn factor_rotation(graph: &mut Graph, term: &[Id]) -> Option<Vec<Id>> {
    let (word, amounts) = xor_of_rotations(graph, term)?;
    let width = 32 * word.len() as u32;
    let relative_to = |last: u32| amounts.iter().map(move |bits| (width + bits - last) % width);
    let unfit = |last: &&u32| relative_to(**last).filter(|bits| bits % 32 < 16).count();
    let last = *amounts.iter().min_by_key(unfit)?;
    let inner: Vec<Vec<Id>> = relative_to(last).map(|bits| rotate(graph, &word, bits)).collect();
    let xor = |half| graph.push(Op::Xor, &inner.iter().map(|word| word[half]).collect::<Vec<Id>>());
    let inner: Vec<Id> = (0..word.len()).map(xor).collect();
    Some(rotate(graph, &inner, last))
}

/// The word, of one half or two, whose right rotations `term` is the xor of, and their amounts.
fn xor_of_rotations(graph: &Graph, term: &[Id]) -> Option<(Vec<Id>, Vec<u32>)> {
    let halves: Vec<&[Id]> =
        term.iter().map(|&half| terms_of(graph, Op::Xor, &[half])).collect::<Option<_>>()?;
    let word = graph.nodes[halves[0][0]].args.get(..term.len())?;
    // For each half, the rotation that each of its terms is a half of.
    let amounts = |half: usize| -> Option<Vec<u32>> {
        let (own, other) = (word[half], word[word.len() - 1 - half]);
        let amount = |&id: &Id| match &graph.nodes[id] {
            Node { op: Op::Funnel(bits), args } if args[..] == [own, other] => Some(*bits),
            Node { op: Op::Funnel(bits), args } if args[..] == [other, own] => Some(bits + 32),
            _ => None,
        };
        let mut amounts: Vec<u32> = halves[half].iter().map(amount).collect::<Option<_>>()?;
        amounts.sort_unstable();
        Some(amounts)
    };
    let low = amounts(0)?;
    (amounts(term.len() - 1)? == low).then(|| (word.to_vec(), low))
}

/// Rotates a word of one half or two to the right.
fn rotate(graph: &mut Graph, word: &[Id], bits: u32) -> Vec<Id> {
    let half = |i: usize| word[(i + bits as usize / 32) % word.len()];
    let rotated = |i| match bits % 32 {
        0 => half(i),
        bits => graph.push(Op::Funnel(bits), &[half(i), half(i + 1)]),
    };
    (0..word.len()).map(rotated).collect()
}
