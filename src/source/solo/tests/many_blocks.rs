//! More blocks and nodes than can all be tried at once, on the virtual clock.

use std::collections::BTreeSet;
use std::path::Path;

use tempfile::tempdir;

use super::mock::{EASY, HARD, MockNode, Rig};
use crate::simulation::rig::{pass, until};
use crate::source::solo::block::{Block, Hash256};
use crate::source::solo::store::{self, Label};

fn nodes(count: usize) -> Vec<MockNode> {
    (0..count).map(|n| MockNode::new(format!("n{n}").leak(), HARD)).collect()
}

/// Saves `count` blocks on the node's tip, in a state folder of its own. Returns its table.
fn with_saved_blocks(home: &Path, number: usize, node: &MockNode, count: u32) -> String {
    let folder = home.join(format!("{number}/blocks"));
    std::fs::create_dir_all(&folder).unwrap();
    let parent: Hash256 = serde_json::from_value(node.state().tip().into()).unwrap();
    for height in 1..=count {
        let (node, method) = (format!("http://n{number}:80"), "submitblock".into());
        let label = Label { node, method, height, parent };
        let own = [&height.to_le_bytes()[..], &parent.0, &[0; 44]].concat().into();
        let block = Block { own, shared: Default::default() };
        store::save(&store::new_path(&folder, &label), &label, &block, |_| {}).unwrap();
    }
    node.table("").replace("'.'", &format!("'{number}'"))
}

#[tokio::test(start_paused = true)]
async fn a_nodes_newest_block_is_sent_however_many_of_other_nodes_wait() {
    let (home, nodes) = (tempdir().unwrap(), nodes(4));
    nodes[..3].iter().for_each(|node| node.state().is_down = true);
    let table =
        |n: usize| with_saved_blocks(home.path(), n, &nodes[n], if n < 3 { 100 } else { 1 });
    let (down, live) = (String::from_iter((0..3).map(table)), table(3));
    let rig = Rig::with(&home, &Vec::from_iter(&nodes), &down, 1000.0);
    pass(1.0).await;
    rig.reload(&(down + &live));
    until("the block", || nodes[3].state().accepted.len() == 1).await;
}

/// A list whose first node refuses its blocks, and whose last is on the same chain.
fn with_last_on_the_firsts_chain(count: usize) -> Vec<MockNode> {
    let nodes = nodes(count);
    nodes[0].state().forbid("submitblock");
    nodes[count - 1].state().chain = nodes[0].state().chain.clone();
    nodes
}

#[tokio::test(start_paused = true)]
async fn the_newest_saved_block_is_sent_at_once_and_the_rest_one_at_a_time() {
    let (home, node) = (tempdir().unwrap(), MockNode::new("n0", HARD));
    let table = with_saved_blocks(home.path(), 0, &node, 30);
    node.state().add_block();
    node.state().delay = 2.0;
    let _rig = Rig::with(&home, &[&node], &table, 1000.0);
    pass(1.9).await;
    assert_eq!(node.state().count("getblockheader"), 2);
    node.state().delay = 0.0;
    until("every block", || BTreeSet::from_iter(&node.state().sent).len() == 30).await;
}

#[tokio::test(start_paused = true)]
async fn a_file_too_long_for_a_cookie_is_named() {
    let (home, node) = (tempdir().unwrap(), MockNode::new("node", HARD));
    std::fs::write(home.path().join("long"), "a".repeat(8193)).unwrap();
    let rig = Rig::with(&home, &[&node], &node.table("cookie_file = 'long'"), 1000.0);
    let error = || rig.failover.status().remove(0).last_error;
    until("an error", || error().is_some()).await;
    assert!(error().unwrap().ends_with("long is over 8 KiB, so it is no cookie"));
}

#[tokio::test(start_paused = true)]
async fn backups_that_stall_over_every_block_keep_none_from_one_that_is_well() {
    let (home, nodes) = (tempdir().unwrap(), nodes(5));
    let (own, well) = (&nodes[0], &nodes[4]);
    own.state().bits = EASY;
    [own, well].iter().for_each(|node| node.state().forbid("submitblock"));
    nodes[1..4].iter().for_each(|node| node.state().is_deaf_to_blocks = true);
    let share_chain = || {
        let chain = own.state().chain.clone();
        nodes[1..].iter().for_each(|node| node.state().chain = chain.clone());
    };
    share_chain();
    // So fast that it is done before its node has to give way.
    let tables = String::from_iter(nodes.iter().map(|node| node.table("")));
    let _rig = Rig::with(&home, &Vec::from_iter(&nodes), &tables, 20_000.0);
    for _ in 0..8 {
        own.state().sent.clear();
        own.state().add_block();
        share_chain();
        let tip: Hash256 = serde_json::from_value(own.state().tip().into()).unwrap();
        let on_tip = |node: &MockNode| {
            node.state().sent.iter().any(|block| block[8..72] == hex::encode(tip.0))
        };
        until("a block", || on_tip(own)).await;
        let took = until("the backup", || on_tip(well)).await;
        assert!(took.as_millis() < 500, "{took:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn the_latest_block_waits_for_no_old_one_at_a_backup_that_hears_late_of_its_parent() {
    let (home, nodes) = (tempdir().unwrap(), with_last_on_the_firsts_chain(2));
    let (own, backup, stranger) = (&nodes[0], &nodes[1], MockNode::new("stranger", HARD));
    with_saved_blocks(home.path(), 1, &stranger, 1);
    let tables = own.table("") + &with_saved_blocks(home.path(), 1, backup, 0);
    let _rig = Rig::with(&home, &[own, backup], &tables, 1000.0);
    let asked = || backup.state().count("getblockheader");
    pass(3.0).await;
    // The saved block's next try stalls.
    let before = asked();
    backup.state().delay = 1000.0;
    until("the old block's call", || asked() > before).await;
    backup.state().delay = 0.0;

    own.state().bits = EASY;
    own.state().add_block();
    until("the first offer", || asked() > before + 1).await;
    pass(0.1).await;
    backup.state().chain = own.state().chain.clone();
    let took = until("the block", || backup.state().accepted.len() == 1).await;
    assert!(took.as_secs() < 2, "{took:?}");
}

#[tokio::test(start_paused = true)]
async fn a_higher_block_left_from_another_chain_does_not_slow_the_tries_of_a_new_one() {
    let (home, node) = (tempdir().unwrap(), MockNode::new("n0", EASY));
    with_saved_blocks(home.path(), 0, &MockNode::new("earlier chain", HARD), 9);
    node.state().forbid("submitblock");
    let _rig = Rig::with(&home, &[&node], &node.table("").replace("'.'", "'0'"), 1000.0);
    until("a block", || !node.state().sent.is_empty()).await;
    node.state().forbid("getbestblockhash");
    node.state().forbid("getblocktemplate");
    pass(5.0).await;
    let before = node.state().count("submitblock");
    pass(30.0).await;
    assert!(node.state().count("submitblock") - before >= 55);
}
