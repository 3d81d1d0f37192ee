//! Nodes whose templates do not all fit in memory, on the virtual clock.

use std::time::Duration;

use futures_util::FutureExt;
use serde_json::json;
use tempfile::tempdir;
use tokio::time::timeout;

use super::mock::{EASY, HARD, MockNode, Rig};
use crate::simulation::rig::{pass, until};
use crate::source::solo::budget::Budget;
use crate::source::status::UpstreamState::{Mining, Standby};

#[tokio::test(start_paused = true)]
async fn a_standby_with_no_room_stays_up_and_mines_on_a_fresh_template_when_it_is_needed() {
    let (home, first, standby) =
        (tempdir().unwrap(), MockNode::new("first", HARD), MockNode::new("standby", EASY));
    let rig = Rig::start(&home, &[&first, &standby]);
    let _taken = rig.failover.custody().budget.for_standby(8 << 20).unwrap();
    standby.state().transactions = json!([{ "hash": "11".repeat(32), "data": "abcdef" }]);
    pass(20.0).await;
    let states = || rig.failover.status().iter().map(|it| it.state).collect::<Vec<_>>();
    assert_eq!((states(), standby.state().count("getblocktemplate")), (vec![Mining, Standby], 1));
    assert_eq!(rig.failover.status()[1].last_error, None);

    first.state().is_down = true;
    until("the failover", || states()[1] == Mining).await;
    let took = until("a template", || standby.state().count("getblocktemplate") > 1).await;
    assert!(took.as_millis() <= 220, "{took:?}");
    until("a block", || !standby.state().accepted.is_empty()).await;
    assert!(standby.state().accepted[0].ends_with("abcdef"));
    assert_eq!(rig.finish().await.1, 0);
}

#[tokio::test(start_paused = true)]
async fn a_wait_for_room_is_not_held_against_a_node() {
    let (home, node) = (tempdir().unwrap(), MockNode::new("node", HARD));
    node.state().transactions = json!([{ "hash": "11".repeat(32), "data": "00".repeat(40_000) }]);
    let rig = Rig::start(&home, &[&node]);
    let taken = rig.failover.custody().budget.for_reply(1, None, || false).await;
    pass(100.0).await;
    let status = || rig.failover.status().remove(0);
    assert!(status().state != Mining && status().last_error.is_none());
    drop(taken);
    until("the template", || status().state == Mining).await;
    assert_eq!(node.state().count("getblocktemplate"), 1);
}

#[tokio::test(start_paused = true)]
async fn the_mined_node_waits_for_no_other_unless_its_template_is_huge() {
    let budget = Budget::default();
    let _stalled = budget.for_reply(1, None, || false).await;
    assert!(
        timeout(Duration::from_secs(60), budget.for_reply(1, Some(1), || false)).await.is_err()
    );
    let is_prompt =
        |read, announced| budget.for_reply(read, announced, || true).now_or_never().is_some();
    assert!(is_prompt(1, Some(12 << 20)) && is_prompt(12 << 20, None));
    assert!(!is_prompt(1, Some(13 << 20)) && !is_prompt(13 << 20, None));
}

#[tokio::test(start_paused = true)]
async fn nodes_past_the_hundredth_take_turns_until_one_works() {
    let node = |n| MockNode::new(format!("n{n}").leak(), if n == 149 { EASY } else { HARD });
    let (home, nodes) = (tempdir().unwrap(), Vec::from_iter((0..150).map(node)));
    let rig = Rig::start(&home, &Vec::from_iter(&nodes));
    pass(3.0).await;
    assert_eq!(nodes.iter().filter(|node| !node.state().calls.is_empty()).count(), 116);

    nodes[..149].iter().for_each(|node| node.state().is_down = true);
    until("a block", || !nodes[149].state().accepted.is_empty()).await;
    assert_eq!(rig.finish().await.1, 0);
}
