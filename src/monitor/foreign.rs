//! The status as T-Rex and ccminer give theirs, with the fields that RainbowMiner and HiveOS read.
//! To both miners a stale share is a rejected one, and a figure that a card lacks is 0.

use serde_json::{Value, json};

use super::{DeviceRow, Status};
use crate::source::status::UpstreamStatus;

/// The version of ccminer's API that has these fields.
const CCMINER_API: &str = "1.9";
/// Readers compare it as three numbers, so it has no commit.
const VERSION: &str = env!("CARGO_PKG_VERSION");

/// T-Rex's `GET /summary`.
pub(super) fn t_rex_summary(status: &Status) -> Value {
    let shares = |device: &DeviceRow| {
        json!({
            "accepted_count": device.shares.accepted,
            "rejected_count": device.shares.rejected + device.shares.stale,
            "invalid_count": 0,
        })
    };
    let gpu = |(place, device): (usize, &DeviceRow)| {
        let DeviceRow { status, sensors, .. } = device;
        json!({
            "device_id": number(device, place),
            "gpu_id": number(device, place),
            "gpu_user_id": number(device, place),
            "name": status.info.name,
            "pci_bus": pci_bus(device),
            "hashrate": status.hashes_per_second.round() as u64,
            "temperature": sensors.temperature_celsius.unwrap_or(0),
            "fan_speed": sensors.fan_percent.unwrap_or(0),
            "power": sensors.power_watts.unwrap_or(0.0).round() as u64,
            "shares": shares(device),
        })
    };
    let pool = |pool: &UpstreamStatus| {
        json!({
            "url": pool.url,
            "user": pool.user,
            // As text with no exponent, since RainbowMiner keeps only its digits and its point.
            "difficulty": pool.difficulty.unwrap_or(0.0).to_string(),
            "ping": (1e3 * pool.latency_seconds.unwrap_or(0.0)).round() as u64,
        })
    };
    json!({
        "name": "hashloom",
        "version": VERSION,
        "success": 1,
        "ts": status.time as u64,
        "uptime": status.uptime_seconds as u64,
        "paused": status.paused,
        "algorithm": algorithm(status),
        "hashrate": status.hashes_per_second.round() as u64,
        "accepted_count": status.shares.accepted,
        "rejected_count": status.shares.rejected + status.shares.stale,
        "invalid_count": 0,
        "solved_count": status.shares.blocks,
        "active_pool": active_pool(status).map(pool),
        "gpu_total": status.devices.len(),
        "gpus": Vec::from_iter(status.devices.iter().enumerate().map(gpu)),
        // Where HiveOS looks, given a version as low as ours.
        "stat_by_gpu": Vec::from_iter(status.devices.iter().map(shares)),
    })
}

/// ccminer's reply to a bare command. It ends with a NUL, and is empty for an unknown one.
pub(super) fn ccminer_reply(status: &Status, command: &str) -> String {
    let records = match command {
        "summary" => ccminer_summary(status),
        "threads" => status.devices.iter().enumerate().map(ccminer_thread).collect(),
        _ => String::new(),
    };
    records + "\0"
}

fn ccminer_summary(status: &Status) -> String {
    let (shares, minutes) = (&status.shares, status.uptime_seconds.max(1.0) / 60.0);
    let difficulty = active_pool(status).and_then(|pool| pool.difficulty);
    record(&[
        ("NAME", "hashloom".into()),
        ("VER", VERSION.into()),
        ("API", CCMINER_API.into()),
        ("ALGO", algorithm(status).into()),
        ("GPUS", status.devices.len().to_string()),
        ("KHS", format!("{:.2}", status.hashes_per_second / 1e3)),
        ("SOLV", shares.blocks.to_string()),
        ("ACC", shares.accepted.to_string()),
        ("REJ", (shares.rejected + shares.stale).to_string()),
        ("ACCMN", format!("{:.3}", shares.accepted as f64 / minutes)),
        ("DIFF", format!("{:.6}", difficulty.unwrap_or(0.0))),
        ("POOLS", status.pools.len().to_string()),
        ("UPTIME", format!("{:.0}", status.uptime_seconds)),
        ("TS", format!("{:.0}", status.time)),
    ])
}

fn ccminer_thread((place, device): (usize, &DeviceRow)) -> String {
    let DeviceRow { status, sensors, shares, .. } = device;
    record(&[
        ("GPU", number(device, place).to_string()),
        ("BUS", pci_bus(device).map_or(-1, i16::from).to_string()),
        ("CARD", status.info.name.clone()),
        // With no decimals, since HiveOS takes `0.0` for a hung card, and drops its rate.
        ("TEMP", sensors.temperature_celsius.unwrap_or(0).to_string()),
        ("POWER", format!("{:.0}", 1e3 * sensors.power_watts.unwrap_or(0.0))),
        ("FAN", sensors.fan_percent.unwrap_or(0).to_string()),
        ("KHS", format!("{:.2}", status.hashes_per_second / 1e3)),
        ("ACC", shares.accepted.to_string()),
        ("REJ", (shares.rejected + shares.stale).to_string()),
        ("HWF", status.faults.to_string()),
    ])
}

/// The format has no escapes, so a value loses whatever would break it.
fn record(fields: &[(&str, String)]) -> String {
    let is_unsafe = |letter: char| letter.is_control() || ";|=\\".contains(letter);
    let field = |(key, value): &(&str, String)| format!("{key}={}", value.replace(is_unsafe, " "));
    Vec::from_iter(fields.iter().map(field)).join(";") + "|"
}

fn active_pool(status: &Status) -> Option<&UpstreamStatus> {
    status.mined().or(status.pools.first())
}

fn algorithm(status: &Status) -> &str {
    let of_pool = || active_pool(status).map(|pool| &*pool.algorithm);
    status.algorithm.as_deref().or_else(of_pool).unwrap_or_default()
}

/// The 1 of `cuda:1`, or else its place in the list.
fn number(device: &DeviceRow, place: usize) -> usize {
    let digits = device.status.info.id.split([':', '#']).nth(1);
    digits.and_then(|digits| digits.parse().ok()).unwrap_or(place)
}

/// The `01` of `0000:01:00.0`.
fn pci_bus(device: &DeviceRow) -> Option<u8> {
    u8::from_str_radix(device.status.info.pci.as_ref()?.rsplit(':').nth(1)?, 16).ok()
}
