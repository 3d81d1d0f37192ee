//! NVIDIA cards, through the driver alone: it is loaded at run time and compiles our PTX.

mod batch;
mod compile;
mod driver;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering};
use std::time::Duration;

use futures_util::future::BoxFuture;
use hashloom_kernels::{Chain, ProofOfWork};
use parking_lot::Mutex;

use self::compile::Compiled;
use self::driver::{Buffer, Card, Context, Driver, Event, Pinned, Stream, argument};
use super::cache::first_profile;
use super::profile::{Choices, Profile};
use super::threads::{DeviceThreads, DriverObject, run_apart};
use super::{
    BatchHasher, Device, DeviceInfo, DeviceKind, Fault, Found, Gpu, Kernel, Launch, MAX_CANDIDATES,
    Searched, results,
};

/// Maxwell, the first with the three-input gate that kernels are made of.
const OLDEST_ARCH: u32 = 50;
/// While one launch ends, the next fills the multiprocessors that it leaves. Two would do for
/// that, but a Nano receive proof is over sooner than the host can queue another.
const STREAMS: usize = 4;
/// With the interrupter's.
#[cfg(target_os = "linux")]
pub(super) const ALL_STREAMS: usize = STREAMS + 1;
/// Shorter costs the host more wake-ups; longer holds hits back, so that more go stale.
const LAUNCH_MS: u8 = 50;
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
        unfit: (card.arch < OLDEST_ARCH).then(|| {
            let has = f64::from(card.arch) / 10.0;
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
    stream: Stream,
    epoch: Arc<Epoch>,
    /// The latest end of a launch on any of the card's streams.
    last_end: Arc<Mutex<Option<Event>>>,
    values: Buffer,
    results: Buffer,
    results_on_host: Pinned,
}

#[derive(Clone)]
struct Cuda {
    info: DeviceInfo,
    arch: u32,
    context: Arc<Context>,
    slots: DeviceThreads<LaunchSlot>,
    /// A stream of its own, so that a new epoch does not queue behind the launches that it is to end.
    interrupter: DeviceThreads<(Stream, Arc<Epoch>)>,
    epoch: DriverObject<Epoch, LaunchSlot>,
    forced_profile: Option<Profile>,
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
        let last_end = Arc::<Mutex<_>>::default();
        let slot = |_| {
            Ok(LaunchSlot {
                stream: Stream::new(&context)?,
                epoch: epoch.clone(),
                last_end: last_end.clone(),
                values: Buffer::new(&context, VALUE_BUFFER_BYTES)?,
                results: Buffer::new(&context, 4 * results::WORDS)?,
                results_on_host: Pinned::new(&context, results::WORDS)?,
            })
        };
        let slots: Result<Vec<_>, Fault> = (0..STREAMS).map(slot).collect();
        let slots = DeviceThreads::spawn(&info.id, slots?)?;
        let interrupter = DeviceThreads::spawn(&info.id, [(control, epoch.clone())])?;
        let (arch, epoch) = (card.arch, slots.keep(epoch));
        Ok(Self { info, arch, context, epoch, slots, interrupter, forced_profile: None })
    }
}

impl Device for Cuda {
    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn queue_depth(&self) -> usize {
        STREAMS
    }

    fn prepare(&self, pow: &ProofOfWork) -> BoxFuture<'static, Result<Box<dyn Kernel>, Fault>> {
        let (device, pow) = (self.clone(), pow.clone());
        run_apart(move || {
            let cached = || first_profile(&device.info, &device, &pow);
            let profile = device.forced_profile.unwrap_or_else(cached);
            let compiled = Compiled::new(&device.context, device.arch, &pow, profile.tuning)?;
            let compiled = device.slots.keep(Arc::new(compiled));
            Ok(compiled.into_kernel(profile.launch_time(), Some(profile), LaunchSlot::search))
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
    fn default_kernel(&self, pow: &ProofOfWork) -> (Profile, String) {
        let (tuning, text) = compile::default_kernel(pow, self.arch);
        (Profile { tuning, launch_ms: LAUNCH_MS }, text)
    }

    fn choices(&self) -> Choices {
        // Multiplying is slow before Volta, and has no pipe of its own.
        if self.arch < 70 { Choices { balances: &[], ..Choices::PTX } } else { Choices::PTX }
    }

    fn with_profile(&self, profile: Profile) -> Arc<dyn Device> {
        Arc::new(Self { forced_profile: Some(profile), ..self.clone() })
    }

    fn batch_hasher(&self, chain: &Chain) -> Result<Box<dyn BatchHasher>, Fault> {
        Ok(Box::new(batch::CudaBatch::new(&self.context, self.arch, chain)?))
    }
}

impl LaunchSlot {
    fn search(&mut self, compiled: &Compiled, launch: &Launch) -> Result<Searched, Fault> {
        let is_alone = self.epoch.running.fetch_add(1, Ordering::SeqCst) == 0;
        // A lone Nano client waits for the host as long as for the card.
        let searched = self.run(compiled, launch, is_alone && launch.stop_at_first);
        self.epoch.running.fetch_sub(1, Ordering::SeqCst);
        searched
    }

    fn run(
        &mut self,
        compiled: &Compiled,
        launch: &Launch,
        is_urgent: bool,
    ) -> Result<Searched, Fault> {
        let Compiled { launcher, function } = compiled;
        if launch.epoch < self.epoch.host.load(Ordering::SeqCst) {
            return Ok(Searched::default());
        }
        let values = launcher.launch_values(&launch.header, launch.first_index);
        self.stream.write(&self.results, &[0u32; results::HEAD_WORDS])?;
        let values_argument = if launcher.needs_value_buffer {
            self.stream.write(&self.values, &values)?;
            argument(&self.values.address)
        } else {
            argument(&values[..])
        };
        // Past an overflow the launch is void anyway.
        let enough: u32 = if launch.stop_at_first { 1 } else { MAX_CANDIDATES as u32 + 1 };
        let limit = launch.candidate_limit();
        let mut arguments = [
            argument(&self.epoch.card.address),
            argument(&launch.epoch),
            argument(&self.results.address),
            argument(&launch.count),
            argument(&limit),
            argument(&enough),
            values_argument,
        ];
        let tuning = launcher.tuning;
        let blocks = launch.count.div_ceil(tuning.block_nonces());
        let start = self.stream.mark()?;
        // SAFETY: these are the parameters of `frames/search.ptx`, with the values that it was
        // printed for, and the kernel writes no more than `results::WORDS`.
        unsafe { self.stream.launch(function, blocks, tuning.block_threads, &mut arguments) }?;
        let end = self.stream.mark()?;
        let words = self.stream.read_pinned(&self.results, &mut self.results_on_host, is_urgent)?;
        // A trial may run beside real work, and must not take that work's time for its own.
        let took = if launch.is_trial() {
            end.since(&start)
        } else {
            own_time(&start, end, &self.last_end)
        }?;
        Ok(results::decode(words, launch.count, tuning.block_nonces(), took))
    }
}

/// A launch starts in its stream at once, but gets the card only as the one before it ends.
fn own_time(start: &Event, end: Event, last_end: &Mutex<Option<Event>>) -> Result<Duration, Fault> {
    let (whole, last_end) = (end.since(start)?, &mut *last_end.lock());
    let alone = last_end.as_ref().map_or(Ok(Duration::MAX), |last_end| end.since(last_end))?;
    if !alone.is_zero() {
        *last_end = Some(end);
    }
    Ok(whole.min(alone))
}
