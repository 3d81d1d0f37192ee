//! Cuts long code into pieces that run in turn, at places where few words have to be handed on.
//!
//! ```text
//! before:  a = f(x);  b = g(x);  c = a + b;  d = h(c);  e = k(c);  output d ^ e
//! after:   a = f(x);  b = g(x);  output a + b    then    d = h(x);  e = k(x);  output d ^ e
//! ```

use std::collections::BTreeSet;
use std::ops::Range;

use super::program::{Code, Instruction, Operand};

/// A digest and a word or two. Narrower places are not worth a shorter piece.
const NARROW_WORDS: usize = 18;

pub(crate) struct Piece {
    instructions: Range<usize>,
    /// Both as the whole code names them. One piece's outputs are the next one's inputs.
    pub inputs: Vec<Operand>,
    outputs: Vec<Operand>,
}

impl Code {
    /// Pieces whose instructions' sizes add up to at most `limit` each.
    pub(crate) fn cut(&self, limit: usize, size: fn(&Instruction) -> usize) -> Vec<Piece> {
        let mut pieces: Vec<Piece> = Vec::new();
        let (mut end, mut outputs) = (self.instructions.len(), self.outputs.clone());
        while end > 0 {
            let (start, inputs) = self.best_start(end, &outputs, limit, size);
            pieces.push(Piece { instructions: start..end, inputs: inputs.clone(), outputs });
            (end, outputs) = (start, inputs);
        }
        pieces.reverse();
        pieces
    }

    /// Where a piece that stops at `end` should start, and what it then needs from before.
    fn best_start(
        &self,
        end: usize,
        outputs: &[Operand],
        limit: usize,
        size: fn(&Instruction) -> usize,
    ) -> (usize, Vec<Operand>) {
        let is_carried = |word: &&Operand| matches!(word, Operand::Register(_) | Operand::Input(_));
        let mut needed: BTreeSet<Operand> = outputs.iter().filter(is_carried).copied().collect();
        let (mut total, mut best) = (0, (end, Vec::new()));
        for (at, instruction) in self.instructions[..end].iter().enumerate().rev() {
            total += size(instruction);
            if total > limit && best.0 < end {
                break;
            }
            // Registers are numbered in the order in which they are written.
            needed.split_off(&Operand::Register(instruction.result));
            needed.extend(instruction.args.iter().filter(is_carried));
            let is_too_short = total <= limit / 4 || best.0 == end;
            if at == 0 || is_too_short || needed.len() <= best.1.len().max(NARROW_WORDS) {
                best = (at, needed.iter().copied().collect());
            }
        }
        best
    }

    /// The piece as code of its own, with the same parameters.
    pub(crate) fn extract(&self, piece: &Piece) -> Self {
        let instructions = &self.instructions[piece.instructions.clone()];
        let rename = |operand: &Operand| match (piece.inputs.binary_search(operand), *operand) {
            (Ok(index), _) => Operand::Input(index as u32),
            (_, Operand::Register(number)) => Operand::Register(number - instructions[0].result),
            (_, fixed) => fixed,
        };
        let mut code =
            Self { outputs: piece.outputs.iter().map(rename).collect(), ..Self::default() };
        for Instruction { op, args, .. } in instructions {
            code.append(*op, args.iter().map(rename).collect());
        }
        code
    }
}
