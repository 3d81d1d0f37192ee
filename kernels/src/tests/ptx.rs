//! Runs printed PTX, frame and all, so that a wrong operand shows without a GPU. It is written from
//! NVIDIA's manual, shares nothing with the graph, and knows only the instructions that we print.

use std::collections::HashMap;

/// Global memory and parameters, as 32-bit words by byte address. Reading elsewhere panics.
#[derive(Default)]
pub(super) struct Memory {
    words: HashMap<u64, u32>,
    buffers: u64,
}

impl Memory {
    /// Returns the address of a copy of `words`.
    pub(super) fn allocate(&mut self, words: &[u32]) -> u64 {
        self.buffers += 1;
        let address = self.buffers << 32;
        self.words.extend((address..).step_by(4).zip(words.iter().copied()));
        address
    }

    pub(super) fn read(&self, address: u64, words: usize) -> Vec<u32> {
        (address..).step_by(4).take(words).map(|address| self.words[&address]).collect()
    }

    fn word(&mut self, address: u64) -> &mut u32 {
        self.words.get_mut(&address).expect("the address is inside a buffer")
    }
}

struct Statement {
    /// The predicate register after `@`.
    guard: Option<String>,
    name: String,
    /// With the braces of a pair taken away, so that its halves are two operands.
    operands: Vec<String>,
    starts_with_pair: bool,
}

pub(super) struct Kernel {
    parameters: Vec<String>,
    statements: Vec<Statement>,
    labels: HashMap<String, usize>,
    /// Tables of constants, local arrays and the parameters of calls, with their first contents.
    variables: Vec<(String, Vec<u32>)>,
    /// What it may call, by name.
    functions: HashMap<String, Kernel>,
}

/// The name and the words of a variable that `text` declares.
fn variable(text: &str) -> Option<(String, Vec<u32>)> {
    let (kind, rest) = text.split_once(" .b64 ").or(text.split_once("32 "))?;
    let (name, size) = rest.split_once('[').unwrap_or((rest, ""));
    let words = match kind {
        ".param" => vec![0xdead; 2],
        ".local .align 16 .b" => vec![0xdead; size.trim_end_matches(']').parse().unwrap()],
        ".visible .const .u" => {
            let numbers = size.split([' ', ',']).filter_map(|word| word.strip_prefix("0x"));
            numbers.map(|digits| u32::from_str_radix(digits, 16).unwrap()).collect()
        }
        _ => return None,
    };
    Some((name.into(), words))
}

impl Kernel {
    /// The first module has the entry point, and each other one a function that it declares.
    pub(super) fn link(mut modules: impl Iterator<Item = String>) -> Self {
        let entry = modules.next().unwrap();
        let function = |ptx: String| {
            let (name, _) = ptx.split_once(".visible .func ").unwrap().1.split_once('(').unwrap();
            assert!(entry.contains(&format!(".extern .func {name}(")));
            (name.to_owned(), Self::parse(&ptx))
        };
        Self { functions: modules.map(function).collect(), ..Self::parse(&entry) }
    }

    pub(super) fn parse(ptx: &str) -> Self {
        let lines: Vec<&str> = ptx.lines().map(|line| line.split("//").next().unwrap()).collect();
        let body_at = lines.iter().position(|&line| line == "{").unwrap();
        let parameter = |line: &&str| {
            let declared = line.trim().strip_prefix(".param")?.split(' ').next_back()?;
            Some(declared.split([',', '[']).next()?.to_owned())
        };
        let parameters = lines[..body_at].iter().filter_map(parameter).collect();
        let (mut statements, mut labels) = (Vec::new(), HashMap::new());
        let tables = lines[..body_at].iter().filter(|line| line.starts_with(".visible .const"));
        let mut variables: Vec<_> = tables.filter_map(|line| variable(line)).collect();
        for text in lines[body_at..].iter().flat_map(|line| line.split(';')) {
            let text = text.trim_start_matches([' ', '{']).trim_end();
            if text.starts_with('.') {
                variables.extend(variable(text));
            } else if let Some(label) = text.strip_suffix(':') {
                labels.insert(label.to_owned(), statements.len());
            } else if text.starts_with(|first: char| first == '@' || first.is_ascii_lowercase()) {
                let mut words = text.split([' ', ',']).filter(|word| !word.is_empty()).peekable();
                let guard =
                    words.next_if(|word| word.starts_with('@')).map(|word| word[1..].into());
                let name = words.next().unwrap().to_owned();
                let starts_with_pair = words.peek().is_some_and(|word| word.starts_with('{'));
                let operands =
                    words.map(|word| word.trim_matches(['{', '}', '(', ')']).into()).collect();
                statements.push(Statement { guard, name, operands, starts_with_pair });
            }
        }
        Self { parameters, statements, labels, variables, functions: HashMap::new() }
    }

    /// Runs one thread, with each parameter given as words.
    pub(super) fn run(&self, memory: &mut Memory, arguments: &[&[u32]], place: ThreadPlace) {
        assert_eq!(arguments.len(), self.parameters.len());
        let mut thread = Thread { names: HashMap::new(), borrow: 0 };
        for (name, words) in self.parameters.iter().zip(arguments) {
            thread.names.insert(name, memory.allocate(words));
        }
        for (name, words) in &self.variables {
            thread.names.insert(name, memory.allocate(words));
        }
        let ThreadPlace { block, block_threads, id } = place;
        let special = [("%ctaid.x", block), ("%ntid.x", block_threads), ("%tid.x", id)];
        thread.names.extend(special.map(|(name, value)| (name, u64::from(value))));
        let mut next = 0;
        loop {
            let statement = &self.statements[next];
            next += 1;
            match statement.name.as_str() {
                _ if statement.guard.as_ref().is_some_and(|guard| thread.value(guard) == 0) => {}
                "ret" => return,
                "bar.sync" => {}
                "call" => {
                    let read = |name: &String| memory.read(thread.value(name), 2);
                    let given: Vec<Vec<u32>> = statement.operands[1..].iter().map(read).collect();
                    let given: Vec<&[u32]> = given.iter().map(Vec::as_slice).collect();
                    self.functions[&statement.operands[0]].run(memory, &given, place);
                }
                "bra" => next = self.labels[&statement.operands[0]],
                _ => thread.execute(statement, memory),
            }
        }
    }
}

#[derive(Clone, Copy)]
pub(super) struct ThreadPlace {
    pub block: u32,
    pub block_threads: u32,
    pub id: u32,
}

struct Thread<'a> {
    /// Registers that have been written, and the addresses of parameters.
    names: HashMap<&'a str, u64>,
    borrow: u64,
}

impl<'a> Thread<'a> {
    /// A register, a number, or an address such as `[%row+4*3]`.
    fn value(&self, operand: &str) -> u64 {
        let factor = |text: &str| match text.strip_prefix("0x").or(text.strip_prefix("0f")) {
            Some(digits) => u64::from_str_radix(digits, 16).unwrap(),
            None => text.parse().unwrap_or_else(|_| self.names[text]),
        };
        let terms = operand.trim_matches(['[', ']']).split('+');
        terms.map(|term| term.split('*').map(factor).product::<u64>()).sum()
    }

    fn execute(&mut self, statement: &'a Statement, memory: &mut Memory) {
        let Statement { name, operands, starts_with_pair, .. } = statement;
        let (name, results) = (name.as_str(), 1 + usize::from(*starts_with_pair));
        let inputs: Vec<u64> = operands[results..].iter().map(|text| self.value(text)).collect();
        let [a, b, c, d] = std::array::from_fn(|i| inputs.get(i).copied().unwrap_or(0));
        let is_wide = name.ends_with("64") || name.contains("wide") || name == "cvt.u64.u32";
        let field = |word: u64, bits: u64, number: u64| word >> (bits * number) & ((1 << bits) - 1);
        let result = match name {
            "st.global.u32" | "st.local.u32" => {
                return *memory.word(self.value(&operands[0])) = a as u32;
            }
            "st.param.b64" => {
                *memory.word(self.value(&operands[0])) = a as u32;
                return *memory.word(self.value(&operands[0]) + 4) = (a >> 32) as u32;
            }
            "red.global.max.u32" => {
                let word = memory.word(self.value(&operands[0]));
                return *word = (*word).max(a as u32);
            }
            "atom.global.add.u32" => {
                *memory.word(a) += b as u32;
                u64::from(*memory.word(a)) - b
            }
            _ if name.starts_with("ld.") => {
                let words = memory.read(a, if is_wide || results == 2 { 2 } else { 1 });
                words.iter().rev().fold(0, |high, &low| high << 32 | u64::from(low))
            }
            "mov.b64" => a | b << 32,
            "mov.b32" | "mov.u32" | "mov.u64" | "cvt.u64.u32" | "cvta.to.global.u64" => a,
            "setp.ne.u32" => (a != b).into(),
            "setp.lt.u32" => (a < b).into(),
            "setp.gt.u32" | "setp.gt.u64" => (a > b).into(),
            "setp.ge.u32" | "setp.ge.or.u32" => u64::from(a >= b) | c,
            "add.u32" | "add.u64" => a.wrapping_add(b),
            "sub.u32" => a.wrapping_sub(b),
            "sub.cc.u32" | "subc.cc.u32" | "subc.u32" => {
                let borrow = if name.starts_with("subc") { self.borrow } else { 0 };
                let difference = a.wrapping_sub(b + borrow);
                self.borrow = difference >> 63;
                difference
            }
            "mul.wide.u32" | "mad.wide.u32" | "mad.lo.u32" => (a * b).wrapping_add(c),
            "mad.wide.s32" => c.wrapping_add_signed(i64::from(a as i32) * i64::from(b as i32)),
            "not.b32" => !a,
            "xor.b32" => a ^ b,
            "lop3.b32" => {
                let row = |bit| field(a, 1, bit) << 2 | field(b, 1, bit) << 1 | field(c, 1, bit);
                (0..32).map(|bit| field(d, 1, row(bit)) << bit).sum()
            }
            "shl.b32" | "shl.b64" => a << b,
            "shr.u32" => a >> b,
            "shf.l.wrap.b32" => (b << 32 | a) << (c % 32) >> 32,
            "prmt.b32" => (0..4).map(|i| field(b << 32 | a, 8, field(c, 4, i)) << (8 * i)).sum(),
            "dp2a.lo.u32.u32" => c + (0..2).map(|i| field(a, 16, i) * field(b, 8, i)).sum::<u64>(),
            "dp4a.u32.u32" => c + (0..4).map(|i| field(a, 8, i) * field(b, 8, i)).sum::<u64>(),
            "mul.rz.f32" => {
                let exact = [a, b].map(|bits| f64::from(f32::from_bits(bits as u32)));
                let (exact, nearest) = (exact[0] * exact[1], (exact[0] * exact[1]) as f32);
                u64::from(nearest.to_bits()) - u64::from(f64::from(nearest).abs() > exact.abs())
            }
            _ => panic!("unknown instruction {name}"),
        };
        if results == 2 {
            self.names.insert(&operands[1], result >> 32);
        }
        let bits = if is_wide && results == 1 { result } else { result & 0xffff_ffff };
        self.names.insert(&operands[0], bits);
    }
}
