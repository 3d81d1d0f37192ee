//! Mining by `getwork`, on a mock that answers as dcrd's `internal/rpcserver` does.

use std::io::Write;
use std::sync::{Arc, Mutex, MutexGuard};

use rcgen::{BasicConstraints, CertificateParams, IsCa, KeyPair};
use rustls::pki_types::PrivateKeyDer;
use rustls::{ServerConfig, ServerConnection, StreamOwned};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::http::{Call, serve};
use super::{file_in, hex_in};
use crate::support::{Folder, Process, eventually};

type Header = [u8; 180];

#[derive(Default)]
struct State {
    /// The main chain, from height 1.
    chain: Vec<Header>,
    side_blocks: Vec<Header>,
    /// The headers that it has given out since it started.
    templates: Vec<Header>,
    is_hard: bool,
    /// Hangs up on a submission: before it is read, or after it is stored.
    is_deaf: bool,
    is_mute: bool,
}

/// In place of BLAKE-256, which only the node computes.
fn block_hash(header: Option<&Header>) -> [u8; 32] {
    header.map_or([7; 32], |header| Sha256::digest(header).into())
}

fn printed(mut hash: [u8; 32]) -> String {
    hash.reverse();
    hex::encode(hash)
}

impl State {
    fn work(&mut self) -> Value {
        let mut header: Header = std::array::from_fn(|_| fastrand::u8(..));
        header[4..36].copy_from_slice(&block_hash(self.chain.last()));
        header[128..132].copy_from_slice(&(self.chain.len() as u32 + 1).to_le_bytes());
        header[140..176].fill(0);
        self.templates.push(header);
        let target = format!("{:0>64}", if self.is_hard { "" } else { "ffff0000" });
        json!({ "data": hex::encode(header) + &"00".repeat(12), "target": target })
    }

    /// `false` says nothing of the cause, and `true` is also the answer to a block on a side chain.
    fn submit(&mut self, header: Header) -> bool {
        let is_solved = hashloom::digest("blake3", &header).unwrap().ends_with(&[0, 0]);
        let is_ours =
            |given: &Header| given[..140] == header[..140] && given[176..] == header[176..];
        let is_known = self.chain.contains(&header) || self.side_blocks.contains(&header);
        if !is_solved || is_known || !self.templates.iter().any(is_ours) {
            return false;
        }
        let is_on_tip = header[4..36] == block_hash(self.chain.last());
        if is_on_tip { &mut self.chain } else { &mut self.side_blocks }.push(header);
        true
    }

    /// The result, or an error's code. `None` hangs up.
    fn answer(&mut self, method: &str, parameters: &[Value]) -> Option<Result<Value, i64>> {
        Some(match (method, parameters) {
            ("getwork", []) => Ok(self.work()),
            ("getwork", [_]) if self.is_deaf => return None,
            ("getwork", [Value::String(data)]) if data.len() == 2 * 192 => {
                let is_taken = self.submit(hex::decode(&data[..360]).unwrap().try_into().unwrap());
                return (!std::mem::take(&mut self.is_mute)).then_some(Ok(is_taken.into()));
            }
            ("getbestblockhash", []) => Ok(printed(block_hash(self.chain.last())).into()),
            ("getblockhash", [height]) => {
                let mut chain = [None].into_iter().chain(self.chain.iter().map(Some));
                let header = chain.nth(height.as_u64()? as usize).ok_or(-1);
                header.map(|header| printed(block_hash(header)).into())
            }
            ("getblockheader", [hash, verbose @ ..]) => {
                match self.chain.iter().find(|header| *hash == printed(block_hash(Some(header)))) {
                    Some(header) if verbose == [false] => Ok(hex::encode(header).into()),
                    None if *hash != printed(block_hash(None)) => Err(-5),
                    _ => Ok(json!({ "hash": hash })),
                }
            }
            _ => Err(-32602),
        })
    }
}

struct Dcrd {
    state: Arc<Mutex<State>>,
    port: u16,
    folder: Folder,
}

impl Dcrd {
    fn start(state: State) -> Self {
        // Its `rpc.cert` is self-signed, on P-256, and marked as an authority.
        let (folder, key) = (Folder::new(), KeyPair::generate().unwrap());
        let mut certificate = CertificateParams::new(["127.0.0.1".to_owned()]).unwrap();
        certificate.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let certificate = certificate.self_signed(&key).unwrap();
        folder.write("rpc.cert", certificate.pem());
        let key = PrivateKeyDer::Pkcs8(key.serialize_der().into());
        #[expect(deprecated, reason = "the only provider that is built in")]
        let tls = ServerConfig::builder()
            .with_no_client_auth()
            .with_single_cert(vec![certificate.into()], key);
        let (tls, shared) = (Arc::new(tls.unwrap()), Arc::new(Mutex::new(state)));
        let state = shared.clone();
        let port = serve(move |stream| {
            let mut stream = StreamOwned::new(ServerConnection::new(tls.clone()).ok()?, stream);
            // A call without an id is a notification, and gets no answer.
            let call = Call::read(&mut stream)
                .filter(|call| call.login == "rig:x" && !call.id.is_null())?;
            let answer = state.lock().unwrap().answer(&call.method, call.parameters.as_array()?)?;
            let error = answer.as_ref().err().map(|code| json!({ "code": code, "message": "no" }));
            let reply =
                json!({ "jsonrpc": "1.0", "result": answer.ok(), "error": error, "id": call.id });
            // Even an error has status 200, and no reply has a length.
            writeln!(stream, "HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n{reply}").ok()?;
            stream.conn.send_close_notify();
            stream.flush().ok()
        });
        Self { state: shared, port, folder }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    fn rig(&self, arguments: &[&str]) -> Process {
        let keys = "tls_ca = 'rpc.cert'\nstate_dir = '.'";
        let url = format!("https://127.0.0.1:{}", self.port);
        Process::spawn(self.folder.miner("decred", &url, keys).args(arguments))
    }

    /// A rig finds a block that the node does not hear of, and is killed. Returns the block's file.
    fn missed_block(&self) -> std::path::PathBuf {
        self.state().is_deaf = true;
        let file = file_in(&self.rig(&[]).wait_for_line("block 1 for getwork"));
        let state = &mut *self.state();
        (state.is_deaf, state.is_hard) = (false, true);
        file
    }
}

#[test]
fn blocks_land_and_one_whose_answer_is_lost_counts_as_accepted() {
    let node = Dcrd::start(State { is_mute: true, ..State::default() });
    let mut rig = node.rig(&["--shares-limit", "5"]);
    assert!(rig.wait().success());
    assert!(
        rig.stderr().contains("accepted block 1: ") && !rig.stderr().contains("rejected block")
    );
    assert!(node.state().chain.len() >= 5);
}

#[test]
fn a_saved_block_lands_after_hashloom_is_killed() {
    let node = Dcrd::start(State::default());
    let block = hex_in(&node.missed_block());
    node.rig(&[]).wait_for_line("accepted block 1");
    assert!(block.starts_with(&hex::encode(node.state().chain[0])));
}

#[test]
fn a_block_that_a_rival_has_beaten_is_stale_whatever_the_node_says() {
    let node = Dcrd::start(State::default());
    node.missed_block();
    node.state().chain.push([1; 180]);
    node.rig(&[]).wait_for_line("already had a block 1");
    assert_eq!(node.state().side_blocks.len(), 1);
}

#[test]
fn a_block_whose_template_a_restarted_node_has_forgotten_is_kept_as_rejected() {
    let node = Dcrd::start(State::default());
    let file = node.missed_block();
    node.state().templates.clear();
    let mut rig = node.rig(&[]);
    rig.wait_for_line("rejected block 1");
    eventually("the file's new name", || file.with_extension("rejected").exists().then_some(()));
}
