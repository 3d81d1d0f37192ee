//! Which hits a run may have dropped, judged from what the devices found and the pools received.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::mock_pool::{MockPool, Share};
use crate::device::simulated::Simulated;

/// The longest that a fault takes to end a connection: a stall, and then a timeout.
pub(super) const FUSE: Duration = Duration::from_secs(5);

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

#[derive(Clone, Copy)]
struct Hit {
    /// When its launch ended.
    found: Instant,
    /// When the host read that launch's result, which a busy worker may do much later.
    collected: Instant,
    fate: Fate,
}

pub(super) fn excusable_drops(
    devices: &[Arc<Simulated>],
    pools: &[MockPool],
    disruptions: &[Instant],
) -> u64 {
    let finds: HashMap<Vec<u8>, [Instant; 2]> =
        devices.iter().flat_map(|device| device.finds()).map(|(at, header)| (header, at)).collect();
    let mut sent = HashMap::new();
    for (pool, mock) in pools.iter().enumerate() {
        let mut up_since = HashMap::new();
        for Share { at, connection, header, other_headers, .. } in mock.state().shares.clone() {
            let header =
                [header].into_iter().chain(other_headers).find(|it| finds.contains_key(it));
            let header = header.expect("a device found each share that a pool received");
            let is_late = finds[&header][0] <= *up_since.entry(connection).or_insert(at);
            sent.insert(
                header,
                if is_late { Fate::SentLate } else { Fate::SentOn { pool, connection } },
            );
        }
    }
    let hit = |(header, &[found, collected]): (&Vec<u8>, &[Instant; 2])| Hit {
        found,
        collected,
        fate: sent.get(header).copied().unwrap_or(Fate::Unsent),
    };
    let mut hits: Vec<Hit> = finds.iter().map(hit).collect();
    // Launches may end at one instant, and a connection can end partway through their hits.
    hits.sort_by_key(|hit| (hit.found, hit.fate == Fate::Unsent));
    excusable(&hits, disruptions)
}

/// Counts the unsent hits that a fault explains. Between two hits that one connection carried, the
/// fault has to lie in that very gap. Otherwise it may lie a little before. It may also come while
/// the hit is still on its device.
fn excusable(hits: &[Hit], disruptions: &[Instant]) -> u64 {
    let (mut total, mut next) = (0, 0);
    for run in hits.chunk_by(|a, b| (a.fate == Fate::Unsent) == (b.fate == Fate::Unsent)) {
        let before = hits[..next].last();
        next += run.len();
        let after = hits.get(next);
        let fuse = match before.zip(after) {
            Some((one, other)) if one.fate == other.fate && one.fate != Fate::SentLate => {
                Duration::ZERO
            }
            _ => FUSE,
        };
        let explains = |fault: Instant, hit: &Hit| {
            before.is_none_or(|before| before.found <= fault + fuse)
                && after.is_none_or(|after| fault <= after.found.max(hit.collected))
        };
        let is_excused = |hit: &&Hit| disruptions.iter().any(|&fault| explains(fault, hit));
        total +=
            run.iter().filter(|hit| hit.fate == Fate::Unsent).filter(is_excused).count() as u64;
    }
    total
}

#[test]
fn a_gap_is_excused_only_by_a_fault_that_can_have_caused_it() {
    let start = Instant::now();
    let at = |seconds| start + Duration::from_secs(seconds);
    let hit = |found, collected, fate| Hit { found: at(found), collected: at(collected), fate };
    let on = |found, connection| hit(found, found, Fate::SentOn { pool: 0, connection });
    let gap =
        |later| [on(10, 1), hit(11, 11, Fate::Unsent), hit(12, 14, Fate::Unsent), on(13, later)];
    for (later_connection, fault, excused) in
        [(1, 11, 2), (1, 9, 0), (2, 9, 2), (2, 1, 0), (1, 14, 1), (2, 15, 0)]
    {
        assert_eq!(excusable(&gap(later_connection), &[at(fault)]), excused, "fault at {fault}");
    }
    assert_eq!(excusable(&gap(2), &[]), 0);
}
