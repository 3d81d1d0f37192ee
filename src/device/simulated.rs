//! A device of any speed and any fault, on tokio's clock, for tests.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, pending};
use hashloom_kernels::{Chain, Passes, ProofOfWork};
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::{Instant, advance, sleep, sleep_until};

use super::batch::BatchHasher;
use super::profile::{Choices, Profile};
use super::{Device, DeviceInfo, DeviceKind, Fault, Gpu, Kernel, Launch, Searched};

/// Only this many leading nonces of a launch are really hashed, so that a test can afford 12 GH/s.
const HASHED_PER_LAUNCH: u32 = 512;
/// Up to this speed that is all of them.
const HONEST_SPEED: f64 = 2e4;
/// A launch that stops at its first hit still finishes that block of nonces.
const BLOCK_NONCES: u32 = 32;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Behaviour {
    Healthy,
    /// Launches that start now never end.
    Hung,
    /// Runs this many times slower.
    Slow(u32),
    /// No launch takes less than this, as when one block of threads takes that long.
    Coarse(Duration),
    /// A launch of more nonces than this has too many candidates to report.
    Overflowing(u32),
    /// Each result takes the runtime's thread this long, during which no task runs.
    HoggingTheHost(Duration),
    /// Each result takes this long to reach the host, while the card goes on.
    Distant(Duration),
    /// Reports a nonce that is no candidate.
    Lying,
    /// Reports nothing.
    Silent,
    /// Misses the candidates among the odd nonces.
    LosingHalf,
    /// Returns an error that may pass.
    Erring,
    /// Returns an error that needs a new process.
    Dead,
}

/// How one kernel's compile goes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Compile {
    Takes(Duration),
    Fails,
    /// The kernel finds nothing.
    GoesWrong,
}

/// How a card that can be tuned runs each kernel.
pub(crate) trait Chip: Send + Sync {
    fn default_profile(&self) -> Profile;

    /// Called as each launch is queued. The result multiplies the card's speed.
    fn run(&self, profile: Profile, at: Instant) -> f64;

    fn compile(&self, _: Profile) -> Compile {
        Compile::Takes(Duration::from_secs(1))
    }

    /// How this kernel does real work on a healthy card.
    fn behaviour(&self, _: Profile) -> Behaviour {
        Behaviour::Healthy
    }
}

/// Nonces that a device said it had searched, and that nobody has cause to search again.
#[derive(Debug, Clone)]
pub(crate) struct Record {
    pub header: Arc<[u8]>,
    pub first_index: u64,
    pub count: u32,
}

#[derive(Clone)]
pub(crate) struct Simulated {
    pub info: DeviceInfo,
    hashes_per_second: f64,
    epoch: watch::Sender<u64>,
    state: Arc<Mutex<State>>,
    chip: Option<(Arc<dyn Chip>, Vec<Profile>)>,
}

struct State {
    behaviour: Behaviour,
    /// Having missed candidates, it may be blamed at any launch that has none.
    is_suspect: bool,
    compiles: Vec<(ProofOfWork, Compile)>,
    /// When the launches queued so far will have ended.
    busy_until: Instant,
    records: Vec<Record>,
    /// When each epoch began.
    interrupts: Vec<(u64, Instant)>,
    finds: Vec<([Instant; 2], Vec<u8>)>,
}

impl Simulated {
    pub(crate) fn new(number: usize, hashes_per_second: f64) -> Arc<Self> {
        let info = DeviceInfo {
            id: format!("cuda:{number}"),
            kind: DeviceKind::Cuda,
            name: "Simulated GPU".into(),
            pci: Some(super::selector::pci_address(0, number as u32 + 1, 0, 0)),
            uuid: None,
            driver: "none".into(),
        };
        let state = State {
            behaviour: Behaviour::Healthy,
            is_suspect: false,
            compiles: Vec::new(),
            busy_until: Instant::now(),
            records: Vec::new(),
            interrupts: Vec::new(),
            finds: Vec::new(),
        };
        Arc::new(Self {
            info,
            hashes_per_second,
            epoch: watch::Sender::new(0),
            state: Arc::new(Mutex::new(state)),
            chip: None,
        })
    }

    pub(crate) fn tunable(hashes_per_second: f64, chip: Arc<dyn Chip>) -> Arc<Self> {
        let chip = Some((chip.clone(), Vec::new()));
        Arc::new(Self { chip, ..Self::clone(&Self::new(0, hashes_per_second)) })
    }

    pub(crate) fn behave(&self, behaviour: Behaviour) {
        self.state.lock().behaviour = behaviour;
    }

    pub(crate) fn compile(&self, pow: &ProofOfWork, how: Compile) {
        self.state.lock().compiles.push((pow.clone(), how));
    }

    /// The work done so far. Planted-nonce checks are left out.
    pub(crate) fn records(&self) -> Vec<Record> {
        self.state.lock().records.clone()
    }

    /// The header of each hit that it reported, with when its launch ended and was read. Samples
    /// are left out.
    pub(crate) fn finds(&self) -> Vec<([Instant; 2], Vec<u8>)> {
        self.state.lock().finds.clone()
    }

    /// Books the device's time for `count` nonces, behind what it already has to do.
    fn book(&self, count: u32, weight: f64, is_work: bool) -> (Behaviour, Instant, Instant) {
        let mut state = self.state.lock();
        let slowdown = if let Behaviour::Slow(times) = state.behaviour { times } else { 1 };
        let start = state.busy_until.max(Instant::now());
        let (mut speed, mut behaviour) = (self.hashes_per_second, state.behaviour);
        if let Some((chip, profiles)) = self.chip.as_ref().filter(|_| is_work) {
            let slowness: f64 = profiles.iter().map(|&it| 1.0 / chip.run(it, start)).sum();
            speed *= profiles.len() as f64 / slowness;
            if behaviour == Behaviour::Healthy {
                behaviour = chip.behaviour(profiles[0]);
            }
        }
        // Only the first nonces are hashed, so the rest of a trial would only waste time.
        let count = if is_work { count } else { count.min(HASHED_PER_LAUNCH) };
        let time = Duration::from_secs_f64(f64::from(count) * weight / speed) * slowdown;
        let least = if let Behaviour::Coarse(least) = behaviour { least } else { Duration::ZERO };
        state.busy_until = start + time.max(least);
        (behaviour, start, state.busy_until)
    }
}

impl Gpu for Simulated {
    fn default_kernels(&self, passes: &Passes) -> Vec<(Profile, String)> {
        let default = self.chip.as_ref().unwrap().0.default_profile();
        passes.all().iter().map(|pass| (default, pass.name())).collect()
    }

    fn choices(&self) -> Choices {
        Choices::PTX
    }

    fn with_profiles(&self, profiles: Vec<Profile>) -> Arc<dyn Device> {
        let chip = self.chip.clone().map(|(chip, _)| (chip, profiles));
        Arc::new(Self { chip, ..self.clone() })
    }

    fn batch_hasher(&self, _: &Chain) -> Result<Box<dyn BatchHasher>, Fault> {
        Err(Fault::Uncompilable("a simulated card only searches".into()))
    }
}

impl Device for Simulated {
    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn queue_depth(&self) -> usize {
        4
    }

    fn as_gpu(&self) -> Option<&dyn Gpu> {
        self.chip.as_ref().map(|_| self as _)
    }

    fn is_processor(&self) -> bool {
        self.info.kind == DeviceKind::Cpu
    }

    fn hashes_every_nonce(&self) -> bool {
        self.hashes_per_second <= HONEST_SPEED
    }

    fn prepare(&self, pow: &ProofOfWork) -> BoxFuture<'static, Result<Box<dyn Kernel>, Fault>> {
        let how = self.state.lock().compiles.iter().rfind(|it| it.0 == *pow).map(|it| it.1);
        let passes =
            (self.chip.is_some() || pow.chain().is_ordered()).then(|| Arc::new(Passes::new(pow)));
        let mut device = self.clone();
        if let Some(((chip, profiles), passes)) = device.chip.as_mut().zip(passes.as_ref()) {
            profiles.resize(passes.all().len(), chip.default_profile());
        }
        let how = how.or(device.chip.as_ref().map(|(chip, profiles)| chip.compile(profiles[0])));
        let is_wrong = how == Some(Compile::GoesWrong);
        let kernel = SimulatedKernel { device, pow: pow.clone(), passes, is_wrong };
        async move {
            match how {
                Some(Compile::Takes(time)) => sleep(time).await,
                Some(Compile::Fails) => {
                    return Err(Fault::Uncompilable("simulated refusal".into()));
                }
                Some(Compile::GoesWrong) | None => {}
            }
            Ok(Box::new(kernel) as Box<dyn Kernel>)
        }
        .boxed()
    }

    fn interrupt(&self, epoch: u64) {
        let state = &mut *self.state.lock();
        state.busy_until = Instant::now();
        state.interrupts.push((epoch, Instant::now()));
        self.epoch.send_replace(epoch);
    }
}

#[derive(Clone)]
struct SimulatedKernel {
    device: Simulated,
    pow: ProofOfWork,
    passes: Option<Arc<Passes>>,
    is_wrong: bool,
}

impl SimulatedKernel {
    fn header(&self, launch: &Launch, offset: u32) -> Vec<u8> {
        let (layout, mut header) = (self.pow.layout(), launch.header.to_vec());
        let index = launch.first_index + u64::from(offset);
        layout.place_nonce(&mut header, index * u64::from(layout.nonce_step));
        header
    }

    fn rank(&self, launch: &Launch, offset: u32) -> u32 {
        let rule = self.pow.rule();
        rule.rank(&rule.value(&self.pow.digest(&self.header(launch, offset))))
    }

    fn is_candidate(&self, launch: &Launch, offset: u32) -> bool {
        self.rank(launch, offset) <= launch.candidate_limit()
    }

    fn record(&self, launch: &Launch, count: u32, found: &[u32]) {
        let (header, first_index) = (launch.header.clone(), launch.first_index);
        let state = &mut *self.device.state.lock();
        if !(state.is_suspect && found.is_empty()) {
            state.records.push(Record { header, first_index, count });
        }
        let cut = state.interrupts.iter().find(|&&(epoch, _)| epoch > launch.epoch);
        let ended = cut.map_or(Instant::now(), |&(_, at)| at);
        let hits = found.iter().filter(|&&offset| self.rank(launch, offset) <= launch.rank_limit);
        state
            .finds
            .extend(hits.map(|&offset| ([ended, Instant::now()], self.header(launch, offset))));
    }

    /// How far the launch gets unless it is interrupted.
    fn reach(&self, launch: &Launch) -> u32 {
        let mut hashed =
            (0..launch.count.min(HASHED_PER_LAUNCH)).take_while(|_| launch.stop_at_first);
        let first = hashed.find(|&offset| self.is_candidate(launch, offset));
        first.map_or(launch.count, |offset| {
            (offset + 1).next_multiple_of(BLOCK_NONCES).min(launch.count)
        })
    }

    fn result(&self, launch: &Launch, count: u32, behaviour: Behaviour) -> Result<Searched, Fault> {
        let (hashed, is_work) = (0..count.min(HASHED_PER_LAUNCH), !launch.is_trial());
        let behaviour = if self.is_wrong { Behaviour::Silent } else { behaviour };
        let loses_half = behaviour == Behaviour::LosingHalf;
        self.device.state.lock().is_suspect |= loses_half || behaviour == Behaviour::Silent;
        let candidates = match behaviour {
            Behaviour::Erring => return Err(Fault::Passing("simulated error".into())),
            Behaviour::Dead => return Err(Fault::Fatal("simulated illegal address".into())),
            Behaviour::Silent => Vec::new(),
            // When every nonce is a candidate, only one outside the launch is a lie.
            Behaviour::Lying => vec![
                hashed
                    .into_iter()
                    .find(|&offset| !self.is_candidate(launch, offset))
                    .unwrap_or(count),
            ],
            Behaviour::Overflowing(most) if is_work && count > most => {
                return Ok(Searched { overflowed: true, ..Searched::default() });
            }
            _ => {
                let is_lost =
                    |offset| loses_half && (launch.first_index + u64::from(offset)) % 2 == 1;
                let is_found =
                    |&offset: &u32| !is_lost(offset) && self.is_candidate(launch, offset);
                let found: Vec<u32> = hashed.filter(is_found).collect();
                if count > 0 && is_work {
                    self.record(launch, count, &found);
                }
                found
            }
        };
        Ok(Searched { count, candidates, ..Searched::default() })
    }
}

impl Kernel for SimulatedKernel {
    fn launch_time(&self) -> Duration {
        Duration::from_millis(20)
    }

    fn profiles(&self) -> &[Profile] {
        self.device.chip.as_ref().map_or(&[], |(_, profiles)| profiles)
    }

    fn passes(&self) -> Option<&Passes> {
        self.passes.as_deref()
    }

    fn search(&self, launch: Launch) -> BoxFuture<'static, Result<Searched, Fault>> {
        let reach = self.reach(&launch);
        let weight = self.passes.as_ref().map_or(1.0, |passes| passes.weight(&launch.header));
        let (behaviour, start, end) = self.device.book(reach, weight, !launch.is_trial());
        if behaviour == Behaviour::Hung {
            return pending().boxed();
        }
        let (kernel, mut epoch) = (self.clone(), self.device.epoch.subscribe());
        async move {
            let count = tokio::select! {
                biased;
                () = sleep_until(end) => reach,
                _ = epoch.wait_for(|&epoch| epoch > launch.epoch) => {
                    (start.elapsed().div_duration_f64(end - start).min(1.0) * f64::from(reach)) as u32
                }
            };
            if let Behaviour::HoggingTheHost(time) = behaviour {
                advance(time).await;
            }
            if let Behaviour::Distant(time) = behaviour {
                sleep(time).await;
            }
            let took = (end - start) * count / reach.max(1);
            Ok(Searched { took, ..kernel.result(&launch, count, behaviour)? })
        }
        .boxed()
    }
}
