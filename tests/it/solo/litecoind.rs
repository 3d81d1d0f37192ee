//! Debian's `litecoind`, which has Bitcoin Core's RPC server. At regtest's target half of all
//! headers pass its scrypt, so it judges everything about a sha256d block but the hash.
#![cfg(unix)]

use std::io::{self, Write};
use std::net::TcpStream;
use std::process::Command;
use std::sync::{Arc, Mutex};

use serde_json::Value;

use super::http::{Call, serve};
use super::{file_in, hex_in, mine};
use crate::support::{Folder, PATIENCE, Process, eventually, free_port};

/// It looks for no peer, and tells nobody of itself.
const ISOLATED: &str = "-regtest -dnsseed=0 -dns=0 -discover=0 -listenonion=0 -upnp=0 \
                        -rpcbind=127.0.0.1 -rpcallowip=127.0.0.1 -printtoconsole=0";
const ADDRESS: &str = "mrcNu71ztWjAQA6ww9kHiW3zBWSQidHXTQ";

fn litecoind(folder: &Folder, rpc_port: u16, more: &[&str]) -> Process {
    let place = [format!("-datadir={}", folder.path("")), format!("-rpcport={rpc_port}")];
    Process::spawn(
        Command::new("litecoind").args(ISOLATED.split_whitespace()).args(place).args(more),
    )
}

/// A node with its default RPC threads, and the peer without which it gives no template.
struct Litecoind {
    process: Process,
    rpc_port: u16,
    peer_address: String,
    _peer: Process,
    folders: [Folder; 2],
}

impl Litecoind {
    fn start() -> Self {
        let (folders, rpc_port) = ([Folder::new(), Folder::new()], free_port());
        let peer_address = format!("127.0.0.1:{}", free_port());
        // Without the second address it would take a fixed port for Tor.
        let (bind, onion) =
            (format!("-bind={peer_address}"), format!("-bind=127.0.0.1:{}=onion", free_port()));
        let peer = litecoind(&folders[1], free_port(), &["-connect=0", "-listen=1", &bind, &onion]);
        eventually("the peer", || TcpStream::connect(&peer_address).ok());
        let process = Self::launch(&folders[0], rpc_port);
        let node = Self { process, rpc_port, peer_address, _peer: peer, folders };
        eventually("the node", || node.try_call(&["generatetoaddress", "1", ADDRESS]));
        node.join_peer();
        node
    }

    fn launch(folder: &Folder, rpc_port: u16) -> Process {
        litecoind(
            folder,
            rpc_port,
            &["-listen=0", "-connect=0", "-fallbackfee=0.001", "-keypool=1"],
        )
    }

    fn join_peer(&self) {
        eventually("a template", || {
            self.try_call(&["addnode", &self.peer_address, "onetry"]);
            self.try_call(&["getblocktemplate", r#"{"rules":["mweb","segwit"]}"#])
        });
    }

    fn stop(&mut self) {
        self.call(&["stop"]);
        assert!(self.process.wait().success());
    }

    fn start_again(&mut self) {
        self.process = Self::launch(&self.folders[0], self.rpc_port);
        self.join_peer();
    }

    fn try_call(&self, words: &[&str]) -> Option<String> {
        let mut client = Command::new("litecoin-cli");
        client.args(["-regtest", &format!("-rpcclienttimeout={}", PATIENCE.as_secs())]);
        client.args([
            format!("-datadir={}", self.folders[0].path("")),
            format!("-rpcport={}", self.rpc_port),
        ]);
        let output = client.args(words).output().unwrap();
        output.status.success().then(|| String::from_utf8(output.stdout).unwrap().trim().into())
    }

    #[track_caller]
    fn call(&self, words: &[&str]) -> String {
        self.try_call(words).unwrap_or_else(|| panic!("the node did not answer {words:?}"))
    }

    fn height(&self) -> u32 {
        self.call(&["getblockcount"]).parse().unwrap()
    }

    /// A rig that logs in by cookie on `port`. All rigs share one state folder.
    fn rig(&self, port: u16, arguments: &[&str]) -> Process {
        let keys = "cookie_file = 'regtest/.cookie'\nstate_dir = 'state'";
        let config = format!("[[pool]]\nurl = 'http://127.0.0.1:{port}'\n{keys}");
        let path = self.folders[0].write(&format!("{:x}.toml", fastrand::u64(..)), config);
        mine(&[&["-c", &path, "--coinbase-addr", ADDRESS], arguments].concat())
    }
}

/// Passes calls on to the node, and lets a test say when blocks are found.
#[derive(Default)]
struct Relay {
    /// Puts a template's target out of reach.
    is_hard: bool,
    /// The node's latest template. While the node is down, it is given to rigs that ask for one.
    template: Option<String>,
}

impl Relay {
    fn start(rpc_port: u16) -> (Arc<Mutex<Self>>, u16) {
        let shared = Arc::new(Mutex::new(Self { is_hard: true, template: None }));
        let relay = shared.clone();
        let port = serve(move |mut client| {
            let call = Call::read(&client)?;
            let reply = TcpStream::connect(("127.0.0.1", rpc_port)).and_then(|mut node| {
                node.write_all(&call.bytes).and_then(|()| io::read_to_string(node))
            });
            let (relay, mut reply) = (&mut *relay.lock().unwrap(), reply.ok());
            if call.method == "getblocktemplate" {
                reply = reply.or(relay.template.take());
                relay.template.clone_from(&reply);
            }
            let target =
                if relay.is_hard { r#""target":"0000000"# } else { r#""target":"7fffff0"# };
            client.write_all(reply?.replace(r#""target":"7fffff0"#, target).as_bytes()).ok()
        });
        (shared, port)
    }
}

#[test]
#[ignore = "needs litecoind"]
fn six_rigs_land_blocks_after_ten_restarts_and_the_node_answers_throughout() {
    let node = Litecoind::start();
    let (relay, port) = Relay::start(node.rpc_port);
    let mut rigs = Vec::new();
    // The tip stays, so no long poll of an earlier rig would have ended.
    for _ in 0..=10 {
        rigs.clear();
        rigs.extend((0..6).map(|_| node.rig(port, &["--shares-limit", "2", "-P"])));
        for rig in &mut rigs {
            rig.wait_for_line("getbestblockhash");
        }
        assert_eq!(node.height(), 1);
    }
    relay.lock().unwrap().is_hard = false;
    node.call(&["generatetoaddress", "1", ADDRESS]);
    for rig in &mut rigs {
        rig.wait_for_line("accepted block");
        assert!(node.height() > 2);
    }
    assert!(rigs.iter_mut().all(|rig| rig.wait().success() && !rig.stderr().contains("is down")));
    assert!(node.height() >= 2 + 6 * 2);
}

fn passes_scrypt(block: &str) -> bool {
    let script = "import hashlib, sys; header = bytes.fromhex(sys.argv[1]); \
                  print(hashlib.scrypt(header, salt=header, n=1024, r=1, p=1, dklen=32)[31] < 0x7f)";
    let output = Command::new("python3").args(["-c", script, &block[..160]]).output().unwrap();
    assert!(output.status.success());
    output.stdout.starts_with(b"True")
}

#[test]
#[ignore = "needs litecoind"]
fn a_block_found_while_the_node_is_down_lands_after_sigkill_and_a_new_start() {
    let mut node = Litecoind::start();
    let (relay, port) = Relay::start(node.rpc_port);
    node.rig(port, &[]).wait_for_line("is up");
    node.stop();
    // The node took its cookie with it.
    node.folders[0].write("regtest/.cookie", "__cookie__:earlier");
    relay.lock().unwrap().is_hard = false;
    let (file, block) = eventually("a block that the node's hash passes too", || {
        let mut rig = node.rig(port, &[]);
        let file = file_in(&rig.wait_for_line("see the file"));
        rig.signal("KILL");
        assert_eq!(rig.wait().code(), None);
        let block = hex_in(&file);
        if passes_scrypt(&block) {
            Some((file, block))
        } else {
            std::fs::remove_file(file).map(|()| None).unwrap()
        }
    });

    relay.lock().unwrap().is_hard = true;
    let mut rig = node.rig(port, &[]);
    rig.wait_for_line("trying again");
    node.start_again();
    rig.wait_for_line("accepted block 2");
    assert_eq!(node.call(&["getblock", &node.call(&["getblockhash", "2"]), "0"]), block);
    eventually("the file to go", || (!file.exists()).then_some(()));
}

#[test]
#[ignore = "needs litecoind"]
fn blocks_with_an_mweb_part_are_accepted() {
    let node = Litecoind::start();
    node.call(&["createwallet", "test"]);
    node.call(&["generatetoaddress", "1", &node.call(&["getnewaddress"])]);
    node.call(&["generatetoaddress", "429", ADDRESS]);
    // The first block of MWEB has to move a coin into it.
    node.call(&["sendtoaddress", &node.call(&["getnewaddress", "", "mweb"]), "1"]);
    let mut rig = node.rig(node.rpc_port, &["--shares-limit", "3"]);
    assert!(rig.wait().success() && rig.stderr().contains("`mweb`"));
    for height in ["432", "433", "434"] {
        let block = node.call(&["getblock", &node.call(&["getblockhash", height])]);
        assert!(serde_json::from_str::<Value>(&block).unwrap()["mweb"].is_object(), "{block}");
    }
}

#[test]
#[ignore = "needs litecoind"]
fn a_forks_own_addresses_are_paid_with_a_tag_and_the_log_tells_of_the_chain() {
    let node = Litecoind::start();
    node.call(&["createwallet", "test"]);
    let keys = "[log]\nstatus_interval = 0.1\n[[pool]]\ncookie_file = 'regtest/.cookie'";
    let url = format!("http://127.0.0.1:{}", node.rpc_port);
    let rig = |address: &str| {
        // In a shared folder, a rig would first deliver what the last one found for its address.
        let config = format!("{keys}\nurl = '{url}'\nstate_dir = '{address}'");
        let config = node.folders[0].write("fork.toml", config);
        mine(&["-c", &config, "--coinbase-addr", address, "--coinbase-tag", "/loom/", "-r", "0"])
    };
    // Litecoin has its own prefixes for both.
    for kind in ["bech32", "p2sh-segwit"] {
        let address = node.call(&["getnewaddress", "", kind]);
        let mut rig = rig(&address);
        let accepted = rig.wait_for_line("accepted block");
        let status = rig.wait_for_line("; a block takes ");
        rig.signal("INT");
        assert!(rig.wait().success());
        // The node gives 4.656542373906925e-10.
        assert!(status.contains("network difficulty 4.657e-10"), "{status}");
        let block = node.call(&["getblock", accepted.rsplit(' ').next().unwrap(), "2"]);
        let block: Value = serde_json::from_str(&block).unwrap();
        assert!(rig.stderr().contains(&format!("height {}, ", block["height"])));
        let coinbase = &block["tx"][0];
        assert_eq!(coinbase["vout"][0]["scriptPubKey"]["addresses"][0], address);
        assert!(coinbase["vin"][0]["coinbase"].as_str().unwrap().contains(&hex::encode("/loom/")));
        assert!(rig.wait_for_line("summary").contains(" 0 stale"));
    }
    let mut rig = rig("loom1qw508d6qejxtdg4y5r3zarvary0c5xw7k4gl0fr");
    assert_eq!(rig.wait().code(), Some(3));
    assert!(rig.stderr().contains("not one of its chain's"));
}
