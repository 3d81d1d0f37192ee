//! The status in Prometheus's text format, version 0.0.4.

use super::report::{device_outcomes, name, request_outcomes, share_outcomes};
use super::{DeviceRow, Status};
use crate::engine::DeviceState;
use crate::source::nano::{Histogram, NanoStatus};
use crate::source::status::{UpstreamState, UpstreamStatus};

pub(super) const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

type Labels = Vec<(&'static str, String)>;

pub(super) struct Page(pub String);

impl Page {
    /// With what every process has.
    pub(super) fn starting(version: &str, is_healthy: bool, uptime_seconds: f64) -> Self {
        let (mut page, version) = (Self(String::new()), vec![("version", version.into())]);
        page.family("build_info", "The version that is running.", [(version, 1.0)]);
        page.single("healthy", "1 while /healthz answers 200.", f64::from(is_healthy));
        page.single("uptime_seconds", "Time since the start.", uptime_seconds);
        page
    }

    /// A name that ends in `_total` is a counter. A family without samples is left out.
    pub(super) fn family(
        &mut self,
        name: &str,
        help: &str,
        samples: impl IntoIterator<Item = (Labels, f64)>,
    ) {
        let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
        for (number, (labels, value)) in samples.into_iter().enumerate() {
            if number == 0 {
                self.0 +=
                    &format!("# HELP hashloom_{name} {help}\n# TYPE hashloom_{name} {kind}\n");
            }
            let quote = |(label, text): &(&str, String)| {
                let text = text.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
                format!("{label}=\"{text}\"")
            };
            let labels = labels.iter().map(quote).collect::<Vec<_>>().join(",");
            let labels = if labels.is_empty() { labels } else { format!("{{{labels}}}") };
            self.0 += &format!("hashloom_{name}{labels} {value}\n");
        }
    }

    fn histogram(&mut self, name: &str, help: &str, histogram: &Histogram) {
        let (name, count) = (format!("hashloom_{name}"), histogram.count);
        self.0 += &format!("# HELP {name} {help}\n# TYPE {name} histogram\n");
        for (bound, within) in histogram.buckets() {
            self.0 += &format!("{name}_bucket{{le=\"{bound}\"}} {within}\n");
        }
        self.0 += &format!("{name}_bucket{{le=\"+Inf\"}} {count}\n");
        self.0 += &format!("{name}_sum {}\n{name}_count {count}\n", histogram.total_seconds);
    }

    pub(super) fn single(&mut self, name: &str, help: &str, value: impl Into<Option<f64>>) {
        self.family(name, help, value.into().map(|value| (Vec::new(), value)));
    }
}

/// A sample for each state, which is 1 for the current one, so that no series comes and goes.
fn states<S: serde::Serialize + PartialEq>(
    labels: &Labels,
    all: &[S],
    now: &S,
) -> Vec<(Labels, f64)> {
    all.iter().map(|state| (with(labels, "state", name(state)), f64::from(state == now))).collect()
}

pub(super) fn outcomes<const N: usize>(
    labels: &Labels,
    counts: [(&str, u64); N],
) -> [(Labels, f64); N] {
    counts.map(|(outcome, count)| (with(labels, "outcome", outcome.into()), count as f64))
}

fn with(labels: &Labels, label: &'static str, text: String) -> Labels {
    labels.iter().cloned().chain([(label, text)]).collect()
}

pub(super) fn render(status: &Status) -> String {
    let mut page = Page::starting(status.version, status.healthy, status.uptime_seconds);
    page.single("paused", "1 while the API has paused it.", f64::from(status.paused));
    let algorithm = status.algorithm.clone().map(|name| (vec![("algorithm", name)], 1.0));
    page.family("algorithm_info", "The algorithm that is being searched.", algorithm);
    page.single("hashes_per_second", "The rate over ten seconds.", status.hashes_per_second);
    page.single("power_watts", "The draw of the cards that report it.", status.power_watts);
    page.single("hashes_per_joule", "The efficiency of those cards.", status.hashes_per_joule);
    let (median, p99) = status.job_switch.map(|d| (d.median_seconds, d.p99_seconds)).unzip();
    page.single("job_switch_median_seconds", "From a clean job to the end of old work.", median);
    page.single("job_switch_p99_seconds", "The 99th percentile of the job switch.", p99);
    add_devices(&mut page, &status.devices);
    if let Some(nano) = &status.nano {
        add_nano(&mut page, nano);
    } else {
        let shares = outcomes(&Vec::new(), share_outcomes(&status.shares));
        page.family("shares_total", "Hits, by how they ended.", shares);
        let help = "The hashes that the accepted shares stand for.";
        page.single("accepted_hashes_total", help, status.shares.accepted_hashes);
        let help = "The highest difficulty that an accepted share would have met.";
        page.single("best_share_difficulty", help, status.shares.best_difficulty);
        let help = "Accepted shares that met the network's target.";
        page.single("blocks_total", help, status.shares.blocks as f64);
        page.single("expected_blocks_per_day", "At the present rate.", status.blocks_per_day);
        page.single("expected_coins_per_day", "What those blocks pay.", status.coins_per_day);
        let of_device = |it: &DeviceRow| outcomes(&device_label(it), device_outcomes(it.shares));
        let shares = status.devices.iter().flat_map(of_device);
        page.family("device_shares_total", "The device's hits, by how they were judged.", shares);
        add_pools(&mut page, &status.pools);
    }
    page.0
}

fn add_nano(page: &mut Page, nano: &NanoStatus) {
    let requests = outcomes(&Vec::new(), request_outcomes(nano.requests));
    page.family("nano_requests_total", "Requests for work, by how they ended.", requests);
    page.single("nano_waiting_requests", "Requests with no answer yet.", nano.waiting as f64);
    page.histogram(
        "nano_request_seconds",
        "From a request to its work or its timeout.",
        &nano.histogram,
    );
    let (events, ahead) = (nano.events, nano.waiting_precache as u64);
    for (name, help, value) in [
        ("waiting_precache_requests", "Proofs still to be made ahead.", ahead),
        ("precached_proofs_total", "Proofs that were made ahead.", events.precached),
        ("cache_hits_total", "Requests that needed no search.", events.cache_hits),
        ("malformed_requests_total", "Requests that could not be read.", events.malformed),
        ("forbidden_requests_total", "Requests from an origin not allowed.", events.forbidden),
    ] {
        page.single(&format!("nano_{name}"), help, value as f64);
    }
}

fn device_label(device: &DeviceRow) -> Labels {
    vec![("device", device.status.info.id.clone())]
}

fn add_devices(page: &mut Page, devices: &[DeviceRow]) {
    use DeviceState::{Failed, Idle, Paused, Preparing, Searching, SetAside};

    let identity = |device: &DeviceRow| {
        let info = device.status.info.clone();
        let (pci, uuid) = (info.pci.unwrap_or_default(), info.uuid.unwrap_or_default());
        (vec![("device", info.id), ("name", info.name), ("pci", pci), ("uuid", uuid)], 1.0)
    };
    page.family("device_info", "What each device is.", devices.iter().map(identity));
    let all = [Preparing, Idle, Searching, Paused, SetAside, Failed];
    let samples = devices.iter().flat_map(|d| states(&device_label(d), &all, &d.status.state));
    page.family("device_state", "1 for the state that the device is in.", samples);

    let mut add = |name: &str, help: &str, value: fn(&DeviceRow) -> Option<f64>| {
        let samples = devices.iter().filter_map(|it| Some((device_label(it), value(it)?)));
        page.family(&format!("device_{name}"), help, samples);
    };
    add("hashes_per_second", "The rate over ten seconds.", |d| Some(d.status.hashes_per_second));
    add("hashes_total", "Nonces searched.", |d| Some(d.status.hashes as f64));
    add("hits_total", "Hits that the host confirmed.", |d| Some(d.status.hits as f64));
    add("faults_total", "Hangs, errors and wrong results.", |d| Some(d.status.faults as f64));
    add("tuning_gain_ratio", "What tuning has won over the default kernel.", |d| {
        d.status.tuning.as_ref()?.gain
    });
    add("temperature_celsius", "The chip's temperature.", |d| {
        d.sensors.temperature_celsius.map(f64::from)
    });
    add("power_watts", "The card's power draw.", |d| d.sensors.power_watts);
    add("hashes_per_joule", "The card's efficiency.", |d| d.hashes_per_joule);
    add("energy_joules_total", "Energy since the driver was loaded.", |d| d.sensors.energy_joules);
    add("fan_ratio", "Fan speed; 1 is full.", |d| Some(f64::from(d.sensors.fan_percent?) / 100.0));
    add("core_clock_hertz", "The core clock.", |d| {
        Some(f64::from(d.sensors.core_clock_mhz?) * 1e6)
    });
    add("memory_clock_hertz", "The memory clock.", |d| {
        Some(f64::from(d.sensors.memory_clock_mhz?) * 1e6)
    });
}

pub(super) fn add_pools(page: &mut Page, pools: &[UpstreamStatus]) {
    use UpstreamState::{Connecting, Down, Mining, Standby};

    // Two entries may share a URL, so each also has its place in the list.
    let labelled = || {
        let labels =
            |place: usize, url: &str| vec![("pool", place.to_string()), ("url", url.into())];
        pools.iter().enumerate().map(move |(place, pool)| (labels(place, &pool.url), pool))
    };
    let all = [Connecting, Standby, Mining, Down];
    let samples = labelled().flat_map(|(labels, pool)| states(&labels, &all, &pool.state));
    page.family("pool_state", "1 for the state that the pool is in.", samples);
    let samples =
        labelled().flat_map(|(labels, pool)| outcomes(&labels, share_outcomes(&pool.shares)));
    page.family("pool_shares_total", "Hits on the pool's jobs, by how they ended.", samples);

    let mut add = |name: &str, help: &str, value: fn(&UpstreamStatus) -> Option<f64>| {
        let samples = labelled().filter_map(|(labels, pool)| Some((labels, value(pool)?)));
        page.family(&format!("pool_{name}"), help, samples);
    };
    add("difficulty", "The share difficulty.", |pool| pool.difficulty);
    add("latency_seconds", "The round trip of the latest share.", |pool| pool.latency_seconds);
    add("accepted_ratio", "How much of the recent work it accepted.", |pool| pool.accepted_ratio);
    add("unpaid", "1 from when that is under half until it recovers.", |pool| {
        Some(pool.unpaid.into())
    });
    add("down_since_timestamp_seconds", "When it went down.", |pool| Some(pool.down_since? as f64));
}
