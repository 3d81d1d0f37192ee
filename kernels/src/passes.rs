//! A search as a list of passes: kernels that run in turn, and hand digests on in the card's memory.
//!
//! A short chain is one pass. A long one is cut, so that each kernel has the registers, tables and
//! tuning that suit its stages, and so that a new order of stages needs no new kernel.

use crate::chain::Chain;
use crate::fuse;
use crate::graph::{Graph, Instruction, Op, Tracer};
use crate::proof_of_work::{Layout, ProofOfWork, Rule};
use crate::stages::Stage;
use crate::word::{halves, words_of, xor_bytes};

/// The most operations that are fused in a chain of nothing but straight-line code. Such a chain is
/// fastest whole, but the assembler takes some 4 KiB of memory for each statement.
const MAX_WHOLE_OPERATIONS: usize = 40_000;
/// The same in any other chain: what fits a multiprocessor's instruction cache of 128 KiB.
const MAX_FUSED_OPERATIONS: usize = 6_000;

/// Stages that are fused into one kernel.
#[derive(Clone, PartialEq, Eq)]
pub struct Pass {
    pub(crate) stages: Vec<Stage>,
    pub(crate) input: Input,
    /// How it ranks its digests. Without a rule it writes them for the next pass.
    pub(crate) rule: Option<Rule>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Input {
    Header(Layout),
    /// Of this many bytes.
    Digest(usize),
}

/// Every pass that a proof of work's searches can need.
#[derive(Clone)]
pub struct Passes {
    chain: Chain,
    /// Each is here once, however often it runs.
    all: Vec<Pass>,
    /// For each of the chain's parts, its passes when it comes first and when it comes later.
    parts: Vec<[Vec<usize>; 2]>,
    /// Any part of an ordered chain can come last, so a pass without stages ranks the digests.
    ranking: Option<usize>,
    /// For each part, its time on a GPU as a fraction of all the parts' together.
    weights: Vec<f64>,
}

impl Passes {
    /// Cuts the chain.
    pub fn new(pow: &ProofOfWork) -> Self {
        let (chain, mut all) = (pow.chain(), Vec::new());
        let mut number = |pass: Pass| {
            all.iter().position(|known| *known == pass).unwrap_or_else(|| {
                all.push(pass);
                all.len() - 1
            })
        };
        let (header, digest) = (Input::Header(*pow.layout()), Input::Digest(chain.digest_bytes()));
        let (rule, is_ordered) = (Some(*pow.rule()), chain.is_ordered());
        let mut parts = Vec::new();
        for stages in chain.parts() {
            let mut numbers = |input, rule| cut(stages, input, rule).map(&mut number).collect();
            parts.push(match is_ordered {
                true => [numbers(header, None), numbers(digest, None)],
                false => [numbers(header, rule), Vec::new()],
            });
        }
        let ranking = is_ordered.then(|| number(Pass { stages: Vec::new(), input: digest, rule }));
        let cost = |[_, later]: &[Vec<usize>; 2]| later.iter().map(|&pass| all[pass].cost()).sum();
        let costs: Vec<usize> = parts.iter().map(cost).collect();
        let total = costs.iter().sum::<usize>() as f64;
        let weights =
            costs.iter().map(|&it| if is_ordered { it as f64 / total } else { 1.0 }).collect();
        Self { chain: chain.clone(), all, parts, ranking, weights }
    }

    /// Each pass once.
    pub fn all(&self) -> &[Pass] {
        &self.all
    }

    /// About how long a GPU takes over this header, as a multiple of a [typical](ProofOfWork::typical_header) one.
    pub fn weight(&self, header: &[u8]) -> f64 {
        self.chain.part_numbers(header).into_iter().map(|part| self.weights[part]).sum()
    }

    /// Which of [`Self::all`] search this header, in turn.
    pub fn sequence(&self, header: &[u8]) -> Vec<usize> {
        let parts = self.chain.part_numbers(header).into_iter().enumerate();
        let passes = parts.flat_map(|(place, part)| &self.parts[part][usize::from(place > 0)]);
        passes.copied().chain(self.ranking).collect()
    }
}

/// What decides which neighbours a stage is fused with.
#[derive(Clone, Copy)]
enum Form {
    /// Straight-line code of this many operations, with no tables.
    Plain(usize),
    /// Loops with no tables, which leave shared memory idle.
    Loops,
    /// Straight-line look-ups, which leave the ALU pipe idle.
    LookUps,
    /// It gains nothing from a neighbour, and would lose its own tuning.
    Alone,
}

impl Form {
    fn of(pass: &Pass) -> Self {
        let Some(program) = (pass.registers() <= 80).then(|| pass.trace(4).lower(0)) else {
            return Self::Alone;
        };
        match (program.loops.is_empty(), program.pages().is_empty()) {
            (true, true) => Self::Plain(program.operations()),
            (false, true) => Self::Loops,
            (true, false) => Self::LookUps,
            (false, false) => Self::Alone,
        }
    }
}

fn cut(stages: &[Stage], mut input: Input, rule: Option<Rule>) -> impl Iterator<Item = Pass> {
    let mut alone = Vec::new();
    for (number, stage) in (1..).zip(stages) {
        let pass = Pass {
            stages: vec![stage.clone()],
            input,
            rule: rule.filter(|_| number == stages.len()),
        };
        alone.push((if stages.len() > 1 { Form::of(&pass) } else { Form::Alone }, pass));
        input = Input::Digest(stage.digest_bytes());
    }
    let is_plain = alone.iter().all(|(form, _)| matches!(form, Form::Plain(_)));
    let most = if is_plain { MAX_WHOLE_OPERATIONS } else { MAX_FUSED_OPERATIONS };
    // Each pass is offered to the one before it.
    alone.dedup_by(|(form, pass), (open_form, open)| {
        *open_form = match (*open_form, *form) {
            (Form::Plain(a), Form::Plain(b)) if a + b <= most => Form::Plain(a + b),
            (Form::Loops, Form::LookUps) => Form::Alone,
            _ => return false,
        };
        open.stages.append(&mut pass.stages);
        open.rule = pass.rule;
        true
    });
    alone.into_iter().map(|(_, pass)| pass)
}

impl Pass {
    /// Its stages, for people to read.
    pub fn name(&self) -> String {
        let names: Vec<String> = self.stages.iter().map(|stage| stage.function.name()).collect();
        if names.is_empty() { "rank".into() } else { names.join("+") }
    }

    /// The registers that its threads need.
    pub(crate) fn registers(&self) -> u32 {
        self.stages.iter().map(|stage| stage.function.registers()).fold(64, u32::max)
    }

    /// The words of each digest that it reads, and of each that it writes.
    pub(crate) fn digest_words(&self) -> [usize; 2] {
        let read = if let Input::Digest(bytes) = self.input { bytes.div_ceil(4) } else { 0 };
        [read, self.stages.last().filter(|_| self.rule.is_none()).map_or(0, Stage::digest_words)]
    }

    /// In operations. Shared memory gives out words half as fast as the ALU pipe works.
    fn cost(&self) -> usize {
        let cost = |(instruction, times): (&Instruction, u32)| match instruction.op {
            Op::LookUp(page, _) => 2 * page.table.entry_words * times as usize,
            _ => times as usize,
        };
        self.trace(4).lower(0).executed().map(cost).sum()
    }

    /// The fixed inputs of [`Self::trace`], for a launch from `first_index` on.
    pub(crate) fn fixed_inputs(&self, header: &[u8], first_index: u64) -> Vec<u32> {
        let mut inputs = Vec::new();
        if let Input::Header(layout) = self.input {
            inputs.extend(halves(first_index * u64::from(layout.nonce_step)));
            inputs.extend(words_of(&layout.without_nonce(header)));
        }
        inputs.extend(fuse::key_words(&self.stages));
        inputs
    }

    /// From a nonce's offset in the launch, or a digest, to a digest or a rank.
    pub(crate) fn trace(&self, rotated_pages: usize) -> Graph {
        Tracer::trace(rotated_pages, |tracer| {
            let next_input = || tracer.next_fixed();
            let message = match self.input {
                Input::Digest(bytes) => (tracer.varying(bytes.div_ceil(4)), bytes),
                Input::Header(layout) => {
                    let first_nonce = [next_input(), next_input()];
                    let mut header: Vec<_> =
                        (0..layout.header_bytes.div_ceil(4)).map(|_| next_input()).collect();
                    // Saying which words are nothing but nonce saves an xor with a parameter of zero.
                    let field = layout.nonce_offset..layout.nonce_offset + layout.nonce_bytes;
                    header[field.start.div_ceil(4)..field.end / 4].fill(tracer.constant(0));
                    let nonce = layout.nonce_field(first_nonce, tracer.varying(1)[0]);
                    xor_bytes(&mut header, layout.nonce_offset, &nonce, layout.nonce_bytes);
                    (header, layout.header_bytes)
                }
            };
            let wanted = self.rule.map_or(self.digest_words()[1], |rule| rule.words_needed());
            let digest = fuse::digest(&self.stages, message.0[0], message, wanted, next_input);
            match self.rule {
                Some(rule) => vec![rule.rank_of_words(&digest)],
                None => digest,
            }
        })
    }
}
