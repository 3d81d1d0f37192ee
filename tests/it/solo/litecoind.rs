//! Debian's `litecoind`, which has Bitcoin Core's RPC server. At regtest's target half of all
//! headers pass its scrypt, so it judges everything about a sha256d block but the hash.
#![cfg(unix)]

use std::collections::HashMap;
use std::io::{self, Write};
use std::net::TcpStream;
use std::path::PathBuf;
use std::process::Command;
use std::sync::{Arc, Mutex};

use serde_json::Value;

use super::http::{Call, serve};
use super::{file_in, hex_in, mine};
use crate::support::{Folder, PATIENCE, Process, eventually, free_port};

/// It looks for no peer, and tells nobody of itself.
const ISOLATED: &str = "-regtest -dnsseed=0 -dns=0 -discover=0 -listenonion=0 -upnp=0 \
                        -rpcbind=127.0.0.1 -rpcallowip=127.0.0.1 -printtoconsole=0";
pub(super) const ADDRESS: &str = "mrcNu71ztWjAQA6ww9kHiW3zBWSQidHXTQ";

fn litecoind(folder: &Folder, rpc_port: u16, more: &[&str]) -> Process {
    let place = [format!("-datadir={}", folder.path("")), format!("-rpcport={rpc_port}")];
    Process::spawn(
        Command::new("litecoind").args(ISOLATED.split_whitespace()).args(place).args(more),
    )
}

/// A node with its default RPC threads. It is alone until it is given a peer.
pub(super) struct Litecoind {
    process: Process,
    pub rpc_port: u16,
    flags: &'static [&'static str],
    /// With its address.
    peer: Option<(Process, String, Folder)>,
    pub folder: Folder,
}

impl Litecoind {
    fn alone(flags: &'static [&'static str]) -> Self {
        let (folder, rpc_port) = (Folder::new(), free_port());
        let process = Self::launch(&folder, rpc_port, flags);
        let node = Self { process, rpc_port, flags, peer: None, folder };
        eventually("the node", || node.try_call(&["getblockcount"]));
        node
    }

    /// With one block and a peer, without which it gives no template.
    pub(super) fn start(flags: &'static [&'static str]) -> Self {
        let (folder, address) = (Folder::new(), format!("127.0.0.1:{}", free_port()));
        // Without the second address it would take a fixed port for Tor.
        let (bind, onion) =
            (format!("-bind={address}"), format!("-bind=127.0.0.1:{}=onion", free_port()));
        let peer = litecoind(&folder, free_port(), &["-connect=0", "-listen=1", &bind, &onion]);
        let mut node = Self::alone(flags);
        node.call(&["generatetoaddress", "1", ADDRESS]);
        eventually("the peer", || TcpStream::connect(&address).ok());
        node.peer = Some((peer, address, folder));
        node.join_peer();
        node
    }

    fn launch(folder: &Folder, rpc_port: u16, flags: &[&str]) -> Process {
        let usual = ["-listen=0", "-connect=0", "-fallbackfee=0.001", "-keypool=1"];
        litecoind(folder, rpc_port, &[&usual, flags].concat())
    }

    fn join_peer(&self) {
        eventually("a template", || {
            self.try_call(&["addnode", &self.peer.as_ref().unwrap().1, "onetry"]);
            self.try_call(&["getblocktemplate", r#"{"rules":["mweb","segwit"]}"#])
        });
    }

    pub(super) fn stop(&mut self) {
        self.call(&["stop"]);
        assert!(self.process.wait().success());
        // It has taken its cookie with it, and a rig makes no call without one.
        self.folder.write("regtest/.cookie", "__cookie__:earlier");
    }

    pub(super) fn start_again(&mut self) {
        self.process = Self::launch(&self.folder, self.rpc_port, self.flags);
        self.join_peer();
    }

    fn try_call(&self, words: &[&str]) -> Option<String> {
        let mut client = Command::new("litecoin-cli");
        client.args(["-regtest", &format!("-rpcclienttimeout={}", PATIENCE.as_secs())]);
        client.args([
            format!("-datadir={}", self.folder.path("")),
            format!("-rpcport={}", self.rpc_port),
        ]);
        let output = client.args(words).output().unwrap();
        output.status.success().then(|| String::from_utf8(output.stdout).unwrap().trim().into())
    }

    #[track_caller]
    pub(super) fn call(&self, words: &[&str]) -> String {
        self.try_call(words).unwrap_or_else(|| panic!("the node did not answer {words:?}"))
    }

    pub(super) fn height(&self) -> u32 {
        self.call(&["getblockcount"]).parse().unwrap()
    }

    /// The hex of the block at this height.
    pub(super) fn block(&self, height: u32) -> String {
        self.call(&["getblock", &self.call(&["getblockhash", &height.to_string()]), "0"])
    }

    /// Its `[[pool]]` table, with a login by cookie on `port`. All rigs share one state folder.
    pub(super) fn table(&self, port: u16) -> String {
        let cookie = self.folder.path("regtest/.cookie");
        let keys = format!("cookie_file = {cookie:?}\nstate_dir = 'state'");
        format!("[[pool]]\nurl = 'http://127.0.0.1:{port}'\n{keys}\n")
    }

    fn rig(&self, port: u16, arguments: &[&str]) -> Process {
        self.rig_on(&self.table(port), arguments)
    }

    fn rig_on(&self, tables: &str, arguments: &[&str]) -> Process {
        let path = self.folder.write(&format!("{:x}.toml", fastrand::u64(..)), tables);
        mine(&[&["-c", &path, "--coinbase-addr", ADDRESS], arguments].concat())
    }
}

/// Passes calls on to the node, and lets a test say when blocks are found.
#[derive(Default)]
pub(super) struct Relay {
    /// Lets a template keep regtest's target, in place of one that is out of reach.
    pub is_easy: bool,
    /// The node's latest reply to each call but `submitblock`. They are given while it is down, so
    /// that a block can be found then.
    replies: HashMap<String, String>,
}

impl Relay {
    pub(super) fn start(rpc_port: u16) -> (Arc<Mutex<Self>>, u16) {
        let shared = Arc::<Mutex<Self>>::default();
        let relay = shared.clone();
        let port = serve(move |mut client| {
            let call = Call::read(&client)?;
            let reply = TcpStream::connect(("127.0.0.1", rpc_port)).and_then(|mut node| {
                node.write_all(&call.bytes).and_then(|()| io::read_to_string(node))
            });
            let (relay, key) =
                (&mut *relay.lock().unwrap(), format!("{}{}", call.method, call.parameters));
            let reply = reply.ok().or_else(|| relay.replies.get(&key).cloned())?;
            if call.method != "submitblock" && reply.starts_with("HTTP/1.1 200") {
                relay.replies.insert(key, reply.clone());
            }
            let target =
                if relay.is_easy { r#""target":"7fffff0"# } else { r#""target":"0000000"# };
            client.write_all(reply.replace(r#""target":"7fffff0"#, target).as_bytes()).ok()
        });
        (shared, port)
    }
}

#[test]
#[ignore = "needs litecoind"]
fn six_rigs_land_blocks_after_ten_restarts_and_the_node_answers_throughout() {
    let node = Litecoind::start(&[]);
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
    relay.lock().unwrap().is_easy = true;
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

/// Starts processes until one has saved a block that the node's own hash passes too. Returns that
/// process, and the block's file.
pub(super) fn with_a_good_block(mut start: impl FnMut() -> Process) -> (Process, PathBuf) {
    eventually("a block that passes scrypt", || {
        let mut process = start();
        let file = file_in(&process.wait_for_line("see the file"));
        if passes_scrypt(&hex_in(&file)) {
            return Some((process, file));
        }
        process.signal("KILL");
        process.wait();
        std::fs::remove_dir_all(file.parent().unwrap()).map(|()| None).unwrap()
    })
}

#[test]
#[ignore = "needs litecoind"]
fn a_block_found_while_the_node_is_down_lands_after_sigkill_and_a_new_start() {
    let mut node = Litecoind::start(&[]);
    let (relay, port) = Relay::start(node.rpc_port);
    node.rig(port, &[]).wait_for_line("is up");
    node.stop();
    relay.lock().unwrap().is_easy = true;
    let (mut rig, file) = with_a_good_block(|| node.rig(port, &[]));
    rig.signal("KILL");
    assert_eq!(rig.wait().code(), None);

    relay.lock().unwrap().is_easy = false;
    let (mut rig, block) = (node.rig(port, &[]), hex_in(&file));
    rig.wait_for_line("trying again");
    node.start_again();
    rig.wait_for_line("accepted block 2");
    assert_eq!(node.block(2), block);
    eventually("the file to go", || (!file.exists()).then_some(()));
}

#[test]
#[ignore = "needs litecoind"]
fn a_block_lands_although_its_node_restarts_and_the_backup_is_syncing() {
    let (mut node, backup) = (Litecoind::start(&[]), Litecoind::alone(&[]));
    node.call(&["generatetoaddress", "4", ADDRESS]);
    for height in 1..=5 {
        backup.call(&["submitheader", &node.block(height)[..160]]);
    }
    let (relay, port) = Relay::start(node.rpc_port);
    let tables = node.table(port) + &backup.table(backup.rpc_port);
    let mut first_rig = node.rig_on(&tables, &[]);
    first_rig.wait_for_line("until it has a peer");
    eventually("the node", || first_rig.stderr().contains("is up").then_some(()));
    drop(first_rig);
    node.stop();
    relay.lock().unwrap().is_easy = true;
    let (mut rig, file) = with_a_good_block(|| node.rig_on(&tables, &["-P"]));
    relay.lock().unwrap().is_easy = false;
    // The second answer shows that the first has ended nothing.
    let is_answered =
        |log: String| log.split_once(r#""inconclusive""#).map(|it| it.1.contains(r#""duplicate""#));
    eventually("the backup's answers", || is_answered(rig.stderr()).filter(|twice| *twice));
    let block = hex_in(&file);

    node.start_again();
    rig.wait_for_line("accepted block 6");
    assert_eq!((node.block(6), backup.height()), (block, 0));
}

#[test]
#[ignore = "needs litecoind"]
fn no_block_is_mined_to_a_segwit_address_where_segwit_is_off() {
    let node = Litecoind::start(&["-segwitheight=-1"]);
    node.call(&["createwallet", "test"]);
    let config = node.folder.write("rig.toml", node.table(node.rpc_port));
    let rig = |kind| {
        let address = node.call(&["getnewaddress", "", kind]);
        mine(&["-c", &config, "--coinbase-addr", &address, "-r", "0", "--shares-limit", "1"])
    };
    let mut refused = rig("bech32");
    assert_eq!((refused.wait().code(), node.height()), (Some(3), 1));
    assert!(refused.stderr().contains("has no segwit, so anyone could spend"));
    assert!(rig("legacy").wait().success() && node.height() > 1);
}

#[test]
#[ignore = "needs litecoind"]
fn blocks_with_an_mweb_part_are_accepted() {
    let node = Litecoind::start(&[]);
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
    let node = Litecoind::start(&[]);
    node.call(&["createwallet", "test"]);
    let keys = "[log]\nstatus_interval = 0.1\n[[pool]]\ncookie_file = 'regtest/.cookie'";
    let url = format!("http://127.0.0.1:{}", node.rpc_port);
    let rig = |address: &str| {
        // In a shared folder, a rig would first deliver what the last one found for its address.
        let config = format!("{keys}\nurl = '{url}'\nstate_dir = '{address}'");
        let config = node.folder.write("fork.toml", config);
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
        let figure = |unit| status.split(unit).next()?.rsplit(' ').next()?.parse::<f64>().ok();
        let reward = figure(" coins a day").unwrap() / figure(" blocks a day").unwrap();
        assert!(reward > 0.0 && reward < 51.0, "{status}");
        let block = node.call(&["getblock", accepted.rsplit(' ').next().unwrap(), "2"]);
        let block: Value = serde_json::from_str(&block).unwrap();
        assert!(rig.stderr().contains(&format!("height {}, ", block["height"])));
        let coinbase = &block["tx"][0];
        assert_eq!(coinbase["vout"][0]["scriptPubKey"]["addresses"][0], address);
        assert!(coinbase["vin"][0]["coinbase"].as_str().unwrap().contains(&hex::encode("/loom/")));
        assert!(rig.wait_for_line("summary").contains(" 0 stale"));
    }
    // Another fork's address, and one of Bitcoin's.
    for address in
        ["loom1qw508d6qejxtdg4y5r3zarvary0c5xw7k4gl0fr", "1BgGZ9tcN4rm9KBzDn7KprQz87SZ26SAMH"]
    {
        let mut rig = rig(address);
        assert_eq!(rig.wait().code(), Some(3));
        assert!(rig.stderr().contains("not one of its chain's"));
    }
}
