//! A job's templates and nonces, handed out with no gap and no overlap.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::Arc;

use hashloom_kernels::Layout;
use parking_lot::Mutex;

use super::Algorithm;

/// Nonce indices, where nonce = index × step. It may be empty, or hold all 2^64.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct IndexRange {
    pub first: u64,
    pub count: u128,
}

impl IndexRange {
    /// Every nonce that the layout allows.
    pub(crate) fn full(layout: &Layout) -> Self {
        Self::between(layout, 0, u64::MAX)
    }

    /// The layout's nonces from `lowest` to `highest`, both included.
    pub(crate) fn between(layout: &Layout, lowest: u64, highest: u64) -> Self {
        let step = u64::from(layout.nonce_step);
        let (first, last) = (lowest.div_ceil(step), highest.min(layout.max_nonce()) / step);
        Self { first, count: (u128::from(last) + 1).saturating_sub(first.into()) }
    }
}

type HeaderFn = dyn Fn(u64) -> Vec<u8> + Send + Sync;

/// Numbered templates that share one nonce range. A *place* counts nonces through them in order.
pub(crate) struct Space {
    algorithm: Arc<Algorithm>,
    nonces: IndexRange,
    header: Box<HeaderFn>,
    size: u128,
    ledger: Mutex<Ledger>,
}

#[derive(Default)]
struct Ledger {
    /// Nothing from this place on has been handed out.
    fresh: u128,
    /// The start and length of each piece that came back unsearched.
    returned: BTreeMap<u128, u32>,
    /// The start of each lease that is out.
    leased: BTreeSet<u128>,
    /// The template built last, since a large coinbase makes that costly.
    built: Option<(u64, Arc<[u8]>)>,
}

impl Space {
    /// `header` gives template number `0..templates`: a header of the algorithm's length, the
    /// same each time it is asked and different for each number. Its nonce bytes are ignored.
    pub(crate) fn new(
        algorithm: Arc<Algorithm>,
        templates: u64,
        nonces: IndexRange,
        header: impl Fn(u64) -> Vec<u8> + Send + Sync + 'static,
    ) -> Arc<Self> {
        let size = u128::from(templates) * nonces.count;
        Arc::new(Self {
            algorithm,
            nonces,
            header: Box::new(header),
            size,
            ledger: Mutex::default(),
        })
    }

    /// A space of one template.
    pub(crate) fn single(
        algorithm: Arc<Algorithm>,
        header: Vec<u8>,
        nonces: IndexRange,
    ) -> Arc<Self> {
        Self::new(algorithm, 1, nonces, move |_| header.clone())
    }

    pub(crate) fn algorithm(&self) -> &Arc<Algorithm> {
        &self.algorithm
    }

    /// Nonces that are not searched and not leased.
    pub(crate) fn available(&self) -> u128 {
        let ledger = self.ledger.lock();
        self.size - ledger.fresh
            + ledger.returned.values().map(|&count| u128::from(count)).sum::<u128>()
    }

    /// The place below which every nonce has been searched.
    pub(crate) fn searched_below(&self) -> u128 {
        let ledger = self.ledger.lock();
        let open = ledger.returned.keys().next().into_iter().chain(ledger.leased.first());
        open.fold(ledger.fresh, |lowest, &place| lowest.min(place))
    }

    pub(crate) fn is_spent(&self) -> bool {
        self.searched_below() == self.size
    }

    /// Hands out no fresh nonces. Returns how many templates were begun, so that a successor can
    /// start after them.
    pub(crate) fn close(&self) -> u64 {
        let mut ledger = self.ledger.lock();
        let begun = ledger.fresh.div_ceil(self.nonces.count.max(1)) as u64;
        ledger.fresh = self.size;
        ledger.returned.clear();
        begun
    }

    pub(crate) fn place_of(&self, template: u64, nonce: u64) -> u128 {
        let index = nonce / u64::from(self.algorithm.layout().nonce_step);
        u128::from(template) * self.nonces.count + u128::from(index - self.nonces.first)
    }

    /// Hands out the lowest available nonces: at least one, and up to `wanted`. They lie in one
    /// template, and their indices share the upper 32 bits, as kernels require.
    pub(crate) fn lease(self: &Arc<Self>, wanted: u32) -> Option<Lease> {
        let mut ledger = self.ledger.lock();
        let returned = ledger.returned.pop_first();
        let (place, run) = returned
            .map_or((ledger.fresh, self.size - ledger.fresh), |(place, count)| {
                (place, count.into())
            });
        if run == 0 {
            return None;
        }
        let (template, within) = ((place / self.nonces.count) as u64, place % self.nonces.count);
        let first_index = self.nonces.first + within as u64;
        let to_carry = (1 << 32) - u128::from(first_index as u32);
        let count = run.min(self.nonces.count - within).min(to_carry).min(wanted.max(1).into());
        if returned.is_none() {
            ledger.fresh += count;
        } else if count < run {
            ledger.returned.insert(place + count, (run - count) as u32);
        }
        ledger.leased.insert(place);
        let header = match &ledger.built {
            Some((number, header)) if *number == template => header.clone(),
            _ => ledger.built.insert((template, (self.header)(template).into())).1.clone(),
        };
        Some(Lease {
            space: self.clone(),
            place,
            searched: 0,
            template,
            header,
            first_index,
            count: count as u32,
        })
    }
}

impl fmt::Debug for Space {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} nonces of {}", self.size, self.algorithm.name)
    }
}

/// Nonces that one device holds. Whatever is not settled goes back when the lease is dropped.
pub(crate) struct Lease {
    space: Arc<Space>,
    place: u128,
    searched: u32,
    pub template: u64,
    pub header: Arc<[u8]>,
    pub first_index: u64,
    pub count: u32,
}

impl Lease {
    /// Marks the first `searched` nonces as done for good.
    pub(crate) fn settle(mut self, searched: u32) {
        self.searched = searched.min(self.count);
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let mut ledger = self.space.ledger.lock();
        ledger.leased.remove(&self.place);
        if self.searched < self.count {
            ledger
                .returned
                .insert(self.place + u128::from(self.searched), self.count - self.searched);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::work::algorithm;

    #[test]
    fn partly_searched_leases_still_cover_each_nonce_once() {
        for seed in 0..50 {
            let mut random = fastrand::Rng::with_seed(seed);
            let first = [0, (1 << 32) - 100, u64::MAX - 299][seed as usize % 3];
            let space = Space::new(algorithm("nano"), 3, IndexRange { first, count: 300 }, |n| {
                vec![n as u8; 40]
            });
            let (mut out, mut seen) = (Vec::new(), BTreeSet::new());
            while !space.is_spent() {
                out.extend(space.lease(random.u32(0..90)));
                if random.bool() && !out.is_empty() {
                    let lease = out.swap_remove(random.usize(..out.len()));
                    assert_eq!(lease.header[0], lease.template as u8);
                    assert_eq!(
                        lease.first_index >> 32,
                        (lease.first_index + u64::from(lease.count - 1)) >> 32
                    );
                    let searched = random.u32(..=lease.count);
                    for offset in 0..u64::from(searched) {
                        assert!(
                            seen.insert(space.place_of(lease.template, lease.first_index + offset))
                        );
                    }
                    lease.settle(searched);
                }
                assert!(
                    seen.range(..space.searched_below()).count() as u128 == space.searched_below()
                );
            }
            assert_eq!(seen.len(), 900);
        }
    }

    #[test]
    fn ranges_round_to_the_step_and_never_wrap() {
        let (sia, bsl) = (*algorithm("sia").layout(), *algorithm("bsl").layout());
        assert_eq!(IndexRange::between(&sia, 1, 2018), IndexRange { first: 1, count: 2 });
        assert_eq!(IndexRange::between(&sia, u64::MAX, u64::MAX).count, 0);
        assert_eq!(IndexRange::between(&bsl, 1 << 32, u64::MAX).count, 0);
        assert_eq!(IndexRange::full(algorithm("nano").layout()).count, 1 << 64);
    }
}
