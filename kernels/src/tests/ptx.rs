//! Runs printed PTX, frame and all, so that a wrong operand shows without a GPU. It is written from
//! NVIDIA's manual, shares nothing with the graph, and knows only the instructions that we print.

use std::collections::HashMap;

/// Buffers of 32-bit words. The first is shared memory. Reading outside one panics, and so does
/// reading what nothing has written.
pub(super) struct Memory(Vec<Vec<Option<u32>>>);

impl Memory {
    pub(super) fn new() -> Self {
        Self(vec![Vec::new()])
    }

    /// Returns the address of a copy of `words`.
    pub(super) fn allocate(&mut self, words: &[u32]) -> u64 {
        self.0.push(words.iter().copied().map(Some).collect());
        (self.0.len() as u64 - 1) << 32
    }

    pub(super) fn read(&self, address: u64, words: usize) -> Vec<u32> {
        (address..).step_by(4).take(words).map(|address| self.word(address)).collect()
    }

    fn word(&self, address: u64) -> u32 {
        self.0[(address >> 32) as usize][address as u32 as usize / 4].expect("it was written")
    }

    fn write(&mut self, address: u64, word: u64) {
        self.0[(address >> 32) as usize][address as u32 as usize / 4] = Some(word as u32);
    }
}

/// A register, a number, or an address such as `[%row+4*3]`: the number of a name, and an offset.
type Operand = (Option<usize>, u64);

/// The number of the name `%clock`. Its time passes only at branches.
const CLOCK: usize = 0;

struct Statement {
    /// The predicate after `@`.
    guard: Option<Operand>,
    name: String,
    /// With the braces of a vector taken away, so that each word is an operand.
    operands: Vec<Operand>,
    /// How many of those are results.
    results: usize,
}

#[derive(Default)]
pub(super) struct Kernel {
    /// The number of each register, parameter, variable and label.
    names: HashMap<String, usize>,
    parameters: Vec<usize>,
    /// The names whose values are known from the text: labels, the start of shared memory, and the clock.
    places: Vec<(usize, u64)>,
    /// The table in global memory, if there is one.
    rows: Vec<u32>,
    statements: Vec<Statement>,
}

/// The threads of a launch.
#[derive(Clone, Copy)]
pub(super) struct Grid {
    pub blocks: u32,
    pub block_threads: u32,
    pub shared_bytes: u32,
}

fn number(text: &str) -> Option<u64> {
    match text.strip_prefix("0x").or(text.strip_prefix("0f")) {
        Some(digits) => u64::from_str_radix(digits, 16).ok(),
        None => text.parse().ok(),
    }
}

impl Kernel {
    fn name(&mut self, text: &str) -> usize {
        let next = self.names.len();
        *self.names.entry(text.into()).or_insert(next)
    }

    fn operand(&mut self, text: &str) -> Operand {
        let mut operand = (None, 0);
        for term in text.trim_matches(['{', '}', '[', ']']).split('+') {
            match term.split('*').map(number).product::<Option<u64>>() {
                Some(value) => operand.1 += value,
                None => operand.0 = Some(self.name(term)),
            }
        }
        operand
    }

    pub(super) fn parse(ptx: &str) -> Self {
        let lines: Vec<&str> = ptx.lines().map(|line| line.split("//").next().unwrap()).collect();
        let (head, body) = lines.split_at(lines.iter().position(|&line| line == "{").unwrap());
        let mut kernel = Self::default();
        assert_eq!(kernel.name("%clock"), CLOCK);
        for line in head {
            if let Some(declared) = line.trim().strip_prefix(".param") {
                let name = kernel
                    .name(declared.rsplit(' ').next().unwrap().split([',', '[']).next().unwrap());
                kernel.parameters.push(name);
            } else if line.trim().starts_with("0x") {
                kernel.rows.extend(line.split([' ', ',']).filter_map(number).map(|it| it as u32));
            }
        }
        kernel.places = vec![(kernel.name("tables"), 0), (CLOCK, 0xffff_f000)];
        for text in body.iter().flat_map(|line| line.split(';')) {
            let text = text.trim_start_matches([' ', '{']).trim_end();
            if let Some(label) = text.strip_suffix(':') {
                let place = (kernel.name(label), kernel.statements.len() as u64);
                kernel.places.push(place);
            } else if text.starts_with(|first: char| first == '@' || first.is_ascii_lowercase()) {
                let mut words = text.split([' ', ',']).filter(|word| !word.is_empty()).peekable();
                let guard = words.next_if(|word| word.starts_with('@'));
                let guard = guard.map(|word| kernel.operand(&word[1..]));
                let name = words.next().unwrap().to_owned();
                let words: Vec<&str> = words.collect();
                let results = match words.first() {
                    _ if ["st.", "red.", "bra", "bar.sync"]
                        .iter()
                        .any(|it| name.starts_with(it)) =>
                    {
                        0
                    }
                    Some(word) if word.starts_with('{') => {
                        1 + words.iter().position(|word| word.ends_with('}')).unwrap()
                    }
                    first => first.is_some().into(),
                };
                let operands = words.iter().map(|word| kernel.operand(word)).collect();
                kernel.statements.push(Statement { guard, name, operands, results });
            }
        }
        kernel
    }

    /// Runs each block, with each parameter given as words. Its threads take turns, from one barrier
    /// to the next.
    pub(super) fn run(&self, memory: &mut Memory, arguments: &[&[u32]], grid: Grid) {
        assert_eq!(arguments.len(), self.parameters.len());
        let mut values = vec![None; self.names.len()];
        let addresses = arguments.iter().map(|words| memory.allocate(words));
        for (name, value) in
            self.parameters.iter().copied().zip(addresses).chain(self.places.clone())
        {
            values[name] = Some(value);
        }
        let rows = memory.allocate(&self.rows);
        for block in 0..grid.blocks {
            memory.0[0] = vec![None; grid.shared_bytes as usize / 4];
            let thread = |id: u32| {
                let mut values = values.clone();
                let special =
                    [("%ctaid.x", block), ("%ntid.x", grid.block_threads), ("%tid.x", id)];
                for (name, value) in
                    special.map(|(name, it)| (name, it.into())).into_iter().chain([("rows", rows)])
                {
                    if let Some(&name) = self.names.get(name) {
                        values[name] = Some(value);
                    }
                }
                Thread { values, borrow: 0, next: 0 }
            };
            let mut threads: Vec<Thread> = (0..grid.block_threads).map(thread).collect();
            while !threads.is_empty() {
                threads.retain_mut(|thread| thread.reaches_barrier(&self.statements, memory));
            }
        }
    }
}

struct Thread {
    /// For each name. A register has none until it is written.
    values: Vec<Option<u64>>,
    borrow: u64,
    next: usize,
}

impl Thread {
    fn value(&self, (name, offset): Operand) -> u64 {
        name.map_or(0, |name| self.values[name].expect("it was written")) + offset
    }

    /// Runs until then, or until the thread ends.
    fn reaches_barrier(&mut self, statements: &[Statement], memory: &mut Memory) -> bool {
        loop {
            let statement = &statements[self.next];
            self.next += 1;
            match statement.name.as_str() {
                _ if statement.guard.is_some_and(|guard| self.value(guard) == 0) => {}
                "ret" => return false,
                // In one launch, nothing changes a vote between the threads.
                "bar.sync" | "bar.red.or.pred" => return true,
                "bra" => {
                    self.values[CLOCK] = self.values[CLOCK].map(|cycles| cycles + 1000);
                    self.next = self.value(statement.operands[0]) as usize;
                }
                _ => self.execute(statement, memory),
            }
        }
    }

    fn execute(&mut self, statement: &Statement, memory: &mut Memory) {
        let (name, (results, inputs)) =
            (statement.name.as_str(), statement.operands.split_at(statement.results));
        let [a, b, c, d] =
            std::array::from_fn(|i| inputs.get(i).map_or(0, |&input| self.value(input)));
        let is_wide =
            name.ends_with("64") || name.get(3..8) == Some(".wide") || name == "cvt.u64.u32";
        let field = |word: u64, bits: u64, number: u64| word >> (bits * number) & ((1 << bits) - 1);
        let result = match name {
            _ if name.starts_with("st.") => {
                assert_eq!(a % (4 * (inputs.len() as u64 - 1)), 0, "a vector is aligned");
                let places = (a..).step_by(4).zip(&inputs[1..]);
                return places.for_each(|(address, &word)| memory.write(address, self.value(word)));
            }
            _ if name.starts_with("ld.") && !is_wide => {
                assert_eq!(a % (4 * results.len() as u64), 0, "a vector is aligned");
                for (address, (name, _)) in (a..).step_by(4).zip(results) {
                    self.values[name.unwrap()] = Some(memory.word(address).into());
                }
                return;
            }
            _ if name.starts_with("ld.") => {
                u64::from(memory.word(a + 4)) << 32 | u64::from(memory.word(a))
            }
            "red.global.max.u32" => return memory.write(a, b.max(memory.word(a).into())),
            "atom.global.add.u32" => {
                let before = memory.word(a).into();
                memory.write(a, before + b);
                before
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
            "mul.wide.u32" | "mul.lo.u32" | "mad.wide.u32" | "mad.lo.u32" => {
                (a * b).wrapping_add(c)
            }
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
            "prmt.b32" => {
                let byte = |digit: u64| field(b << 32 | a, 8, digit % 8);
                let picked =
                    |digit: u64| if digit < 8 { byte(digit) } else { byte(digit) / 128 * 255 };
                (0..4).map(|i| picked(field(c, 4, i)) << (8 * i)).sum()
            }
            "and.b32" => a & b,
            "min.u32" => a.min(b),
            "dp4a.u32.s32" => {
                let product = |i| field(a, 8, i) as i64 * i64::from(field(b, 8, i) as i8);
                c.wrapping_add_signed((0..4).map(product).sum())
            }
            "dp2a.lo.u32.u32" => c + (0..2).map(|i| field(a, 16, i) * field(b, 8, i)).sum::<u64>(),
            "dp4a.u32.u32" => c + (0..4).map(|i| field(a, 8, i) * field(b, 8, i)).sum::<u64>(),
            "mul.rz.f32" => {
                let exact = [a, b].map(|bits| f64::from(f32::from_bits(bits as u32)));
                let (exact, nearest) = (exact[0] * exact[1], (exact[0] * exact[1]) as f32);
                u64::from(nearest.to_bits()) - u64::from(f64::from(nearest).abs() > exact.abs())
            }
            _ => panic!("unknown instruction {name}"),
        };
        let bits = if is_wide && results.len() == 1 { u64::MAX } else { 0xffff_ffff };
        for (&(name, _), part) in results.iter().zip([result & bits, result >> 32]) {
            self.values[name.unwrap()] = Some(part);
        }
    }
}
