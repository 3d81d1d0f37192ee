//! Named algorithms: the built-in ones, those from the config file, and bare chains.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use hashloom_kernels::{
    Accept, ByteOrder, Chain, ChainError, DescriptionError, Layout, ProofOfWork, Rule,
};
use serde::{Deserialize, Serialize};

use super::{BlockId, CoinbaseHash, Target};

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
    pub dialect: Option<String>,
    pub difficulty_multiplier: Option<f64>,
    pub coinbase_hash: Option<CoinbaseHash>,
    pub block_id: Option<BlockId>,
    pub network: Option<String>,
    #[serde(default)]
    pub aliases: Vec<String>,
}

/// What goes with an algorithm on its network. The first three are defaults for its upstreams.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Conventions {
    /// By name. Absent where the layout decides.
    pub dialect: Option<String>,
    pub difficulty_multiplier: f64,
    pub coinbase_hash: CoinbaseHash,
    pub block_id: BlockId,
    /// For people to read.
    pub network: Option<String>,
}

/// A proof of work with a name. It dereferences to [`ProofOfWork`].
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Algorithm {
    pub name: Arc<str>,
    pub pow: ProofOfWork,
    pub conventions: Conventions,
}

impl Algorithm {
    pub(crate) fn new(name: &str, spec: &AlgorithmSpec) -> Result<Self, DescriptionError> {
        let chain = parse_chain(&spec.chain)
            .map_err(|error| DescriptionError { key: "chain", problem: error.to_string() })?;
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
        let difficulty_multiplier = spec.difficulty_multiplier.unwrap_or(1.0);
        if !(difficulty_multiplier > 0.0 && difficulty_multiplier.is_finite()) {
            let problem = "it must be a number above zero".into();
            return Err(DescriptionError { key: "difficulty_multiplier", problem });
        }
        let conventions = Conventions {
            dialect: spec.dialect.as_deref().map(str::to_ascii_lowercase),
            difficulty_multiplier,
            coinbase_hash: spec.coinbase_hash.clone().unwrap_or_default(),
            block_id: spec.block_id.unwrap_or_default(),
            network: spec.network.clone(),
        };
        Ok(Self { name: name.into(), pow: ProofOfWork::new(chain, layout, rule)?, conventions })
    }

    pub(crate) fn check_target(&self, target: Target) -> Result<(), String> {
        let (bytes, name) = (self.rule().compare_bytes, &self.name);
        let too_wide =
            || format!("the target is wider than the {bytes} bytes that {name} compares");
        target.fits(self.rule()).then_some(()).ok_or_else(too_wide)
    }
}

/// A chain, in which a built-in algorithm's name stands for its stages. A stage's own name wins.
pub(crate) fn parse_chain(text: &str) -> Result<Chain, ChainError> {
    static CATALOG: OnceLock<Catalog> = OnceLock::new();
    text.parse().or_else(|_| {
        let catalog = CATALOG.get_or_init(Catalog::built_in);
        let spelled_out = |part: &str| match (part.parse::<Chain>(), catalog.named(part)) {
            (Err(_), Some(algorithm)) => algorithm.chain().to_string(),
            _ => part.to_owned(),
        };
        text.split('+').map(spelled_out).collect::<Vec<_>>().join("+").parse()
    })
}

impl From<&Algorithm> for AlgorithmSpec {
    /// With the defaults filled in, and any key hidden. Aliases are the catalog's to know.
    fn from(algorithm: &Algorithm) -> Self {
        let (layout, rule) = (algorithm.layout(), algorithm.rule());
        let conventions = algorithm.conventions.clone();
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
            dialect: conventions.dialect,
            difficulty_multiplier: Some(conventions.difficulty_multiplier),
            coinbase_hash: Some(conventions.coinbase_hash),
            block_id: Some(conventions.block_id),
            network: conventions.network,
            aliases: Vec::new(),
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
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Catalog {
    /// By name in lower case.
    algorithms: BTreeMap<String, Arc<Algorithm>>,
    /// The name for each alias, both in lower case.
    aliases: BTreeMap<String, Arc<str>>,
}

impl Catalog {
    pub(crate) const DEFAULT: &str = "bsl";

    pub(crate) fn built_in() -> Self {
        let specs: BTreeMap<String, AlgorithmSpec> =
            toml::from_str(BUILT_IN).expect("built_in.toml is valid");
        let mut catalog = Self::default();
        for (name, spec) in specs {
            // `parse_chain` would come back here to look for a name.
            spec.chain.parse::<Chain>().expect("built_in.toml spells its chains out");
            catalog.insert(
                Algorithm::new(&name, &spec).expect("built_in.toml is valid"),
                &spec.aliases,
            );
        }
        catalog
    }

    /// Adds an algorithm, in place of any other that had its name or one of its aliases.
    pub(crate) fn insert(&mut self, algorithm: Algorithm, aliases: &[String]) {
        let name = algorithm.name.to_ascii_lowercase();
        let shared = Arc::<str>::from(name.as_str());
        self.aliases.extend(aliases.iter().map(|it| (it.to_ascii_lowercase(), shared.clone())));
        self.aliases.remove(&name);
        self.algorithms.insert(name, Arc::new(algorithm));
    }

    pub(crate) fn aliases_of(&self, name: &str) -> Vec<&str> {
        let own = self.aliases.iter().filter(|(_, of)| of.eq_ignore_ascii_case(name));
        own.map(|(alias, _)| alias.as_str()).collect()
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &Arc<Algorithm>> {
        self.algorithms.values()
    }

    /// Looks up a name, never a bare chain: a pool must not choose what gets compiled.
    pub(crate) fn named(&self, name: &str) -> Option<Arc<Algorithm>> {
        let name = name.trim().to_ascii_lowercase();
        self.algorithms.get(self.aliases.get(&name).map_or(&*name, |of| of)).cloned()
    }

    /// Whether this is the bare stage `sha256`, by which name ccminer and GenesisH0 mean `sha256d`.
    pub(crate) fn may_mean_sha256d(&self, algorithm: &Algorithm) -> bool {
        &*algorithm.name == "sha256" && self.named("sha256").is_none()
    }

    /// Looks up a name, or gives a bare chain the 80-byte layout.
    pub(crate) fn resolve(&self, text: &str) -> Result<Arc<Algorithm>, AlgorithmError> {
        if let Some(algorithm) = self.named(text) {
            return Ok(algorithm);
        }
        let chain = match parse_chain(text) {
            Err(ChainError::UnknownStage(name)) if !text.contains('+') => {
                let names: Vec<&str> = self.iter().map(|algorithm| &*algorithm.name).collect();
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
