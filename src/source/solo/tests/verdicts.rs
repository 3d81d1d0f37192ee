//! When a block's delivery ends, and how it is counted.

use std::fs;

use serde_json::json;

use super::mock::{EASY, HARD, MockNode, Rig, node, saved, stuck};
use crate::simulation::rig::{pass, until};
use crate::source::status::UpstreamState;

/// Keeps the rig from finding any more blocks once the tip moves.
fn end_luck(node: &MockNode) {
    node.state().bits = HARD;
}

#[tokio::test(start_paused = true)]
async fn a_syncing_backup_does_not_end_a_block_that_its_own_node_can_still_take() {
    let ((own, home), backup) = (node(EASY), MockNode::new("backup", HARD));
    backup.state().chain = own.state().chain.clone();
    (0..2).for_each(|_| own.state().add_block());
    backup.state().off_chain = own.state().chain.clone();
    own.state().forbid("submitblock");
    let rig = Rig::start(&home, &[&own, &backup]);
    until("a block", || !own.state().sent.is_empty()).await;
    own.state().is_down = true;
    pass(60.0).await;
    // It has said `inconclusive`, and then `duplicate`.
    assert!(backup.state().sent.len() > 1 && saved(&home, "block").len() == 1);

    end_luck(&own);
    own.state().overrides.clear();
    own.state().is_down = false;
    assert!(until("the block", || rig.failover.totals().accepted == 1).await.as_secs() < 1);
    assert_eq!(own.state().accepted[0], backup.state().sent[0]);
}

#[tokio::test(start_paused = true)]
async fn a_block_whose_reply_was_lost_counts_as_the_chain_has_it() {
    for has_lost_the_race in [false, true] {
        let (node, home) = node(EASY);
        let (rig, block) = stuck(&node, &home).await;
        end_luck(&node);
        if has_lost_the_race {
            node.state().add_block();
        }
        node.state().take(&block);
        node.state().overrides.clear();
        until("a verdict", || saved(&home, "block").is_empty()).await;
        let (counts, won) = (rig.finish().await.0, u64::from(!has_lost_the_race));
        assert_eq!((counts.accepted, counts.blocks, counts.stale), (won, won, 1 - won));
    }
}

#[tokio::test(start_paused = true)]
async fn a_yes_counts_only_once_the_chain_has_been_asked() {
    for (status, body) in [(502, ""), (500, "Work queue depth exceeded")] {
        let (node, home) = node(EASY);
        let (rig, _) = stuck(&node, &home).await;
        end_luck(&node);
        // dcrd and bcoin say yes to a block on a side chain.
        node.state().add_block();
        node.state().overrides = vec![
            ("submitblock", 200, r#"{"result":true}"#.into()),
            ("getblockhash", status, body.into()),
        ];
        pass(10.0).await;
        assert_eq!((rig.failover.totals().accepted, saved(&home, "block").len()), (0, 1));
        node.state().overrides.pop();
        until("a verdict", || rig.failover.totals().stale == 1).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_node_that_hides_its_chain_is_taken_at_its_word() {
    let (node, home) = node(EASY);
    node.state().forbid("getblockhash");
    let rig = Rig::start(&home, &[&node]);
    pass(10.0).await;
    let accepted = rig.finish().await.0.accepted;
    assert!(accepted > 10 && accepted == node.state().accepted.len() as u64);
}

fn with_2_mb_blocks(node: &MockNode) {
    node.state().transactions = json!([{ "hash": "11".repeat(32), "data": "00".repeat(2 << 20) }]);
}

#[tokio::test(start_paused = true)]
async fn an_upload_that_moves_is_neither_cut_nor_doubled_however_long_it_takes() {
    let (node, home) = node(EASY);
    with_2_mb_blocks(&node);
    // 0.5 Mbit/s
    node.state().slowness = 0.016;
    let rig = Rig::start(&home, &[&node]);
    let took = until("the block", || rig.failover.totals().accepted == 1).await;
    end_luck(&node);
    assert!((60..70).contains(&took.as_secs()), "{took:?}");
    assert_eq!(node.state().sent.len(), 1);
}

#[tokio::test(start_paused = true)]
async fn an_upload_that_has_stalled_is_sent_again_within_seconds() {
    let (node, home) = node(EASY);
    with_2_mb_blocks(&node);
    node.state().is_deaf_to_blocks = true;
    let rig = Rig::start(&home, &[&node]);
    until("a block", || !saved(&home, "block").is_empty()).await;
    pass(0.5).await;
    node.state().is_deaf_to_blocks = false;
    assert!(until("the block", || rig.failover.totals().accepted == 1).await.as_secs() <= 5);
}

#[tokio::test(start_paused = true)]
async fn a_block_is_saved_once_the_disk_is_mended_while_it_waits_or_at_the_exit() {
    for seconds_before_the_exit in [0.0, 6.0] {
        let (node, home) = node(EASY);
        fs::write(home.path().join("blocks"), "in the way").unwrap();
        let (rig, block) = stuck(&node, &home).await;
        fs::remove_file(home.path().join("blocks")).unwrap();
        pass(seconds_before_the_exit).await;
        assert_eq!(saved(&home, "block").len(), usize::from(seconds_before_the_exit > 0.0));
        assert_eq!(rig.finish().await.1, 0);

        node.state().overrides.clear();
        let _rig = Rig::start(&home, &[&node]);
        until("the block", || node.state().accepted.contains(&block)).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_node_that_gives_work_but_takes_no_block_gives_way() {
    for does_chain_move in [true, false] {
        let ((first, home), backup) = (node(EASY), MockNode::new("backup", HARD));
        first.state().overrides.push(("submitblock", 413, "too large".into()));
        let rig = Rig::start(&home, &[&first, &backup]);
        for _ in 0..5 {
            pass(if does_chain_move { 3.0 } else { 5.0 }).await;
            if does_chain_move {
                first.state().add_block();
            }
        }
        assert_eq!(rig.failover.status()[1].state, UpstreamState::Mining);
        assert!(rig.error(0).await.contains("413"));
    }
}
