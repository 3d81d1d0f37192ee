//! Nodes whose chain would not honour our blocks, and nodes that only seem so.

use bitcoin::Network;
use bitcoin::consensus::encode::serialize_hex;
use bitcoin::constants::genesis_block;
use serde_json::{Value, json};

use super::mock::{EASY, HARD, MockNode, Rig, node};
use crate::simulation::rig::{pass, until};
use crate::source::status::UpstreamState::{self, Down, Mining, Standby};

fn states(rig: &Rig) -> Vec<UpstreamState> {
    rig.failover.status().iter().map(|status| status.state).collect()
}

/// Gives the node Bitcoin's first block, and then `others` whose headers meet no target.
fn put_on_bitcoin(node: &MockNode, others: usize) {
    let (state, mut header) = (&mut *node.state(), genesis_block(Network::Bitcoin).header);
    state.chain.clear();
    for _ in 0..=others {
        state.chain.push(header.block_hash().to_string());
        state.headers.insert(header.block_hash().to_string(), serialize_hex(&header));
        header.prev_blockhash = header.block_hash();
    }
}

#[tokio::test(start_paused = true)]
async fn a_hash_that_the_chains_headers_do_not_meet_is_not_mined() {
    for (others, keys, refusal) in [
        (0, "", None),
        (0, "algorithm = 'bsl'", Some("not mined with bsl; give -a sha256d")),
        (0, "algorithm = 'bsl'\ncheck_algorithm = false", None),
        // As on a chain where most blocks are staked.
        (49, "", None),
        (50, "", Some("check -a; if the chain does take this hash, set check_algorithm = false")),
    ] {
        let (node, home) = node(HARD);
        put_on_bitcoin(&node, others);
        let rig = Rig::with(&home, &[&node], &node.table(keys), 1000.0);
        pass(2.0).await;
        assert_eq!(states(&rig), [if refusal.is_some() { Down } else { Mining }], "{keys}");
        if let Some(words) = refusal {
            assert!(rig.error(0).await.contains(words) && rig.device.records().is_empty());
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_node_of_several_algorithms_is_asked_for_ours() {
    for (own, ours, asked) in [
        ("scrypt", "sha256d", Ok(json!("sha256d"))),
        ("scrypt", "myr-gr", Ok(json!("groestl"))),
        ("sha256d", "sha256d", Ok(Value::Null)),
        ("scrypt", "bsl", Err("work for its `scrypt`, not for bsl")),
        ("groestl", "groestl", Err("work for its `groestl`, not for groestl")),
    ] {
        let (node, home) = node(HARD);
        let info = json!({ "result": { "blocks": 0, "pow_algo": own } });
        node.state().overrides.push(("getmininginfo", 200, info.to_string()));
        let rig = Rig::with(&home, &[&node], &named(&node, ours), 1000.0);
        pass(2.0).await;
        match asked {
            Ok(name) => {
                assert!(states(&rig) == [Mining] && node.state().template_request[1] == name)
            }
            Err(words) => assert!(rig.error(0).await.contains(words)),
        }
    }
    let (avian, home) = node(HARD);
    let _rig = Rig::with(&home, &[&avian], &named(&avian, "x16rt"), 1000.0);
    pass(2.0).await;
    assert_eq!(avian.state().template_request[0]["powalgo"], "x16rt");
}

#[tokio::test(start_paused = true)]
async fn a_node_whose_queue_is_full_is_still_checked() {
    let (node, home) = node(HARD);
    put_on_bitcoin(&node, 0);
    node.state().overrides.push(("getblockheader", 500, "Work queue depth exceeded".into()));
    let rig = Rig::with(&home, &[&node], &node.table("algorithm = 'bsl'"), 1000.0);
    pass(1.0).await;
    node.state().overrides.clear();
    assert!(rig.error(0).await.contains("not mined with bsl") && rig.device.records().is_empty());
}

/// The node's table, with an algorithm of this name. Its hash does not matter to a mock.
fn named(node: &MockNode, name: &str) -> String {
    node.table(&format!("algorithm = '{name}'\n[algorithms.{name}]\nchain = 'sha256'"))
}

#[tokio::test(start_paused = true)]
async fn a_node_that_falls_behind_its_backup_gives_way_until_it_has_caught_up() {
    let ((first, home), backup) = (node(HARD), MockNode::new("backup", HARD));
    (0..200).for_each(|_| first.state().add_block());
    backup.state().chain = first.state().chain.clone();
    let rig = Rig::start(&home, &[&first, &backup]);
    // Cut off from its peers, it makes a block of its own.
    first.state().add_block();
    (0..3).for_each(|_| backup.state().add_block());
    pass(20.0).await;
    assert_eq!(states(&rig), [Mining, Standby]);

    backup.state().add_block();
    assert!(until("the backup", || states(&rig) == [Down, Mining]).await.as_secs() <= 6);
    assert!(rig.error(0).await.contains("3 blocks behind http://backup"));
    first.state().chain = backup.state().chain.clone();
    until("the first", || states(&rig) == [Mining, Standby]).await;
}

#[tokio::test(start_paused = true)]
async fn a_higher_backup_on_another_chain_changes_nothing() {
    let ((first, home), backup) = (node(HARD), MockNode::new("backup", HARD));
    backup.state().chain = first.state().chain.clone();
    (0..10).for_each(|_| first.state().add_block());
    (0..50).for_each(|_| backup.state().add_block());
    let rig = Rig::start(&home, &[&first, &backup]);
    pass(60.0).await;
    assert_eq!((states(&rig), backup.state().count("getblockhash")), (vec![Mining, Standby], 1));
}

#[tokio::test(start_paused = true)]
async fn a_node_that_is_busy_for_a_moment_at_a_new_tip_keeps_the_work() {
    for (seconds, is_outage) in [(1.5, false), (15.0, true)] {
        let ((first, home), backup) = (node(HARD), MockNode::new("backup", EASY));
        let _rig = Rig::start(&home, &[&first, &backup]);
        pass(2.0).await;
        first.state().add_block();
        first.state().overrides =
            ["getbestblockhash", "getblocktemplate"].map(|call| (call, 503, "busy".into())).into();
        pass(seconds).await;
        first.state().overrides.clear();
        pass(5.0).await;
        assert_eq!(!backup.state().sent.is_empty(), is_outage);
    }
}

#[tokio::test(start_paused = true)]
async fn two_rigs_on_one_node_search_different_headers() {
    let (node, home) = node(HARD);
    let rigs = [(); 2].map(|()| Rig::start(&home, &[&node]));
    pass(1.0).await;
    let [one, other] = rigs.each_ref().map(|rig| rig.device.records().remove(0).header);
    assert_ne!(one, other);
}
