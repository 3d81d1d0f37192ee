//! `hashloom pool` in front of a mock node, as its miners and its operator meet it.
#![cfg(unix)]

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;

use bitcoin::hashes::{Hash, sha256d};
use serde_json::{Value, json};

use super::mock::MockNode;
use super::{BECH32_ADDRESS, BECH32_SCRIPT, UNREACHABLE_BITS};
use crate::service::Daemon;
use crate::support::{Browser, BuiltInPool, Folder, PATIENCE, Process, eventually, hashloom};

const OTHER_ADDRESS: &str = "bcrt1qrp33g0q5c5txsp9arysrx4k6zdkfs4nce4xj0gdcccefvpysxf3qzf4jry";
/// Every hash meets it.
const TRIVIAL: [&str; 2] = ["--difficulty", "1e-12"];
const ONE_ADDRESS: [&str; 2] = ["--coinbase-addr", BECH32_ADDRESS];

/// A node whose blocks have these bits.
fn node(bits: &str) -> MockNode {
    let node = MockNode::new();
    node.change(|state| state.overrides = json!({ "bits": bits }));
    node.start("me:hunter2");
    node
}

struct Pool {
    daemon: Daemon,
    address: String,
}

impl Pool {
    fn before(node: &MockNode, arguments: &[&str]) -> Self {
        Self::start(&[&["-o", &node.url(), "-u", "me", "-p", "hunter2"], arguments].concat())
    }

    /// Returns once it has work.
    fn start(arguments: &[&str]) -> Self {
        let daemon = Daemon::start(
            &[&["pool", "-a", "sha256d", "--listen", "127.0.0.1:0"], arguments].concat(),
        );
        eventually("work", || (daemon.get("/healthz").0 == 200).then_some(()));
        let address = daemon.status()["listen"].as_str().unwrap().replace("stratum+tcp://", "");
        Self { daemon, address }
    }

    fn connect(&self) -> Miner {
        let stream = TcpStream::connect(&self.address).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).and(stream.set_nodelay(true)).unwrap();
        let (name, extranonce1, job, nonce) = Default::default();
        Miner { stream: BufReader::new(stream), name, extranonce1, job, nonce }
    }

    /// A miner with its first job.
    fn log_in(&self, name: &str) -> Miner {
        let mut miner = self.connect();
        let subscription = miner.call("mining.subscribe", json!([])).unwrap();
        (miner.name, miner.extranonce1) =
            (name.into(), subscription["result"][1].as_str().unwrap().into());
        let reply = miner.call("mining.authorize", json!([name, "x"])).unwrap();
        assert_eq!(reply["result"], true, "{reply}");
        miner.next_job().unwrap();
        miner
    }
}

/// Each of its methods gives `None` once the pool has hung up.
struct Miner {
    stream: BufReader<TcpStream>,
    name: String,
    extranonce1: String,
    /// The parameters of the latest that it has waited for.
    job: Value,
    nonce: u32,
}

impl Miner {
    fn next(&mut self, is_wanted: impl Fn(&Value) -> bool) -> Option<Value> {
        let lines = (&mut self.stream).lines().map_while(|line| {
            assert!(!line.as_ref().is_err_and(|it| it.kind() == std::io::ErrorKind::WouldBlock));
            line.ok()
        });
        lines.map(|line| serde_json::from_str(&line).unwrap()).find(is_wanted)
    }

    fn call(&mut self, method: &str, params: Value) -> Option<Value> {
        let line = format!("{}\n", json!({"id": 1, "method": method, "params": params}));
        self.stream.get_mut().write_all(line.as_bytes()).ok()?;
        self.next(|message| message["id"] == 1)
    }

    fn next_job(&mut self) -> Option<()> {
        self.job = self.next(|message| message["method"] == "mining.notify")?["params"].take();
        Some(())
    }

    fn coinbase(&self) -> String {
        let [start, end] = [2, 3].map(|field| self.job[field].as_str().unwrap());
        format!("{start}{}00000000{end}", self.extranonce1)
    }

    /// Moves on to the next nonce that makes a block at 1f00ffff, in a job with no transactions.
    fn solve(&mut self) -> &mut Self {
        let bytes = |field: usize| hex::decode(self.job[field].as_str().unwrap()).unwrap();
        let swapped = |field| {
            Vec::from_iter(bytes(field).chunks(4).flat_map(|word| word.iter().rev().copied()))
        };
        let root = sha256d::Hash::hash(&hex::decode(self.coinbase()).unwrap());
        let start = [swapped(5), swapped(1), root[..].to_vec(), swapped(7), swapped(6)].concat();
        let is_block = |nonce: &u32| {
            let hash = sha256d::Hash::hash(&[&start[..], &nonce.to_le_bytes()].concat());
            hash[30..] == [0, 0] && hash[29] < 0xff
        };
        self.nonce = (self.nonce + 1..).find(is_block).unwrap();
        self
    }

    /// The error's code, or 0.
    fn submit(&mut self) -> Option<u64> {
        let nonce = format!("{:08x}", self.nonce);
        let share = json!([self.name, self.job[0], "00000000", self.job[7], nonce]);
        Some(self.call("mining.submit", share)?["error"][0].as_u64().unwrap_or(0))
    }

    fn submit_another(&mut self) -> Option<u64> {
        self.nonce += 1;
        self.submit()
    }
}

#[test]
fn a_block_counts_once_even_if_it_is_too_weak_for_a_share_or_its_job_is_stale() {
    let node = node("1f00ffff");
    let pool = Pool::before(&node, &[&ONE_ADDRESS[..], &["--difficulty", "1e9"]].concat());
    let [mut first, mut late] = ["first", "late"].map(|name| pool.log_in(name));
    assert_eq!([first.solve().submit(), first.submit()].map(|code| code == Some(0)), [true, false]);
    let paid = node.wait_until(|it| it.blocks.len() == 1).blocks[0].txdata[0].output[0].clone();
    assert_eq!(paid.script_pubkey.to_hex_string(), BECH32_SCRIPT);

    late.next(|message| message["params"][8] == true).unwrap();
    assert_eq!([late.solve().submit(), late.submit()], [Some(21); 2]);
    let blocks = eventually("the node's verdict", || {
        Some(pool.daemon.status()["blocks"].take()).filter(|blocks| blocks["accepted"] == 1)
    });
    assert_eq!((&blocks["found"], &blocks["recent"][0]["worker"]), (&json!(2), &json!("late")));
    assert_eq!(
        blocks["recent"][1]["id"],
        node.wait_until(|_| true).blocks[0].block_hash().to_string()
    );
}

#[test]
fn no_two_jobs_have_the_same_coinbase_and_the_first_is_no_harder_than_a_block() {
    let pool = Pool::before(&node("1e00ffff"), &ONE_ADDRESS);
    let [mut one, other] = ["one", "other"].map(|name| pool.log_in(name));
    let before = one.coinbase();
    let difficulty = one.next(|message| message["method"] == "mining.set_difficulty").unwrap();
    assert!(difficulty["params"][0].as_f64().unwrap() < 1.0 / 256.0 / 4.0, "{difficulty}");
    one.next_job().unwrap();
    assert_eq!(one.job[8], false);
    assert!(one.coinbase() != before && other.coinbase() != before);
}

#[test]
fn a_login_that_cannot_be_paid_gets_the_reason_and_a_connection_pays_one_address() {
    let pool = Pool::before(&node(UNREACHABLE_BITS), &[]);
    let mut miner = pool.log_in(&format!("{BECH32_ADDRESS}.rig1"));
    assert!(miner.coinbase().contains(BECH32_SCRIPT));
    let mut refusal =
        |name: &str| miner.call("mining.authorize", json!([name])).unwrap()["error"][1].clone();
    assert_eq!(refusal(&format!("{BECH32_ADDRESS}.rig2")), Value::Null);
    assert!(refusal("rig3").as_str().unwrap().contains("ADDRESS.rig"));
    assert!(refusal(OTHER_ADDRESS).as_str().unwrap().contains("another address"));
}

#[test]
fn a_flood_of_bad_shares_or_logins_is_dropped_but_a_miner_with_some_bad_shares_stays() {
    let pool = Pool::before(&node(UNREACHABLE_BITS), &TRIVIAL);
    let [mut sound, mut repeater, mut guesser] = [(); 3].map(|()| pool.log_in(BECH32_ADDRESS));
    assert_eq!(std::iter::from_fn(|| repeater.submit()).take(999).count(), 1 + 100);
    guesser.job[0] = "ffff".into();
    assert_eq!(std::iter::from_fn(|| guesser.submit()).take(9999).count(), 1000);
    for (name, answers) in [("nobody", 5), (BECH32_ADDRESS, 1 + 100)] {
        let mut miner = pool.connect();
        let logins = std::iter::from_fn(|| miner.call("mining.authorize", json!([name])));
        assert_eq!(logins.take(999).count(), answers);
    }
    for _ in 0..200 {
        assert_eq!([sound.submit_another(), sound.submit()], [Some(0), Some(22)]);
    }
    assert_eq!(pool.daemon.get("/healthz").0, 200);
}

#[test]
fn only_bitcoins_kind_of_version_may_be_rolled() {
    for (algorithm, version, mask) in [
        ("sha256d", 0x2000_0000, json!("1fffe000")),
        ("sha256d", 0x3000_0000, json!("0fffe000")),
        ("sha256d", 0x0001_0004, Value::Null),
        ("sha256t", 0x2000_0000, Value::Null),
    ] {
        let (node, folder) = (node(UNREACHABLE_BITS), Folder::new());
        node.change(|state| state.overrides["version"] = json!(version));
        let config = folder.write("pool.toml", format!("algorithms.sha256d.chain = '{algorithm}'"));
        let pool = Pool::before(&node, &["-c", &config]);
        let reply = pool.connect().call("mining.configure", json!([["version-rolling"], {}]));
        assert_eq!(reply.unwrap()["result"]["version-rolling.mask"], mask);
    }
}

#[test]
fn while_no_node_gives_work_miners_are_let_go_and_health_says_why() {
    let node = node(UNREACHABLE_BITS);
    let pool = Pool::before(&node, &[ONE_ADDRESS, TRIVIAL].concat());
    let mut miner = pool.log_in("rig");
    node.stop();
    while miner.next_job().is_some() {}
    assert_eq!(pool.connect().call("mining.subscribe", json!([])), None);
    let (status, problem) = pool.daemon.get("/healthz");
    assert!(status == 503 && problem.contains(&node.url()), "{problem}");
    node.start("me:hunter2");
    eventually("work", || (pool.daemon.get("/healthz").0 == 200).then_some(()));
    assert_eq!(pool.log_in("rig").submit(), Some(0));
}

#[test]
fn the_api_counts_each_workers_shares_and_keeps_its_name_as_text() {
    let pool = Pool::before(&node(UNREACHABLE_BITS), &[ONE_ADDRESS, TRIVIAL].concat());
    let mut miner = pool.log_in("a\"}\nhashloom_healthy 0 ไทย/é");
    assert_eq!([miner.submit(), miner.submit()], [Some(0), Some(22)]);
    drop(pool.log_in("gone"));
    // The two are read one after the other, so the hang-up may fall between them.
    let has_left = |it: &Value| it["miners"] == 1 && it["workers"][1]["connections"] == 0;
    let status = eventually("a hang-up", || Some(pool.daemon.status()).filter(has_left));
    let worker = &status["workers"][0];
    assert_eq!(worker["shares"], json!({"accepted": 1, "rejected": 1, "stale": 0}));
    assert!(worker["hashes_per_second"].as_f64() > Some(0.0));
    assert_eq!(status["hashes_per_second"], worker["hashes_per_second"]);
    let metrics = pool.daemon.get("/metrics").1;
    let series = r#"hashloom_worker_shares_total{worker="a\"}\\nhashloom_healthy 0 ไทย/é",outcome="accepted"} 1"#;
    for line in [series, "hashloom_healthy 1", "hashloom_miners 1"] {
        assert!(metrics.lines().any(|it| it == line), "no {line} in {metrics}");
    }
    assert!(!format!("{status}{metrics}{}", pool.daemon.process.stderr()).contains("hunter2"));
}

#[test]
fn sighup_changes_the_address_under_the_miners_and_a_bad_file_changes_nothing() {
    let (node, folder) = (node(UNREACHABLE_BITS), Folder::new());
    let write = |rest: &str| {
        let url = node.url();
        folder.write(
            "pool.toml",
            format!(
                "server.difficulty = 1e-12\n[[pool]]\nurl = '{url}'\nuser = 'me:hunter2'\n{rest}"
            ),
        )
    };
    let mut pool = Pool::start(&["-c", &write("coinbase_script = '51'")]);
    let mut miner = pool.log_in("rig");
    let mut reload = |rest: &str, answer: &str| {
        write(rest);
        pool.daemon.process.signal("HUP");
        pool.daemon.process.wait_for_line(answer)
    };
    reload("oops = 1", "reload refused");
    assert_eq!(miner.submit(), Some(0));
    reload(&format!("coinbase_address = '{BECH32_ADDRESS}'"), "reloaded");
    while !miner.coinbase().contains(BECH32_SCRIPT) {
        miner.next_job().unwrap();
    }
    // Now each miner is to name its own.
    reload("", "reloaded");
    while miner.next_job().is_some() {}
    assert_eq!(pool.daemon.status()["mode"], "each-miner");
}

#[test]
fn a_rig_lands_blocks_over_every_transport_and_sighup_renews_the_certificate() {
    let folder = Folder::new();
    let [certificate, key] = ["cert.pem", "key.pem"].map(|name| folder.path(name));
    for (scheme, has_tls) in
        [("stratum+tcp", false), ("stratum+ssl", true), ("ws", false), ("wss", true)]
    {
        let node = node("1f00ffff");
        let url = node.url();
        let mut arguments = vec!["-a", "sha256d", "-o", &url, "-u", "me:hunter2"];
        arguments
            .extend(["--tls-cert", &certificate, "--tls-key", &key].iter().filter(|_| has_tls));
        folder.certify("expired.example");
        let mut pool = BuiltInPool::start(&format!("{scheme}://127.0.0.1:0"), &arguments);
        folder.certify("127.0.0.1");
        pool.process.signal("HUP");
        pool.process.wait_for_line("reloaded");
        let mut rig =
            folder.miner("sha256d", &pool.url, if has_tls { "tls_ca = 'ca.pem'" } else { "" });
        let _rig = Process::spawn(rig.args(["-u", BECH32_ADDRESS, "-w", "rig1"]));
        let paid = node.wait_until(|it| it.blocks.len() >= 2).blocks[1].txdata[0].output[0].clone();
        assert_eq!(paid.script_pubkey.to_hex_string(), BECH32_SCRIPT);
        assert!(!pool.process.stderr().contains("rejected a share"));
    }
}

#[test]
fn what_cannot_be_served_is_refused_with_the_way_out() {
    let folder = Folder::new();
    let half = folder.write("half.toml", "pool = [{ url = 'http://127.0.0.1:1', coinbase_script = '51' }, { url = 'http://127.0.0.1:2' }]");
    for (line, cause) in [
        ("-a sha256d -o stratum+tcp://127.0.0.1:1", "is not a node"),
        ("-a decred -o https://127.0.0.1:1", "getwork"),
        ("-a sha256d -o http://127.0.0.1:1 --dialect template", "--dialect"),
        ("-a sha256d --coinbase-addr 1abc", "-o http://"),
        (&format!("-a sha256d -c {half}"), "give every node"),
    ] {
        let mut pool =
            Process::spawn(hashloom(&["pool", "--listen", "127.0.0.1:0"]).args(line.split(' ')));
        assert_eq!(pool.wait().code(), Some(2));
        assert!(pool.stderr().contains(cause), "{line}");
    }
}

/// Holds the page's next poll back meanwhile, since the pool's clock does not stand still.
fn inspect(browser: &mut Browser, name: &str) {
    browser.evaluate(
        "new Promise((held) => {
           const real = fetch;
           fetch = (url) => new Promise((go) => held(window.resume = () => go((fetch = real)(url))));
         })",
    );
    browser.inspect(name);
    browser.evaluate("resume()");
}

/// One of the workers has left, one has a name that is markup, and one has found a block.
fn show_page(
    workers: usize,
    name_of: impl Fn(usize) -> String,
) -> (Browser, Pool, MockNode, Vec<Miner>) {
    let node = node("1f00ffff");
    let pool = Pool::before(&node, &[&ONE_ADDRESS[..], &["--difficulty", "1e-12"]].concat());
    let markup = "<img src=x onerror=alert(1)><b>";
    let mut miners = Vec::from_iter((1..workers).map(|number| pool.log_in(&name_of(number))));
    miners.push(pool.log_in(markup));
    for (number, miner) in miners.iter_mut().enumerate() {
        (0..number % 7).for_each(|_| assert!(miner.submit_another().is_some()));
    }
    miners.last_mut().unwrap().solve().submit().unwrap();
    miners.remove(0);

    let mut browser = Browser::open(&format!("http://{}/", pool.daemon.api));
    browser.wait_for_text("#workers .worker", |text| {
        text.contains(&name_of(1)) && text.contains("offline")
    });
    browser.wait_for_text("#tiles", |text| {
        text.contains(&format!("Workers online{}1 offline", workers - 1))
    });
    browser.wait_for_text("#nodes", |text| text.contains("serving"));
    browser.wait_for_text("#blocks", |text| text.contains(markup));
    browser.wait_for_text("#chart polyline.measured", |_| true);
    assert_eq!(browser.evaluate("document.querySelectorAll('.worker').length"), workers);
    assert_eq!(browser.evaluate("document.querySelector('main img, b b')"), Value::Null);
    inspect(&mut browser, &format!("pool-{workers}"));
    (browser, pool, node, miners)
}

#[test]
#[ignore = "needs chromium"]
fn the_page_shows_three_workers_and_then_the_nodes_outage() {
    let (mut browser, pool, node, _miners) = show_page(3, |number| format!("shed{number}"));
    node.stop();
    browser.wait_for_text("#problem", |text| text.contains("No node gives work"));
    browser.wait_for_text("#tiles", |text| text.contains("3 offline"));
    inspect(&mut browser, "pool-down");
    drop(pool);
    browser.wait_for_text("#health", |text| text == "unreachable");
}

#[test]
#[ignore = "needs chromium"]
fn the_page_shows_two_hundred_workers_in_order_and_finds_one() {
    let (mut browser, _pool, _node, _miners) =
        show_page(200, |number| format!("{BECH32_ADDRESS}.rig{number}"));
    let find = "const box = document.querySelector('#find'); box.value = 'RIG19'; box.dispatchEvent(new Event('input'));
        [...document.querySelectorAll('.worker b')].map((name) => name.textContent.split('.')[1]).slice(0, 2)";
    assert_eq!(browser.evaluate(find), json!(["rig19", "rig190"]));
    browser.wait_for_text("#workers-shown", |text| text == "11 of 200");
}
