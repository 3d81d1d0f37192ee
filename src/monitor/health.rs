//! Whether the daemon is doing its job, and why not.

use super::history::Effort;
use super::mined;
use super::report::{name, rough_time};
use crate::engine::{DeviceState, DeviceStatus, EngineStatus};
use crate::source::earnings;
use crate::source::nano::NanoStatus;
use crate::source::status::UpstreamStatus;

/// A pool has had time to fit its difficulty to the rig after this much mining.
const SETTLING_SECONDS: f64 = 600.0;
/// With shares further apart than this, a pool has nothing to pay for.
const LONGEST_SHARE_SECONDS: f64 = 86_400.0;
/// The problem has to fit a phone's screen and a log line, however long the list.
const NAMED_POOLS: usize = 3;

/// There is live work that earns something, a device is searching it, and none is lost until a
/// restart. What costs the most is named first. A paused rig needs no work.
pub(super) fn of_miner(
    engine: &EngineStatus,
    pools: &[UpstreamStatus],
    effort: Effort,
) -> Result<(), String> {
    let is_settled = effort.time.as_secs_f64() >= SETTLING_SECONDS;
    let rate = engine.hashes_per_second().max(effort.mean(effort.hashes));
    let of_pools =
        if engine.all_paused { Ok(()) } else { of_pools(pools, is_settled.then_some(rate)) };
    if !is_any(engine, &[DeviceState::Failed]) {
        return of_pools.and_then(|()| of_search(engine));
    }
    let failed = engine.devices.iter().filter(|device| device.state == DeviceState::Failed);
    let of_devices = format!("a device needs a restart: {}", describe(failed));
    Err(match of_pools {
        Ok(()) => of_devices,
        Err(problem) => format!("{problem}. Also, {of_devices}"),
    })
}

fn of_pools(pools: &[UpstreamStatus], settled_rate: Option<f64>) -> Result<(), String> {
    match mined(pools) {
        Some(pool) if pool.unpaid => Err(format!(
            "the rig earns {} on {}",
            earnings::in_words(pool.accepted_ratio),
            errors_of(std::slice::from_ref(pool))
        )),
        Some(pool) => settled_rate.map_or(Ok(()), |rate| of_difficulty(pool, rate)),
        None => {
            let (named, others) = pools.split_at(pools.len().min(NAMED_POOLS));
            let others = match others.len() {
                0 => String::new(),
                1 => ". 1 more pool has no work either".into(),
                count => format!(". {count} more pools have no work either"),
            };
            Err(format!("no pool has work: {}{others}", errors_of(named)))
        }
    }
}

/// An error's advice follows a semicolon. Where pools have the same, only the last gives it.
pub(super) fn errors_of(pools: &[UpstreamStatus]) -> String {
    let errors = pools.iter().map(|pool| {
        format!("{}: {}", pool.url, pool.last_error.as_deref().unwrap_or("connecting"))
    });
    let all = Vec::from_iter(errors).join("; ");
    let clauses = Vec::from_iter(all.split("; "));
    let last_of_each = (0..clauses.len()).filter(|&at| !clauses[at + 1..].contains(&clauses[at]));
    Vec::from_iter(last_of_each.map(|at| clauses[at])).join("; ")
}

/// Where every share is a block, a long wait for one is the operator's choice.
fn of_difficulty(pool: &UpstreamStatus, hashes_per_second: f64) -> Result<(), String> {
    match pool.share_hashes.filter(|_| !pool.shares_are_blocks).map(|it| it / hashes_per_second) {
        Some(seconds) if seconds > LONGEST_SHARE_SECONDS && seconds.is_finite() => Err(format!(
            "the rig earns nothing on {}: a share takes {} on average; the likely cause is a port \
             for faster miners: choose another, or set suggest_difficulty",
            pool.url,
            rough_time(seconds)
        )),
        _ => Ok(()),
    }
}

fn of_search(engine: &EngineStatus) -> Result<(), String> {
    if engine.all_paused || is_any(engine, &[DeviceState::Searching]) {
        Ok(())
    } else if is_any(engine, &[DeviceState::Idle]) {
        Err("the pool's job has no nonces left".into())
    } else {
        Err(format!("no device is searching: {}", describe(&engine.devices)))
    }
}

/// A device could search, and most of the recent requests got their work.
pub(super) fn of_server(engine: &EngineStatus, nano: &NanoStatus) -> Result<(), String> {
    if engine.all_paused {
        Ok(())
    } else if is_any(engine, &[DeviceState::Searching, DeviceState::Idle]) {
        nano.problem.clone().map_or(Ok(()), Err)
    } else {
        Err(format!("no device is working: {}", describe(&engine.devices)))
    }
}

fn is_any(engine: &EngineStatus, states: &[DeviceState]) -> bool {
    engine.devices.iter().any(|device| states.contains(&device.state))
}

fn describe<'a>(devices: impl IntoIterator<Item = &'a DeviceStatus>) -> String {
    let describe = |device: &DeviceStatus| {
        let (id, state) = (&device.info.id, name(device.state));
        match (device.state, &device.last_fault) {
            (DeviceState::SetAside | DeviceState::Failed, Some(fault)) => {
                format!("{id} {state} ({fault})")
            }
            _ => format!("{id} {state}"),
        }
    };
    devices.into_iter().map(describe).collect::<Vec<_>>().join("; ")
}
