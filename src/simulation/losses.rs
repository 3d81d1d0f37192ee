//! Which hits a run may have dropped, judged from what the devices found and the pools received.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::mock_pool::{MockPool, Share};
use crate::device::simulated::Simulated;

/// The longest that a fault takes to end a connection: a stall, and then a timeout.
const FUSE: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, PartialEq)]
enum Fate {
    Unsent,
    /// It was found before its connection was up, and so sat out an outage.
    SentLate,
    SentOn {
        pool: usize,
        connection: usize,
    },
}

pub(super) fn excusable_drops(
    devices: &[Arc<Simulated>],
    pools: &[MockPool],
    disruptions: &[Instant],
) -> u64 {
    let finds: HashMap<Vec<u8>, Instant> =
        devices.iter().flat_map(|device| device.finds()).map(|(at, header)| (header, at)).collect();
    let mut sent = HashMap::new();
    for (pool, mock) in pools.iter().enumerate() {
        let mut up_since = HashMap::new();
        for Share { at, connection, header, .. } in mock.state().shares.clone() {
            let is_late = finds[&header] <= *up_since.entry(connection).or_insert(at);
            sent.insert(
                header,
                if is_late { Fate::SentLate } else { Fate::SentOn { pool, connection } },
            );
        }
    }
    let fate = |(header, &at)| (at, sent.get::<Vec<u8>>(header).copied().unwrap_or(Fate::Unsent));
    let mut fates: Vec<(Instant, Fate)> = finds.iter().map(fate).collect();
    fates.sort_by_key(|&(at, _)| at);
    excusable(&fates, disruptions)
}

/// Counts the runs of unsent hits that a fault explains. Between two hits that one connection
/// carried, the fault has to lie in that very gap. Otherwise it may lie a little before.
fn excusable(fates: &[(Instant, Fate)], disruptions: &[Instant]) -> u64 {
    let (mut total, mut next) = (0, 0);
    for run in fates.chunk_by(|one, other| (one.1 == Fate::Unsent) == (other.1 == Fate::Unsent)) {
        let before = fates[..next].last();
        next += run.len();
        let after = fates.get(next);
        let fuse = match before.zip(after) {
            Some(((_, one), (_, other))) if one == other && *one != Fate::SentLate => {
                Duration::ZERO
            }
            _ => FUSE,
        };
        let explains = |&fault: &Instant| {
            before.is_none_or(|&(at, _)| at <= fault + fuse)
                && after.is_none_or(|&(at, _)| fault <= at)
        };
        if run[0].1 == Fate::Unsent && disruptions.iter().any(explains) {
            total += run.len() as u64;
        }
    }
    total
}

#[test]
fn a_gap_is_excused_only_by_a_fault_that_can_have_caused_it() {
    let start = Instant::now();
    let at = |seconds| start + Duration::from_secs(seconds);
    let on = |connection| Fate::SentOn { pool: 0, connection };
    let gap = |later| {
        [(at(10), on(1)), (at(11), Fate::Unsent), (at(12), Fate::Unsent), (at(13), on(later))]
    };
    for (later_connection, fault, excused) in
        [(1, 11, 2), (1, 9, 0), (2, 9, 2), (2, 1, 0), (2, 14, 0)]
    {
        assert_eq!(excusable(&gap(later_connection), &[at(fault)]), excused, "fault at {fault}");
    }
    assert_eq!(excusable(&gap(2), &[]), 0);
}
