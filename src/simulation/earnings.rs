//! The measure of accepted work, from a seed. Two healthy pools with a few percent of stale shares
//! are never flagged. Then the first loses over half of its work, and has to give way.

use std::time::Duration;

use fastrand::Rng;
use serde_json::json;

use super::mock_pool::{HANG_UP, MockPool, one_in};
use super::rig::{Rig, list, pass, seconds};
use super::seeds::{pick, run_each, seeds};
use crate::source::status::UpstreamState::Mining;

const USUAL_SEEDS: u64 = 40;
/// Slow, so that little has to be hashed.
const SPEED: f64 = 60.0;
/// Many times what a total loss takes, so that luck hides no pool that pays 45 %.
const MOST_STEPS: usize = 200;

#[derive(Debug, Clone, Copy, PartialEq)]
enum Manner {
    Rejected,
    Stale,
    Unanswered,
    RejectedAndHungUpOn,
    HungUpOn,
    Mixed,
    /// The pool takes five shares a second, as dcrpool does, and the rig finds more.
    OverLimit,
}

fn lose(pool: &MockPool, manner: Manner, ratio: f64, mut random: Rng) {
    pool.on("mining.submit", move |request, messages| {
        let refusal = |code, why| json!({"id": request["id"], "error": [code, why]});
        let kinds = [Manner::Rejected, Manner::Stale, Manner::Unanswered];
        *messages = match if manner == Manner::Mixed { pick(&mut random, kinds) } else { manner } {
            _ if random.f64() >= ratio => return,
            Manner::Rejected => vec![refusal(23, "Above target")],
            Manner::Stale => vec![refusal(20, "Job not found")],
            Manner::RejectedAndHungUpOn => vec![refusal(23, "Above target"), HANG_UP],
            Manner::HungUpOn => vec![HANG_UP],
            _ => Vec::new(),
        };
    });
}

async fn simulate() {
    use Manner::*;

    let random = &mut Rng::new();
    let manners = [Rejected, Stale, Unanswered, RejectedAndHungUpOn, HungUpOn, Mixed, OverLimit];
    let (manner, lost_ratio) = (pick(random, manners), pick(random, [0.55, 0.7, 0.9, 1.0]));
    let shares_per_second = match manner {
        OverLimit => pick(random, [12.0, 20.0]),
        _ => pick(random, [0.25, 1.0, 10.0]),
    };
    // As long as a share takes, or as the measure's unit of time.
    let step = f64::max(2.0, 1.0 / shares_per_second);
    let first = MockPool::new("first", if manner == OverLimit { "decred" } else { "sha256d" });
    let backup = MockPool::new("backup", "blake2b");
    for pool in [&first, &backup] {
        pool.state().difficulty = one_in((SPEED / shares_per_second) as u32);
        lose(pool, Stale, 0.05 * random.f64(), random.fork());
    }
    let settings = [&first, &backup].map(|pool| {
        pool.settings_with(|settings| {
            settings.protocol.silence_timeout = Duration::from_secs(3600);
            settings.endpoint.reply_timeout = seconds(5.0);
        })
    });
    let rig = Rig::with(&[&first, &backup], list(settings), &[SPEED]);
    let unpaid = || Vec::from_iter(rig.failover.status().iter().map(|pool| pool.unpaid));

    for _ in 0..random.usize(..25) {
        pass(step).await;
        assert_eq!(unpaid(), [false, false], "while all is well");
    }
    if manner == OverLimit {
        first.act_as_dcrpool();
        first.hang_up();
    } else {
        lose(&first, manner, lost_ratio, random.fork());
    }
    let case = format!("{manner:?}, {lost_ratio} lost, {shares_per_second} shares a second");
    // A pool that hangs up is mined only for a moment after each hold time.
    let step = if matches!(manner, RejectedAndHungUpOn | HungUpOn) { 10.0 } else { step };
    let mut steps = 0..MOST_STEPS;
    while !unpaid()[0] {
        assert!(steps.next().is_some(), "never flagged: {case}");
        pass(step).await;
    }
    for _ in 0..5 {
        assert_eq!((unpaid(), rig.states()[1]), (vec![true, false], Mining), "{case}");
        pass(4.0).await;
    }
}

#[test]
fn a_pool_that_pays_for_under_half_gives_way_and_a_healthy_one_never_does() {
    run_each(seeds(USUAL_SEEDS), async |_, _| simulate().await);
}
