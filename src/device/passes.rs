//! What CUDA and OpenCL share of a search's passes: compiling them, and cutting a launch into slices.

use std::sync::{Arc, Weak};
use std::thread;
use std::time::Duration;

use hashloom_kernels::{Pass, SearchKernel, SearchLauncher, Tuning};
use parking_lot::Mutex;

use super::Fault;
use super::memory::release_freed;

/// The most nonces that go through the passes together. Their digests take 128 MiB for each of a
/// card's streams. Half as many cost 0.4 % of X11's rate, and a quarter 1 %.
const MAX_SLICE: u32 = 1 << 21;
const MIN_SLICE: u32 = 1 << 10;
/// Each takes some hundred megabytes.
const MAX_COMPILERS: usize = 8;
/// Cards compile one at a time, which bounds the memory, and lets a second card of one model find its
/// code in the driver's cache. After this long, the one before may have hung.
const LONGEST_WAIT: Duration = Duration::from_secs(60);

/// Does `work` for each item, on several cores.
pub(super) fn in_parallel<T: Sync, R: Send>(items: &[T], work: impl Fn(&T) -> R + Sync) -> Vec<R> {
    let cores = thread::available_parallelism().map_or(1, usize::from);
    let (waiting, done) = (Mutex::new(items.iter().enumerate()), Mutex::new(Vec::new()));
    let drain = || {
        while let Some((number, item)) = Some(&waiting).and_then(|waiting| waiting.lock().next()) {
            let result = work(item);
            done.lock().push((number, result));
        }
    };
    thread::scope(|scope| {
        for _ in 1..items.len().min(cores).min(MAX_COMPILERS) {
            // Without a helper, this thread does its share.
            let _ = thread::Builder::new()
                .stack_size(hashloom_kernels::STACK_BYTES)
                .spawn_scoped(scope, drain);
        }
        drain();
    });
    let mut done = done.into_inner();
    done.sort_unstable_by_key(|&(number, _)| number);
    done.into_iter().map(|(_, result)| result).collect()
}

/// A pass that a driver has made a program `P` of.
pub(super) struct Compiled<P> {
    pub launcher: SearchLauncher,
    pub program: P,
}

/// A device's compiled passes, for as long as some search uses them. A rival differs from its
/// champion in one pass, and algorithms of one family share most of theirs.
pub(super) struct CompiledPasses<P>(Mutex<Vec<Known<P>>>);

type Known<P> = (Pass, Tuning, Weak<Compiled<P>>);

impl<P: Send + Sync> CompiledPasses<P> {
    pub(super) fn new() -> Self {
        Self(Mutex::default())
    }

    /// Each of the passes. Those that are not in use go through `compile`.
    pub(super) fn get(
        &self,
        wanted: &[(&Pass, Tuning)],
        compile: impl Fn(&Pass, Tuning) -> Result<Compiled<P>, Fault> + Sync,
    ) -> Result<Vec<Arc<Compiled<P>>>, Fault> {
        static COMPILING: Mutex<()> = Mutex::new(());
        let _alone = COMPILING.try_lock_for(LONGEST_WAIT);
        self.0.lock().retain(|(.., compiled)| compiled.strong_count() > 0);
        let compiled = in_parallel(wanted, |&(pass, tuning)| {
            let known = self
                .0
                .lock()
                .iter()
                .rfind(|it| (&it.0, it.1) == (pass, tuning))
                .and_then(|it| it.2.upgrade());
            if let Some(compiled) = known {
                return Ok(compiled);
            }
            let compiled = Arc::new(compile(pass, tuning)?);
            self.0.lock().push((pass.clone(), tuning, Arc::downgrade(&compiled)));
            Ok(compiled)
        });
        release_freed();
        compiled.into_iter().collect()
    }
}

/// The buffer `B` in which a stream's passes hand digests on. It is made when first needed.
pub(super) struct Digests<B>(Option<(B, u32)>);

impl<B> Digests<B> {
    pub(super) fn new() -> Self {
        Self(None)
    }

    /// The buffer, and the nonces that it has room for. `allocate` is given a number of bytes. A
    /// card that is short of memory gets a smaller one.
    pub(super) fn get(
        &mut self,
        allocate: impl Fn(usize) -> Result<B, Fault>,
    ) -> Result<(&B, u32), Fault> {
        let mut nonces = MAX_SLICE;
        while self.0.is_none() {
            match allocate(nonces as usize * SearchKernel::DIGEST_BYTES) {
                Ok(buffer) => self.0 = Some((buffer, nonces)),
                Err(Fault::Passing(_)) if nonces > MIN_SLICE => nonces /= 2,
                Err(fault) => return Err(fault),
            }
        }
        Ok(self.0.as_ref().map(|(buffer, nonces)| (buffer, *nonces)).expect("it was just made"))
    }
}

/// The start and the length of each slice of `count` nonces. They are about equal, and at most `room`.
pub(super) fn slices(count: u32, room: u32) -> impl Iterator<Item = (u32, u32)> {
    let length = count.div_ceil(count.div_ceil(room).max(1)).max(1);
    (0..count).step_by(length as usize).map(move |start| (start, length.min(count - start)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slices_cover_a_launch_and_fit_their_room() {
        assert_eq!(Vec::from_iter(slices(10, 4)), [(0, 4), (4, 4), (8, 2)]);
        assert_eq!(Vec::from_iter(slices(9, 8)), [(0, 5), (5, 4)]);
        assert_eq!(Vec::from_iter(slices(1 << 31, u32::MAX)), [(0, 1 << 31)]);
        assert_eq!(slices(0, 8).count(), 0);
    }

    #[test]
    fn a_card_with_little_memory_gets_smaller_slices() {
        let card = |free: usize| {
            move |bytes: usize| {
                if bytes <= free { Ok(bytes) } else { Err(Fault::Passing("out of memory".into())) }
            }
        };
        assert_eq!(Digests::new().get(card(5 << 20)), Ok((&(4 << 20), 1 << 16)));
        assert!(Digests::new().get(card(0)).is_err());
    }
}
