//! A job as each dialect announces it, and the headers that it stands for.

use std::sync::{Arc, LazyLock};

use hashloom_kernels::Chain;
use serde_json::Value;
use sha2::{Digest, Sha256};

use super::message::{MAX_NAME_BYTES, hex_bytes, hex_number, is_name, whole_number};
use super::rolling::{Rolling, Variant};
use crate::source::settings::{CoinbaseHash, Dialect, PoolSettings};
use crate::work::{Algorithm, Catalog, IndexRange, Target};

/// Miners take up to 100 bytes of extranonce2.
const MAX_EXTRANONCE_BYTES: usize = 128;

static SIA_HASH: LazyLock<Chain> =
    LazyLock::new(|| "blake2b-256".parse().expect("a built-in stage"));

pub(super) type Fingerprint = [u8; 32];

/// The session's part of every coinbase.
#[derive(Debug, Clone, Default, PartialEq)]
pub(super) struct Extranonce {
    first: Vec<u8>,
    second_bytes: usize,
}

impl Extranonce {
    /// From `[extranonce1, extranonce2_size]`.
    pub(super) fn parse(values: &[Value]) -> Result<Self, String> {
        let first = values.first().and_then(hex_bytes);
        let first = first.filter(|bytes| bytes.len() <= MAX_EXTRANONCE_BYTES);
        let size = values.get(1).and_then(whole_number);
        match (first, size.filter(|&size| size <= MAX_EXTRANONCE_BYTES as u64)) {
            (Some(first), Some(size)) => Ok(Self { first, second_bytes: size as usize }),
            (None, _) => {
                Err(format!("extranonce1 is not hex of up to {MAX_EXTRANONCE_BYTES} bytes"))
            }
            (_, None) => Err(format!("the extranonce2 size is not 0 to {MAX_EXTRANONCE_BYTES}")),
        }
    }
}

/// `count` as extranonce2: little-endian, and exactly as wide as the pool said.
pub(super) fn extranonce2(count: u32, width: usize) -> Vec<u8> {
    count.to_le_bytes().into_iter().chain(std::iter::repeat(0)).take(width).collect()
}

/// The parts of a `mining.notify` that the merkle root is made from.
struct Coinbase {
    /// Up to and including extranonce1.
    start: Vec<u8>,
    end: Vec<u8>,
    branch: Vec<[u8; 32]>,
}

enum Recipe {
    Bitcoin(Coinbase, CoinbaseHash),
    Sia(Coinbase),
    Template,
}

/// Everything that decides a job's headers.
pub(super) struct Blueprint {
    pub algorithm: Arc<Algorithm>,
    pub nonces: IndexRange,
    pub extranonce2_bytes: usize,
    /// Zero unless the dialect is `bitcoin`, as is `time`.
    pub version: u32,
    pub time: u32,
    /// Equal for blueprints that differ in `time` at most.
    pub family: Fingerprint,
    /// With zeros for whatever a variant decides.
    header: Vec<u8>,
    recipe: Recipe,
}

pub(super) struct Notice {
    /// The pool's id for the job, which goes back untouched.
    pub name: Value,
    pub clean: bool,
    /// Only the `template` dialect has one in the job.
    pub target: Option<Target>,
    pub blueprint: Arc<Blueprint>,
}

impl Notice {
    pub(super) fn parse(
        params: &[Value],
        pool: &PoolSettings,
        extranonce: &Extranonce,
        catalog: &Catalog,
    ) -> Result<Self, String> {
        let notice = match pool.dialect {
            Dialect::Template => Self::from_template(params, pool, catalog)?,
            Dialect::Bitcoin | Dialect::Sia => Self::from_notify(params, pool, extranonce)?,
        };
        if !is_name(&notice.name) {
            return Err(format!("the job id is not a string of up to {MAX_NAME_BYTES} bytes"));
        }
        Ok(notice)
    }

    fn from_notify(
        params: &[Value],
        pool: &PoolSettings,
        extranonce: &Extranonce,
    ) -> Result<Self, String> {
        let [name, previous, start, end, branch, version, bits, time, clean] = params else {
            return Err(format!("it has {} parameters, not 9", params.len()));
        };
        let hash = |value: &Value| <[u8; 32]>::try_from(hex_bytes(value)?).ok();
        let previous = hash(previous).ok_or("the previous hash is not 64 hex digits")?;
        let coinbase = Coinbase {
            start: [hex_bytes(start).ok_or("coinb1 is not hex")?, extranonce.first.clone()]
                .concat(),
            end: hex_bytes(end).ok_or("coinb2 is not hex")?,
            branch: branch
                .as_array()
                .and_then(|entries| entries.iter().map(hash).collect())
                .ok_or("the merkle branch is not a list of hashes of 64 hex digits")?,
        };
        let mut header = vec![0; 80];
        let sia_time = hex_bytes(time).filter(|bytes| bytes.len() == 8);
        let (version, time, recipe) = match (pool.dialect, sia_time) {
            (Dialect::Sia, Some(time)) => {
                header[..32].copy_from_slice(&previous);
                header[40..48].copy_from_slice(&time);
                (0, 0, Recipe::Sia(coinbase))
            }
            (Dialect::Sia, None) => {
                return Err("its time is not the 16 hex digits of the sia dialect; a \
                            Bitcoin-style pool needs the bitcoin dialect, and an algorithm such \
                            as blake2b"
                    .into());
            }
            (_, Some(_)) => {
                return Err("it is shaped for Sia, but the dialect is bitcoin; use the sia \
                            algorithm and dialect"
                    .into());
            }
            (_, None) => {
                let word = |value, what| {
                    hex_number::<u32>(value).ok_or(format!("{what} is not a 32-bit hex number"))
                };
                header[4..36].copy_from_slice(&previous);
                header[4..36].chunks_mut(4).for_each(<[u8]>::reverse);
                header[72..76].copy_from_slice(&word(bits, "nbits")?.to_le_bytes());
                let recipe = Recipe::Bitcoin(coinbase, pool.coinbase_hash);
                (word(version, "the version")?, word(time, "ntime")?, recipe)
            }
        };
        let blueprint = Blueprint {
            algorithm: pool.algorithm.clone(),
            nonces: IndexRange::full(pool.algorithm.layout()),
            extranonce2_bytes: extranonce.second_bytes,
            version,
            time,
            family: Fingerprint::default(),
            header,
            recipe,
        };
        let clean = clean.as_bool().ok_or("clean_jobs is neither true nor false")?;
        Ok(Self { name: name.clone(), clean, target: None, blueprint: blueprint.sealed() })
    }

    fn from_template(
        params: &[Value],
        pool: &PoolSettings,
        catalog: &Catalog,
    ) -> Result<Self, String> {
        let job =
            params.first().filter(|job| job.is_object()).ok_or("its parameter is no object")?;
        let algorithm = match job["algorithm"].as_str() {
            None if job["algorithm"].is_null() => pool.algorithm.clone(),
            None => return Err("algorithm is not a string".into()),
            Some(name) if name.eq_ignore_ascii_case(&pool.algorithm.name) => pool.algorithm.clone(),
            Some(name) => catalog.named(name).ok_or_else(|| {
                format!("its algorithm is not in the config; define [algorithms.{name}]")
            })?,
        };
        let (name, layout, rule) = (&algorithm.name, algorithm.layout(), algorithm.rule());
        let mut header = hex_bytes(&job["header"]).ok_or("header is not hex")?;
        if header.len() != layout.header_bytes {
            let (given, wanted) = (header.len(), layout.header_bytes);
            return Err(format!("header has {given} bytes, but that of {name} has {wanted}"));
        }
        layout.place_nonce(&mut header, 0);
        let target = job["target"].as_str().and_then(Target::from_hex);
        let target = target.filter(|target| target.fits(rule)).ok_or_else(|| {
            format!(
                "target is not a hex number of the {} bytes that {name} compares",
                rule.compare_bytes
            )
        })?;
        let nonce = |key: &str| {
            hex_number(&job[key]).filter(|&nonce| nonce <= layout.max_nonce()).ok_or_else(|| {
                format!("{key} is not a hex number of up to {} bytes", layout.nonce_bytes)
            })
        };
        let (first, last) = (nonce("nonce_first")?, nonce("nonce_last")?);
        if first > last {
            return Err("nonce_first is above nonce_last".into());
        }
        let blueprint = Blueprint {
            nonces: IndexRange::between(layout, first, last),
            algorithm,
            extranonce2_bytes: 0,
            version: 0,
            time: 0,
            family: Fingerprint::default(),
            header,
            recipe: Recipe::Template,
        };
        Ok(Self {
            name: job["job_id"].clone(),
            clean: job["clean"].as_bool().ok_or("clean is neither true nor false")?,
            target: Some(target),
            blueprint: blueprint.sealed(),
        })
    }
}

impl Blueprint {
    /// Fills in `family`. The first header depends on every byte of the job but the time.
    fn sealed(mut self) -> Arc<Self> {
        let extranonce2_offset = match &self.recipe {
            Recipe::Bitcoin(coinbase, _) | Recipe::Sia(coinbase) => coinbase.start.len(),
            Recipe::Template => 0,
        };
        self.family = Sha256::new()
            .chain_update(extranonce2_offset.to_le_bytes())
            .chain_update(self.extranonce2_bytes.to_le_bytes())
            .chain_update(self.header(Variant { time: 0, version_bits: 0, extranonce2: 0 }))
            .chain_update(self.nonces.first.to_le_bytes())
            .chain_update(self.nonces.count.to_le_bytes())
            .chain_update(self.algorithm.name.as_bytes())
            .finalize()
            .into();
        Arc::new(self)
    }

    /// What may vary, given the version bits and the seconds that the pool allows.
    pub(super) fn rolling(&self, version_mask: u32, seconds: u32) -> Rolling {
        match self.recipe {
            Recipe::Bitcoin(..) => {
                // Pools disagree on how rolled bits combine with bits that the job has set.
                let mask = if self.version & version_mask == 0 { version_mask } else { 0 };
                Rolling::new(self.extranonce2_bytes, mask, self.time, seconds)
            }
            Recipe::Sia(_) | Recipe::Template => Rolling::new(self.extranonce2_bytes, 0, 0, 0),
        }
    }

    pub(super) fn header(&self, variant: Variant) -> Vec<u8> {
        let mut header = self.header.clone();
        let extranonce2 = extranonce2(variant.extranonce2, self.extranonce2_bytes);
        match &self.recipe {
            Recipe::Bitcoin(coinbase, hash) => {
                header[..4].copy_from_slice(&(self.version | variant.version_bits).to_le_bytes());
                header[36..68].copy_from_slice(&coinbase.bitcoin_root(&extranonce2, *hash));
                header[68..72].copy_from_slice(&variant.time.to_le_bytes());
            }
            Recipe::Sia(coinbase) => header[48..].copy_from_slice(&coinbase.sia_root(&extranonce2)),
            Recipe::Template => {}
        }
        header
    }
}

impl Coinbase {
    fn bitcoin_root(&self, extranonce2: &[u8], hash: CoinbaseHash) -> [u8; 32] {
        let hasher = Sha256::new().chain_update(&self.start).chain_update(extranonce2);
        let once = hasher.chain_update(&self.end).finalize();
        let leaf = match hash {
            CoinbaseHash::Sha256d => Sha256::digest(once),
            CoinbaseHash::Sha256 => once,
        };
        let join = |root, entry| {
            Sha256::digest(Sha256::new().chain_update(root).chain_update(entry).finalize())
        };
        self.branch.iter().fold(leaf, join).into()
    }

    fn sia_root(&self, extranonce2: &[u8]) -> Vec<u8> {
        let hash =
            |parts: &[&[u8]]| SIA_HASH.digest(&parts.concat()).expect("BLAKE2b takes any length");
        let leaf = hash(&[&[0], &self.start, extranonce2, &self.end]);
        self.branch.iter().fold(leaf, |root, entry| hash(&[&[1], entry, &root]))
    }
}
