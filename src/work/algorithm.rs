//! Named algorithms: the built-in ones, those from the config file, and bare chains.

use std::collections::BTreeMap;
use std::sync::Arc;

use hashloom_kernels::{
    Accept, ByteOrder, Chain, ChainError, DescriptionError, Layout, ProofOfWork, Rule,
};
use serde::{Deserialize, Serialize};

/// The built-in algorithms, in the form that users write their own.
const BUILT_IN: &str = include_str!("built_in.toml");

/// An `[algorithms.NAME]` table.
#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct AlgorithmSpec {
    pub chain: String,
    pub header_bytes: Option<usize>,
    pub nonce_offset: Option<usize>,
    pub nonce_bytes: Option<usize>,
    pub nonce_order: Option<ByteOrder>,
    pub nonce_step: Option<u32>,
    pub compare_bytes: Option<usize>,
    pub compare_order: Option<ByteOrder>,
    pub accept: Option<Accept>,
}

/// A proof of work with a name. It dereferences to [`ProofOfWork`].
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Algorithm {
    pub name: String,
    pub pow: ProofOfWork,
}

impl Algorithm {
    pub(crate) fn new(name: &str, spec: &AlgorithmSpec) -> Result<Self, DescriptionError> {
        let chain = spec.chain.parse().map_err(|error: ChainError| DescriptionError {
            key: "chain",
            problem: error.to_string(),
        })?;
        let usual = Layout::BITCOIN;
        let header_bytes = spec.header_bytes.unwrap_or(usual.header_bytes);
        let nonce_bytes = spec.nonce_bytes.unwrap_or(usual.nonce_bytes);
        let layout = Layout {
            header_bytes,
            nonce_offset: spec.nonce_offset.unwrap_or(header_bytes.saturating_sub(nonce_bytes)),
            nonce_bytes,
            nonce_order: spec.nonce_order.unwrap_or(usual.nonce_order),
            nonce_step: spec.nonce_step.unwrap_or(usual.nonce_step),
        };
        let rule = Rule {
            compare_bytes: spec.compare_bytes.unwrap_or(32),
            compare_order: spec.compare_order.unwrap_or(ByteOrder::Little),
            accept: spec.accept.unwrap_or(Accept::AtMost),
        };
        Ok(Self { name: name.to_owned(), pow: ProofOfWork::new(chain, layout, rule)? })
    }
}

impl From<&Algorithm> for AlgorithmSpec {
    /// With every default filled in, and any key hidden.
    fn from(algorithm: &Algorithm) -> Self {
        let (layout, rule) = (algorithm.layout(), algorithm.rule());
        Self {
            chain: algorithm.chain().to_string(),
            header_bytes: Some(layout.header_bytes),
            nonce_offset: Some(layout.nonce_offset),
            nonce_bytes: Some(layout.nonce_bytes),
            nonce_order: Some(layout.nonce_order),
            nonce_step: Some(layout.nonce_step),
            compare_bytes: Some(rule.compare_bytes),
            compare_order: Some(rule.compare_order),
            accept: Some(rule.accept),
        }
    }
}

impl std::ops::Deref for Algorithm {
    type Target = ProofOfWork;

    fn deref(&self) -> &ProofOfWork {
        &self.pow
    }
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub(crate) enum AlgorithmError {
    #[error(
        "unknown algorithm {name:?}; use one of {known}, or stages joined by +, such as blake2b-256+sha256"
    )]
    Unknown { name: String, known: String },
    #[error(transparent)]
    Chain(#[from] ChainError),
    #[error("{}", .0.problem)]
    Description(#[from] DescriptionError),
}

/// The algorithms that have names. Letter case and surrounding spaces do not matter in a name.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Catalog {
    /// By name in lower case.
    algorithms: BTreeMap<String, Arc<Algorithm>>,
}

impl Catalog {
    pub(crate) const DEFAULT: &str = "bsl";

    pub(crate) fn built_in() -> Self {
        let specs: BTreeMap<String, AlgorithmSpec> =
            toml::from_str(BUILT_IN).expect("built_in.toml is valid");
        let mut catalog = Self { algorithms: BTreeMap::new() };
        for (name, spec) in specs {
            catalog.insert(Algorithm::new(&name, &spec).expect("built_in.toml is valid"));
        }
        catalog
    }

    /// Adds an algorithm, in place of any other of that name.
    pub(crate) fn insert(&mut self, algorithm: Algorithm) {
        self.algorithms.insert(algorithm.name.to_ascii_lowercase(), Arc::new(algorithm));
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &Arc<Algorithm>> {
        self.algorithms.values()
    }

    /// Looks up a name, never a bare chain: a pool must not choose what gets compiled.
    pub(crate) fn named(&self, name: &str) -> Option<Arc<Algorithm>> {
        let name = name.trim().to_ascii_lowercase();
        let aliased = || self.algorithms.get("luffa").filter(|_| name == "doom");
        self.algorithms.get(&name).or_else(aliased).cloned()
    }

    /// Looks up a name, or gives a bare chain the 80-byte layout.
    pub(crate) fn resolve(&self, text: &str) -> Result<Arc<Algorithm>, AlgorithmError> {
        if let Some(algorithm) = self.named(text) {
            return Ok(algorithm);
        }
        let chain = match text.parse::<Chain>() {
            Err(ChainError::UnknownStage(name)) if !text.contains('+') => {
                let names: Vec<&str> =
                    self.iter().map(|algorithm| algorithm.name.as_str()).collect();
                return Err(AlgorithmError::Unknown { name, known: names.join(", ") });
            }
            parsed => parsed?,
        };
        let spec = AlgorithmSpec { chain: text.to_owned(), ..AlgorithmSpec::default() };
        Ok(Arc::new(Algorithm::new(&chain.to_string(), &spec)?))
    }
}

/// A built-in algorithm or bare chain.
#[cfg(test)]
pub(crate) fn algorithm(name: &str) -> Arc<Algorithm> {
    Catalog::built_in().resolve(name).unwrap()
}
