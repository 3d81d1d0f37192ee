//! AMD and Intel GPUs, and whatever else an OpenCL runtime lists.

mod batch;
mod runtime;

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use futures_util::future::BoxFuture;
use hashloom_kernels::{Chain, Passes, ProofOfWork, SearchKernel, Tuning};
use opencl3::context::Context;
use opencl3::device::{
    CL_DEVICE_TYPE_ALL, CL_DEVICE_TYPE_CPU, CL_DEVICE_TYPE_GPU, Device as Handle,
};
use opencl3::memory::Buffer;
use opencl3::platform::{Platform, get_platforms};
use opencl3::program::Program;

use self::runtime::{Argument, Commands};
use super::cache::first_profiles;
use super::passes::{Compiled, CompiledPasses, Digests, in_parallel, slices};
use super::profile::{Choices, Profile};
use super::selector::{pci_address, uuid_text};
use super::threads::{DeviceThreads, DriverObject, run_apart};
use super::{
    BatchHasher, Device, DeviceInfo, DeviceKind, Fault, Found, Gpu, Kernel, Launch, Searched,
    results,
};

const QUEUES: usize = 2;
/// OpenCL cannot write to a running kernel, so only short launches keep job switches quick.
const LAUNCH_MS: u8 = 5;
/// The 64 KiB of constant memory that every runtime offers.
const VALUE_BUFFER_WORDS: usize = 16 << 10;

pub(super) fn find() -> Result<Vec<Found>, String> {
    let platforms = get_platforms().ok().filter(|platforms| !platforms.is_empty());
    let platforms = platforms.ok_or("no OpenCL runtime")?;
    // A runtime that is registered twice is listed twice.
    let mut seen = HashSet::new();
    let distinct = platforms.iter().enumerate().filter(|(_, platform)| seen.insert(platform.id()));
    let devices = distinct.flat_map(|(number, platform)| {
        let ids = platform.get_devices(CL_DEVICE_TYPE_ALL).unwrap_or_default();
        ids.into_iter()
            .zip(0..)
            .map(move |(id, own)| describe(platform, Handle::new(id), (number, own)))
    });
    Ok(devices.collect())
}

fn describe(platform: &Platform, handle: Handle, numbers: (usize, usize)) -> Found {
    let driver = [platform.name(), handle.driver_version()].map(Result::unwrap_or_default);
    let info = DeviceInfo {
        id: String::new(),
        kind: DeviceKind::OpenCl,
        name: handle.name().unwrap_or_default().trim().into(),
        pci: pci_of(handle),
        uuid: handle.uuid_khr().ok().filter(|uuid| *uuid != [0; 16]).map(uuid_text),
        driver: driver.join(" "),
    };
    let is_gpu = handle.dev_type().is_ok_and(|kind| kind & CL_DEVICE_TYPE_GPU != 0);
    let open = move |info| Ok(Arc::new(OpenCl::open(handle, info)?) as Arc<dyn Device>);
    Found { info, is_gpu, on_platform: Some(numbers), unfit: None, open: Box::new(open) }
}

/// By the standard extension, or the older one of the card's maker.
fn pci_of(handle: Handle) -> Option<String> {
    let extensions = handle.extensions().ok()?;
    if extensions.contains("cl_khr_pci_bus_info") {
        let at = handle.pcibusinfokhr_intel().ok()?;
        Some(pci_address(at.pci_domain, at.pci_bus, at.pci_device, at.pci_function))
    } else if extensions.contains("cl_amd_device_attribute_query") {
        let at = handle.topology_amd().ok()?;
        Some(pci_address(0, at.bus.into(), at.device.into(), at.function.into()))
    } else {
        Some(pci_address(0, handle.pci_bus_id_nv().ok()?, handle.pci_slot_id_nv().ok()?, 0))
    }
}

/// A command queue and what one launch on it needs.
struct LaunchSlot {
    queue: Commands,
    epoch: Arc<AtomicU64>,
    /// The latest end of a launch on any of the device's queues, by its clock.
    last_end: Arc<AtomicU64>,
    values: Buffer<u32>,
    results: Buffer<u32>,
    digests: Digests<Buffer<u32>>,
    context: Arc<Context>,
}

#[derive(Clone)]
struct OpenCl {
    info: DeviceInfo,
    is_processor: bool,
    context: DriverObject<Context, LaunchSlot>,
    slots: DeviceThreads<LaunchSlot>,
    epoch: Arc<AtomicU64>,
    compiled: Arc<CompiledPasses<Program>>,
    forced_profiles: Option<Vec<Profile>>,
}

impl OpenCl {
    fn open(handle: Handle, info: DeviceInfo) -> Result<Self, Fault> {
        let (context, epoch) =
            (Arc::new(Context::from_device(&handle)?), Arc::<AtomicU64>::default());
        let last_end = Arc::<AtomicU64>::default();
        let slot = |_| LaunchSlot::new(&context, epoch.clone(), last_end.clone());
        let slots: Result<Vec<_>, Fault> = (0..QUEUES).map(slot).collect();
        let slots = DeviceThreads::spawn(&info.id, slots?)?;
        let context = slots.keep(context);
        let is_processor = handle.dev_type().is_ok_and(|kind| kind & CL_DEVICE_TYPE_CPU != 0);
        let compiled = CompiledPasses::new().into();
        Ok(Self { info, is_processor, context, slots, epoch, compiled, forced_profiles: None })
    }

    /// Profiles differ only in how they are launched, so the tuner's rivals need no compile.
    fn compile(&self, passes: &Passes) -> Result<Vec<Arc<Compiled<Program>>>, Fault> {
        let wanted = Vec::from_iter(passes.all().iter().map(|pass| (pass, Tuning::PLAIN)));
        self.compiled.get(&wanted, |pass, _| {
            let SearchKernel { text, launcher } = SearchKernel::opencl(pass);
            Ok(Compiled { launcher, program: runtime::compile(&self.context, &text)? })
        })
    }
}

impl Device for OpenCl {
    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn is_processor(&self) -> bool {
        self.is_processor
    }

    fn prepare(&self, pow: &ProofOfWork) -> BoxFuture<'static, Result<Box<dyn Kernel>, Fault>> {
        let (device, pow) = (self.clone(), pow.clone());
        run_apart(move || {
            let passes = Arc::new(Passes::new(&pow));
            let cached = || first_profiles(&device.info, &device, &passes);
            let profiles = device.forced_profiles.clone().unwrap_or_else(cached);
            let groups = profiles.iter().map(|profile| profile.tuning.block_threads).collect();
            let search =
                Search { passes: passes.clone(), compiled: device.compile(&passes)?, groups };
            // Some runtimes finish compiling at the first launch, which on a card would pass for a
            // hang. PoCL does so on the threads that hash, so there it waits until it is wanted.
            if !device.is_processor {
                let mut slot =
                    LaunchSlot::new(device.context.shared(), Arc::default(), Arc::default())?;
                for header in pow.covering_headers(&mut fastrand::Rng::new()) {
                    slot.search(&search, &Launch { count: 1, ..Launch::trial(header.into()) })?;
                }
            }
            let search = device.slots.keep(Arc::new(search));
            Ok(search.into_kernel(
                profiles[0].launch_time(),
                Some((passes, profiles)),
                LaunchSlot::search,
            ))
        })
    }

    fn interrupt(&self, epoch: u64) {
        self.epoch.fetch_max(epoch, Ordering::Relaxed);
    }

    fn as_gpu(&self) -> Option<&dyn Gpu> {
        Some(self)
    }
}

impl Gpu for OpenCl {
    fn default_kernels(&self, passes: &Passes) -> Vec<(Profile, String)> {
        let profile = Profile { tuning: Tuning::PLAIN, launch_ms: LAUNCH_MS };
        in_parallel(passes.all(), |pass| (profile, SearchKernel::opencl(pass).text))
    }

    fn choices(&self) -> Choices {
        Choices::OPENCL
    }

    fn with_profiles(&self, profiles: Vec<Profile>) -> Arc<dyn Device> {
        Arc::new(Self { forced_profiles: Some(profiles), ..self.clone() })
    }

    fn batch_hasher(&self, chain: &Chain) -> Result<Box<dyn BatchHasher>, Fault> {
        Ok(Box::new(batch::OpenClBatch::new(&self.context, chain)?))
    }
}

/// A proof of work on a device.
struct Search {
    passes: Arc<Passes>,
    compiled: Vec<Arc<Compiled<Program>>>,
    /// The work items in a group, for each pass.
    groups: Vec<u32>,
}

impl LaunchSlot {
    fn new(
        context: &Arc<Context>,
        epoch: Arc<AtomicU64>,
        last_end: Arc<AtomicU64>,
    ) -> Result<Self, Fault> {
        let values = runtime::buffer(context, VALUE_BUFFER_WORDS)?;
        let results = runtime::buffer(context, results::WORDS)?;
        let (queue, digests) = (Commands::new(context)?, Digests::new());
        Ok(Self { queue, epoch, last_end, values, results, digests, context: context.clone() })
    }

    fn search(&mut self, search: &Search, launch: &Launch) -> Result<Searched, Fault> {
        if launch.epoch < self.epoch.load(Ordering::Relaxed) {
            return Ok(Searched::default());
        }
        let (mut words, sequence) = ([0; results::WORDS], search.passes.sequence(&launch.header));
        self.queue.write(&mut self.results, &words[..results::HEAD_WORDS])?;
        // A runtime may find that it has no memory only when a buffer is first used.
        let allocate = |bytes: usize| {
            let mut buffer = runtime::buffer(&self.context, bytes / 4)?;
            self.queue.write(&mut buffer, &[0]).map(|()| buffer)
        };
        let (digests, room) = if sequence.len() > 1 {
            self.digests.get(allocate)?
        } else {
            (&self.results, u32::MAX)
        };
        let mut queued = Vec::new();
        for (start, count) in slices(launch.count, room) {
            for &pass in &sequence {
                let Compiled { launcher, program } = &*search.compiled[pass];
                if launcher.has_values() {
                    let values = launcher
                        .launch_values(&launch.header, launch.first_index + u64::from(start));
                    self.queue.write(&mut self.values, &values)?;
                }
                let arguments = [
                    Argument::Words(&self.results),
                    Argument::Words(digests),
                    Argument::Number(start),
                    Argument::Number(count),
                    Argument::Number(launch.candidate_limit()),
                    Argument::Words(&self.values),
                ];
                // SAFETY: these are the parameters of `frames/search.cl`. All its values were written.
                // It writes no more than `results::WORDS`, and `count` digests unless it is alone.
                queued.push(unsafe {
                    self.queue.enqueue(
                        program,
                        SearchKernel::ENTRY,
                        count,
                        search.groups[pass],
                        &arguments,
                    )
                }?);
            }
        }
        let Some((first, last)) = queued.first().zip(queued.last()) else {
            return Ok(Searched::default());
        };
        let ran = first.wait()?.start..last.wait()?.end;
        // A trial may run beside real work, and must not take that work's time for its own.
        let end = if launch.is_trial() { 0 } else { ran.end };
        let alone_from = self.last_end.fetch_max(end, Ordering::Relaxed).max(ran.start);
        let took = Duration::from_nanos(ran.end.saturating_sub(alone_from));
        self.queue.read(&self.results, &mut words)?;
        Ok(results::decode(&words, launch.count, took))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::work::algorithm;

    #[test]
    #[ignore = "needs an OpenCL runtime"]
    fn a_program_is_compiled_once_for_as_long_as_it_is_in_use() {
        let platform = get_platforms().unwrap().remove(0);
        let handle = Handle::new(platform.get_devices(CL_DEVICE_TYPE_ALL).unwrap()[0]);
        let device = OpenCl::open(handle, describe(&platform, handle, (0, 0)).info).unwrap();
        let [first, other, again] = ["nano", "decred", "nano"]
            .map(|name| device.compile(&Passes::new(&algorithm(name))).unwrap().remove(0));
        assert!(Arc::ptr_eq(&first, &again) && !Arc::ptr_eq(&first, &other));
        assert_eq!(Arc::strong_count(&other), 1);
    }
}
