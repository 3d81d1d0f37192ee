//! More blocks and nodes than can all be tried at once, on the virtual clock.

use std::path::Path;
use std::time::Duration;

use futures_util::future::join_all;
use tempfile::tempdir;

use super::mock::{EASY, HARD, MockNode, Rig};
use crate::simulation::rig::{Log, pass, until};
use crate::source::solo::block::{Block, Hash256};
use crate::source::solo::budget::FURTHER_CALLS;
use crate::source::solo::store::{self, Label};

fn nodes(count: usize) -> Vec<MockNode> {
    (0..count).map(|n| MockNode::new(format!("n{n}").leak(), HARD)).collect()
}

/// Saves `count` blocks on the node's tip, in a state folder of its own. Returns its table.
fn with_saved_blocks(home: &Path, number: usize, node: &MockNode, count: u32) -> String {
    let folder = home.join(format!("{number}/blocks"));
    std::fs::create_dir_all(&folder).unwrap();
    let parent: Hash256 = serde_json::from_value(node.state().tip().into()).unwrap();
    for height in 0..count {
        let (node, method) = (format!("http://n{number}:80"), "submitblock".into());
        let label = Label { node, method, height, parent };
        let own = [&height.to_le_bytes()[..], &parent.0, &[0; 44]].concat().into();
        let block = Block { own, shared: Default::default() };
        store::save(&store::new_path(&folder, &label), &label, &block, |_| {}).unwrap();
    }
    node.table("").replace("'.'", &format!("'{number}'"))
}

#[tokio::test(start_paused = true)]
async fn only_256_saved_blocks_are_taken_on_and_the_rest_are_named() {
    let (home, nodes, log) = (tempdir().unwrap(), nodes(3), Log::capture());
    nodes.iter().for_each(|node| node.state().is_down = true);
    let tables: String =
        (0..3).map(|n| with_saved_blocks(home.path(), n, &nodes[n], 100)).collect();
    let rig = Rig::with(&home, &Vec::from_iter(&nodes), &tables, 1000.0);
    pass(1.0).await;
    assert_eq!(rig.failover.custody().subscribe().borrow().open().count(), 256);
    log.assert_has("so 44 old ones in");
}

#[tokio::test(start_paused = true)]
async fn reserves_take_turns_to_be_sent_their_blocks_and_all_of_them_arrive() {
    let (home, nodes) = (tempdir().unwrap(), nodes(88));
    // The reserves past the 48th node never get a place.
    let table = |n: usize| with_saved_blocks(home.path(), n, &nodes[n], if n < 48 { 0 } else { 6 });
    let tables: String = (0..88).map(table).collect();
    nodes[48..].iter().for_each(|node| node.state().delay = 2.0);
    let _rig = Rig::with(&home, &Vec::from_iter(&nodes), &tables, 1000.0);
    pass(1.9).await;
    let was_asked = |node: &&MockNode| node.state().count("getblockheader") > 0;
    assert!((1..=16).contains(&nodes[48..].iter().filter(was_asked).count()));
    until("every block", || nodes[48..].iter().all(|node| node.state().sent.len() == 6)).await;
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

/// A list whose first node refuses its blocks, and whose last is a reserve on the same chain.
fn with_last_on_the_firsts_chain(count: usize) -> Vec<MockNode> {
    let nodes = nodes(count);
    nodes[0].state().forbid("submitblock");
    nodes[count - 1].state().chain = nodes[0].state().chain.clone();
    nodes
}

async fn assert_the_last_soon_takes_a_new_block(nodes: &[MockNode]) {
    let (first, last) = (&nodes[0], nodes.last().unwrap());
    first.state().sent.clear();
    first.state().bits = EASY;
    until("a block", || !first.state().sent.is_empty()).await;
    let block = first.state().sent[0].clone();
    let took = until("the reserve", || last.state().accepted.contains(&block)).await;
    assert!(took.as_millis() < 500, "{took:?}");
}

#[tokio::test(start_paused = true)]
async fn blocks_that_a_reserve_never_takes_keep_out_neither_an_older_nor_a_new_one() {
    let (home, nodes) = (tempdir().unwrap(), with_last_on_the_firsts_chain(33));
    let (stranger, reserve) = (MockNode::new("stranger", HARD), &nodes[32]);
    let last = with_saved_blocks(home.path(), 32, reserve, 1);
    reserve.state().add_block();
    nodes[0].state().chain = reserve.state().chain.clone();
    // File names go by the millisecond.
    std::thread::sleep(Duration::from_millis(2));
    with_saved_blocks(home.path(), 32, &stranger, 30);
    let tables = String::from_iter(nodes[..32].iter().map(|node| node.table(""))) + &last;
    let _rig = Rig::with(&home, &Vec::from_iter(&nodes), &tables, 1000.0);
    assert!(until("the old block", || reserve.state().sent.len() == 1).await.as_secs() < 5);
    assert_the_last_soon_takes_a_new_block(&nodes).await;
}

#[tokio::test(start_paused = true)]
async fn reserves_that_stall_over_their_saved_blocks_hold_up_no_new_one() {
    let (home, nodes) = (tempdir().unwrap(), with_last_on_the_firsts_chain(60));
    let table =
        |n: usize| with_saved_blocks(home.path(), n, &nodes[n], (32..59).contains(&n).into());
    // The last node is the first reserve, so that it has a place.
    let tables: String = (0..32).chain([59]).chain(32..59).map(table).collect();
    nodes[32..59].iter().for_each(|node| node.state().delay = 1000.0);
    let _rig = Rig::with(&home, &Vec::from_iter(&nodes), &tables, 1000.0);
    pass(5.0).await;
    assert_the_last_soon_takes_a_new_block(&nodes).await;
}

#[tokio::test(start_paused = true)]
async fn a_reserve_that_goes_down_hangs_up_on_its_long_poll() {
    let (home, nodes) = (tempdir().unwrap(), nodes(33));
    nodes[..32].iter().for_each(|node| node.state().is_down = true);
    let tables: String = nodes.iter().map(|node| node.table("long_poll = true")).collect();
    let (_rig, reserve) = (Rig::with(&home, &Vec::from_iter(&nodes), &tables, 1000.0), &nodes[32]);
    until("a poll", || reserve.state().count("long poll") == 1).await;
    reserve.state().is_down = true;
    pass(40.0).await;
    // A poll that was still open would not be made again on the same tip.
    reserve.state().is_down = false;
    until("a new poll", || reserve.state().count("long poll") == 2).await;
}

#[tokio::test(start_paused = true)]
async fn a_long_name_is_cut_short_in_the_status_before_a_job_and_after() {
    let (home, node, name) = (tempdir().unwrap(), MockNode::new("node", HARD), "€".repeat(400));
    let keys = format!("algorithm = '{name}'\n[algorithms.'{name}']\nchain = 'sha256d'");
    node.state().is_down = true;
    let rig = Rig::with(&home, &[&node], &node.table(&keys), 1000.0);
    let (status, short) = (|| rig.failover.status().remove(0), "€".repeat(341) + "...");
    pass(1.0).await;
    assert_eq!(*status().algorithm, short);
    node.state().is_down = false;
    until("a job", || status().difficulty.is_some()).await;
    assert_eq!(*status().algorithm, short);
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
async fn a_backup_that_stalls_is_offered_each_higher_block_at_once_and_the_others_in_turn() {
    // Blocks of one height may all win, so they keep their turns.
    for (is_higher, is_spent, calls) in
        [(true, false, 5 + 1), (true, true, 5 + 1), (false, false, 3), (false, true, 1)]
    {
        let (home, own, backup) =
            (tempdir().unwrap(), MockNode::new("own", EASY), MockNode::new("backup", HARD));
        own.state().forbid("submitblock");
        let rig = Rig::start(&home, &[&own, &backup]);
        let custody = rig.failover.custody();
        let taken = if is_spent { FURTHER_CALLS } else { 0 };
        let _taken = join_all((0..taken).map(|_| custody.budget.for_further_call())).await;
        until("the backup", || backup.state().count("getblocktemplate") == 1).await;
        backup.state().delay = 1000.0;
        for _ in 0..4 {
            pass(3.0).await;
            own.state().chain.pop_if(|_| !is_higher);
            own.state().add_block();
        }
        pass(3.0).await;
        assert_eq!(custody.subscribe().borrow().open().count(), 5);
        assert_eq!(backup.state().count("getblockheader"), calls);
    }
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
    let _rig = Rig::start(&home, &Vec::from_iter(&nodes));
    for _ in 0..16 {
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

#[tokio::test(start_paused = true)]
async fn saved_blocks_that_fill_their_room_keep_no_new_one_from_a_backup() {
    let (home, nodes) = (tempdir().unwrap(), with_last_on_the_firsts_chain(2));
    let rig = Rig::start(&home, &Vec::from_iter(&nodes));
    let _taken = rig.failover.custody().budget.for_saved(usize::MAX).await;
    pass(1.0).await;
    assert_the_last_soon_takes_a_new_block(&nodes).await;
}
