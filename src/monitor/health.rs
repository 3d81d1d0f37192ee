//! Whether the daemon is doing its job, and why not.

use super::history::Effort;
use super::report::{name, rough_time};
use crate::engine::{DeviceState, DeviceStatus, EngineStatus};
use crate::source::earnings;
use crate::source::nano::NanoStatus;
use crate::source::status::{UpstreamState, UpstreamStatus};

/// A pool has had time to fit its difficulty to the rig after this much mining.
const SETTLING_SECONDS: f64 = 600.0;
/// With shares further apart than this, a pool has nothing to pay for.
const LONGEST_SHARE_SECONDS: f64 = 86_400.0;

/// There is live work that earns something, a device is searching it, and none is lost until a
/// restart. What costs the most is named first.
pub(super) fn of_miner(
    engine: &EngineStatus,
    pools: &[UpstreamStatus],
    effort: Effort,
) -> Result<(), String> {
    let is_settled = effort.time.as_secs_f64() >= SETTLING_SECONDS;
    let rate = engine.hashes_per_second().max(effort.mean(effort.hashes));
    let of_pools = of_pools(pools, is_settled.then_some(rate));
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
    let describe = |pool: &UpstreamStatus| {
        format!("{}: {}", pool.url, pool.last_error.as_deref().unwrap_or("connecting"))
    };
    match pools.iter().find(|pool| pool.state == UpstreamState::Mining) {
        Some(pool) if pool.unpaid => Err(format!(
            "the rig earns {} on {}",
            earnings::in_words(pool.accepted_ratio),
            describe(pool)
        )),
        Some(pool) => settled_rate.map_or(Ok(()), |rate| of_difficulty(pool, rate)),
        None => {
            let pools: Vec<String> = pools.iter().map(describe).collect();
            Err(format!("no pool has work: {}", pools.join("; ")))
        }
    }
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
    if is_any(engine, &[DeviceState::Searching]) {
        Ok(())
    } else if is_any(engine, &[DeviceState::Idle]) {
        Err("the pool's job has no nonces left".into())
    } else {
        Err(format!("no device is searching: {}", describe(&engine.devices)))
    }
}

/// A device could search, and most of the recent requests got their work.
pub(super) fn of_server(engine: &EngineStatus, nano: &NanoStatus) -> Result<(), String> {
    if is_any(engine, &[DeviceState::Searching, DeviceState::Idle]) {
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
