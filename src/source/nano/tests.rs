//! The server without its sockets, on simulated devices and a paused clock.

use hyper::StatusCode;
use serde_json::{Value, json};
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep};

use super::precache::MAX_PRECACHE_REQUESTS;
use super::proof::{Difficulty, Proof};
use super::queue::{Answer, MAX_REQUESTS, TURN, Unserved};
use super::*;
use crate::device::Device;
use crate::device::simulated::{Behaviour, Simulated};
use crate::engine::WatchdogSettings;
use crate::work::algorithm;

/// One nonce in 16.
const EASY: Difficulty = Difficulty(0xf000_0000_0000_0000);
/// About 6 ms of a card's time.
const QUICK: Difficulty = Difficulty(0xfc00_0000_0000_0000);
/// The default limit, which a simulated device never reaches.
const HARD: Difficulty = Difficulty(0xffff_ffff_e000_0000);

struct Rig {
    devices: Vec<Arc<Simulated>>,
    engine: Engine,
    generator: Arc<Generator>,
}

impl Rig {
    fn start(devices: usize) -> Self {
        Self::with_speeds(&vec![1e4; devices])
    }

    fn with_speeds(speeds: &[f64]) -> Self {
        let devices: Vec<_> =
            speeds.iter().enumerate().map(|(number, &it)| Simulated::new(number, it)).collect();
        let handles = devices.iter().map(|device| device.clone() as Arc<dyn Device>).collect();
        let (engine, reports) = Engine::start(handles, WatchdogSettings::default());
        let generator = Arc::new(Generator::new(NanoSettings::default(), engine.clone()));
        tokio::spawn(generator.clone().run(reports));
        Self { devices, engine, generator }
    }

    /// Returns once the request is in the queue. Aborting the task is a hang-up.
    async fn ask(&self, root: u8, difficulty: Difficulty) -> JoinHandle<Answer> {
        let generator = self.generator.clone();
        let task = async move { generator.search([root; 32], difficulty, Instant::now()).await };
        let task = tokio::spawn(task);
        tokio::task::yield_now().await;
        task
    }

    async fn post(&self, request: Value) -> (StatusCode, Value) {
        let request =
            request::Request::parse(request.to_string().as_bytes(), self.generator.base());
        rpc::answer(&self.generator, request.unwrap()).await
    }

    /// The ranges searched for a root, in order.
    fn searched(&self, root: u8) -> Vec<std::ops::Range<u64>> {
        let records = self.devices.iter().flat_map(|device| device.records());
        let mut ranges: Vec<_> = records
            .filter(|record| record.header[8..] == [root; 32])
            .map(|record| record.first_index..record.first_index + u64::from(record.count))
            .collect();
        ranges.sort_by_key(|range| range.start);
        ranges
    }

    async fn assert_at_rest(&self) {
        sleep(TURN).await;
        let before = self.engine.status().hashes();
        sleep(Duration::from_secs(1)).await;
        assert_eq!((self.engine.status().hashes(), self.generator.requests()), (before, 0));
    }

    fn counts(&self) -> NanoCounts {
        *self.generator.counts.lock()
    }
}

async fn assert_served(request: JoinHandle<Answer>, root: u8, difficulty: Difficulty) -> Proof {
    let proof = request.await.unwrap().unwrap();
    assert!(Proof::evaluate(&algorithm("nano"), [root; 32], proof.work).value >= difficulty);
    proof
}

fn generate(difficulty: Difficulty) -> Value {
    json!({ "action": "work_generate", "hash": "ab".repeat(32), "difficulty": difficulty.to_string() })
}

#[tokio::test(start_paused = true)]
async fn each_request_gets_work_for_its_own_root_and_then_the_devices_rest() {
    let rig = Rig::start(3);
    let mut requests = Vec::new();
    for root in 0..100 {
        requests.push(rig.ask(root, EASY).await);
    }
    for (root, request) in (0..).zip(requests) {
        assert_served(request, root, EASY).await;
    }
    rig.assert_at_rest().await;
    assert_eq!(rig.counts(), NanoCounts { generated: 100, ..NanoCounts::default() });
    assert_ne!(rig.searched(0)[0].start, rig.searched(1)[0].start);
}

#[tokio::test(start_paused = true)]
async fn requests_for_one_root_share_a_search_and_each_gets_its_own_difficulty() {
    let rig = Rig::start(2);
    let middling = Difficulty(0xffc0_0000_0000_0000);
    let hard = rig.ask(1, HARD).await;
    let (first, second) = (rig.ask(1, middling).await, rig.ask(1, middling).await);
    let easy = rig.ask(1, EASY).await;
    assert_served(easy, 1, EASY).await;
    assert_eq!(assert_served(first, 1, middling).await, assert_served(second, 1, middling).await);
    sleep(Duration::from_secs(1)).await;
    assert!(!hard.is_finished());
    let searched = rig.searched(1);
    assert!(searched.windows(2).all(|pair| pair[0].end <= pair[1].start));
    assert!(searched[searched.len() - 1].end - searched[0].start < 1_000_000, "one start");
}

#[tokio::test(start_paused = true)]
async fn hard_requests_take_turns_with_the_rest_and_repeat_no_nonce() {
    let rig = Rig::start(2);
    let _hard = [rig.ask(1, HARD).await, rig.ask(2, HARD).await];
    for root in 10..30 {
        let asked = Instant::now();
        assert_served(rig.ask(root, EASY).await, root, EASY).await;
        assert!(asked.elapsed() < 4 * TURN, "{:?}", asked.elapsed());
    }
    for root in [1, 2] {
        let searched = rig.searched(root);
        assert!(searched.len() > 20);
        assert!(searched.windows(2).all(|pair| pair[0].end <= pair[1].start));
    }
}

#[tokio::test(start_paused = true)]
async fn easy_requests_do_not_wait_for_each_hard_one_nor_starve_any() {
    let (rig, mut hard) = (Rig::start(1), Vec::new());
    for root in 0..50 {
        hard.push(rig.ask(root, HARD).await);
    }
    let began = Instant::now();
    for root in (50..=255).cycle().take_while(|_| began.elapsed() < 200 * TURN) {
        let asked = Instant::now();
        assert_served(rig.ask(root, EASY).await, root, EASY).await;
        assert!(asked.elapsed() < 4 * TURN, "{:?}", asked.elapsed());
    }
    assert!((0..50).all(|root| !rig.searched(root).is_empty()));
}

#[tokio::test(start_paused = true)]
async fn the_job_switch_leaves_out_the_time_in_the_queue() {
    let (rig, mut hard) = (Rig::start(1), Vec::new());
    for root in 0..20 {
        hard.push(rig.ask(root, HARD).await);
    }
    for root in 0..20 {
        sleep(TURN / 2).await;
        rig.generator.cancel(&[root; 32]);
    }
    let switch = rig.engine.status().job_switch.unwrap();
    assert!(switch.samples > 15 && switch.p99_seconds < 0.005, "{switch:?}");
}

#[tokio::test(start_paused = true)]
async fn a_card_that_loses_half_of_its_proofs_is_found_out_by_their_count() {
    let rig = Rig::start(1);
    let ask = async |root| rig.ask(root, Difficulty(0xfc00_0000_0000_0000)).await.await.unwrap();
    for root in (0..=255).cycle().take(1000) {
        ask(root).await.unwrap();
    }
    rig.devices[0].behave(Behaviour::LosingHalf);
    for root in 0..=255 {
        if let Err(Unserved::Outage(faults)) = ask(root).await {
            return assert!(faults.contains("loses hits"), "{faults}");
        }
    }
    panic!("it is still at work");
}

#[tokio::test(start_paused = true)]
async fn a_stream_of_requests_for_the_running_root_does_not_hold_the_devices() {
    let rig = Rig::start(1);
    let _hard = rig.ask(1, HARD).await;
    let other = rig.ask(2, EASY).await;
    for _ in 0..100 {
        rig.ask(1, Difficulty::NANO).await.abort();
        sleep(TURN / 10).await;
    }
    assert!(other.is_finished());
}

#[tokio::test(start_paused = true)]
async fn a_cancel_before_during_or_after_a_search_touches_only_those_waiting_for_its_root() {
    let rig = Rig::start(1);
    rig.generator.cancel(&[1; 32]);
    assert_served(rig.ask(1, EASY).await, 1, EASY).await;
    rig.generator.cancel(&[1; 32]);

    let running = [rig.ask(1, HARD).await, rig.ask(1, HARD).await];
    let (queued, other) = (rig.ask(2, HARD).await, rig.ask(3, EASY).await);
    rig.generator.cancel(&[2; 32]);
    rig.generator.cancel(&[1; 32]);
    for request in running.into_iter().chain([queued]) {
        assert_eq!(request.await.unwrap(), Err(Unserved::Cancelled));
    }
    assert_served(other, 3, EASY).await;
    rig.assert_at_rest().await;
    assert_eq!(rig.counts(), NanoCounts { generated: 2, cancelled: 3, ..NanoCounts::default() });
}

#[tokio::test(start_paused = true)]
async fn a_search_goes_on_until_its_last_client_hangs_up() {
    let rig = Rig::start(1);
    let (first, second) = (rig.ask(1, HARD).await, rig.ask(1, HARD).await);
    first.abort();
    sleep(Duration::from_secs(1)).await;
    assert!(rig.searched(1).len() > 20 && rig.generator.requests() == 1);
    second.abort();
    rig.assert_at_rest().await;
    assert_eq!(rig.counts().abandoned, 2);
}

#[tokio::test(start_paused = true)]
async fn the_queue_takes_4096_requests_and_refuses_the_next_at_once() {
    let rig = Rig::start(1);
    let mut waiting = Vec::new();
    for number in 0..MAX_REQUESTS {
        waiting.push(rig.ask(number as u8, HARD).await);
    }
    let status = rig.post(json!({ "action": "status" })).await.1;
    assert_eq!(status, json!({ "generating": "1", "queue_size": "4095" }));
    let (status, body) = rig.post(generate(EASY)).await;
    assert_eq!(status, StatusCode::OK);
    assert!(body["hint"].as_str().unwrap().contains("4096"));
    waiting[0].abort();
    tokio::task::yield_now().await;
    assert!(rig.post(generate(EASY)).await.1["work"].is_string());
}

#[tokio::test(start_paused = true)]
async fn difficulty_and_time_are_bounded() {
    let rig = Rig::start(1);
    let (status, body) = rig.post(generate(Difficulty(HARD.0 + 1))).await;
    assert_eq!(status, StatusCode::OK);
    assert!(body["hint"].as_str().unwrap().contains("64 times"), "{body}");

    rig.generator.settings.lock().request_timeout = Duration::from_secs(2);
    let endless = json!({ "action": "benchmark", "count": u64::MAX, "difficulty": "0" });
    for (request, status) in [(generate(HARD), 200), (endless, 500)] {
        let asked = Instant::now();
        let reply = rig.post(request).await;
        assert_eq!((reply.0.as_u16(), &reply.1["error"]), (status, &json!("Timed out")));
        assert_eq!(asked.elapsed().as_secs(), 2);
    }
    rig.assert_at_rest().await;
}

#[tokio::test(start_paused = true)]
async fn a_lying_device_never_answers_a_request() {
    let rig = Rig::start(2);
    assert_served(rig.ask(1, EASY).await, 1, EASY).await;
    rig.devices[0].behave(Behaviour::Lying);
    for root in 2..10 {
        assert_served(rig.ask(root, EASY).await, root, EASY).await;
    }
    rig.devices[1].behave(Behaviour::Lying);
    assert!(matches!(rig.ask(10, EASY).await.await.unwrap(), Err(Unserved::Outage(_))));
}

#[tokio::test(start_paused = true)]
async fn those_who_wait_are_told_when_the_engine_stops() {
    let rig = Rig::start(1);
    let waiting = rig.ask(1, HARD).await;
    rig.engine.stop().await;
    assert_eq!(waiting.await.unwrap(), Err(Unserved::Stopping));
    assert_eq!(rig.ask(1, EASY).await.await.unwrap(), Err(Unserved::Stopping));
}

#[tokio::test(start_paused = true)]
async fn a_repeated_request_needs_no_search_unless_it_is_harder() {
    let rig = Rig::start(1);
    let first = rig.generator.generate([1; 32], EASY).await.unwrap();
    let asked = Instant::now();
    assert_eq!(rig.generator.generate([1; 32], first.value).await, Ok(first));
    assert_eq!((asked.elapsed(), rig.generator.events.lock().cache_hits), (Duration::ZERO, 1));
    let harder = rig.generator.generate([1; 32], Difficulty(first.value.0 + 1)).await.unwrap();
    assert!(harder.value > first.value);

    let benchmark = json!({ "action": "benchmark", "count": 5, "difficulty": EASY.to_string() });
    assert_eq!(rig.post(benchmark).await.1["count"], "5");
    assert_eq!((rig.counts().generated, rig.generator.times.lock().histogram.count), (8, 3));
}

#[tokio::test(start_paused = true)]
async fn precached_work_is_served_at_once_but_never_made_while_a_client_waits() {
    let rig = Rig::start(2);
    let client = rig.ask(1, HARD).await;
    let mut ahead = generate(EASY);
    ahead["action"] = "work_precache".into();
    assert_eq!(rig.post(ahead).await.1, json!({ "success": "" }));
    sleep(Duration::from_secs(3)).await;
    assert!(rig.searched(0xab).is_empty());
    client.abort();
    sleep(Duration::from_secs(1)).await;
    rig.assert_at_rest().await;
    assert!(rig.post(generate(EASY)).await.1["work"].is_string());
    let expected = NanoEvents { cache_hits: 1, precached: 1, ..NanoEvents::default() };
    assert_eq!(*rig.generator.events.lock(), expected);
}

#[tokio::test(start_paused = true)]
async fn a_hard_precache_yields_to_clients_and_ends_at_its_time_limit_or_a_cancel() {
    let rig = Rig::start(1);
    rig.generator.settings.lock().request_timeout = Duration::from_secs(3);
    for (root, difficulty) in [(1, HARD), (2, HARD), (3, EASY)] {
        rig.generator.precache([root; 32], difficulty).unwrap();
    }
    sleep(Duration::from_secs(1)).await;
    let asked = Instant::now();
    assert_served(rig.ask(4, EASY).await, 4, EASY).await;
    assert!(asked.elapsed() < TURN && rig.generator.precache_requests() == 3);
    rig.generator.cancel(&[2; 32]);
    sleep(Duration::from_secs(4)).await;
    assert_eq!((rig.generator.precache_requests(), rig.generator.events.lock().precached), (0, 1));
    assert!(rig.searched(2).is_empty());
    rig.assert_at_rest().await;
}

#[tokio::test(start_paused = true)]
async fn precaching_is_bounded_and_leaves_the_queue_to_clients() {
    let rig = Rig::start(1);
    let precache = |number: usize, difficulty| {
        let root = hex::FromHex::from_hex(format!("{number:064x}")).unwrap();
        rig.generator.precache(root, difficulty)
    };
    assert_eq!(precache(0, Difficulty(HARD.0 + 1)), Err(Unserved::TooHard(64.0, HARD)));
    (0..MAX_PRECACHE_REQUESTS).for_each(|number| precache(number, HARD).unwrap());
    assert_eq!(precache(MAX_PRECACHE_REQUESTS, EASY), Err(Unserved::PrecacheFull));
    assert_eq!(precache(0, EASY), Ok(()));
    assert_served(rig.ask(1, EASY).await, 1, EASY).await;
}

#[test]
fn a_shuffled_queue_serves_every_root_in_another_order() {
    let served = |shuffle| {
        fastrand::seed(1);
        let (mut list, now) = (queue::WaitingList::new(algorithm("nano")), Instant::now());
        let mut waiting: Vec<_> =
            (0..20).map(|root| list.join([root; 32], EASY, shuffle).unwrap()).collect();
        let mut order = Vec::new();
        while let Some(queue::Order::Search(..)) = list.next_order(now) {
            order.push(list.root_in_turn()[0]);
            list.cancel(&list.root_in_turn());
        }
        assert!(waiting.iter_mut().all(|answer| answer.try_recv().is_ok()));
        order
    };
    assert!(served(false).is_sorted() && !served(true).is_sorted());
}

#[test]
fn a_loopback_that_the_host_lacks_is_skipped_but_one_in_use_is_an_error() {
    use io::ErrorKind::{AddrInUse, AddrNotAvailable, Unsupported};
    let addresses = ["[::1]:7076", "127.0.0.1:7076"].map(|address| address.parse().unwrap());
    let bind = |v6: Option<io::ErrorKind>, v4: Option<io::ErrorKind>| {
        let fault = |address: SocketAddr| if address.is_ipv6() { v6 } else { v4 };
        bind_existing(addresses, |address| {
            fault(address).map_or(Ok(address), |kind| Err(kind.into()))
        })
    };
    assert_eq!(bind(None, None).unwrap(), addresses);
    assert_eq!(bind(Some(AddrNotAvailable), None).unwrap(), addresses[1..]);
    assert_eq!(bind(Some(Unsupported), None).unwrap(), addresses[1..]);
    assert_eq!(bind(None, Some(AddrNotAvailable)).unwrap(), addresses[..1]);
    assert!(bind(Some(AddrInUse), None).unwrap_err().to_string().contains("[::1]:7076"));
    assert!(bind(Some(Unsupported), Some(AddrNotAvailable)).is_err());
}

#[tokio::test(start_paused = true)]
async fn the_card_goes_from_one_quick_request_to_the_next_without_waiting_for_the_host() {
    let rig = Rig::start(1);
    rig.ask(0, EASY).await.await.unwrap().unwrap();
    rig.devices[0].behave(Behaviour::Distant(Duration::from_millis(4)));
    let (began, before) = (Instant::now(), rig.engine.status().hashes());
    let mut requests = Vec::new();
    for root in 1..=200 {
        requests.push(rig.ask(root, QUICK).await);
    }
    let mut overrun = 0;
    for (root, request) in (1..).zip(requests) {
        let proof = request.await.unwrap().unwrap();
        assert!(proof.root == [root; 32] && proof.value >= QUICK);
        overrun += usize::from(!rig.searched(root).pop().unwrap().contains(&proof.work));
    }
    // Only the first and the last few have the card to themselves, and so a second launch.
    assert!(overrun < 10, "{overrun}");
    let busy = (rig.engine.status().hashes() - before) as f64 / 1e4 / began.elapsed().as_secs_f64();
    assert!(busy > 0.95, "{busy}");
    rig.assert_at_rest().await;
}

#[tokio::test(start_paused = true)]
async fn a_slow_device_beside_a_busy_card_holds_no_request_back() {
    let mut worst_waits = Vec::new();
    for speeds in [&[1e4][..], &[1e4, 1e2]] {
        fastrand::seed(1);
        let rig = Rig::with_speeds(speeds);
        // Until each device's speed is known, its launches are not sized by it.
        let warm_up = rig.ask(255, HARD).await;
        sleep(Duration::from_secs(6)).await;
        warm_up.abort();
        let clients = (0..32).map(|client| {
            let generator = rig.generator.clone();
            async move {
                let mut worst = Duration::ZERO;
                for request in 0..20 {
                    let (mut root, began) = ([client; 32], Instant::now());
                    root[0] = request;
                    generator.search(root, QUICK, began).await.unwrap();
                    worst = worst.max(began.elapsed());
                }
                worst
            }
        });
        worst_waits.push(futures_util::future::join_all(clients).await.into_iter().max().unwrap());
    }
    assert!(worst_waits[1] < worst_waits[0].mul_f64(1.5), "{worst_waits:?}");
}

#[tokio::test(start_paused = true)]
async fn a_server_whose_requests_time_out_says_so_until_it_serves_again_or_ten_minutes_pass() {
    let rig = Rig::with_speeds(&[1000.0]);
    rig.generator.settings.lock().request_timeout = Duration::from_secs(1);
    let ask = async |count: usize, difficulty| {
        for _ in 0..count {
            drop(
                rig.generator.generate(std::array::from_fn(|_| fastrand::u8(..)), difficulty).await,
            );
        }
        rig.generator.problem()
    };
    assert_eq!(ask(100, EASY).await, None);
    assert!(ask(30, HARD).await.unwrap().starts_with("most requests time out"));
    assert!(rig.generator.times.lock().recent().unwrap().p99_seconds >= 1.0);
    assert!(ask(5, EASY).await.is_some());
    assert_eq!(ask(15, EASY).await, None);
    assert!(ask(10, HARD).await.is_some());
    sleep(Duration::from_secs(600)).await;
    assert_eq!(rig.generator.problem(), None);
}

#[tokio::test(start_paused = true)]
async fn a_paused_server_keeps_no_client_waiting() {
    let (rig, asked) = (Rig::start(1), Instant::now());
    rig.engine.set_all_paused(true);
    let (_, reply) = rig.post(generate(EASY)).await;
    assert!(
        reply["hint"].as_str().unwrap().ends_with("is paused") && asked.elapsed().as_secs() <= 1
    );
}
