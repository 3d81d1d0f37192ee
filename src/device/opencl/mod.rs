//! AMD and Intel GPUs, and whatever else an OpenCL runtime lists.

mod batch;
mod runtime;

use std::collections::HashSet;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures_util::future::BoxFuture;
use hashloom_kernels::{Chain, ProofOfWork, SearchKernel, SearchLauncher, Tuning};
use opencl3::context::Context;
use opencl3::device::{
    CL_DEVICE_TYPE_ALL, CL_DEVICE_TYPE_CPU, CL_DEVICE_TYPE_GPU, Device as Handle,
};
use opencl3::memory::Buffer;
use opencl3::platform::{Platform, get_platforms};
use opencl3::program::Program;
use parking_lot::Mutex;

use self::runtime::{Argument, Commands};
use super::cache::first_profile;
use super::memory::release_freed;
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
}

#[derive(Clone)]
struct OpenCl {
    info: DeviceInfo,
    is_processor: bool,
    context: DriverObject<Context, LaunchSlot>,
    slots: DeviceThreads<LaunchSlot>,
    epoch: Arc<AtomicU64>,
    /// Those that a kernel still uses.
    programs: Arc<Mutex<Vec<Weak<Compiled>>>>,
    forced_profile: Option<Profile>,
}

impl OpenCl {
    fn open(handle: Handle, info: DeviceInfo) -> Result<Self, Fault> {
        let (context, epoch) = (Context::from_device(&handle)?, Arc::<AtomicU64>::default());
        let last_end = Arc::<AtomicU64>::default();
        let slot = |_| LaunchSlot::new(&context, epoch.clone(), last_end.clone());
        let slots: Result<Vec<_>, Fault> = (0..QUEUES).map(slot).collect();
        let slots = DeviceThreads::spawn(&info.id, slots?)?;
        let context = slots.keep(Arc::new(context));
        let is_processor = handle.dev_type().is_ok_and(|kind| kind & CL_DEVICE_TYPE_CPU != 0);
        let (programs, forced_profile) = Default::default();
        Ok(Self { info, is_processor, context, slots, epoch, programs, forced_profile })
    }

    /// Profiles differ only in how they are launched, so the tuner's rivals need no compile.
    fn program_for(&self, pow: &ProofOfWork) -> Result<Arc<Compiled>, Fault> {
        let in_use =
            self.programs.lock().iter().filter_map(Weak::upgrade).find(|it| it.pow == *pow);
        if let Some(compiled) = in_use {
            return Ok(compiled);
        }
        let source = SearchKernel::new(pow, Tuning::PLAIN);
        let program = runtime::compile(&self.context, &source.opencl())?;
        let compiled =
            Arc::new(Compiled { pow: pow.clone(), launcher: source.into_launcher(), program });
        let programs = &mut *self.programs.lock();
        programs.retain(|program| program.strong_count() > 0);
        programs.push(Arc::downgrade(&compiled));
        Ok(compiled)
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
            let cached = || first_profile(&device.info, &device, &pow);
            let profile = device.forced_profile.unwrap_or_else(cached);
            let kernel = Grouped {
                compiled: device.program_for(&pow)?,
                group: profile.tuning.block_threads,
            };
            // Some runtimes finish compiling at the first launch, which on a card would pass for a
            // hang. PoCL does so on the threads that hash, so there it waits until it is wanted.
            if !device.is_processor {
                let header = vec![0; pow.layout().header_bytes].into();
                let mut slot = LaunchSlot::new(&device.context, Arc::default(), Arc::default())?;
                slot.search(&kernel, &Launch { count: 1, ..Launch::trial(header) })?;
            }
            release_freed();
            let kernel = device.slots.keep(Arc::new(kernel));
            Ok(kernel.into_kernel(profile.launch_time(), Some(profile), LaunchSlot::search))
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
    fn default_kernel(&self, pow: &ProofOfWork) -> (Profile, String) {
        let tuning = Tuning::PLAIN;
        (Profile { tuning, launch_ms: LAUNCH_MS }, SearchKernel::new(pow, tuning).opencl())
    }

    fn choices(&self) -> Choices {
        Choices::OPENCL
    }

    fn with_profile(&self, profile: Profile) -> Arc<dyn Device> {
        Arc::new(Self { forced_profile: Some(profile), ..self.clone() })
    }

    fn batch_hasher(&self, chain: &Chain) -> Result<Box<dyn BatchHasher>, Fault> {
        Ok(Box::new(batch::OpenClBatch::new(&self.context, chain)?))
    }
}

struct Compiled {
    pow: ProofOfWork,
    launcher: SearchLauncher,
    program: Program,
}

/// A program, and the work items in each of its groups.
struct Grouped {
    compiled: Arc<Compiled>,
    group: u32,
}

impl LaunchSlot {
    fn new(
        context: &Context,
        epoch: Arc<AtomicU64>,
        last_end: Arc<AtomicU64>,
    ) -> Result<Self, Fault> {
        let values = runtime::buffer(context, VALUE_BUFFER_WORDS)?;
        let results = runtime::buffer(context, results::WORDS)?;
        Ok(Self { queue: Commands::new(context)?, epoch, last_end, values, results })
    }

    fn search(&mut self, kernel: &Grouped, launch: &Launch) -> Result<Searched, Fault> {
        let (Compiled { launcher, program, .. }, group) = (&*kernel.compiled, kernel.group);
        if launch.epoch < self.epoch.load(Ordering::Relaxed) {
            return Ok(Searched::default());
        }
        let mut words = [0; results::WORDS];
        self.queue.write(&mut self.results, &words[..results::HEAD_WORDS])?;
        self.queue
            .write(&mut self.values, &launcher.launch_values(&launch.header, launch.first_index))?;
        let arguments = [
            Argument::Words(&self.results),
            Argument::Number(launch.count),
            Argument::Number(launch.candidate_limit()),
            Argument::Words(&self.values),
        ];
        // SAFETY: these are the parameters of `frames/search.cl`. All its values were written, and
        // it writes no more than `results::WORDS`.
        let ran = unsafe {
            self.queue.run(program, SearchKernel::ENTRY, launch.count, group, &arguments)
        }?;
        // A trial may run beside real work, and must not take that work's time for its own.
        let end = if launch.is_trial() { 0 } else { ran.end };
        let alone_from = self.last_end.fetch_max(end, Ordering::Relaxed).max(ran.start);
        let took = Duration::from_nanos(ran.end.saturating_sub(alone_from));
        self.queue.read(&self.results, &mut words)?;
        Ok(results::decode(&words, launch.count, group, took))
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
        let [first, other, again] =
            ["nano", "decred", "nano"].map(|name| device.program_for(&algorithm(name)).unwrap());
        assert!(Arc::ptr_eq(&first, &again) && !Arc::ptr_eq(&first, &other));
        assert_eq!(Arc::strong_count(&other), 1);
    }
}
