//! Races on simulated cards and a virtual clock.

use std::collections::BTreeSet;

use hashloom_kernels::Tuning;
use tempfile::TempDir;
use tokio::time::sleep;

use super::*;
use crate::device::Device;
use crate::device::profile::{Goal, Profile};
use crate::device::sensors::Reading;
use crate::device::simulated::{Behaviour, Chip, Compile, Simulated};
use crate::engine::{DeviceState, DeviceStatus, Engine, WatchdogSettings};
use crate::work::{IndexRange, Ledger, Report, Space, Switch, Target, algorithm};

const SECOND: Duration = Duration::from_secs(1);
/// Slow enough that the launches' few hashed nonces cost the test little.
const SPEED: f64 = 1e9;

const fn profile(balance: u8, free_registers: bool, nonces: u32, block_threads: u32) -> Profile {
    let tuning = Tuning { balance, block_threads, nonces_per_thread: nonces, free_registers };
    Profile { tuning, launch_ms: 20 }
}

const BEST: Profile = profile(85, true, 8, 512);
const BEST_PLAIN: Profile = profile(0, true, 8, 512);
const BAD: Profile = profile(30, false, 1, 32);

/// Balance gives more hashes for each cycle, and draws more power. At its limit, the card lowers
/// its clock, and takes a moment over that.
struct Card {
    default: Profile,
    /// Hashes for each cycle, as a fraction of the best kernel's.
    per_cycle: fn(Tuning) -> f64,
    limit_watts: Mutex<u32>,
    /// The clock's factor, by the seconds since the start.
    drift: fn(f64) -> f64,
    compile: fn(Profile) -> Compile,
    behaviour: fn(Profile) -> Behaviour,
    began: Instant,
    /// When the last launch began, and the clock and the watts then.
    governor: Mutex<(Instant, f64, f64)>,
    ran: Mutex<Vec<Profile>>,
}

impl Card {
    fn new(default: Profile) -> Self {
        Self {
            default,
            per_cycle: one_hill,
            limit_watts: Mutex::new(700),
            drift: |_| 1.0,
            compile: |_| Compile::Takes(SECOND),
            behaviour: |_| Behaviour::Healthy,
            began: Instant::now(),
            governor: Mutex::new((Instant::now(), 1.0, 0.0)),
            ran: Mutex::default(),
        }
    }
}

/// Each part has its own best value, whatever the others are.
fn one_hill(tuning: Tuning) -> f64 {
    let steps = |value: u32, best: f64| (f64::from(value) / best).log2().abs();
    (1.0 - f64::from(tuning.balance.abs_diff(85)) / 425.0)
        * (1.0 - 0.01 * steps(tuning.block_threads, 512.0).powi(2) * 2.5)
        * (1.0 - 0.01 * steps(tuning.nonces_per_thread, 8.0))
        * if tuning.free_registers { 1.0 } else { 0.97 }
}

/// Modelled on `sha256d` on an H100. From 256 threads × 1, any one change is slower, and 512 × 4
/// leads only with other instructions.
fn two_hills(tuning: Tuning) -> f64 {
    let (height, balance, free_registers) = match (tuning.block_threads, tuning.nonces_per_thread) {
        (512, 4) => (1.0, 92, true),
        (256, 1) => (0.983, 100, false),
        (_, 1) => (0.97, 100, false),
        _ => (0.92, 100, false),
    };
    height
        * (1.0 - f64::from(tuning.balance.abs_diff(balance)) / 650.0)
        * if tuning.free_registers == free_registers { 1.0 } else { 0.992 }
}

impl Chip for Card {
    fn default_profile(&self) -> Profile {
        self.default
    }

    fn run(&self, profile: Profile, at: Instant) -> f64 {
        self.ran.lock().push(profile);
        let per_cycle = (self.per_cycle)(profile.tuning);
        let unlimited_watts = 400.0 + 2.5 * f64::from(profile.tuning.balance);
        let allowed = (f64::from(*self.limit_watts.lock()) / unlimited_watts).min(1.0);
        let (last, clock, watts) = &mut *self.governor.lock();
        *clock += (allowed - *clock) * (1.0 - (-(at - *last).as_secs_f64() / 0.06).exp());
        (*last, *watts) = (at, unlimited_watts * *clock);
        per_cycle * *clock * (self.drift)((at - self.began).as_secs_f64())
    }

    fn compile(&self, profile: Profile) -> Compile {
        (self.compile)(profile)
    }

    fn behaviour(&self, profile: Profile) -> Behaviour {
        (self.behaviour)(profile)
    }
}

struct Rig {
    card: Arc<Card>,
    device: Arc<Simulated>,
    engine: Engine,
    hits: Arc<Mutex<Vec<(u64, u64)>>>,
    _tasks: JoinSet<()>,
}

fn settings(goal: Option<Goal>, cache: Option<&TempDir>) -> TunerSettings {
    let cache_folder = CacheFolder::Other(cache.map(|folder| folder.path().into()));
    TunerSettings { goal, cache_folder, occasion: Occasion::WhileMining }
}

impl Rig {
    fn idle(card: Card, speed: f64, settings: TunerSettings) -> Self {
        let card = Arc::new(card);
        let device = Simulated::tunable(speed, card.clone());
        let (engine, mut reports) =
            Engine::start(vec![device.clone()], WatchdogSettings::default());
        engine.tune(settings);
        let (mut tasks, hits) = (JoinSet::new(), Arc::<Mutex<Vec<_>>>::default());
        let (sensed, told, kept) = (card.clone(), engine.clone(), hits.clone());
        tasks.spawn(async move {
            loop {
                let power_watts = Some(sensed.governor.lock().2);
                let power_limit_watts = Some(*sensed.limit_watts.lock());
                let reading = Reading { power_watts, power_limit_watts, ..Reading::default() };
                told.take_reading(0, Some(reading));
                sleep(SECOND).await;
            }
        });
        tasks.spawn(async move {
            while let Some(report) = reports.recv().await {
                if let Report::Hit(hit) = report {
                    kept.lock().push((hit.template, hit.nonce));
                }
            }
        });
        Self { card, device, engine, hits, _tasks: tasks }
    }

    fn mining(card: Card, settings: TunerSettings) -> Self {
        let rig = Self::idle(card, SPEED, settings);
        rig.engine.publish(Arc::new(Job::endless(algorithm("nano"))), Switch::Interrupt);
        rig
    }

    fn status(&self) -> DeviceStatus {
        self.engine.status().devices.remove(0)
    }

    async fn until(&self, state: TuningState, seconds: u32) -> TuningStatus {
        for _ in 0..10 * seconds {
            sleep(SECOND / 10).await;
            if let Some(tuning) = self.status().tuning.filter(|tuning| tuning.state == state) {
                return tuning;
            }
        }
        panic!("not {state:?}: {:?}", self.status());
    }

    async fn winner(&self) -> Profile {
        self.until(TuningState::Tuned, 200).await.profile
    }

    fn has_only_run(&self, profiles: &[Profile]) -> bool {
        self.card.ran.lock().iter().all(|profile| profiles.contains(profile))
    }
}

#[tokio::test(start_paused = true)]
async fn from_a_bad_default_it_finds_the_best_in_two_minutes_and_loses_little() {
    let rig = Rig::mining(Card::new(BAD), settings(None, None));
    let tuning = rig.until(TuningState::Tuned, 120).await;
    assert_eq!((tuning.profile, tuning.goal), (BEST, Goal::Rate));
    let bad_rate = Card::new(BAD).run(BAD, Instant::now());
    assert!((tuning.gain.unwrap() - (1.0 / bad_rate - 1.0)).abs() < 0.01, "{tuning:?}");
    tokio::time::sleep_until(rig.card.began + 120 * SECOND).await;
    let share = rig.status().hashes as f64 / (119.0 * SPEED);
    assert!(share > 0.95, "{share}");
}

#[tokio::test(start_paused = true)]
async fn it_does_not_stop_on_a_kernel_that_only_several_changes_together_beat() {
    let card = Card { per_cycle: two_hills, ..Card::new(profile(0, false, 1, 32)) };
    let rig = Rig::mining(card, settings(None, None));
    assert_eq!(rig.until(TuningState::Tuned, 120).await.profile, profile(92, true, 4, 512));
    tokio::time::sleep_until(rig.card.began + 120 * SECOND).await;
    let share = rig.status().hashes as f64 / (119.0 * SPEED);
    assert!(share > 0.95, "{share}");
}

#[tokio::test(start_paused = true)]
async fn each_pass_is_raced_and_its_result_serves_other_chains() {
    let cache = tempfile::tempdir().unwrap();
    let mining = |chain: &str| {
        let rig = Rig::idle(Card::new(BEST.plain()), SPEED, settings(None, Some(&cache)));
        rig.engine.publish(Arc::new(Job::endless(algorithm(chain))), Switch::Interrupt);
        rig
    };
    let tuning = mining("tiger+sha256").until(TuningState::Tuned, 200).await;
    assert_eq!(
        Vec::from_iter(tuning.scores.iter().flat_map(|it| it.0.as_deref())),
        ["tiger", "sha256"]
    );
    assert!(
        tuning.profile.tuning.balance == BEST.tuning.balance && tuning.gain > Some(0.05),
        "{tuning:?}"
    );
    let tuning = mining("tiger+blake3").until(TuningState::Tuned, 200).await;
    assert_eq!(Vec::from_iter(tuning.scores.iter().flat_map(|it| it.0.as_deref())), ["blake3"]);
}

#[tokio::test(start_paused = true)]
async fn a_default_that_is_best_stays() {
    let rig = Rig::mining(Card::new(BEST), settings(None, None));
    let tuning = rig.until(TuningState::Tuned, 60).await;
    assert_eq!((tuning.profile, tuning.gain), (BEST, Some(0.0)));
}

#[tokio::test(start_paused = true)]
async fn plain_code_wins_under_a_power_limit_and_each_limit_is_raced_once() {
    let cache = tempfile::tempdir().unwrap();
    let rig = Rig::mining(Card::new(BEST), settings(None, Some(&cache)));
    assert_eq!(rig.winner().await, BEST);
    *rig.card.limit_watts.lock() = 200;
    rig.until(TuningState::Racing, 2).await;
    assert_eq!(rig.winner().await, BEST_PLAIN);
    *rig.card.limit_watts.lock() = 700;
    assert_eq!(rig.until(TuningState::Cached, 4).await.profile, BEST);
}

#[tokio::test(start_paused = true)]
async fn a_card_whose_speed_drifts_ends_on_the_right_kernel() {
    let drifts: [fn(f64) -> f64; 3] = [
        |seconds| 0.7 + 0.3 * (-seconds / 20.0).exp(),
        |seconds| 1.0 - 0.3 * (-seconds / 20.0).exp(),
        |seconds| 1.0 + 0.05 * (seconds / 5.0).sin(),
    ];
    for (drift, default) in drifts.into_iter().zip([BAD, BEST, profile(70, true, 4, 512)]) {
        let rig = Rig::mining(Card { drift, ..Card::new(default) }, settings(None, None));
        assert_eq!(rig.winner().await, BEST);
    }
}

#[tokio::test(start_paused = true)]
async fn a_card_that_slows_after_its_race_is_raced_again_and_a_steady_one_is_not() {
    let drift = |seconds| if seconds > 160.0 { 0.9 } else { 1.0 };
    let rig = Rig::mining(Card { drift, ..Card::new(BEST) }, settings(None, None));
    rig.winner().await;
    rig.until(TuningState::Racing, 250).await;
    assert!(rig.card.began.elapsed() > 240 * SECOND);
}

#[tokio::test(start_paused = true)]
async fn efficiency_is_judged_per_joule_and_a_new_goal_starts_a_new_race() {
    let rig = Rig::mining(Card::new(BEST), settings(Some(Goal::Efficiency), None));
    let tuning = rig.until(TuningState::Tuned, 120).await;
    let gain = (0.8 / 400.0) / (1.0 / 612.5) - 1.0;
    assert!(tuning.profile == BEST_PLAIN && (tuning.gain.unwrap() - gain).abs() < 0.01);
    rig.engine.tune(settings(Some(Goal::Rate), None));
    rig.until(TuningState::Racing, 2).await;
    assert_eq!(rig.winner().await, BEST);
}

#[tokio::test(start_paused = true)]
async fn a_later_run_takes_the_result_and_the_goal_of_tune_with_no_race() {
    let cache = tempfile::tempdir().unwrap();
    let occasion = Occasion::Asked(SECOND / 2);
    let asked = TunerSettings { occasion, ..settings(Some(Goal::Efficiency), Some(&cache)) };
    assert_eq!(Rig::mining(Card::new(BEST), asked).winner().await, BEST_PLAIN);
    for (goal, shown) in [(None, Goal::Efficiency), (Some(Goal::Off), Goal::Off)] {
        let rig = Rig::mining(Card::new(BEST), settings(goal, Some(&cache)));
        let tuning = rig.until(TuningState::Cached, 4).await;
        assert_eq!((tuning.profile, tuning.goal), (BEST_PLAIN, shown));
        sleep(5 * SECOND).await;
        assert!(rig.has_only_run(&[BEST, BEST_PLAIN]));
    }
}

#[tokio::test(start_paused = true)]
async fn with_tuning_off_only_the_default_runs() {
    let rig = Rig::mining(Card::new(BAD), settings(Some(Goal::Off), None));
    rig.until(TuningState::Default, 3).await;
    sleep(10 * SECOND).await;
    assert!(rig.has_only_run(&[BAD]));
}

#[tokio::test(start_paused = true)]
async fn faulty_rivals_are_dropped_and_every_hit_is_still_found_once() {
    let card = Card {
        compile: |profile| match profile.tuning.balance {
            92 | 100 => Compile::Fails,
            85 => Compile::GoesWrong,
            _ => Compile::Takes(SECOND / 10),
        },
        behaviour: |profile| match (profile.tuning.balance, profile.tuning.block_threads) {
            (70, _) => Behaviour::Lying,
            (_, 1024) => Behaviour::Erring,
            _ => Behaviour::Healthy,
        },
        ..Card::new(profile(0, true, 8, 512))
    };
    let rig = Rig::idle(card, 5e3, settings(None, None));
    let pow = algorithm("blake2b");
    let ledger = Ledger::new(1, IndexRange::full(pow.layout()));
    let space = Space::new(pow.clone(), ledger.clone(), |_| vec![0; 80]);
    let target = Target(Target::MAX.0 >> 6);
    rig.engine.publish(Arc::new(Job::new(space, target)), Switch::Interrupt);
    assert_eq!(rig.winner().await, profile(50, true, 8, 512));
    rig.engine.stop().await;
    assert_eq!(rig.status().faults, 0);
    let ran: BTreeSet<u8> = rig.card.ran.lock().iter().map(|it| it.tuning.balance).collect();
    assert_eq!(ran, [0, 30, 50, 70].into());
    let is_hit = |&nonce: &u64| {
        let mut header = vec![0; 80];
        pow.layout().place_nonce(&mut header, nonce);
        target.is_met_by(pow.rule(), &pow.digest(&header))
    };
    let (end, mut hits) = (ledger.searched_below() as u64, rig.hits.lock().clone());
    hits.sort_unstable();
    let found = hits.into_iter().map(|(_, nonce)| nonce).filter(|&nonce| nonce < end);
    assert!(end > 50_000 && found.eq((0..end).filter(is_hit)));
}

#[tokio::test(start_paused = true)]
async fn a_rival_that_hangs_the_card_is_not_tried_again() {
    let behaviour =
        |it: Profile| if it.tuning.balance == 100 { Behaviour::Hung } else { Behaviour::Healthy };
    let rig = Rig::mining(Card { behaviour, ..Card::new(BEST) }, settings(None, None));
    assert_eq!((rig.winner().await, rig.status().faults), (BEST, 1));
}

#[tokio::test(start_paused = true)]
async fn a_rival_that_kills_the_card_is_not_raced_again_after_the_restart() {
    let cache = tempfile::tempdir().unwrap();
    let behaviour = |it: Profile| match it.tuning.block_threads {
        1024 => Behaviour::Dead,
        _ => Behaviour::Healthy,
    };
    let card = || Card { behaviour, ..Card::new(profile(0, true, 8, 512)) };
    let rig = Rig::mining(card(), settings(None, Some(&cache)));
    while rig.status().state != DeviceState::Failed {
        assert!(rig.card.began.elapsed() < 120 * SECOND);
        sleep(SECOND / 10).await;
    }
    let rig = Rig::mining(card(), settings(None, Some(&cache)));
    assert_eq!(rig.until(TuningState::Cached, 4).await.profile, BEST);
    sleep(300 * SECOND).await;
    assert_eq!((rig.status().state, rig.status().faults), (DeviceState::Searching, 0));
}

#[tokio::test(start_paused = true)]
async fn plain_code_stands_in_ever_longer_for_a_kernel_that_keeps_going_wrong() {
    let behaviours: [fn(Profile) -> Behaviour; 2] = [
        |it| if it == BEST { Behaviour::Lying } else { Behaviour::Healthy },
        |it| if it == BEST { Behaviour::Erring } else { Behaviour::Healthy },
    ];
    for behaviour in behaviours {
        let rig =
            Rig::mining(Card { behaviour, ..Card::new(BEST) }, settings(Some(Goal::Off), None));
        for period in [600, 1200] {
            assert_eq!(rig.until(TuningState::Plain, 100).await.profile, BEST.plain());
            let faults = rig.status().faults;
            // A pause makes the period quick to simulate.
            rig.engine.set_paused(0, true);
            sleep((period - 20) * SECOND).await;
            rig.engine.set_paused(0, false);
            sleep(10 * SECOND).await;
            assert_eq!((rig.status().state, rig.status().faults), (DeviceState::Searching, faults));
            rig.until(TuningState::Default, 20).await;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_card_that_was_itself_to_blame_gets_its_tuned_kernel_back() {
    let cache = tempfile::tempdir().unwrap();
    let rig = Rig::mining(Card::new(BAD), settings(None, Some(&cache)));
    assert_eq!(rig.winner().await, BEST);
    rig.device.behave(Behaviour::Lying);
    sleep(3000 * SECOND).await;
    rig.device.behave(Behaviour::Healthy);
    rig.until(TuningState::Plain, 500).await;
    assert_eq!(rig.until(TuningState::Cached, 610).await.profile, BEST);
}

#[tokio::test(start_paused = true)]
async fn a_single_fault_costs_a_card_no_more_than_its_rest() {
    let rig = Rig::mining(Card::new(BEST), settings(Some(Goal::Off), None));
    for behaviour in [Behaviour::Healthy, Behaviour::Lying, Behaviour::Healthy] {
        rig.device.behave(behaviour);
        sleep(20 * SECOND).await;
    }
    assert_eq!((rig.status().state, rig.status().faults), (DeviceState::Searching, 1));
    assert!(rig.has_only_run(&[BEST]));
}

#[tokio::test(start_paused = true)]
async fn a_rival_whose_shortest_launch_is_overdue_soon_gives_the_card_back() {
    const LEAST: Duration = Duration::from_millis(50);
    const COARSE: Profile = profile(85, true, 8, 1024);
    let behaviour = |it| if it == COARSE { Behaviour::Coarse(LEAST) } else { Behaviour::Healthy };
    let rig = Rig::mining(Card { behaviour, ..Card::new(BEST) }, settings(None, None));
    assert_eq!(rig.winner().await, BEST);
    let launches = rig.card.ran.lock().iter().filter(|&&it| it == COARSE).count();
    assert!(launches > 0 && LEAST * (launches as u32) < SECOND, "{launches}");
}

#[tokio::test(start_paused = true)]
async fn a_card_that_two_drivers_search_on_is_not_raced_but_its_neighbour_is() {
    let device = |id: &str, driver: &str, pci: &str| {
        let mut device = Simulated::clone(&Simulated::tunable(SPEED, Arc::new(Card::new(BEST))));
        (device.info.id, device.info.driver) = (id.into(), driver.into());
        device.info.pci = Some(pci.into());
        Arc::new(device) as Arc<dyn Device>
    };
    let devices =
        vec![device("cuda:0", "a", "1"), device("opencl:0", "b", "1"), device("cuda:1", "a", "2")];
    let (engine, _reports) = Engine::start(devices, WatchdogSettings::default());
    engine.tune(settings(None, None));
    (0..3).for_each(|device| engine.take_reading(device, None));
    engine.publish(Arc::new(Job::endless(algorithm("nano"))), Switch::Interrupt);
    sleep(2 * SECOND).await;
    let states = engine.status().devices.into_iter().map(|it| it.tuning.unwrap().state);
    let expected = [TuningState::Default, TuningState::Default, TuningState::Racing];
    assert_eq!(states.collect::<Vec<_>>(), expected);
}

#[tokio::test(start_paused = true)]
async fn a_nano_server_races_only_while_idle_and_its_requests_go_to_the_champion() {
    let when_idle = TunerSettings { occasion: Occasion::WhileIdle, ..settings(None, None) };
    let default = profile(85, true, 8, 256);
    let (rig, nano) = (Rig::idle(Card::new(default), 2e5, when_idle), algorithm("nano"));
    rig.engine.warm_up(nano.clone());
    while rig.has_only_run(&[default]) {
        sleep(SECOND / 100).await;
    }
    assert_eq!((rig.status().state, rig.status().hashes), (DeviceState::Idle, 0));

    let request = Job { first_hit_wins: true, ..Job::endless(nano) };
    rig.engine.publish(Arc::new(request), Switch::Interrupt);
    rig.card.ran.lock().clear();
    sleep(SECOND / 1000).await;
    assert_eq!(rig.status().state, DeviceState::Searching);
    sleep(SECOND).await;
    assert!(rig.has_only_run(&[default]));

    rig.engine.withdraw();
    assert_eq!(rig.winner().await, BEST);
    sleep(SECOND).await;
    rig.card.ran.lock().clear();
    sleep(SECOND).await;
    assert!(rig.has_only_run(&[]));
}
