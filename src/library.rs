//! The library's interface: digest, batch hash and search.

use std::sync::Arc;

use crate::device::{self, Device, DeviceSettings};
use crate::standalone::{BatchHash, Error, Query, Searcher};
use crate::work::{self, AlgorithmSpec, Catalog, Target, parse_chain};

/// Hashes one message on the CPU. `chain` is stage names joined by `+`. Here and wherever a chain is
/// taken, a built-in algorithm's name, such as `sha256d`, stands for its stages.
///
/// ```
/// let digest = hashloom::digest("sha256", b"abc")?;
/// assert_eq!(digest[..4], [0xba, 0x78, 0x16, 0xbf]);
/// # Ok::<(), hashloom::Error>(())
/// ```
pub fn digest(chain: &str, message: &[u8]) -> Result<Vec<u8>, Error> {
    parse_chain(chain).and_then(|chain| chain.digest(message)).map_err(Error::input)
}

/// The length of every digest of `chain`.
///
/// ```
/// assert_eq!(hashloom::digest_bytes("sha512+blake2b-160")?, 20);
/// # Ok::<(), hashloom::Error>(())
/// ```
pub fn digest_bytes(chain: &str) -> Result<usize, Error> {
    Ok(parse_chain(chain).map_err(Error::input)?.digest_bytes())
}

/// A chain, a header layout, and a rule for comparing the digest with a target.
#[derive(Debug, Clone)]
pub struct Algorithm(Arc<work::Algorithm>);

impl Algorithm {
    /// A built-in name such as `sha256d`, or a bare chain, which gets the 80-byte layout.
    pub fn named(name: &str) -> Result<Self, Error> {
        Catalog::built_in().resolve(name).map(Self).map_err(Error::input)
    }

    /// The keys of an `[algorithms.NAME]` table in the config file.
    ///
    /// ```
    /// hashloom::Algorithm::from_toml("chain = 'blake2b-256'\nheader_bytes = 48\nnonce_bytes = 8")?;
    /// # Ok::<(), hashloom::Error>(())
    /// ```
    pub fn from_toml(keys: &str) -> Result<Self, Error> {
        // The error's own text would quote the line, which may hold a key.
        let spec: AlgorithmSpec =
            toml::from_str(keys).map_err(|error| Error::input(error.message()))?;
        let algorithm = work::Algorithm::new("the algorithm", &spec).map_err(Error::input)?;
        Ok(Self(Arc::new(algorithm)))
    }

    /// The chain's whole output for a header, nonce included. It needs no device.
    pub fn digest(&self, header: &[u8]) -> Result<Vec<u8>, Error> {
        let (name, wanted, given) = (&self.0.name, self.0.layout().header_bytes, header.len());
        if given != wanted {
            return Err(Error::Input(format!(
                "{name} takes a header of {wanted} bytes, not {given}"
            )));
        }
        Ok(self.0.digest(header))
    }

    /// Whether a header is a hit: its digest meets `target`, a big-endian number in hex, and its
    /// nonce is a multiple of the algorithm's step.
    ///
    /// ```
    /// let algorithm = hashloom::Algorithm::named("nano")?;
    /// let mut header = [7; 40];
    /// header[..8].copy_from_slice(&179_u64.to_le_bytes());
    /// assert!(algorithm.verify(&header, "ff00000000000000")?);
    /// assert!(!algorithm.verify(&header, "fff0000000000000")?);
    /// # Ok::<(), hashloom::Error>(())
    /// ```
    pub fn verify(&self, header: &[u8], target: &str) -> Result<bool, Error> {
        let (target, digest) = (parse_target(target)?, self.digest(header)?);
        self.0.check_target(target).map_err(Error::Input)?;
        let layout = self.0.layout();
        let is_on_step = layout.nonce(header).is_multiple_of(layout.nonce_step.into());
        Ok(is_on_step && target.is_met_by(self.0.rule(), &digest))
    }
}

fn parse_target(text: &str) -> Result<Target, Error> {
    Target::from_pasted(text).ok_or(Error::input("a target is 1 to 64 hex digits"))
}

/// What to search for.
#[derive(Clone)]
pub struct Search(Query);

impl Search {
    /// Every nonce of `header`, against `target`: a big-endian number in hex.
    pub fn new(algorithm: &Algorithm, header: &[u8], target: &str) -> Result<Self, Error> {
        Ok(Self(Query::new(algorithm.0.clone(), header.to_vec(), parse_target(target)?)))
    }

    /// Begins at this nonce, rounded up to the algorithm's step.
    #[must_use]
    pub fn start(self, nonce: u64) -> Self {
        Self(Query { start: nonce, ..self.0 })
    }

    /// Tries at most this many nonces.
    #[must_use]
    pub fn count(self, nonces: u64) -> Self {
        Self(Query { count: Some(nonces.into()), ..self.0 })
    }
}

/// A nonce that meets the target, confirmed on the host.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Hit {
    /// The nonce's value.
    pub nonce: u64,
    /// The header with the nonce in place.
    pub header: Vec<u8>,
    /// The chain's whole output.
    pub digest: Vec<u8>,
}

/// Open devices. Each call blocks. An algorithm's first search compiles its kernel, which takes a
/// GPU about a second, and later ones reuse it.
///
/// Batches are hashed on the first GPU, or else on every thread of the CPU, with its vector lanes.
/// The host hashes one message of each piece of a batch again, and a difference is an error. A GPU's
/// last eight batch kernels and its buffers are kept until this value is dropped, so keep it. The
/// buffers take at most 32 MiB of the host's memory and 67 MiB of the card's, and may hold the last
/// keys and messages. A new key or message length compiles nothing.
pub struct Devices {
    open: Vec<Arc<dyn Device>>,
    batch: Option<BatchHash>,
    searcher: Option<Searcher>,
}

impl Devices {
    /// `list` is as for `-d`, such as `cpu` or `cuda:0,cuda:1`. An empty one means every GPU, or
    /// the CPU if there is none.
    pub fn open(list: &str) -> Result<Self, Error> {
        let selectors: Result<_, _> = list.split_terminator(',').map(str::parse).collect();
        let selectors = selectors.map_err(Error::Input)?;
        let open = device::open(&DeviceSettings { selectors, threads: None })?;
        Ok(Self { open, batch: None, searcher: None })
    }

    /// Hashes messages of `message_bytes` each, which lie end to end in `messages`, and writes their
    /// digests end to end in `digests`. This is the fastest way to hash many messages.
    ///
    /// `digests` must have exactly [`digest_bytes`] for each message. After an error, only some of
    /// it may have been written.
    ///
    /// ```
    /// let (chain, messages) = ("blake2b-256(key=0123)", b"onetwosix");
    /// let mut digests = vec![0; 3 * hashloom::digest_bytes(chain)?];
    /// hashloom::Devices::open("cpu")?.hash_flat(chain, messages, 3, &mut digests)?;
    /// assert_eq!(digests[32..64], hashloom::digest(chain, b"two")?);
    /// # Ok::<(), hashloom::Error>(())
    /// ```
    pub fn hash_flat(
        &mut self,
        chain: &str,
        messages: &[u8],
        message_bytes: usize,
        digests: &mut [u8],
    ) -> Result<(), Error> {
        self.batch(chain)?.flat(messages, message_bytes, digests)
    }

    /// The digest of each message, in order. The lengths may differ. This is [`Self::hash_flat`]
    /// with the messages first grouped by length, and a vector allocated for each digest.
    ///
    /// ```
    /// let digests = hashloom::Devices::open("cpu")?.hash_batch("luffa-256+sha256", &["a", "bc"])?;
    /// assert_eq!(digests[1], hashloom::digest("luffa-256+sha256", b"bc")?);
    /// # Ok::<(), hashloom::Error>(())
    /// ```
    pub fn hash_batch(
        &mut self,
        chain: &str,
        messages: &[impl AsRef<[u8]>],
    ) -> Result<Vec<Vec<u8>>, Error> {
        self.batch(chain)?.vectors(messages)
    }

    /// The lowest hit, if the range holds one.
    ///
    /// ```
    /// use hashloom::{Algorithm, Devices, Search};
    ///
    /// let search = Search::new(&Algorithm::named("nano")?, &[7; 40], "ff00000000000000")?;
    /// let hit = Devices::open("cpu")?.search(&search)?.expect("one nonce in 256 is a hit");
    /// assert_eq!(hit.digest[7], 0xff);
    /// # Ok::<(), hashloom::Error>(())
    /// ```
    pub fn search(&mut self, search: &Search) -> Result<Option<Hit>, Error> {
        Ok(self.run(search.0.clone())?.pop())
    }

    /// Every hit in the range, lowest first.
    pub fn search_all(&mut self, search: &Search) -> Result<Vec<Hit>, Error> {
        self.run(Query { all: true, ..search.0.clone() })
    }

    fn batch(&mut self, chain: &str) -> Result<&BatchHash, Error> {
        let chain = parse_chain(chain).map_err(Error::input)?;
        match &mut self.batch {
            Some(batch) => batch.switch_to(&chain).map(|()| &*batch),
            none => Ok(none.insert(BatchHash::new(&chain, self.open.iter().map(Arc::as_ref))?)),
        }
    }

    fn run(&mut self, query: Query) -> Result<Vec<Hit>, Error> {
        let searcher = self.searcher.get_or_insert_with(|| Searcher::start(self.open.clone()));
        // After a fault, the next call tries the devices afresh rather than wait out their rest.
        let hits = searcher.collect(query).inspect_err(|error| {
            self.searcher.take_if(|_| matches!(error, Error::Device(_)));
        })?;
        let public = |work::Hit { nonce, header, digest, .. }| Hit { nonce, header, digest };
        Ok(hits.into_iter().map(public).collect())
    }
}
