//! More blocks and nodes than can all be tried at once, on the virtual clock.

use std::path::Path;

use tempfile::tempdir;

use super::mock::{EASY, HARD, MockNode, Rig};
use crate::simulation::rig::{Log, pass, until};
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
    log.assert_has("the oldest 44 in");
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
async fn a_backup_that_stalls_is_offered_one_block_at_a_time() {
    let (home, own, backup) =
        (tempdir().unwrap(), MockNode::new("own", EASY), MockNode::new("backup", HARD));
    own.state().forbid("submitblock");
    let rig = Rig::start(&home, &[&own, &backup]);
    until("the backup", || backup.state().count("getblocktemplate") == 1).await;
    backup.state().delay = 1000.0;
    for _ in 0..5 {
        pass(3.0).await;
        own.state().add_block();
    }
    assert!(rig.failover.custody().subscribe().borrow().open().count() >= 5);
    assert_eq!(backup.state().count("getblockheader"), 1);
}
