//! Portable C99, with which a node verifies a header.
//!
//! Unlike a kernel, it is not unrolled whole. Each hash's compression is printed once, however many
//! blocks and stages use it, so that the longest chain still compiles in seconds.

use super::statements::{Dialect, Printer};
use super::{fill, flag, list};
use crate::chain::Chain;
use crate::graph::{Program, Tracer};
use crate::order::Order;
use crate::proof_of_work::{Accept, ByteOrder, ProofOfWork};
use crate::stages::{Blocks, MAX_DIGEST_WORDS, Stage, TWEAK_WORDS};

const FRAME: &str = include_str!("../../frames/pow.c");
const ORDERED_FRAME: &str = include_str!("../../frames/ordered.c");
const FIXED_ENTRY: &str = "\
void hashloom_pow(const uint8_t *header, uint8_t *digest)
{
    run_stages(0, sizeof stages / sizeof stages[0], header, digest);
}";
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
        let mut stages = Stages::new();
        let (entry, names) = match chain.order() {
            None => {
                stages.add(&chain.parts()[0], header_bytes);
                (FIXED_ENTRY.into(), chain.parts()[0].iter().map(Stage::name).collect())
            }
            Some(order) => (
                stages.add_ordered(chain, order),
                vec![chain.to_string().replace('|', "|\n *     ")],
            ),
        };
        let answers = KNOWN_HEADERS.map(|(first, step)| self.known_answer(first, step));
        let holes = [
            ("header_bytes", header_bytes.to_string()),
            ("digest_bytes", chain.digest_bytes().to_string()),
            ("stage_names", names.join("\n *   ")),
            ("rule", self.rule_in_words()),
            ("key", if chain.has_key() { WITH_KEY } else { WITHOUT_KEY }.into()),
            ("tweak_words", TWEAK_WORDS.to_string()),
            ("entry", entry),
            ("most_words", stages.most_words.to_string()),
            ("most_digest_bytes", (4 * MAX_DIGEST_WORDS).to_string()),
            ("stages", stages.rows.join("\n    ")),
            ("known_answers", answers.join("\n    ")),
            ("tables", stages.tables.join("\n\n")),
            (
                "functions",
                stages.printer.table("static const uint32_t table") + "\n\n" + &stages.functions,
            ),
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
    let graph = Tracer::trace(1, |tracer| {
        let mut state = tracer.varying(state_words + block_words + TWEAK_WORDS);
        let row = state.split_off(state_words);
        function.compress(&mut state, &row[..block_words], &row[block_words..]);
        state
    });
    graph.lower(0)
}

/// From the state to the digest.
fn finishing(stage: &Stage) -> Program {
    let graph = Tracer::trace(1, |tracer| {
        let mut state = tracer.varying(stage.function.init().len());
        let mut digest = vec![state[0]; stage.digest_words()];
        stage.function.finish(&mut state, &mut digest);
        digest
    });
    graph.lower(0)
}

/// The stages printed so far. Those with the same arithmetic share a function.
struct Stages {
    printer: Printer,
    functions: String,
    /// Each function's name and body.
    known: Vec<(String, String)>,
    tables: Vec<String>,
    rows: Vec<String>,
    /// The most that any function reads.
    most_words: usize,
}

impl Stages {
    fn new() -> Self {
        let (functions, known, tables, rows) = Default::default();
        let (printer, most_words) = (Printer::new(Dialect::Portable), MAX_DIGEST_WORDS);
        Self { printer, functions, known, tables, rows, most_words }
    }

    fn add(&mut self, stages: &[Stage], mut input_bytes: usize) {
        for stage in stages {
            let blocks = Blocks::new(stage, input_bytes).without_leading_blocks();
            let Blocks { block_words, message_start, .. } = blocks;
            let (state_words, count) = (blocks.state.len(), blocks.words.len() / block_words);
            let read_words = state_words + stage.function.widest_block_bytes() / 4 + TWEAK_WORDS;
            self.most_words = self.most_words.max(read_words);
            let compress = self.function("compress", stage, &compression(stage));
            let finish = self.function("finish", stage, &finishing(stage));
            let table = list(&blocks.table(), 8, "    ", |word| format!("{word:#010x}"));
            let (number, digest_bytes) = (self.rows.len() + 1, stage.digest_bytes());
            self.tables.push(format!("static const uint32_t table_{number}[] = {{\n{table}\n}};"));
            self.rows.push(format!(
                "{{{compress}, {finish}, table_{number}, {state_words}, {block_words}, {count}, \
                 {message_start}, {input_bytes}, {digest_bytes}}},"
            ));
            input_bytes = digest_bytes;
        }
    }

    /// Adds each choice for a header and for a digest, and returns the entry point.
    fn add_ordered(&mut self, chain: &Chain, order: Order) -> String {
        let starts = [crate::order::HEADER_BYTES, chain.digest_bytes()].map(|input_bytes| {
            let mut starts = vec![self.rows.len()];
            for part in chain.parts() {
                self.add(part, input_bytes);
                starts.push(self.rows.len());
            }
            format!("{{{}}}", list(&starts, starts.len(), "", usize::to_string))
        });
        if order == Order::Time {
            let twice: Chain = "sha256+sha256".parse().expect("it is a chain");
            self.add(&twice.parts()[0], order.field().len());
        }
        let holes = [
            ("starts", starts.join(",\n    ")),
            ("field_start", order.field().start.to_string()),
            flag("is_by_time", order == Order::Time),
            flag("is_shuffled", order == Order::Shuffled),
        ];
        fill(ORDERED_FRAME, &holes)
    }

    /// The name of a function from `in[]` to `out[]`.
    fn function(&mut self, purpose: &str, stage: &Stage, program: &Program) -> String {
        let inputs: Vec<String> = (0..self.most_words).map(|i| format!("in[{i}]")).collect();
        let body = self.printer.print(program, &inputs, |i| format!("out[{i}]"));
        if let Some((name, _)) = self.known.iter().find(|(_, known)| *known == body) {
            return name.clone();
        }
        let earlier = self.known.iter().filter(|(name, _)| name.starts_with(purpose)).count();
        let (name, first_user) = (format!("{purpose}_{}", earlier + 1), stage.function.name());
        self.functions += &format!(
            "/* As in {first_user}. */\nstatic void {name}(const uint32_t *in, uint32_t *out)\n{{\n    {body}\n}}\n\n"
        );
        self.known.push((name.clone(), body));
        name
    }
}
