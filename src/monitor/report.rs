//! The status line, the lines for each device, and the closing summary. No rate but the total
//! is written with `/s`, since tools that read the log add up all that are.

use serde::Serialize;
use tracing::info;

use super::{DeviceRow, SECONDS_PER_DAY, Status};
use crate::device::sensors::Reading;
use crate::engine::DeviceState;
use crate::source::nano::NanoCounts;
use crate::source::status::{DeviceShares, ShareCounts, UpstreamState};

/// A state as the API spells it.
pub(super) fn name(state: impl Serialize) -> String {
    serde_json::json!(state).as_str().unwrap_or_default().to_owned()
}

pub(super) fn share_outcomes(shares: &ShareCounts) -> [(&'static str, u64); 6] {
    let ShareCounts { accepted, rejected, stale, unanswered, dropped, surplus, .. } = *shares;
    [
        ("accepted", accepted),
        ("rejected", rejected),
        ("stale", stale),
        ("unanswered", unanswered),
        ("dropped", dropped),
        ("surplus", surplus),
    ]
}

pub(super) fn device_outcomes(shares: DeviceShares) -> [(&'static str, u64); 3] {
    [("accepted", shares.accepted), ("rejected", shares.rejected), ("stale", shares.stale)]
}

pub(super) fn request_outcomes(requests: NanoCounts) -> [(&'static str, u64); 5] {
    let NanoCounts { generated, cancelled, abandoned, timed_out, refused } = requests;
    [
        ("generated", generated),
        ("cancelled", cancelled),
        ("abandoned", abandoned),
        ("timed_out", timed_out),
        ("refused", refused),
    ]
}

/// To four significant digits, as in `12.34 GH/s`.
pub(crate) fn rate(hashes_per_second: f64) -> String {
    with_prefix(hashes_per_second, "H/s")
}

fn efficiency(hashes_per_joule: f64) -> String {
    with_prefix(hashes_per_joule, "H/J")
}

fn with_prefix(number: f64, unit: &str) -> String {
    let prefixes = ["", "k", "M", "G", "T", "P"];
    let step = ((number.log10() / 3.0) as usize).min(prefixes.len() - 1);
    let scaled = number / 1e3_f64.powi(step as i32);
    let decimals = if step == 0 { 0 } else { 3_usize.saturating_sub(scaled.log10() as usize) };
    format!("{scaled:.decimals$} {}{unit}", prefixes[step])
}

/// In the largest unit of which there are at least two, as in `3 hours`.
pub(crate) fn rough_time(seconds: f64) -> String {
    let units = [
        (31_557_600.0, "years"),
        (86_400.0, "days"),
        (3600.0, "hours"),
        (60.0, "minutes"),
        (1.0, "seconds"),
    ];
    match units.into_iter().find(|(unit, _)| seconds >= 2.0 * unit) {
        Some((unit, name)) if seconds / unit >= 1e6 => format!("{:.1e} {name}", seconds / unit),
        Some((unit, name)) => format!("{:.0} {name}", seconds / unit),
        None => "under 2 seconds".into(),
    }
}

/// To three significant digits, or to the unit.
fn figure(number: f64) -> String {
    let rounded = format!("{number:.2e}");
    match number {
        1e-4..100.0 => rounded.parse().unwrap_or(number).to_string(),
        100.0..1e9 => format!("{number:.0}"),
        _ => rounded,
    }
}

/// As in `2 d 03:14:07`.
pub(super) fn uptime(seconds: f64) -> String {
    let whole = seconds as u64;
    let clock = format!("{:02}:{:02}:{:02}", whole / 3600 % 24, whole / 60 % 60, whole % 60);
    match whole / 86_400 {
        0 => clock,
        days => format!("{days} d {clock}"),
    }
}

/// Those that there are, if any.
fn listed<const N: usize>(items: [Option<String>; N]) -> Option<String> {
    items.into_iter().flatten().reduce(|list, item| format!("{list}, {item}"))
}

fn in_words(counts: impl IntoIterator<Item = (&'static str, u64)>) -> String {
    let words = counts.into_iter().map(|(outcome, count)| format!("{count} {outcome}"));
    words.collect::<Vec<_>>().join(", ").replace('_', " ")
}

fn is_working(device: &DeviceRow) -> bool {
    matches!(device.status.state, DeviceState::Searching | DeviceState::Idle)
}

fn describe(device @ DeviceRow { status, sensors, .. }: &DeviceRow) -> String {
    let activity = if is_working(device) {
        with_prefix(status.hashes_per_second, "H")
    } else {
        name(status.state)
    };
    let temperature = sensors.temperature_celsius.map(|celsius| format!(" {celsius} °C"));
    let power = sensors.power_watts.map(|watts| format!(" {watts:.0} W"));
    let (temperature, power) = (temperature.unwrap_or_default(), power.unwrap_or_default());
    format!("{} {activity}{temperature}{power}", status.info.id)
}

impl Status {
    /// The first three outcomes always, and the rarer ones once they have happened. Surplus hits
    /// are no loss, and an easy chain has no end of them.
    fn outcomes(&self) -> String {
        let counts = match &self.nano {
            Some(nano) => request_outcomes(nano.requests).to_vec(),
            None => share_outcomes(&ShareCounts { surplus: 0, ..self.shares.clone() }).to_vec(),
        };
        let shown = counts.iter().enumerate().filter(|&(place, &(_, n))| place < 3 || n > 0);
        in_words(shown.map(|(_, &count)| count))
    }

    /// What to expect, where the network's target is known.
    fn outlook(&self) -> Option<String> {
        let blocks = self.blocks_per_day.filter(|&blocks| blocks > 0.0)?;
        let wait = rough_time(SECONDS_PER_DAY / blocks);
        listed([
            self.mined()?.next_block.map(|next| format!("{next}; a block takes {wait} on average")),
            Some(format!("{} blocks a day", figure(blocks))),
            self.coins_per_day.map(|coins| format!("{} coins a day", figure(coins))),
        ])
    }

    /// While a pool or node is being mined. A node's difficulty is in the outlook.
    fn pool_figures(&self) -> Option<String> {
        let place = self.pools.iter().position(|pool| pool.state == UpstreamState::Mining)?;
        let pool = &self.pools[place];
        let of_shares = pool.difficulty.filter(|_| pool.next_block.is_none());
        listed([
            (place > 0).then(|| format!("on the backup {}", pool.url)),
            of_shares.map(|number| format!("difficulty {}", figure(number))),
            pool.latency_seconds.map(|seconds| format!("latency {:.1} ms", seconds * 1e3)),
        ])
    }

    fn luck(&self) -> Option<String> {
        let ShareCounts { best_difficulty, blocks, .. } = self.shares;
        listed([
            best_difficulty.map(|number| format!("best share {}", figure(number))),
            (blocks > 0).then(|| format!("blocks found {blocks}")),
        ])
    }

    /// Left out where they would only repeat the total.
    fn device_figures(&self) -> Option<String> {
        let adds_nothing = matches!(&self.devices[..], [only] if is_working(only) && only.sensors == Reading::default());
        (!adds_nothing).then(|| Vec::from_iter(self.devices.iter().map(describe)).join(", "))
    }

    pub(crate) fn line(&self) -> String {
        let algorithm = self.algorithm.as_ref().map(|name| format!(" {name}"));
        let total = rate(self.hashes_per_second) + &algorithm.unwrap_or_default();
        let mut parts = vec![total];
        parts.extend(self.device_figures());
        parts.push(self.outcomes());
        parts.extend(self.nano.as_ref().map(|nano| format!("{} waiting", nano.waiting)));
        parts.extend(self.nano.as_ref().and_then(|nano| nano.request_time).map(|time| {
            let (median, p99) = (time.median_seconds * 1e3, time.p99_seconds * 1e3);
            format!("request time {median:.1} ms median, {p99:.1} ms p99")
        }));
        parts.extend(self.outlook());
        parts.extend(
            [self.pool_figures(), self.luck(), self.hashes_per_joule.map(efficiency)]
                .into_iter()
                .flatten(),
        );
        parts.push(format!("up {}", uptime(self.uptime_seconds)));
        parts.extend(self.paused.then(|| "paused".into()));
        parts.extend(self.problem.clone());
        parts.join(" | ")
    }

    pub(super) fn log_line(&self) {
        self.log(&self.line(), self.hashes_per_second);
    }

    /// With one device, the status line says it all.
    pub(super) fn log_devices(&self) {
        for device in self.devices.iter().filter(|_| self.devices.len() > 1 && self.nano.is_none())
        {
            let mut parts = vec![describe(device), in_words(device_outcomes(device.shares))];
            parts.extend(device.hashes_per_joule.map(efficiency));
            info!(
                target: "device",
                {
                    stats.device = device.status.info.id,
                    stats.hashes_per_second = device.status.hashes_per_second,
                    stats.hashes_per_joule = device.hashes_per_joule,
                    stats.accepted = device.shares.accepted,
                    stats.rejected = device.shares.rejected,
                    stats.stale = device.shares.stale,
                },
                "{}",
                parts.join(" | ")
            );
        }
    }

    pub(crate) fn log_summary(&self) {
        self.log_devices();
        let (mean, seconds) = (rate(self.mean_hashes_per_second), self.algorithm_seconds);
        let outcomes = self.outcomes();
        let mut summary = format!("summary: {mean} over {seconds:.1} s of mining | {outcomes}");
        if self.implied_hashes_per_second > 0.0 {
            let percent = 100.0 * self.implied_hashes_per_second / self.mean_hashes_per_second;
            summary += &format!(" | shares imply {percent:.0} % of that");
        }
        if let Some(delay) = self.job_switch {
            let (median, p99) = (delay.median_seconds * 1e3, delay.p99_seconds * 1e3);
            summary += &format!(" | job switch {median:.2} ms median, {p99:.2} ms p99");
        }
        summary.extend(self.luck().map(|luck| format!(" | {luck}")));
        self.log(&summary, self.mean_hashes_per_second);
    }

    /// What `demo` prints.
    pub(crate) fn result(&self) -> String {
        format!("shares at {}: {}\n", rate(self.mean_hashes_per_second), self.outcomes())
    }

    /// A JSON log gets the figures as numbers too.
    fn log(&self, message: &str, hashes_per_second: f64) {
        info!(
            target: "status",
            {
                stats.hashes_per_second = hashes_per_second,
                stats.mining_seconds = self.mining_seconds,
                stats.accepted = self.shares.accepted,
                stats.rejected = self.shares.rejected,
                stats.stale = self.shares.stale,
                stats.best_difficulty = self.shares.best_difficulty,
                stats.blocks = self.shares.blocks,
                stats.hashes_per_joule = self.hashes_per_joule,
                stats.uptime_seconds = self.uptime_seconds,
                stats.job_switch_p99_seconds = self.job_switch.map(|delay| delay.p99_seconds),
            },
            "{message}"
        );
    }
}

#[test]
fn rates_have_four_digits_and_a_prefix() {
    let rates = [0.0, 0.4, 999.0, 1000.0, 45_678.9, 1.8934e9, 120.06e9].map(rate);
    let expected =
        ["0 H/s", "0 H/s", "999 H/s", "1.000 kH/s", "45.68 kH/s", "1.893 GH/s", "120.1 GH/s"];
    assert_eq!(rates, expected);
}

#[test]
fn difficulties_and_uptimes_are_short() {
    let numbers = [2.328e-8, 0.02, 12.345, 65536.0, 3.21e12].map(figure);
    assert_eq!(numbers, ["2.33e-8", "0.02", "12.3", "65536", "3.21e12"]);
    assert_eq!([59.9, 184_447.0].map(uptime), ["00:00:59", "2 d 03:14:07"]);
}

#[test]
fn times_are_rounded_to_a_unit_that_suits_them() {
    let times = [0.1, 119.0, 7200.0, 1e6, 1e30].map(rough_time);
    assert_eq!(times, ["under 2 seconds", "119 seconds", "2 hours", "12 days", "3.2e22 years"]);
}
