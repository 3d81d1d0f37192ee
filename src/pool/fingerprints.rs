//! A set of hashes in less memory than a `HashSet` takes, since every miner has several.

/// In rising order.
#[derive(Default)]
pub(super) struct Fingerprints(Vec<u64>);

impl Fingerprints {
    pub(super) fn len(&self) -> usize {
        self.0.len()
    }

    /// Returns whether it is new.
    pub(super) fn insert(&mut self, fingerprint: u64) -> bool {
        let place = self.0.binary_search(&fingerprint).err();
        place.inspect(|&place| self.0.insert(place, fingerprint)).is_some()
    }
}
