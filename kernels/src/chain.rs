//! Stages joined by `+`, each fed the whole output of the one before; or sixteen such parts, in an
//! order that the header decides.

use std::fmt;
use std::str::FromStr;

use crate::host;
use crate::order::{CHOICES, HEADER_BYTES, Order};
use crate::stages::{Function, Stage};

const MAX_STAGES: usize = 64;

/// Up to 64 stages whose lengths fit together. It prints with its keys hidden.
#[derive(Clone, PartialEq, Eq)]
pub struct Chain {
    /// One, unless there is an order.
    parts: Vec<Vec<Stage>>,
    order: Option<Order>,
}

/// Why a chain's name, or a message for it, was refused.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum ChainError {
    /// No stage has this name.
    #[error("unknown stage {0:?}; the stages are {names}, joined by +", names = Chain::stage_names())]
    UnknownStage(String),
    /// The stage exists, but not with these arguments.
    #[error("{0}")]
    Arguments(String),
    /// The chain has this many stages.
    #[error("a chain has at most {MAX_STAGES} stages, not {0}")]
    TooLong(usize),
    /// The choices of an ordered chain do not fit together.
    #[error(
        "an ordered chain is a whole chain, as in by-previous[A|B|…], with {CHOICES} choices that \
         take any length and whose digests are equally long"
    )]
    Choices,
    /// An ordered chain was fed this many bytes.
    #[error("this chain takes its order from a header of {HEADER_BYTES} bytes, but would get {0}")]
    NoHeader(u64),
    /// A stage was fed a length that it does not take.
    #[error(
        "{stage} takes exactly {wanted} bytes but would get {given}; \
         put a {bits}-bit stage such as blake2b-{bits} before it",
        bits = wanted * 8
    )]
    InputLength {
        /// The stage's name.
        stage: String,
        /// The bytes that it takes.
        wanted: usize,
        /// The bytes that it was given.
        given: u64,
    },
}

impl Chain {
    /// The length of every digest.
    pub fn digest_bytes(&self) -> usize {
        digest_bytes(&self.parts[0])
    }

    /// Whether its message is a header, which decides the order of its stages.
    pub fn is_ordered(&self) -> bool {
        self.order.is_some()
    }

    /// About how many microseconds the host takes over a short message; if it is ordered, on average.
    pub fn host_cost(&self) -> usize {
        self.all_stages().map(|stage| stage.function.host_cost()).sum()
    }

    /// Whether any stage has a key.
    pub fn has_key(&self) -> bool {
        self.all_stages().any(|stage| !stage.function.key_block().is_empty())
    }

    /// Whether the chain takes a message of `length` bytes.
    pub fn check_input(&self, length: u64) -> Result<(), ChainError> {
        if self.is_ordered() && length != HEADER_BYTES as u64 {
            return Err(ChainError::NoHeader(length));
        }
        check_input(&self.parts[0][0], length)
    }

    /// The longest message that a kernel hashes. The host takes any length.
    pub fn longest_device_input(&self) -> usize {
        let first = &self.parts[0][0];
        first.function.longest_device_input() - first.affix_bytes()
    }

    /// How the stages are spelled, for people to read.
    pub fn stage_names() -> String {
        Function::NAMES.join(", ")
    }

    /// A name for each kind of stage, with random sizes and arguments, for self-tests.
    pub fn random_stage_names(random: &mut fastrand::Rng) -> Vec<String> {
        Stage::random_names(random)
    }

    /// Hashes one message on the host.
    pub fn digest(&self, message: &[u8]) -> Result<Vec<u8>, ChainError> {
        self.check_input(message.len() as u64)?;
        Ok(host::digest(self.stages_for(message), message))
    }

    pub(crate) fn order(&self) -> Option<Order> {
        self.order
    }

    pub(crate) fn parts(&self) -> &[Vec<Stage>] {
        &self.parts
    }

    pub(crate) fn all_stages(&self) -> impl Iterator<Item = &Stage> {
        self.parts.iter().flatten()
    }

    /// The stages of a chain that has no order.
    pub(crate) fn fixed_stages(&self) -> &[Stage] {
        assert!(!self.is_ordered());
        &self.parts[0]
    }

    /// The parts that hash a message which the chain takes, in turn.
    pub(crate) fn part_numbers(&self, message: &[u8]) -> Vec<usize> {
        self.order.map_or(vec![0], |order| order.choices(message))
    }

    /// The stages that hash a message which the chain takes, in turn.
    pub(crate) fn stages_for(&self, message: &[u8]) -> impl Iterator<Item = &Stage> + use<'_> {
        let choices = self.order.map(|order| order.choices(message));
        let fixed = choices.is_none().then_some(0);
        choices.into_iter().flatten().chain(fixed).flat_map(|part| &self.parts[part])
    }
}

fn digest_bytes(stages: &[Stage]) -> usize {
    stages[stages.len() - 1].digest_bytes()
}

fn check_input(stage: &Stage, given: u64) -> Result<(), ChainError> {
    match stage.function.exact_input() {
        Some(wanted) if wanted as u64 != given => {
            Err(ChainError::InputLength { stage: stage.name(), wanted, given })
        }
        _ => Ok(()),
    }
}

fn parse_stage(name: &str) -> Result<Stage, ChainError> {
    let name = name.trim().to_ascii_lowercase();
    let parsed = Stage::parse(&name).ok_or_else(|| {
        // Arguments may hold a key, which no message repeats.
        ChainError::UnknownStage(name.chars().take_while(|&c| c != '(').take(40).collect())
    })?;
    parsed.map_err(ChainError::Arguments)
}

fn parse_part(text: &str) -> Result<Vec<Stage>, ChainError> {
    let stages: Vec<Stage> = text.split('+').map(parse_stage).collect::<Result<_, _>>()?;
    for pair in stages.windows(2) {
        check_input(&pair[1], pair[0].digest_bytes() as u64)?;
    }
    Ok(stages)
}

impl FromStr for Chain {
    type Err = ChainError;

    /// Letter case, and spaces around a stage, do not matter.
    fn from_str(text: &str) -> Result<Self, ChainError> {
        let count = text.split(['+', '|']).count();
        if count > MAX_STAGES {
            return Err(ChainError::TooLong(count));
        }
        let Some((name, choices)) = text.split_once('[') else {
            return Ok(Self { parts: vec![parse_part(text)?], order: None });
        };
        let order = Order::ALL.into_iter().find(|it| it.name().eq_ignore_ascii_case(name.trim()));
        let (order, choices) =
            order.zip(choices.trim_end().strip_suffix(']')).ok_or(ChainError::Choices)?;
        let parts: Vec<Vec<Stage>> =
            choices.split('|').map(parse_part).collect::<Result<_, _>>()?;
        let fits = |part: &Vec<Stage>| {
            part[0].function.exact_input().is_none()
                && digest_bytes(part) == digest_bytes(&parts[0])
        };
        if parts.len() != CHOICES || !parts.iter().all(fits) {
            return Err(ChainError::Choices);
        }
        Ok(Self { parts, order: Some(order) })
    }
}

impl fmt::Display for Chain {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let part =
            |stages: &Vec<Stage>| stages.iter().map(Stage::name).collect::<Vec<_>>().join("+");
        let parts = self.parts.iter().map(part).collect::<Vec<_>>().join("|");
        match self.order {
            Some(order) => write!(f, "{}[{parts}]", order.name()),
            None => f.write_str(&parts),
        }
    }
}

impl fmt::Debug for Chain {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
