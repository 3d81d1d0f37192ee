//! The nodes' work as the built-in pool gets it.

use bitcoin::consensus::encode::deserialize_hex;
use bitcoin::{Block, base58};
use futures_util::future::join_all;
use serde_json::json;
use tempfile::TempDir;

use super::mock::{EASY, MockNode, config, dialler, node};
use crate::simulation::rig::{pass, until};
use crate::source::failover::Protocol;
use crate::source::solo::{MinerJob, Payout, PoolSource};

const SEGWIT_ADDRESS: &str = "bcrt1qw508d6qejxtdg4y5r3zarvary0c5xw7kygt080";

fn address(number: u8) -> String {
    base58::encode_check(&[&[0][..], &[number; 20]].concat())
}

/// Returns once it has work.
async fn source(home: &TempDir, nodes: &[&MockNode], pays_miners: bool) -> PoolSource {
    let mut config = config(home.path(), &String::from_iter(nodes.iter().map(|it| it.table(""))));
    for upstream in config.failover.upstreams.iter_mut().filter(|_| pays_miners) {
        let Protocol::Solo(settings) = &mut upstream.protocol else { unreachable!() };
        (settings.coinbase_script, settings.pays_miners) = (None, true);
    }
    let source = PoolSource::start(dialler(nodes), config.failover, config.catalog);
    source.templates().wait_for(Option::is_some).await.unwrap();
    source
}

fn job(source: &PoolSource, payout: &Payout) -> Result<MinerJob, String> {
    source.templates().borrow().as_ref().unwrap().job(payout)
}

/// Builds a header as a miner does, and hands it in. The mock does not check its work.
fn submit(source: &PoolSource, job: &MinerJob) {
    let extranonce = *b"12345678";
    let coinbase = [&job.coinbase_start[..], &extranonce, &job.coinbase_end].concat();
    let root = job.coinbase_hash.merkle_root(&coinbase, &job.branch);
    let [version, time, bits] = [job.version, job.time, job.bits].map(u32::to_le_bytes);
    let header = [&version[..], &job.parent, &root, &time, &bits, &[0; 4]].concat();
    source.submit(job, extranonce, header.clone(), job.algorithm.digest(&header));
}

#[tokio::test(start_paused = true)]
async fn a_miners_header_belongs_to_a_block_that_pays_the_right_script() {
    for (pays_miners, login, script) in [
        (false, address(7), "51".to_owned()),
        (true, address(7) + ".rig.1", format!("76a914{}88ac", "07".repeat(20))),
        (true, SEGWIT_ADDRESS.into(), "0014751e76e8199196d454941c45d1b3a323f1433bd6".into()),
    ] {
        let (node, home) = node(EASY);
        let source = source(&home, &[&node], pays_miners).await;
        submit(&source, &job(&source, &source.payout_for(&login).await.unwrap()).unwrap());
        until("the block", || source.failover().totals().blocks == 1).await;
        let block: Block = deserialize_hex(&node.state().accepted[0]).unwrap();
        assert!(block.check_merkle_root());
        assert_eq!(block.txdata[0].output[0].script_pubkey.to_hex_string(), script);
    }
}

#[tokio::test(start_paused = true)]
async fn nobody_gets_work_that_the_chain_would_not_pay_them_for() {
    let (node, home) = node(EASY);
    node.state().rules.clear();
    let source = source(&home, &[&node], true).await;
    let private_key = base58::encode_check(&[0x80; 34]);
    for login in ["rig1", "", &private_key] {
        let refusal = source.payout_for(login).await.unwrap_err();
        assert!(refusal.contains("log in as ADDRESS") && !refusal.contains(&private_key));
    }
    assert_eq!(node.state().count("validateaddress"), 0);
    assert!(source.payout_for(SEGWIT_ADDRESS).await.unwrap_err().contains("no segwit"));
    let invalid = json!({ "result": { "isvalid": false } }).to_string();
    node.state().overrides.push(("validateaddress", 200, invalid));
    assert!(source.payout_for(&address(1)).await.unwrap_err().contains("not one of its chain's"));
    // As for a miner that logged in before a reload took the operator's address away.
    assert!(job(&source, &Payout::Operator).is_err());
}

#[tokio::test(start_paused = true)]
async fn a_thousand_logins_cost_the_node_one_call_for_each_address() {
    let (node, home) = node(EASY);
    let source = source(&home, &[&node], true).await;
    let logins =
        Vec::from_iter((0..1000).map(|rig| format!("{}.{rig}", address((rig % 10) as u8))));
    let payouts = join_all(logins.iter().map(|login| source.payout_for(login))).await;
    assert!(payouts.iter().all(Result::is_ok) && payouts[0] != payouts[1]);
    let counts = ["validateaddress", "getblocktemplate"].map(|call| node.state().count(call));
    assert_eq!(counts, [10, 1]);
}

#[tokio::test(start_paused = true)]
async fn a_backup_gives_the_work_and_takes_the_block_and_with_no_node_there_is_no_work() {
    let ((first, home), backup) = (node(EASY), MockNode::new("backup", EASY));
    backup.state().chain = first.state().chain.clone();
    let source = source(&home, &[&first, &backup], false).await;
    let of_first = job(&source, &Payout::Operator).unwrap();
    first.state().is_down = true;
    pass(30.0).await;
    submit(&source, &of_first);
    until("the next job", || job(&source, &Payout::Operator).unwrap().height == 2).await;
    assert_eq!(backup.state().accepted.len(), 1);

    backup.state().is_down = true;
    assert!(until("no work", || source.templates().borrow().is_none()).await.as_secs() <= 11);
}
