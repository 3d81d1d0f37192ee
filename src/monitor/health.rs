//! Whether the daemon is doing its job, and why not.

use super::report::name;
use crate::engine::{DeviceState, DeviceStatus, EngineStatus};
use crate::source::status::{UpstreamState, UpstreamStatus};

/// There is live work, a device is searching it, and none is lost until a restart.
pub(super) fn of_miner(engine: &EngineStatus, pools: &[UpstreamStatus]) -> Result<(), String> {
    if is_any(engine, &[DeviceState::Failed]) {
        let failed = engine.devices.iter().filter(|device| device.state == DeviceState::Failed);
        return Err(format!("a device needs a restart: {}", describe(failed)));
    }
    if pools.iter().all(|pool| pool.state != UpstreamState::Mining) {
        let describe = |pool: &UpstreamStatus| {
            format!("{}: {}", pool.url, pool.last_error.as_deref().unwrap_or("connecting"))
        };
        let pools: Vec<String> = pools.iter().map(describe).collect();
        return Err(format!("no pool has work: {}", pools.join("; ")));
    }
    if is_any(engine, &[DeviceState::Searching]) {
        Ok(())
    } else if is_any(engine, &[DeviceState::Idle]) {
        Err("the pool's job has no nonces left".into())
    } else {
        Err(format!("no device is searching: {}", describe(&engine.devices)))
    }
}

/// A server that waits for requests needs only a device that could search.
pub(super) fn of_server(engine: &EngineStatus) -> Result<(), String> {
    if is_any(engine, &[DeviceState::Searching, DeviceState::Idle]) {
        Ok(())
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
