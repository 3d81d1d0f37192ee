//! What a node is asked, and what becomes of a found block, on the virtual clock.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::time::Duration;

use tempfile::TempDir;
use tokio::time::{Instant, advance};

use super::mock::{EASY, HARD, MockNode, Rig, node, saved, stuck};
use crate::simulation::rig::{Log, pass, until};
use crate::source::status::UpstreamState;
use crate::state::lock_path;

fn hex_in(path: &Path) -> String {
    fs::read_to_string(path).unwrap().lines().last().unwrap().to_owned()
}

/// The hex of a block that a rig could not deliver before it stopped. The node has recovered.
async fn left_behind(node: &MockNode, home: &TempDir) -> String {
    let (rig, block) = stuck(node, home).await;
    let (totals, lost) = rig.finish().await;
    assert_eq!((totals.unanswered, lost), (1, 0));
    node.state().overrides.clear();
    block
}

#[tokio::test(start_paused = true)]
async fn a_mined_node_is_asked_for_its_tip_and_a_standby_seldom() {
    let ((first, home), standby) = (node(HARD), MockNode::new("standby", HARD));
    let rig = Rig::start(&home, &[&first, &standby]);
    pass(59.9).await;
    let counts = |node: &MockNode| {
        ["getbestblockhash", "getblocktemplate", "long poll"]
            .map(|method| node.state().count(method))
    };
    assert!(matches!(counts(&first), [240..=300, 2, 0]), "{:?}", counts(&first));
    assert!(matches!(counts(&standby), [10..=12, 1, 0]), "{:?}", counts(&standby));

    pass(1.0).await;
    first.state().add_block();
    assert!(until("a template", || counts(&first)[1] == 4).await.as_millis() <= 250);
    first.state().is_down = true;
    assert!(until("a fresh template", || counts(&standby)[1] == 2).await.as_millis() <= 1500);
    assert_eq!(rig.failover.status()[1].state, UpstreamState::Mining);
}

#[tokio::test(start_paused = true)]
async fn a_node_that_keeps_its_tip_to_itself_is_asked_once_a_second() {
    let ((node, home), log) = (node(HARD), Log::capture());
    node.state().forbid("getbestblockhash");
    let _rig = Rig::start(&home, &[&node]);
    pass(20.0).await;
    assert!((18..=21).contains(&node.state().count("getblocktemplate")));
    assert_eq!(log.text().matches("until it answers getbestblockhash").count(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_silent_node_is_down_but_not_for_time_in_which_the_process_was_frozen() {
    let (node, home) = node(HARD);
    node.state().delay = 1000.0;
    let rig = Rig::start(&home, &[&node]);
    pass(1.0).await;
    advance(Duration::from_secs(100)).await;
    let error = || rig.failover.status().remove(0).last_error;
    assert!((28..=30).contains(&until("the timeout", || error().is_some()).await.as_secs()));
    assert_eq!(error().unwrap(), "no reply to getblocktemplate in 30s");
}

#[tokio::test(start_paused = true)]
async fn a_long_poll_is_opened_on_request_once_for_each_tip_and_never_on_a_standby() {
    let ((first, home), standby) = (node(HARD), MockNode::new("standby", HARD));
    first.state().forbid("getbestblockhash");
    let tables = first.table("long_poll = true") + &standby.table("long_poll = true");
    let _rig = Rig::with(&home, &[&first, &standby], &tables, 1000.0);
    pass(100.0).await;
    assert_eq!(first.state().count("getblocktemplate"), 4);
    first.state().add_block();
    pass(1.0).await;
    assert_eq!(first.state().count("getblocktemplate"), 5);
    assert_eq!((first.state().count("long poll"), standby.state().count("long poll")), (2, 0));
}

#[tokio::test(start_paused = true)]
async fn a_block_is_on_disk_before_it_is_sent_and_gone_once_it_is_taken() {
    let (node, home) = node(EASY);
    let (rig, block) = stuck(&node, &home).await;
    assert_eq!(hex_in(&saved(&home, "block")[0]), block);
    pass(10.0).await;
    assert!((19..=21).contains(&node.state().sent.len()));
    node.state().overrides.clear();
    until("blocks", || node.state().accepted.len() > 10).await;
    assert_eq!((rig.finish().await.1, &node.state().accepted[0]), (0, &block));
    assert_eq!(fs::read_dir(home.path().join("blocks")).unwrap().count(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_block_is_delivered_after_a_reload_mends_the_password() {
    // With no file to fall back on.
    let (node, home) = node(EASY);
    fs::write(home.path().join("blocks"), "in the way").unwrap();
    let (rig, block) = stuck(&node, &home).await;
    node.state().login = "rig:new-password";
    node.state().overrides.clear();
    pass(60.0).await;
    node.state().bits = HARD;
    rig.reload(&node.table("password = 'new-password'"));
    assert!(until("the block", || node.state().accepted.contains(&block)).await.as_secs() < 1);
    let (totals, lost) = rig.finish().await;
    assert_eq!((totals.accepted, totals.unanswered, lost), (1, 0, 0));
}

#[tokio::test(start_paused = true)]
async fn a_saved_block_goes_before_any_new_one_after_a_restart() {
    let (node, home) = node(EASY);
    let block = left_behind(&node, &home).await;
    node.state().is_down = true;
    let rig = Rig::start(&home, &[&node]);
    pass(100.0).await;
    node.state().is_down = false;
    assert!(until("a block", || !node.state().accepted.is_empty()).await.as_secs() < 1);
    assert_eq!(node.state().accepted[0], block);
    rig.finish().await;
    assert!(saved(&home, "block").is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_saved_block_goes_only_to_a_node_of_its_chain() {
    let (node, home) = node(EASY);
    let block = left_behind(&node, &home).await;
    for host in ["node", "stranger"] {
        let other_chain = MockNode::new(host, HARD);
        let rig = Rig::start(&home, &[&other_chain]);
        pass(60.0).await;
        rig.finish().await;
        assert!(other_chain.state().sent.is_empty());
        assert!(other_chain.state().count("getblockheader") < 15);
    }
    let moved = MockNode::new("moved", HARD);
    moved.state().chain = node.state().chain.clone();
    let _rig = Rig::start(&home, &[&moved]);
    until("the block", || moved.state().accepted.contains(&block)).await;
}

#[tokio::test(start_paused = true)]
async fn a_node_that_is_starting_is_not_said_to_be_on_another_chain() {
    for (code, words) in [(-28, "the node says: no"), (-5, "it lacks the block before")] {
        let (node, home) = node(EASY);
        let block = left_behind(&node, &home).await;
        let refusal = format!(r#"{{"error":{{"code":{code},"message":"no"}}}}"#);
        for method in ["getblockheader", "getblocktemplate", "getbestblockhash"] {
            node.state().overrides.push((method, 500, refusal.clone()));
        }
        let (log, _rig) = (Log::capture(), Rig::start(&home, &[&node]));
        pass(5.0).await;
        log.assert_has(&format!("trying again: {words}"));
        node.state().overrides.clear();
        until("the block", || node.state().accepted.contains(&block)).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_backup_takes_the_block_that_its_own_node_cannot_but_may_not_condemn_it() {
    let ((node, home), [strict, backup]) =
        (node(EASY), ["strict", "backup"].map(|host| MockNode::new(host, HARD)));
    for other in [&strict, &backup] {
        other.state().chain = node.state().chain.clone();
    }
    node.state().forbid("submitblock");
    strict.state().overrides.push(("submitblock", 200, r#"{"result":"bad-version"}"#.into()));
    backup.state().is_down = true;
    let rig = Rig::start(&home, &[&node, &strict, &backup]);
    pass(10.0).await;
    backup.state().is_down = false;
    until("the block", || rig.failover.totals().accepted == 1).await;
    assert_eq!(backup.state().accepted[0], strict.state().sent[0]);
    assert_eq!(rig.failover.totals().rejected, 0);
}

#[tokio::test(start_paused = true)]
async fn damaged_and_newer_files_are_named_and_left_alone() {
    let (node, home) = node(EASY);
    left_behind(&node, &home).await;
    let path = saved(&home, "block").remove(0);
    let good = fs::read_to_string(&path).unwrap();
    (node.state().bits, node.state().sent) = (HARD, Vec::new());
    for (text, words) in [
        (good.replace(r#""format":1"#, r#""format":2"#), "format 2, which needs a newer hashloom"),
        (good.replace("\n01", "\n02"), "damaged"),
        (good[..good.len() - 9].to_owned(), "damaged"),
        (String::new(), "damaged"),
    ] {
        fs::write(&path, &text).unwrap();
        let (log, rig) = (Log::capture(), Rig::start(&home, &[&node]));
        pass(5.0).await;
        assert_eq!(rig.finish().await.1, 0);
        log.assert_has(words);
        log.assert_has(path.file_name().unwrap().to_str().unwrap());
        assert!(node.state().sent.is_empty() && fs::read_to_string(&path).unwrap() == text);
    }
}

#[tokio::test(start_paused = true)]
async fn a_stalled_or_unwritable_disk_costs_a_block_little_time_but_its_loss_is_owned_up_to() {
    for is_stalled in [true, false] {
        let (node, home) = node(EASY);
        let folder = home.path().join("blocks");
        let _stall = match is_stalled {
            true => Some(lock_path(&folder).await),
            false => fs::write(&folder, "in the way").map(|()| None).unwrap(),
        };
        let rig = Rig::start(&home, &[&node]);
        until("blocks", || node.state().accepted.len() >= 20).await;
        let (found, calls) = (rig.device.finds()[0].0[1], node.state().calls.clone());
        let sent = calls.iter().find(|call| call.1 == "submitblock").unwrap().0;
        assert!((sent - found).as_millis() <= 260, "{:?}", sent - found);
        assert!(rig.failover.lost_blocks() <= 1);

        node.state().forbid("submitblock");
        pass(10.0).await;
        let stopped = Instant::now();
        assert_eq!(rig.finish().await.1, 1);
        assert!(stopped.elapsed().as_secs() < 4);
    }
}

#[tokio::test(start_paused = true)]
async fn blocks_that_the_tip_has_passed_are_tried_seldom_and_wait_on_disk() {
    let (node, home) = node(EASY);
    let (rig, _) = stuck(&node, &home).await;
    for tips in 2..=40 {
        node.state().add_block();
        until("a block on that tip", || saved(&home, "block").len() == tips).await;
    }
    assert_eq!(rig.failover.totals().unanswered, 40 - 16);
    pass(60.0).await;
    node.state().sent.clear();
    pass(30.0).await;
    let tries = node.state().sent.len();
    assert!((60..=61 + 2 * 15).contains(&tries), "{tries}");
    assert_eq!(rig.finish().await.1, 0);

    node.state().overrides.clear();
    node.state().bits = HARD;
    let _rig = Rig::start(&home, &[&node]);
    until("every verdict", || saved(&home, "block").is_empty()).await;
    assert_eq!(node.state().accepted.len(), 1);
}

#[tokio::test(start_paused = true)]
async fn the_spares_of_a_block_that_has_made_room_push_out_no_later_block() {
    let (node, home) = node(EASY);
    node.state().forbid("submitblock");
    // So slow that the first tip is most likely the only one with spares.
    let rig = Rig::with(&home, &[&node], &node.table(""), 50.0);
    pass(100.0).await;
    for tips in 2..=17 {
        node.state().add_block();
        until("a block on that tip", || saved(&home, "block").len() >= tips).await;
    }
    assert_eq!((saved(&home, "block").len(), rig.failover.totals().unanswered), (17, 1));
    assert_eq!(rig.finish().await.1, 0);
}

#[tokio::test(start_paused = true)]
async fn rejected_blocks_are_kept_and_paced_and_a_backup_gets_the_work() {
    let ((node, home), backup) = (node(EASY), MockNode::new("backup", HARD));
    node.state().overrides.push(("submitblock", 200, r#"{"result":"high-hash"}"#.into()));
    let rig = Rig::with(&home, &[&node, &backup], &(node.table("") + &backup.table("")), 10_000.0);
    let took =
        until("the backup", || rig.failover.status()[1].state == UpstreamState::Mining).await;
    assert!(took.as_millis() >= 1000);
    pass(10.0).await;
    let (totals, lost) = rig.finish().await;
    let kept: BTreeSet<_> = saved(&home, "rejected").iter().map(|path| hex_in(path)).collect();
    assert_eq!((kept.len() as u64, lost), (totals.rejected, 0));
    assert!(node.state().sent.iter().all(|block| kept.contains(block)));
}

#[tokio::test(start_paused = true)]
async fn a_stalled_cookie_file_stops_neither_a_backup_nor_a_node_that_has_logged_in() {
    let ((first, home), backup) = (node(EASY), MockNode::new("backup", EASY));
    let cookie = home.path().join("cookie");
    fs::write(&cookie, "rig:x").unwrap();
    let stall = lock_path(&cookie).await;
    let tables = first.table("cookie_file = 'cookie'") + &backup.table("");
    let rig = Rig::with(&home, &[&first, &backup], &tables, 1000.0);
    pass(6.0).await;
    assert!(!backup.state().accepted.is_empty());
    assert!(rig.failover.status()[0].last_error.as_ref().unwrap().contains("cookie"));
    drop(stall);
    until("a login", || !first.state().calls.is_empty()).await;
    let _stall = lock_path(&cookie).await;
    until("blocks", || first.state().accepted.len() > 5).await;
}

#[tokio::test(start_paused = true)]
async fn no_secret_comes_back_in_a_nodes_words() {
    let echo = "/v2/APIKEY123456 rig:cookie-secret cmlnOmNvb2tpZS1zZWNyZXQ=";
    let error = |code| format!(r#"{{"error":{{"code":{code},"message":"{echo}"}}}}"#);
    let replies = [
        (404, echo.to_owned()),
        (500, error(-1)),
        (500, error(-22)),
        (200, format!(r#"{{"result":"{echo}"}}"#)),
    ];
    for method in ["getblocktemplate", "getbestblockhash", "submitblock"] {
        for (status, body) in replies.clone() {
            let bits = if method == "submitblock" { EASY } else { HARD };
            let ((node, home), log) = (node(bits), Log::capture());
            node.state().login = "rig:cookie-secret";
            node.state().overrides.push((method, status, body));
            fs::write(home.path().join("cookie"), "rig:cookie-secret").unwrap();
            let table = node.table("cookie_file = 'cookie'\n[log]\nwire = true");
            let table = table.replace("//node", "//node/v2/APIKEY123456");
            let rig = Rig::with(&home, &[&node], &table, 1000.0);
            until("that call", || node.state().count(method) > 3).await;
            let shown = format!("{:?} {}", rig.failover.status(), log.text());
            assert!(shown.contains("[hidden]"), "{shown}");
            assert!(
                !["APIKEY", "cookie-secret", "cmlnOmNv"]
                    .iter()
                    .any(|secret| shown.contains(secret)),
                "{shown}"
            );
        }
    }
}

#[tokio::test(start_paused = true)]
async fn getwork_keeps_a_fast_gpu_busy_from_the_extra_data() {
    let (node, home) = node(HARD);
    let work = format!(r#"{{"result":{{"data":"{:0384}","target":"{:064}"}}}}"#, 0, 0);
    node.state().chain = vec!["00".repeat(32)];
    node.state().overrides.push(("getwork", 200, work));
    let table = node.table("algorithm = 'decred'");
    let rig = Rig::with(&home, &[&node], &table.replace("coinbase_script = '51'", ""), 43e9);
    pass(5.0).await;
    let runs = rig.device.records();
    let searched: f64 = runs.iter().map(|run| f64::from(run.count)).sum();
    assert!(searched > 0.95 * 5.0 * 43e9 && node.state().count("getwork") == 3, "{searched}");
    let starts: BTreeSet<_> = runs.iter().map(|run| (&run.header, run.first_index)).collect();
    assert_eq!(starts.len(), runs.len());
    assert!(runs.iter().all(|run| run.header[..140] == [0; 140] && run.header[152..] == [0; 28]));
}
