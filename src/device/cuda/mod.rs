//! NVIDIA cards, through the driver alone: it is loaded at run time and compiles our PTX.

mod batch;
mod driver;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering};
use std::time::Duration;

use futures_util::future::BoxFuture;
use hashloom_kernels::{Chain, Chip, Pass, Passes, ProofOfWork, SearchKernel, Tuning};
use parking_lot::Mutex;

use self::driver::{Buffer, Card, Context, Driver, Event, Function, Pinned, Stream, argument};
use super::cache::first_profiles;
use super::passes::{Compiled, CompiledPasses, Digests, in_parallel, slices};
use super::profile::{Choices, Profile};
use super::threads::{DeviceThreads, DriverObject, run_apart};
use super::{
    BatchHasher, Device, DeviceInfo, DeviceKind, Fault, Found, Gpu, Kernel, Launch, MAX_CANDIDATES,
    Searched, results,
};

/// Maxwell, the first with the three-input gate that kernels are made of.
const OLDEST_ARCH: u32 = 50;
/// While one launch ends, the next fills the multiprocessors that it leaves. Two would do for
/// that. The others keep the card busy through a pause of the host's, and hold Nano receive proofs,
/// each of which is over sooner than the host can queue another.
const STREAMS: usize = 4;
/// With the interrupter's.
#[cfg(target_os = "linux")]
pub(super) const ALL_STREAMS: usize = STREAMS + 1;
/// A hit waits for its launch to end, and may go stale meanwhile. Shorter costs the host more
/// wake-ups, and lets it pause for less.
const LAUNCH_MS: u8 = 10;
/// Several times what the longest header and chain need.
const VALUE_BUFFER_BYTES: usize = 64 << 10;

pub(super) fn find() -> Result<Vec<Found>, String> {
    let found = |card: Card| Found {
        info: DeviceInfo {
            id: String::new(),
            kind: DeviceKind::Cuda,
            name: card.name.clone(),
            pci: Some(card.pci.clone()),
            uuid: Some(card.uuid.clone()),
            driver: card.driver.to_string(),
        },
        is_gpu: true,
        on_platform: None,
        unfit: (card.chip.arch < OLDEST_ARCH).then(|| {
            let has = f64::from(card.chip.arch) / 10.0;
            format!("its compute capability is {has:.1}, and 5.0 (Maxwell) or later is needed")
        }),
        open: Box::new(move |info| Ok(Arc::new(Cuda::open(&card, info)?))),
    };
    Ok(Driver::load()?.cards().map_err(|fault| fault.to_string())?.into_iter().map(found).collect())
}

/// The epoch below which launches are void, as the host has it and as blocks read it.
struct Epoch {
    host: AtomicU64,
    card: Buffer,
    copy_queued: AtomicBool,
    /// Launches that are under way. Later ones look at `host` first, so only these need the copy.
    running: AtomicUsize,
}

/// A stream and what one launch on it needs.
struct LaunchSlot {
    context: Arc<Context>,
    multiprocessors: u32,
    stream: Stream,
    epoch: Arc<Epoch>,
    /// The latest end of a launch on any of the card's streams.
    last_end: Arc<Mutex<Option<Arc<Event>>>>,
    /// The ends of the card's two latest launches of several passes, oldest first.
    latest: Arc<Mutex<[Option<Arc<Event>>; 2]>>,
    values: Buffer,
    results: Buffer,
    results_on_host: Pinned,
    digests: Digests<Buffer>,
}

/// A proof of work on a card.
struct Search {
    passes: Arc<Passes>,
    compiled: Vec<Arc<Compiled<Function>>>,
}

#[derive(Clone)]
struct Cuda {
    info: DeviceInfo,
    chip: Chip,
    context: Arc<Context>,
    slots: DeviceThreads<LaunchSlot>,
    /// A stream of its own, so that a new epoch does not queue behind the launches that it is to end.
    interrupter: DeviceThreads<(Stream, Arc<Epoch>)>,
    epoch: DriverObject<Epoch, LaunchSlot>,
    compiled: Arc<CompiledPasses<Function>>,
    forced_profiles: Option<Vec<Profile>>,
}

impl Cuda {
    fn open(card: &Card, info: DeviceInfo) -> Result<Self, Fault> {
        let context = Context::new(card)?;
        let epoch = Arc::new(Epoch {
            host: AtomicU64::new(0),
            card: Buffer::new(&context, 8)?,
            copy_queued: AtomicBool::new(false),
            running: AtomicUsize::new(0),
        });
        let control = Stream::new(&context)?;
        control.write(&epoch.card, &[0u64])?;
        control.wait()?;
        let (last_end, latest) = (Arc::<Mutex<_>>::default(), Arc::<Mutex<_>>::default());
        let slot = |_| {
            Ok(LaunchSlot {
                context: context.clone(),
                multiprocessors: card.multiprocessors,
                digests: Digests::new(),
                stream: Stream::new(&context)?,
                epoch: epoch.clone(),
                last_end: last_end.clone(),
                latest: latest.clone(),
                values: Buffer::new(&context, VALUE_BUFFER_BYTES)?,
                results: Buffer::new(&context, 4 * results::WORDS)?,
                results_on_host: Pinned::new(&context, results::WORDS)?,
            })
        };
        let slots: Result<Vec<_>, Fault> = (0..STREAMS).map(slot).collect();
        let slots = DeviceThreads::spawn(&info.id, slots?)?;
        let interrupter = DeviceThreads::spawn(&info.id, [(control, epoch.clone())])?;
        let (chip, epoch, compiled) = (card.chip, slots.keep(epoch), CompiledPasses::new().into());
        Ok(Self { info, chip, context, epoch, slots, interrupter, compiled, forced_profiles: None })
    }

    fn compile(&self, pass: &Pass, tuning: Tuning) -> Result<Compiled<Function>, Fault> {
        let SearchKernel { text, launcher } = SearchKernel::ptx(pass, tuning, self.chip);
        let program =
            Function::compile(&self.context, &text, SearchKernel::ENTRY, launcher.shared_bytes)?;
        Ok(Compiled { launcher, program })
    }
}

impl Device for Cuda {
    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn queue_depth(&self) -> usize {
        STREAMS
    }

    fn launches_ahead(&self) -> usize {
        STREAMS - 1
    }

    fn prepare(&self, pow: &ProofOfWork) -> BoxFuture<'static, Result<Box<dyn Kernel>, Fault>> {
        let (device, pow) = (self.clone(), pow.clone());
        run_apart(move || {
            let passes = Arc::new(Passes::new(&pow));
            let cached = || first_profiles(&device.info, &device, &passes);
            let profiles = device.forced_profiles.clone().unwrap_or_else(cached);
            let wanted =
                Vec::from_iter(passes.all().iter().zip(profiles.iter().map(|it| it.tuning)));
            let compiled =
                device.compiled.get(&wanted, |pass, tuning| device.compile(pass, tuning))?;
            let search = device.slots.keep(Arc::new(Search { passes: passes.clone(), compiled }));
            Ok(search.into_kernel(
                profiles[0].launch_time(),
                Some((passes, profiles)),
                LaunchSlot::search,
            ))
        })
    }

    fn interrupt(&self, epoch: u64) {
        self.epoch.host.fetch_max(epoch, Ordering::SeqCst);
        // One queued copy serves any number of interrupts, so a hung card collects no backlog.
        if self.epoch.running.load(Ordering::SeqCst) > 0
            && !self.epoch.copy_queued.swap(true, Ordering::SeqCst)
        {
            // If the copy fails, so will the launches, and they report it.
            drop(self.interrupter.run(|(stream, epoch)| {
                epoch.copy_queued.store(false, Ordering::SeqCst);
                stream.write(&epoch.card, &[epoch.host.load(Ordering::SeqCst)])?;
                stream.wait()
            }));
        }
    }

    fn as_gpu(&self) -> Option<&dyn Gpu> {
        Some(self)
    }
}

impl Gpu for Cuda {
    fn default_kernels(&self, passes: &Passes) -> Vec<(Profile, String)> {
        in_parallel(passes.all(), |pass| {
            let tuning = Tuning::for_nvidia(pass, self.chip.arch);
            (
                Profile { tuning, launch_ms: LAUNCH_MS },
                SearchKernel::ptx(pass, tuning, self.chip).text,
            )
        })
    }

    fn choices(&self) -> Choices {
        // Multiplying is slow before Volta, and has no pipe of its own.
        if self.chip.arch < 70 { Choices { balances: &[], ..Choices::PTX } } else { Choices::PTX }
    }

    fn with_profiles(&self, profiles: Vec<Profile>) -> Arc<dyn Device> {
        Arc::new(Self { forced_profiles: Some(profiles), ..self.clone() })
    }

    fn batch_hasher(&self, chain: &Chain) -> Result<Box<dyn BatchHasher>, Fault> {
        Ok(Box::new(batch::CudaBatch::new(&self.context, self.chip.arch, chain)?))
    }
}

impl LaunchSlot {
    fn search(&mut self, search: &Search, launch: &Launch) -> Result<Searched, Fault> {
        let is_alone = self.epoch.running.fetch_add(1, Ordering::SeqCst) == 0;
        // A lone Nano client waits for the host as long as for the card.
        let searched = self.run(search, launch, is_alone && launch.stop_at_first);
        self.epoch.running.fetch_sub(1, Ordering::SeqCst);
        searched
    }

    fn run(
        &mut self,
        search: &Search,
        launch: &Launch,
        is_urgent: bool,
    ) -> Result<Searched, Fault> {
        if launch.epoch < self.epoch.host.load(Ordering::SeqCst) {
            return Ok(Searched::default());
        }
        let passes = Vec::from_iter(
            search.passes.sequence(&launch.header).into_iter().map(|it| &*search.compiled[it]),
        );
        // A block with tables looks at the epoch only once for a whole slice.
        let (digests, room) = match passes[..] {
            [only] if only.launcher.shared_bytes == 0 => (0, u32::MAX),
            _ => {
                let (buffer, room) = self.digests.get(|bytes| Buffer::new(&self.context, bytes))?;
                (buffer.address, room)
            }
        };
        self.stream.write(&self.results, &[0u32; results::HEAD_WORDS])?;
        // Two launches fill each other's gaps. More would only take turns in the instruction cache.
        let mut latest = (passes.len() > 1).then(|| self.latest.lock());
        let followed = latest.as_ref().and_then(|it| it[0].clone());
        followed.iter().try_for_each(|end| self.stream.follow(end))?;
        let mut start = None;
        for slice in slices(launch.count, room) {
            for pass in &passes {
                let values = pass
                    .launcher
                    .launch_values(&launch.header, launch.first_index + u64::from(slice.0));
                if start.is_none() {
                    start = Some(self.stream.mark()?);
                }
                self.queue(pass, launch, slice, digests, &values)?;
            }
        }
        let Some(start) = start else { return Ok(Searched::default()) };
        let end = Arc::new(self.stream.mark()?);
        if let Some(mut latest) = latest.take() {
            *latest = [latest[1].take(), Some(end.clone())];
        }
        let words = self.stream.read_pinned(&self.results, &mut self.results_on_host, is_urgent)?;
        // A trial may run beside real work, and must not take that work's time for its own.
        let took = if launch.is_trial() {
            end.since(&start)
        } else {
            own_time(&start, end, followed.as_deref(), &self.last_end)
        }?;
        Ok(results::decode(words, launch.count, took))
    }

    /// Queues one pass over one slice, whose digests fit the buffer at `digests`.
    fn queue(
        &self,
        Compiled { launcher, program }: &Compiled<Function>,
        launch: &Launch,
        (start, count): (u32, u32),
        digests: u64,
        values: &[u32],
    ) -> Result<(), Fault> {
        let values_argument = if launcher.needs_value_buffer {
            self.stream.write(&self.values, values)?;
            argument(&self.values.address)
        } else {
            argument(values)
        };
        // Past an overflow the launch is void anyway.
        let enough: u32 = if launch.stop_at_first { 1 } else { MAX_CANDIDATES as u32 + 1 };
        let (span, limit) =
            (launcher.block_nonces(count, self.multiprocessors), launch.candidate_limit());
        let mut arguments = [
            argument(&self.epoch.card.address),
            argument(&launch.epoch),
            argument(&self.results.address),
            argument(&digests),
            argument(&start),
            argument(&count),
            argument(&span),
            argument(&limit),
            argument(&enough),
            values_argument,
        ];
        let (blocks, threads) = (count.div_ceil(span), launcher.tuning.block_threads);
        // SAFETY: these are the parameters of `frames/search.ptx`, with the values that it was
        // printed for. The kernel writes no more than `results::WORDS`, and `count` digests.
        unsafe { self.stream.launch(program, blocks, threads, &mut arguments) }
    }
}

/// A launch starts in its stream at once, but gets the card only as the one before it ends.
///
/// One of several passes that had to wait for the launch that it `followed` shares the card with
/// another throughout, and is given half of its time. The gaps between their ends are too uneven to
/// tune by.
fn own_time(
    start: &Event,
    end: Arc<Event>,
    followed: Option<&Event>,
    last_end: &Mutex<Option<Arc<Event>>>,
) -> Result<Duration, Fault> {
    let (whole, last_end) = (end.since(start)?, &mut *last_end.lock());
    let alone = last_end.as_ref().map_or(Ok(Duration::MAX), |last_end| end.since(last_end))?;
    if !alone.is_zero() {
        *last_end = Some(end);
    }
    let waited =
        followed.map(|it| start.since(it)).transpose()?.is_some_and(|gap| gap < whole / 100);
    Ok(if waited { whole / 2 } else { whole.min(alone) })
}
