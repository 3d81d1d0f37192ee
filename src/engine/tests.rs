//! The engine on simulated devices and a virtual clock.

use std::collections::BTreeSet;

use hashloom_kernels::Accept;
use tokio::time::{Instant, advance, sleep, timeout};

use super::*;
use crate::device::DeviceKind;
use crate::device::simulated::{Behaviour, Compile, Simulated};
use crate::work::{AlgorithmSpec, IndexRange, Ledger, Space, Target, algorithm};

const SECOND: Duration = Duration::from_secs(1);

struct Rig {
    devices: Vec<Arc<Simulated>>,
    engine: Engine,
    reports: Arc<Mutex<Vec<Report>>>,
}

impl Rig {
    fn new(speeds: &[f64]) -> Self {
        let devices: Vec<_> = speeds
            .iter()
            .enumerate()
            .map(|(number, &speed)| Simulated::new(number, speed))
            .collect();
        let (engine, mut receiver) = Engine::start(
            devices.iter().map(|device| device.clone() as _).collect(),
            WatchdogSettings::default(),
        );
        let reports = Arc::<Mutex<Vec<Report>>>::default();
        let kept = reports.clone();
        tokio::spawn(async move {
            while let Some(report) = receiver.recv().await {
                kept.lock().push(report);
            }
        });
        Self { devices, engine, reports }
    }

    fn device(&self, number: usize) -> DeviceStatus {
        self.engine.status().devices.remove(number)
    }

    fn hits(&self) -> Vec<(u64, u64)> {
        let hit = |report: &Report| {
            if let Report::Hit(hit) = report { Some((hit.template, hit.nonce)) } else { None }
        };
        let mut hits: Vec<_> = self.reports.lock().iter().filter_map(hit).collect();
        hits.sort_unstable();
        hits
    }

    /// How long it takes the first device to get into this state.
    async fn until_state(&self, state: DeviceState) -> Duration {
        let began = Instant::now();
        while self.device(0).state != state {
            assert!(began.elapsed() < 600 * SECOND, "{:?}", self.device(0));
            sleep(SECOND / 100).await;
        }
        began.elapsed()
    }

    async fn until_spent(&self, job: &Job) {
        let spent = || {
            self.reports
                .lock()
                .iter()
                .any(|report| matches!(report, Report::Spent(spent) if spent.id == job.id))
        };
        let waited = timeout(600 * SECOND, async {
            while !spent() {
                sleep(SECOND / 10).await;
            }
        });
        waited.await.unwrap();
    }
}

fn header(template: u64) -> Vec<u8> {
    template.to_le_bytes().repeat(10)
}

/// One nonce in 64 is a hit.
fn job(templates: u64, nonces: u128) -> Arc<Job> {
    let space = Space::new(
        algorithm("sha256d"),
        Ledger::new(templates, IndexRange { first: 0, count: nonces }),
        header,
    );
    Arc::new(Job::new(space, Target(Target::MAX.0 >> 6)))
}

fn endless_job() -> Arc<Job> {
    Arc::new(Job::new(job(u64::MAX, 1 << 32).space.clone(), Target(Default::default())))
}

/// As hard as the algorithm's rule allows.
fn endless_job_of(algorithm: Arc<Algorithm>) -> Arc<Job> {
    let target = match algorithm.rule().accept {
        Accept::AtMost => Target(Default::default()),
        Accept::AtLeast => Target::MAX.top_bytes(algorithm.rule()),
    };
    let ledger = Ledger::new(1, IndexRange::full(algorithm.layout()));
    let header = vec![7; algorithm.layout().header_bytes];
    Arc::new(Job::new(Space::new(algorithm, ledger, move |_| header.clone()), target))
}

fn custom(table: &str) -> Arc<Algorithm> {
    Arc::new(Algorithm::new("custom", &toml::from_str::<AlgorithmSpec>(table).unwrap()).unwrap())
}

fn brute_force(job: &Job, templates: u64, nonces: u64) -> Vec<(u64, u64)> {
    let algorithm = job.algorithm();
    let is_hit = |&(template, nonce): &(u64, u64)| {
        let mut header = header(template);
        algorithm.layout().place_nonce(&mut header, nonce);
        job.target.is_met_by(algorithm.rule(), &algorithm.digest(&header))
    };
    (0..templates)
        .flat_map(|template| (0..nonces).map(move |nonce| (template, nonce)))
        .filter(is_hit)
        .collect()
}

#[tokio::test(start_paused = true)]
async fn devices_of_unequal_speed_search_every_nonce_exactly_once() {
    let rig = Rig::new(&[12e9, 3e9, 0.5e9, 2e7]);
    let job = Arc::new(Job::new(job(20, 1 << 32).space.clone(), Target(Default::default())));
    // Cutting launches short must leave neither a gap nor an overlap.
    for _ in 0..10 {
        rig.engine.publish(job.clone(), Switch::Interrupt);
        sleep(Duration::from_millis(333)).await;
    }
    rig.until_spent(&job).await;
    let records = rig.devices.iter().flat_map(|device| device.records());
    let mut pieces: Vec<(u64, u64)> = records
        .map(|record| {
            ((u64::from(record.header[0]) << 32) + record.first_index, record.count.into())
        })
        .collect();
    pieces.sort_unstable();
    assert_eq!(
        pieces.iter().try_fold(0, |end, &(start, count)| (start == end).then_some(end + count)),
        Some(20 << 32)
    );
    let ratio = rig.device(0).hashes as f64 / rig.device(1).hashes as f64;
    assert!((3.8..4.2).contains(&ratio), "{ratio}");
}

#[tokio::test(start_paused = true)]
async fn a_faulty_device_costs_no_hit_and_returns_after_a_self_test() {
    for behaviour in [Behaviour::Hung, Behaviour::Lying, Behaviour::Erring] {
        let (rig, job) = (Rig::new(&[5e3, 2e3]), job(3, 5000));
        rig.engine.publish(job.clone(), Switch::Interrupt);
        sleep(SECOND).await;
        rig.devices[0].behave(behaviour);
        rig.until_spent(&job).await;
        assert_eq!(rig.hits(), brute_force(&job, 3, 5000), "{behaviour:?}");
        let faulty = rig.device(0);
        assert_eq!(
            (faulty.state, faulty.faults, faulty.hashes_per_second),
            (DeviceState::SetAside, 1, 0.0)
        );

        rig.devices[0].behave(Behaviour::Healthy);
        rig.engine.publish(endless_job(), Switch::Interrupt);
        sleep(31 * SECOND).await;
        assert_eq!(rig.device(0).state, DeviceState::Searching);
    }
}

#[tokio::test(start_paused = true)]
async fn a_device_that_fails_its_first_test_gets_no_work() {
    for behaviour in [Behaviour::Silent, Behaviour::Lying] {
        let rig = Rig::new(&[1e9]);
        rig.devices[0].behave(behaviour);
        rig.engine.publish(endless_job(), Switch::Interrupt);
        sleep(200 * SECOND).await;
        assert_eq!(rig.device(0).hashes, 0);
        assert!(rig.engine.status().outage().unwrap().contains("planted nonce"));
    }
}

#[tokio::test(start_paused = true)]
async fn a_card_that_falls_silent_costs_no_hit() {
    let (rig, job) = (Rig::new(&[2e4, 2e3]), job(1, 30_000));
    let job = Arc::new(Job::new(job.space.clone(), Target(Target::MAX.0 >> 1)));
    rig.engine.publish(job.clone(), Switch::Interrupt);
    sleep(SECOND).await;
    rig.devices[0].behave(Behaviour::Silent);
    assert!(rig.until_state(DeviceState::SetAside).await < SECOND / 10);
    rig.until_spent(&job).await;
    assert_eq!(rig.hits(), brute_force(&job, 1, 30_000));
}

#[tokio::test(start_paused = true)]
async fn a_card_that_loses_hits_is_soon_set_aside_however_rare_the_hits_are() {
    for (behaviour, seconds) in [(Behaviour::Silent, 0.1), (Behaviour::LosingHalf, 1.0)] {
        for first_hit_wins in [false, true] {
            let (rig, job) = (Rig::new(&[1e4]), endless_job());
            let job = Job { first_hit_wins, ..Job::new(job.space.clone(), job.target) };
            rig.engine.publish(Arc::new(job), Switch::Interrupt);
            sleep(5 * SECOND).await;
            // No sample has passed for a hit, or ended a launch.
            assert!(rig.hits().is_empty() && rig.devices[0].finds().is_empty());
            assert!(rig.devices[0].records().iter().all(|record| record.count >= 199));
            rig.devices[0].behave(behaviour);
            assert!(rig.until_state(DeviceState::SetAside).await.as_secs_f64() < seconds);
            assert!(rig.device(0).last_fault.unwrap().starts_with("loses hits"));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn no_hit_is_reported_twice_by_a_card_that_keeps_losing_some() {
    let (rig, job) = (Rig::new(&[1e4, 1e3]), job(1, 30_000));
    rig.engine.reconfigure(WatchdogSettings { retry_after: SECOND / 100, ..Default::default() });
    rig.devices[0].behave(Behaviour::LosingHalf);
    rig.engine.publish(job.clone(), Switch::Interrupt);
    rig.until_spent(&job).await;
    assert!(rig.device(0).faults > 3 && rig.device(0).hits > 0);
    assert!(rig.hits().is_sorted_by(|a, b| a < b));
}

#[tokio::test(start_paused = true)]
async fn short_digests_and_chains_with_few_digests_raise_no_alarm() {
    for table in [
        "chain = 'blake2b-8'",
        "chain = 'blake2b-8'\naccept = 'at-least'",
        "chain = 'sha256'\ncompare_bytes = 2\naccept = 'at-least'",
        "chain = 'sha256'\ncompare_bytes = 3\ncompare_order = 'big'",
        "chain = 'blake2b-8+blake2b-8+blake2b-8+sha256'",
        "chain = 'blake2b-384+bls12-381-reduce'",
        "chain = 'bls12-381-reduce'\nheader_bytes = 48\nnonce_offset = 0\naccept = 'at-least'",
    ] {
        let rig = Rig::new(&[1e4]);
        rig.engine.publish(endless_job_of(custom(table)), Switch::Interrupt);
        sleep(5 * SECOND).await;
        assert!(rig.device(0).hashes > 40_000 && rig.device(0).faults == 0, "{table}");
    }
}

#[tokio::test(start_paused = true)]
async fn where_counts_say_nothing_a_silent_card_is_caught_by_a_planted_nonce() {
    let rig = Rig::new(&[1e3]);
    rig.engine.reconfigure(WatchdogSettings { check_interval: 5 * SECOND, ..Default::default() });
    rig.engine.publish(endless_job_of(custom("chain = 'blake2b-32+sha256'")), Switch::Interrupt);
    sleep(SECOND).await;
    rig.devices[0].behave(Behaviour::Silent);
    assert_eq!(rig.until_state(DeviceState::SetAside).await.as_secs(), 4);
}

#[tokio::test(start_paused = true)]
async fn work_goes_on_between_planted_nonces_however_close_they_are() {
    let (rig, job) = (Rig::new(&[5e3]), job(1, 1000));
    let check_interval = Duration::from_millis(1);
    rig.engine.reconfigure(WatchdogSettings { check_interval, ..Default::default() });
    rig.engine.publish(job.clone(), Switch::Interrupt);
    rig.until_spent(&job).await;
    assert_eq!(rig.hits(), brute_force(&job, 1, 1000));
}

#[tokio::test(start_paused = true)]
async fn a_starved_host_moves_neither_the_size_of_launches_nor_the_slow_test() {
    let rig = Rig::new(&[5e3]);
    rig.engine.publish(endless_job(), Switch::Interrupt);
    sleep(12 * SECOND).await;
    for milliseconds in [50, 400, 60_000] {
        let time = Duration::from_millis(milliseconds);
        rig.devices[0].behave(Behaviour::HoggingTheHost(time));
        let before = rig.devices[0].records().len();
        sleep(600 * time).await;
        let sizes = Vec::from_iter(rig.devices[0].records()[before..].iter().map(|it| it.count));
        assert!(sizes.len() > 300 && sizes.iter().all(|size| size.abs_diff(100) <= 1), "{sizes:?}");
    }
    assert_eq!(rig.device(0).faults, 0);
}

#[tokio::test(start_paused = true)]
async fn time_in_which_the_process_is_frozen_does_not_count_towards_a_hang() {
    let rig = Rig::new(&[1e3]);
    rig.engine.publish(endless_job(), Switch::Interrupt);
    sleep(SECOND).await;
    rig.devices[0].behave(Behaviour::Hung);
    sleep(SECOND).await;
    for _ in 0..5 {
        advance(3600 * SECOND).await;
        sleep(SECOND / 100).await;
    }
    // One of the ten seconds has gone.
    assert!((8..=9).contains(&rig.until_state(DeviceState::SetAside).await.as_secs()));
}

#[tokio::test(start_paused = true)]
async fn a_processor_that_other_programs_starve_is_neither_slow_nor_hung() {
    let mut cpu = Simulated::new(0, 1e3);
    Arc::make_mut(&mut cpu).info.kind = DeviceKind::Cpu;
    let (engine, _reports) = Engine::start(vec![cpu.clone()], WatchdogSettings::default());
    engine.publish(endless_job(), Switch::Interrupt);
    for behaviour in [Behaviour::Healthy, Behaviour::Slow(30), Behaviour::Hung] {
        cpu.behave(behaviour);
        sleep(30 * SECOND).await;
    }
    let status = engine.status().devices.remove(0);
    assert_eq!((status.state, status.faults), (DeviceState::Searching, 0));
}

#[tokio::test(start_paused = true)]
async fn a_dear_order_of_stages_is_no_fault_of_the_card_but_a_slow_card_still_is() {
    let (rig, chain) = (Rig::new(&[1e9]), format!("by-previous[{}sha3-256]", "blake3|".repeat(15)));
    let mine = |digits: u8| {
        let ledger = Ledger::new(u64::MAX, IndexRange { first: 0, count: 1 << 32 });
        let space = Space::new(algorithm(&chain), ledger, move |_| vec![digits; 80]);
        rig.engine
            .publish(Arc::new(Job::new(space, Target(Default::default()))), Switch::Interrupt);
    };
    let mut hashes = Vec::new();
    for digits in [0x00, 0xff] {
        mine(digits);
        sleep(35 * SECOND).await;
        hashes.push(rig.device(0).hashes);
    }
    assert!(hashes[1] - hashes[0] < hashes[0] / 3 && rig.device(0).faults == 0, "{hashes:?}");
    rig.devices[0].behave(Behaviour::Slow(30));
    rig.until_state(DeviceState::SetAside).await;
}

#[tokio::test(start_paused = true)]
async fn a_source_that_stops_reading_is_no_fault_of_the_device() {
    let device = Simulated::new(0, 1e4);
    let (engine, mut reports) = Engine::start(vec![device.clone()], WatchdogSettings::default());
    let job = Job::new(endless_job().space.clone(), Target(Target::MAX.0 >> 2));
    engine.publish(Arc::new(job), Switch::Interrupt);
    for seconds in [0, 0, 60, 0].into_iter().chain([1; 20]) {
        sleep(seconds * SECOND).await;
        for _ in 0..if seconds == 0 { 15_000 } else { 50 } {
            reports.recv().await.unwrap();
        }
    }
    assert_eq!(engine.status().devices[0].faults, 0);
    assert!(device.records().iter().all(|record| record.count >= 199));
}

#[tokio::test(start_paused = true)]
async fn driver_errors_are_fatal_only_when_they_keep_coming() {
    let rig = Rig::new(&[1e3]);
    rig.engine.publish(endless_job(), Switch::Interrupt);
    for _ in 0..4 {
        rig.devices[0].behave(Behaviour::Erring);
        rig.until_state(DeviceState::SetAside).await;
        rig.devices[0].behave(Behaviour::Healthy);
        rig.until_state(DeviceState::Searching).await;
        sleep(SECOND).await;
    }
    rig.devices[0].behave(Behaviour::Erring);
    let fault = timeout(1000 * SECOND, rig.engine.fatal_fault()).await.unwrap();
    assert!(fault.contains("simulated error; that is 3 errors in a row"), "{fault}");
}

#[tokio::test(start_paused = true)]
async fn a_compile_that_nobody_wants_holds_nothing_up_and_is_kept_for_later() {
    let (rig, heavy) = (Rig::new(&[1e3]), algorithm("luffa"));
    rig.devices[0].compile(&heavy, Compile::Takes(60 * SECOND));
    let switch_to = async |job, state| {
        rig.engine.publish(job, Switch::Interrupt);
        sleep(SECOND).await;
        assert_eq!(rig.device(0).state, state);
    };
    switch_to(endless_job(), DeviceState::Searching).await;
    switch_to(endless_job_of(heavy.clone()), DeviceState::Preparing).await;
    switch_to(endless_job(), DeviceState::Searching).await;
    switch_to(endless_job_of(algorithm("nano")), DeviceState::Searching).await;
    sleep(60 * SECOND).await;
    switch_to(endless_job_of(heavy), DeviceState::Searching).await;
}

#[tokio::test(start_paused = true)]
async fn a_bad_kernel_blocks_no_other_algorithm() {
    for how in [Compile::Fails, Compile::GoesWrong] {
        let (rig, bad) = (Rig::new(&[1e3]), algorithm("luffa"));
        rig.devices[0].compile(&bad, how);
        for _ in 0..5 {
            rig.engine.publish(endless_job_of(bad.clone()), Switch::Interrupt);
            rig.until_state(DeviceState::SetAside).await;
            rig.engine.publish(endless_job(), Switch::Interrupt);
            assert!(rig.until_state(DeviceState::Searching).await < SECOND, "{how:?}");
            assert!(timeout(SECOND, rig.engine.fatal_fault()).await.is_err());
        }
    }
}

#[tokio::test(start_paused = true)]
async fn work_that_no_device_can_compile_is_fatal_in_the_end() {
    let (rig, job) = (Rig::new(&[1e3, 1e2]), endless_job());
    rig.devices[0].compile(job.algorithm(), Compile::Fails);
    rig.engine.publish(job, Switch::Interrupt);
    assert!(timeout(100 * SECOND, rig.engine.fatal_fault()).await.is_err());
    rig.devices[1].behave(Behaviour::Dead);
    let fault = timeout(SECOND, rig.engine.fatal_fault()).await.unwrap();
    assert!(fault.contains("cuda:0: simulated refusal"), "{fault}");
}

#[tokio::test(start_paused = true)]
async fn a_worker_that_panics_leaves_nobody_waiting() {
    let rig = Rig::new(&[1e3]);
    let ledger = Ledger::new(1, IndexRange { first: 0, count: 9 });
    let space = Space::new(algorithm("sha256d"), ledger, |_| panic!("on purpose"));
    rig.engine.publish(Arc::new(Job::new(space, Target::MAX)), Switch::Interrupt);
    assert!(timeout(SECOND, rig.engine.fatal_fault()).await.unwrap().contains("panicked"));
}

#[tokio::test(start_paused = true)]
async fn a_slowed_device_is_flagged_but_not_a_paused_one_or_one_with_many_jobs() {
    let rig = Rig::new(&[2e3; 3]);
    for step in 0..120 {
        rig.engine.publish(endless_job(), Switch::Interrupt);
        sleep(SECOND / 2).await;
        if step == 30 {
            rig.devices[0].behave(Behaviour::Slow(30));
            rig.engine.set_paused(1, true);
        }
    }
    assert!(rig.device(0).last_fault.unwrap().contains("slowed"));
    assert_eq!((rig.device(1).state, rig.device(1).faults), (DeviceState::Paused, 0));
    assert_eq!((rig.device(2).state, rig.device(2).faults), (DeviceState::Searching, 0));
    assert!(rig.engine.status().job_switch.unwrap().samples > 100);
}

#[tokio::test(start_paused = true)]
async fn a_fault_is_fatal_when_no_device_is_left_or_at_once_if_so_configured() {
    let rig = Rig::new(&[1e3, 1e3]);
    rig.engine.publish(endless_job(), Switch::Interrupt);
    rig.devices[0].behave(Behaviour::Dead);
    assert!(timeout(5 * SECOND, rig.engine.fatal_fault()).await.is_err());
    rig.engine
        .reconfigure(WatchdogSettings { exit_on_fatal_fault: true, ..WatchdogSettings::default() });
    assert!(rig.engine.fatal_fault().await.contains("cuda:0: simulated illegal address"));

    rig.engine.reconfigure(WatchdogSettings::default());
    rig.devices[1].behave(Behaviour::Hung);
    assert!(timeout(60 * SECOND, rig.engine.fatal_fault()).await.unwrap().contains("cuda:1: hung"));
}

#[tokio::test(start_paused = true)]
async fn stopping_reports_the_hits_in_hand_and_leaves_a_hung_device_behind() {
    let (rig, job) = (Rig::new(&[5e3, 5e3]), job(1, 1 << 32));
    rig.engine.publish(job.clone(), Switch::Interrupt);
    sleep(SECOND).await;
    rig.devices[1].behave(Behaviour::Hung);
    sleep(SECOND + Duration::from_millis(7)).await;
    timeout(SECOND, rig.engine.stop()).await.unwrap();
    sleep(SECOND).await;
    let records = rig.devices.iter().flat_map(|device| device.records());
    let searched: BTreeSet<u64> = records
        .flat_map(|record| record.first_index..record.first_index + u64::from(record.count))
        .collect();
    let mut expected = brute_force(&job, 1, searched.last().unwrap() + 1);
    expected.retain(|(_, nonce)| searched.contains(nonce));
    assert_eq!(rig.hits(), expected);
}

#[tokio::test(start_paused = true)]
async fn a_source_hears_of_low_supply_in_time_and_appended_jobs_wait_their_turn() {
    let (rig, first, second) = (Rig::new(&[1e3]), job(1, 5000), job(1, 100));
    rig.engine.publish(first.clone(), Switch::Interrupt);
    sleep(2 * SECOND).await;
    let warned = || {
        rig.reports
            .lock()
            .iter()
            .any(|report| matches!(report, Report::RunningLow(low) if low.id == first.id))
    };
    assert!(!warned());
    sleep(2 * SECOND).await;
    assert!(warned() && first.space.ledger.available() > 0);
    rig.engine.publish(second.clone(), Switch::Append);
    rig.until_spent(&second).await;
    assert!(first.space.ledger.is_spent());
    assert_eq!((rig.device(0).state, rig.device(0).hashes), (DeviceState::Idle, 5100));
}

#[tokio::test(start_paused = true)]
async fn overflowing_launches_and_a_busy_host_cost_no_hit_and_are_no_fault() {
    for behaviour in [Behaviour::Overflowing(7), Behaviour::HoggingTheHost(SECOND / 200)] {
        let (rig, job) = (Rig::new(&[5e3, 2e3]), job(2, 3000));
        rig.devices[0].behave(behaviour);
        rig.engine.publish(job.clone(), Switch::Interrupt);
        rig.until_spent(&job).await;
        assert_eq!(rig.hits(), brute_force(&job, 2, 3000), "{behaviour:?}");
        assert!(rig.device(0).hashes > 100 && rig.device(0).faults == 0, "{behaviour:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn what_launches_skip_after_their_first_hit_is_searched_later() {
    let (rig, plain) = (Rig::new(&[1e4]), job(1, 5000));
    let job = Arc::new(Job { first_hit_wins: true, ..Job::new(plain.space.clone(), plain.target) });
    rig.engine.publish(job.clone(), Switch::Interrupt);
    rig.until_spent(&job).await;
    assert_eq!(rig.hits(), brute_force(&job, 1, 5000));
    assert!(rig.devices[0].records().len() > 40, "whole launches would number 25");
}
