//! Stages joined by `+`, each fed the whole output of the one before.

use std::fmt;
use std::str::FromStr;

use crate::host;
use crate::stages::{Function, Stage};

const MAX_STAGES: usize = 16;

/// One to sixteen stages whose lengths fit together. It prints with its keys hidden.
#[derive(Clone, PartialEq, Eq)]
pub struct Chain {
    stages: Box<[Stage]>,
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
        self.stages[self.stages.len() - 1].digest_bytes()
    }

    /// How many stages it has.
    pub fn stage_count(&self) -> usize {
        self.stages.len()
    }

    /// Whether any stage has a key.
    pub fn has_key(&self) -> bool {
        self.stages.iter().any(|stage| !stage.function.key_block().is_empty())
    }

    /// Whether the chain takes a message of `length` bytes.
    pub fn check_input(&self, length: u64) -> Result<(), ChainError> {
        check_input(&self.stages[0], length)
    }

    /// The longest message that a kernel hashes. The host takes any length.
    pub fn longest_device_input(&self) -> usize {
        self.stages[0].function.longest_device_input() - self.stages[0].affix_bytes()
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
        Ok(host::digest(&self.stages, message))
    }

    pub(crate) fn stages(&self) -> &[Stage] {
        &self.stages
    }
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

impl FromStr for Chain {
    type Err = ChainError;

    /// Letter case, and spaces around a stage, do not matter.
    fn from_str(text: &str) -> Result<Self, ChainError> {
        let count = text.split('+').count();
        if count > MAX_STAGES {
            return Err(ChainError::TooLong(count));
        }
        let stages: Box<[Stage]> = text.split('+').map(parse_stage).collect::<Result<_, _>>()?;
        for pair in stages.windows(2) {
            check_input(&pair[1], pair[0].digest_bytes() as u64)?;
        }
        Ok(Self { stages })
    }
}

impl fmt::Display for Chain {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names: Vec<String> = self.stages.iter().map(Stage::name).collect();
        f.write_str(&names.join("+"))
    }
}

impl fmt::Debug for Chain {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
