//! Nodes whose templates do not all fit in memory, on the virtual clock.

use std::time::Duration;

use futures_util::FutureExt;
use serde_json::json;
use tempfile::tempdir;
use tokio::time::{Instant, timeout};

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
async fn spare_blocks_of_a_huge_template_count_as_surplus_when_it_is_replaced() {
    for (bytes, is_kept) in [(1, true), (1 + (4 << 20), false)] {
        let (home, node) = (tempdir().unwrap(), MockNode::new("node", EASY));
        node.state().transactions =
            json!([{ "hash": "11".repeat(32), "data": "00".repeat(bytes) }]);
        node.state().is_deaf_to_blocks = true;
        let rig = Rig::start(&home, &[&node]);
        until("more hits than spares", || rig.failover.totals().surplus > 0).await;

        node.state().bits = HARD;
        node.state().add_block();
        until("a new template", || node.state().count("getblocktemplate") > 1).await;
        pass(1.0).await;
        assert_eq!(rig.failover.custody().subscribe().borrow().open().count(), 1);
        // Those that are still kept count at the end.
        let surplus = rig.failover.totals().surplus;
        assert_eq!(rig.finish().await.0.surplus - surplus, if is_kept { 4 } else { 0 });
    }
}

#[tokio::test(start_paused = true)]
async fn a_standbys_reply_keeps_its_room_until_its_template_is_let_go_and_no_longer() {
    let (home, first, standby) =
        (tempdir().unwrap(), MockNode::new("first", HARD), MockNode::new("standby", HARD));
    let data = "00".repeat(40_000);
    standby.state().transactions = json!([{ "hash": "11".repeat(32), "data": data }]);
    standby.state().delay = 2.0;
    let rig = Rig::start(&home, &[&first, &standby]);
    let budget = &rig.failover.custody().budget;
    let _no_room_to_keep_it = budget.for_standby(8 << 20).unwrap();
    let taken = budget.for_reply(1, None, || false).await;
    pass(3.0).await;

    // The standby is first in the queue.
    let began = Instant::now();
    drop(taken);
    drop(budget.for_reply(1, None, || false).await);
    assert_eq!(rig.failover.status()[1].state, Standby);
    assert!((10..100).contains(&began.elapsed().as_millis()), "{:?}", began.elapsed());
}

#[tokio::test(start_paused = true)]
async fn a_node_that_stalls_as_it_stops_being_mined_lets_go_of_its_template_and_stays_up() {
    // It stalls on the call for its tip, or on the one for a template.
    for seconds in [1.0, 7.0] {
        let (home, first, second) =
            (tempdir().unwrap(), MockNode::new("first", HARD), MockNode::new("second", HARD));
        let data = "00".repeat(100_000);
        second.state().transactions = json!([{ "hash": "11".repeat(32), "data": data }]);
        first.state().delay = 2.0 + seconds;
        let rig = Rig::start(&home, &[&first, &second]);
        let (budget, state) =
            (&rig.failover.custody().budget, |n: usize| rig.failover.status()[n].state);
        pass(2.0).await;
        assert_eq!(state(1), Mining);
        second.state().delay = 20.0;
        let _no_room = (budget.for_standby(8 << 20).unwrap(), budget.count_template(24 << 20));
        assert!(budget.templates_fit().now_or_never().is_none());

        until("the better node", || state(0) == Mining).await;
        assert!(timeout(Duration::from_millis(200), budget.templates_fit()).await.is_ok());
        second.state().delay = 0.0;
        pass(60.0).await;
        assert!(state(1) == Standby && rig.failover.status()[1].last_error.is_none());
    }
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
async fn nodes_past_the_32nd_take_turns_until_one_works() {
    let node = |n| MockNode::new(format!("n{n}").leak(), if n == 149 { EASY } else { HARD });
    let (home, nodes) = (tempdir().unwrap(), Vec::from_iter((0..150).map(node)));
    let rig = Rig::start(&home, &Vec::from_iter(&nodes));
    pass(3.0).await;
    assert_eq!(nodes.iter().filter(|node| !node.state().calls.is_empty()).count(), 48);

    nodes[..149].iter().for_each(|node| node.state().is_down = true);
    until("a block", || !nodes[149].state().accepted.is_empty()).await;
    assert_eq!(rig.finish().await.1, 0);
}
