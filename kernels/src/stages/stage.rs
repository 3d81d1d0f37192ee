//! One link of a chain: a function from the table, and any constant bytes around its input.

use fastrand::Rng;

use super::Function;

const MAX_AFFIX_BYTES: usize = 256;
const AFFIX_NAMES: [&str; 2] = ["prefix", "suffix"];

/// `function(prefix ‖ message ‖ suffix)`. Unlike a key, these bytes are compiled into a kernel.
#[derive(Clone, PartialEq, Eq)]
pub(crate) struct Stage {
    pub function: Function,
    pub prefix: Vec<u8>,
    pub suffix: Vec<u8>,
}

impl Stage {
    /// Parses `NAME` or `NAME(ARGUMENT=HEX,…)`; `None` if no function has that name. An argument
    /// may be a key, so no error repeats one.
    pub(crate) fn parse(text: &str) -> Option<Result<Self, String>> {
        let (name, arguments) = text.split_once('(').unwrap_or((text, ")"));
        Some(Function::parse(name)?.and_then(|function| {
            let unclosed =
                || format!("the arguments of {} lack their closing bracket", function.name());
            let arguments = arguments.strip_suffix(')').ok_or_else(unclosed)?;
            Self::with_arguments(function, arguments)
        }))
    }

    fn with_arguments(mut function: Function, arguments: &str) -> Result<Self, String> {
        let (name, mut seen) = (function.name(), Vec::new());
        let [mut prefix, mut suffix] = [Vec::new(), Vec::new()];
        for argument in arguments.split_terminator(',') {
            let (what, digits) = argument.trim().split_once('=').unwrap_or_default();
            match (what, &mut function) {
                _ if seen.contains(&what) => {
                    return Err(format!("{name} has more than one {what}"));
                }
                ("key", Function::Blake2b(blake2b)) => blake2b.set_key(digits)?,
                (_, function) if function.exact_input().is_some() => {
                    return Err(format!("{name} is not a hash, and takes no arguments"));
                }
                ("prefix", _) => prefix = parse_affix(what, digits)?,
                ("suffix", _) => suffix = parse_affix(what, digits)?,
                _ => {
                    return Err(format!(
                        "write constant bytes as {name}(prefix=HEX,suffix=HEX); \
                         write a key as blake2b-256(key=HEX)"
                    ));
                }
            }
            seen.push(what);
        }
        Ok(Self { function, prefix, suffix })
    }

    /// The name that [`Self::parse`] takes, with any key hidden.
    pub(crate) fn name(&self) -> String {
        with_affixes(self.function.name(), [&self.prefix, &self.suffix])
    }

    /// A name for each function. Half of the hashes get a prefix, and half a suffix.
    pub(crate) fn random_names(random: &mut Rng) -> Vec<String> {
        let mut names = Function::random_names(random);
        for name in &mut names {
            if matches!(Self::parse(name), Some(Ok(stage)) if stage.function.exact_input().is_none())
            {
                *name = with_affixes(name.clone(), [&random_affix(random), &random_affix(random)]);
            }
        }
        names
    }

    pub(crate) fn digest_bytes(&self) -> usize {
        self.function.digest_bytes()
    }

    pub(crate) fn digest_words(&self) -> usize {
        self.digest_bytes().div_ceil(4)
    }

    /// The bytes of prefix and suffix together.
    pub(crate) fn affix_bytes(&self) -> usize {
        self.prefix.len() + self.suffix.len()
    }
}

/// Mostly short, since each block after the input is one more for a driver to compile.
fn random_affix(random: &mut Rng) -> Vec<u8> {
    let length = match random.u8(..8) {
        0..4 => 0,
        4 | 5 => random.usize(1..8),
        6 => 64,
        _ => random.usize(..150),
    };
    (0..length).map(|_| random.u8(..)).collect()
}

fn parse_affix(what: &str, digits: &str) -> Result<Vec<u8>, String> {
    match hex::decode(digits) {
        Ok(bytes) if bytes.len() <= MAX_AFFIX_BYTES => Ok(bytes),
        Ok(bytes) => {
            Err(format!("a {what} has at most {MAX_AFFIX_BYTES} bytes, not {}", bytes.len()))
        }
        Err(_) => Err(format!("a {what} is an even number of hex digits")),
    }
}

/// Adds the prefix and suffix, unless they are empty, to the arguments of `name`.
fn with_affixes(name: String, affixes: [&[u8]; 2]) -> String {
    let given = AFFIX_NAMES.into_iter().zip(affixes).filter(|(_, bytes)| !bytes.is_empty());
    given.fold(name, |name, (what, bytes)| match name.strip_suffix(')') {
        Some(open) => format!("{open},{what}={})", hex::encode(bytes)),
        None => format!("{name}({what}={})", hex::encode(bytes)),
    })
}
