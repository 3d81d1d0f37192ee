//! Portable C99, with which a node verifies a header.
//!
//! Unlike a kernel, it is not unrolled whole. Each hash's compression is printed once, however many
//! blocks and stages use it, so that the longest chain still compiles in seconds.

mod function;

use super::fill;
use crate::graph::{Program, Tracer};
use crate::proof_of_work::{Accept, ByteOrder, ProofOfWork};
use crate::stages::{Blocks, MAX_DIGEST_WORDS, Stage, TWEAK_WORDS};

const FRAME: &str = include_str!("../../../frames/pow.c");
/// The first byte of each known answer's header, and the step from one byte to the next.
const KNOWN_HEADERS: [(u8, u8); 4] = [(0, 0), (0xff, 0), (0, 1), (0x80, 151)];

const WITHOUT_KEY: &str = "No stage has a key, so this file holds no secret.";
const WITH_KEY: &str = "\
A stage has a key. This file holds the state that the key leads to, and not the key itself, but
 * that is enough to compute the keyed hash. Keep the file as secret as the key.";

impl ProofOfWork {
    /// One C99 file that computes [`Self::digest`], as described at the top of `frames/pow.c`.
    pub fn portable_c(&self) -> String {
        let (chain, header_bytes) = (self.chain(), self.layout().header_bytes);
        let (mut functions, mut tables, mut rows) = (Functions::default(), Vec::new(), Vec::new());
        let (mut input_bytes, mut most_words) = (header_bytes, MAX_DIGEST_WORDS);
        for (number, stage) in (1..).zip(chain.stages()) {
            let blocks = Blocks::new(stage, input_bytes).without_leading_blocks();
            let Blocks { block_words, message_start, .. } = blocks;
            let (state_words, count) = (blocks.state.len(), blocks.words.len() / block_words);
            let compress = functions.name("compress", stage, &compression(stage));
            let finish = functions.name("finish", stage, &finishing(stage));
            let table = list(&blocks.table(), 8, "    ", |word| format!("{word:#010x}"));
            tables.push(format!("static const uint32_t table_{number}[] = {{\n{table}\n}};"));
            let digest_bytes = stage.digest_bytes();
            rows.push(format!(
                "{{{compress}, {finish}, table_{number}, {state_words}, {block_words}, {count}, \
                 {message_start}, {input_bytes}, {digest_bytes}}},"
            ));
            let read_words = state_words + stage.function.widest_block_bytes() / 4 + TWEAK_WORDS;
            most_words = most_words.max(read_words);
            input_bytes = digest_bytes;
        }
        let names: Vec<String> = chain.stages().iter().map(Stage::name).collect();
        let answers = KNOWN_HEADERS.map(|(first, step)| self.known_answer(first, step));
        let holes = [
            ("header_bytes", header_bytes.to_string()),
            ("digest_bytes", chain.digest_bytes().to_string()),
            ("stage_names", names.join("\n *   ")),
            ("rule", self.rule_in_words()),
            ("key", if chain.has_key() { WITH_KEY } else { WITHOUT_KEY }.into()),
            ("tweak_words", TWEAK_WORDS.to_string()),
            ("most_words", most_words.to_string()),
            ("most_digest_bytes", (4 * MAX_DIGEST_WORDS).to_string()),
            ("stages", rows.join("\n    ")),
            ("known_answers", answers.join("\n    ")),
            ("tables", tables.join("\n\n")),
            ("functions", functions.text),
        ];
        fill(FRAME, &holes)
    }

    /// It comes from the host, which shares no code with the printed text.
    fn known_answer(&self, first: u8, step: u8) -> String {
        let bytes = std::iter::successors(Some(first), |byte| Some(byte.wrapping_add(step)));
        let header: Vec<u8> = bytes.take(self.layout().header_bytes).collect();
        let digest = list(&self.digest(&header), 16, "        ", |byte| format!("{byte:#04x}"));
        format!("{{{first}, {step}, {{\n{digest}\n    }}}},")
    }

    fn rule_in_words(&self) -> String {
        let (rule, layout) = (self.rule(), self.layout());
        let endian = |order| if order == ByteOrder::Little { "little" } else { "big" };
        let mut text = format!(
            "A header wins if the first {} bytes of its digest, read as a {}-endian number, are at \
             {} the\n * target. Its nonce is the {} {}-endian bytes at offset {}",
            rule.compare_bytes,
            endian(rule.compare_order),
            if rule.accept == Accept::AtMost { "most" } else { "least" },
            layout.nonce_bytes,
            endian(layout.nonce_order),
            layout.nonce_offset,
        );
        if layout.nonce_step > 1 {
            text += &format!(", a multiple of {}", layout.nonce_step);
        }
        text + ".\n * To judge that is left to the caller."
    }
}

/// From the state, a block and its tweak to the next state.
fn compression(stage: &Stage) -> Program {
    let function = &stage.function;
    let (state_words, block_words) = (function.init().len(), function.widest_block_bytes() / 4);
    let graph = Tracer::trace(|tracer| {
        let mut state = tracer.varying(state_words + block_words + TWEAK_WORDS);
        let row = state.split_off(state_words);
        function.compress(&mut state, &row[..block_words], &row[block_words..]);
        state
    });
    graph.lower(0)
}

/// From the state to the digest.
fn finishing(stage: &Stage) -> Program {
    let graph = Tracer::trace(|tracer| {
        let mut state = tracer.varying(stage.function.init().len());
        let mut digest = vec![state[0]; stage.digest_words()];
        stage.function.finish(&mut state, &mut digest);
        digest
    });
    graph.lower(0)
}

/// The functions printed so far. Stages with the same arithmetic share one.
#[derive(Default)]
struct Functions {
    text: String,
    /// Each one's name and body.
    known: Vec<(String, String)>,
}

impl Functions {
    fn name(&mut self, purpose: &str, stage: &Stage, program: &Program) -> String {
        let body = function::body(program);
        if let Some((name, _)) = self.known.iter().find(|(_, known)| *known == body) {
            return name.clone();
        }
        let earlier = self.known.iter().filter(|(name, _)| name.starts_with(purpose)).count();
        let name = format!("{purpose}_{}", earlier + 1);
        let first_user = stage.function.name();
        self.text += &format!(
            "/* As in {first_user}. */\nstatic void {name}(const uint32_t *in, uint32_t *out)\n{{\n{body}}}\n\n"
        );
        self.known.push((name.clone(), body));
        name
    }
}

/// The lines of an initialiser.
fn list<T>(items: &[T], per_line: usize, indent: &str, print: impl Fn(&T) -> String) -> String {
    let line = |items: &[T]| items.iter().map(&print).collect::<Vec<_>>().join(", ");
    let lines = items.chunks(per_line).map(|items| format!("{indent}{},", line(items)));
    lines.collect::<Vec<_>>().join("\n")
}
