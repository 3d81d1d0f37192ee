//! The engine on simulated devices and a virtual clock.

use std::collections::BTreeSet;

use tokio::time::{sleep, timeout};

use super::*;
use crate::device::simulated::{Behaviour, Simulated};
use crate::work::{IndexRange, Ledger, Space, Target, algorithm};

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
async fn a_device_that_falls_silent_is_caught_by_a_planted_nonce() {
    let rig = Rig::new(&[1e3]);
    rig.engine.publish(endless_job(), Switch::Interrupt);
    sleep(SECOND).await;
    rig.devices[0].behave(Behaviour::Silent);
    sleep(30 * SECOND).await;
    assert_eq!(rig.device(0).state, DeviceState::SetAside);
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
