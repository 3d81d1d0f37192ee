//! The built-in pool's memory, with the most miners on TLS and WebSocket.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};
use serde_json::{Value, json};

use super::{KIB, assert_peak_is_within_limit, padded};
use crate::support::{BuiltInPool, Folder, PATIENCE};

const MINERS: usize = 4096;
const LINE: usize = 16 * KIB;
/// As many as are kept for each miner of a full pool.
const JOBS: usize = 32;
const SCHEMES: [&str; 3] = ["wss", "stratum+ssl", "ws"];
const PING: &str = "{\"id\":1,\"method\":\"mining.ping\"}\n";
const UPGRADE: &str = "GET / HTTP/1.1\r\nHost: localhost\r\nConnection: Upgrade\r\n\
    Upgrade: websocket\r\nSec-WebSocket-Version: 13\r\nSec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n";

trait Duplex: Read + Write + Send {}

impl<T: Read + Write + Send> Duplex for T {}

struct Miner {
    socket: TcpStream,
    /// Inside TLS, if the pool has that.
    stream: BufReader<Box<dyn Duplex>>,
    is_websocket: bool,
}

struct Pool {
    pool: BuiltInPool,
    tls: Option<Arc<ClientConfig>>,
    is_websocket: bool,
}

impl Pool {
    fn start(scheme: &str) -> Self {
        rlimit::increase_nofile_limit(u64::MAX).unwrap();
        let folder = Folder::new();
        folder.certify("localhost");
        let [authority, certificate, key] =
            ["ca.pem", "cert.pem", "key.pem"].map(|it| folder.path(it));
        let mut roots = RootCertStore::empty();
        roots.add(CertificateDer::from_pem_file(authority).unwrap()).unwrap();
        #[expect(deprecated, reason = "only for want of post-quantum key exchange")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let config =
            ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
        let mut config = config.unwrap().with_root_certificates(roots).with_no_client_auth();
        config.resumption = rustls::client::Resumption::disabled();
        let tls = (scheme != "ws").then(|| Arc::new(config));
        let mut arguments = vec!["-a", "sha256d", "--dialect", "template"];
        arguments.extend(["--difficulty", "1e-12", "--job-interval", "3600"]);
        arguments.extend(tls.iter().flat_map(|_| ["--tls-cert", &certificate, "--tls-key", &key]));
        let pool = BuiltInPool::start(&format!("{scheme}://127.0.0.1:0"), &arguments);
        Self { pool, tls, is_websocket: scheme.starts_with("ws") }
    }

    fn may_hold_the_longest(&self) -> usize {
        match (self.is_websocket, &self.tls) {
            (false, _) => MINERS / 2,
            (true, None) => MINERS / 4,
            (true, Some(_)) => MINERS / 16,
        }
    }

    fn dial(&self) -> TcpStream {
        let socket = TcpStream::connect(self.pool.url.split_once("://").unwrap().1).unwrap();
        socket.set_nodelay(true).and(socket.set_read_timeout(Some(PATIENCE))).unwrap();
        socket
    }

    /// `None` if the pool hangs up.
    fn log_in(&self) -> Option<Miner> {
        let socket = self.dial();
        let stream: Box<dyn Duplex> = match (self.tls.clone(), socket.try_clone().unwrap()) {
            (Some(config), socket) => {
                let client = ClientConnection::new(config, "localhost".try_into().unwrap());
                Box::new(StreamOwned::new(client.unwrap(), socket))
            }
            (None, socket) => Box::new(socket),
        };
        let mut miner =
            Miner { socket, stream: BufReader::new(stream), is_websocket: self.is_websocket };
        if self.is_websocket {
            miner.write(format!("{UPGRADE}\r\n").as_bytes())?;
            miner.wait_for("101")?;
        }
        miner.send("{\"method\":\"mining.subscribe\"}\n")?;
        miner.send("{\"method\":\"mining.authorize\",\"params\":[\"a\"]}\n")?;
        miner.ping(0)?;
        Some(miner)
    }
}

impl Miner {
    fn write(&mut self, bytes: &[u8]) -> Option<()> {
        let stream = self.stream.get_mut();
        stream.write_all(bytes).and_then(|()| stream.flush()).ok()
    }

    fn send(&mut self, text: &str) -> Option<()> {
        let head = if self.is_websocket { frame_head(0x81, text.len()) } else { Vec::new() };
        self.write(&[&head, text.as_bytes()].concat())
    }

    fn send_in_two_frames(&mut self, text: &str) -> Option<()> {
        if !self.is_websocket {
            return self.send(text);
        }
        self.write(&[&frame_head(0x01, text.len()), text.as_bytes(), &frame_head(0x80, 0)].concat())
    }

    fn wait_for(&mut self, word: &str) -> Option<()> {
        let mut lines = self.stream.by_ref().split(b'\n').map_while(Result::ok);
        lines.any(|line| String::from_utf8_lossy(&line).contains(word)).then_some(())
    }

    /// With a request of at least `bytes`.
    fn ping(&mut self, bytes: usize) -> Option<()> {
        self.send(&padded(PING, bytes))?;
        self.wait_for("pong")
    }
}

/// Of a client's WebSocket frame, with a mask of zeros.
fn frame_head(kind: u8, bytes: usize) -> Vec<u8> {
    [&[kind, 0x80 | 126][..], &(bytes as u16).to_be_bytes(), &[0; 4]].concat()
}

/// What the miners leave in the pool's buffers.
#[derive(Debug, Clone, Copy)]
enum Ending {
    /// All that each layer will hold.
    Fullest,
    /// The start of a long message, in the record that ends a short one.
    Tagged,
    /// A long record that is finished, with one byte of the next.
    Overlapping,
    /// The start of a line in short messages, and then only the header of a long one.
    Announced,
}

impl Ending {
    /// What goes through TLS, if there is any, and what then goes straight to its socket.
    fn bytes(self, is_websocket: bool) -> (Vec<u8>, Vec<u8>) {
        let frame =
            |kind, announced, sent| [frame_head(kind, announced), vec![b' '; sent]].concat();
        let frames = match self {
            Self::Fullest => [frame(0x01, LINE, LINE), frame(0x80, LINE, LINE - 64)].concat(),
            Self::Tagged => [frame(0x81, 1, 1), frame(0x01, LINE - 32, LINE - 32)].concat(),
            Self::Overlapping => [frame_head(0x81, LINE - 32), vec![b'\n'; LINE - 32]].concat(),
            Self::Announced => [frame(0x81, 960, 960).repeat(17), frame_head(0x81, LINE)].concat(),
        };
        match self {
            Self::Fullest => {
                let record = [&[23, 3, 3, 0x40, 0][..], &[0; LINE - 1]].concat();
                (if is_websocket { frames } else { Vec::new() }, record)
            }
            _ if is_websocket => (frames, vec![23]),
            _ => ([vec![b'\n'; 64], vec![b' '; LINE - 64]].concat(), vec![23]),
        }
    }
}

fn each_way() -> impl Iterator<Item = (&'static str, Ending)> {
    let endings = [Ending::Fullest, Ending::Tagged, Ending::Overlapping, Ending::Announced];
    SCHEMES.into_iter().flat_map(move |scheme| endings.map(|ending| (scheme, ending)))
}

/// Fills the pool with miners that each send `requests` for their number, and then the longest lines.
fn assert_greedy_miners_fit(
    (scheme, ending): (&str, Ending),
    case: &str,
    requests: impl Fn(usize) -> Vec<String> + Sync,
) {
    let (pool, arrivals) = (Pool::start(scheme), AtomicUsize::new(0));
    let greedy = |_| {
        let (number, mut miner) = (arrivals.fetch_add(1, Ordering::Relaxed), pool.log_in()?);
        // A WebSocket pays for its longest message.
        let at_once = if pool.is_websocket { 12 } else { 128 };
        requests(number).chunks(at_once).try_for_each(|lines| miner.send(&lines.concat()))?;
        if number >= pool.may_hold_the_longest() {
            // The longest that need none of the shared room.
            return [900, 1500].into_iter().try_for_each(|bytes| miner.ping(bytes)).map(|()| miner);
        }
        // In these steps, a WebSocket's buffer grows furthest past the longest line.
        for bytes in [7000, 15_800, LINE, LINE, LINE] {
            miner.send_in_two_frames(&padded(PING, bytes))?;
            miner.wait_for("pong")?;
        }
        miner.send(&" ".repeat(LINE - 64))?;
        Some(miner)
    };
    let some = || (0..MINERS / 16).map(greedy).collect::<Option<Vec<Miner>>>().unwrap();
    let mut miners: Vec<Miner> = thread::scope(|scope| {
        let threads = [(); 16].map(|()| scope.spawn(some));
        threads.into_iter().flat_map(|thread| thread.join().unwrap()).collect()
    });
    let log = pool.pool.process.stderr();
    assert!(!log.contains("left with") && !log.contains("rejected a share"), "{log:.2000}");

    // The pool may hang up at any point.
    let (inside, outside) = ending.bytes(pool.is_websocket);
    for miner in &mut miners[1..] {
        miner.write(&inside);
        if pool.tls.is_some() {
            drop(miner.socket.write_all(&outside));
        }
    }
    miners[0].ping(0).unwrap();
    assert_peak_is_within_limit(&pool.pool.process, &format!("{scheme}, {case}, {ending:?}"));
}

fn request(method: &str, params: Value) -> String {
    json!({"method": method, "params": params}).to_string() + "\n"
}

#[test]
#[ignore = "needs a limit of over 8,400 open files"]
fn the_stated_share_of_miners_may_hold_the_longest_line_and_more_cannot_fill_memory() {
    // To save time, only the transport with every layer gets every ending, and all the jobs.
    for way @ (scheme, _) in
        each_way().filter(|way| matches!(way, ("wss", _) | (_, Ending::Fullest)))
    {
        let jobs = if scheme == "wss" { JOBS } else { 1 };
        let requests = |_| vec![request("mining.get_template", json!([])); jobs];
        assert_greedy_miners_fit(way, "the longest lines", requests);
    }
}

#[test]
#[ignore = "needs a release build, for its million shares"]
fn long_running_miners_fit_with_all_the_workers_and_shares_that_are_remembered() {
    let requests = |miner: usize| {
        let worker = |name: usize| request("mining.authorize", json!([name.to_string()]));
        let share = |nonce: usize| {
            let job = format!("{:x}", 2 + nonce % JOBS);
            request("mining.submit", json!(["a", job, format!("{nonce:08x}")]))
        };
        let shares = if miner < 32 { 16_384 } else { (65_536 / miner).max(128) };
        let jobs = vec![request("mining.get_template", json!([])); JOBS];
        (1..256).map(worker).chain(jobs).chain((0..shares).map(share)).collect()
    };
    for way in each_way() {
        assert_greedy_miners_fit(way, "all workers and shares", requests);
    }
}

#[test]
#[ignore = "needs a limit of over 4,200 open files"]
fn unfinished_handshakes_cannot_fill_memory_or_keep_a_miner_out() {
    for scheme in ["stratum+ssl", "ws"] {
        let pool = Pool::start(scheme);
        let start = if pool.is_websocket {
            format!("{UPGRADE}X: {}", "0".repeat(63 * KIB)).into_bytes()
        } else {
            // A hello of 65,000 bytes, less its end.
            let hello = [&[1, 0, 0xfd, 0xe8][..], &[0; 64_000]].concat();
            let record =
                |part: &[u8]| [&[22, 3, 1][..], &(part.len() as u16).to_be_bytes(), part].concat();
            hello.chunks(LINE).flat_map(record).collect()
        };
        let begin = |_| {
            let mut socket = pool.dial();
            let _refused = socket.write_all(&start);
            socket
        };
        let _sockets: Vec<TcpStream> = (1..MINERS).map(begin).collect();
        pool.log_in().unwrap();
        assert_peak_is_within_limit(&pool.pool.process, &format!("{scheme}, handshakes"));
        assert!(pool.pool.process.stderr().contains("unfinished input is at its limit"));
    }
}
