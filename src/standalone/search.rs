//! One search over a known range, with its hits in order.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use hashloom_kernels::Layout;
use tokio::time::timeout;

use super::Error;
use crate::device::Device;
use crate::engine::{Engine, WatchdogSettings};
use crate::work::{Algorithm, Hit, IndexRange, Job, Ledger, Report, Space, Switch, Target};

/// How often progress is shown while nothing happens.
const IDLE_TICK: Duration = Duration::from_millis(100);
/// How often to look whether the nonces below a waiting hit are done.
const BUSY_TICK: Duration = Duration::from_millis(1);

#[derive(Clone)]
pub(crate) struct Query {
    pub algorithm: Arc<Algorithm>,
    /// The nonce's bytes are ignored, and may be left out.
    pub header: Vec<u8>,
    pub target: Target,
    /// A nonce value; it is rounded up to the step.
    pub start: u64,
    /// Nonces to try, over all rolls.
    pub count: Option<u128>,
    /// The offset of a 4-byte little-endian field that rises by one whenever the nonces are spent.
    pub roll: Option<usize>,
    /// Every hit, rather than the lowest.
    pub all: bool,
}

pub(crate) enum Progress {
    Hit(Hit),
    Searched { done: u128, total: u128 },
}

impl Query {
    /// The whole range, for the lowest hit.
    pub(crate) fn new(algorithm: Arc<Algorithm>, header: Vec<u8>, target: Target) -> Self {
        Self { algorithm, header, target, start: 0, count: None, roll: None, all: false }
    }

    fn full_header(&self) -> Result<Vec<u8>, String> {
        let (layout, mut header) = (self.algorithm.layout(), self.header.clone());
        if header.len() + layout.nonce_bytes == layout.header_bytes {
            header.splice(layout.nonce_offset..layout.nonce_offset, vec![0; layout.nonce_bytes]);
        }
        if header.len() != layout.header_bytes {
            let (name, whole, given) = (&self.algorithm.name, layout.header_bytes, header.len());
            let wanted =
                format!("{whole} bytes, or {} without the nonce", whole - layout.nonce_bytes);
            return Err(format!("{name} takes a header of {wanted}, not {given}"));
        }
        Ok(header)
    }

    /// The offset of the rolled field, if there is one, and its first value.
    fn rolled_field(&self, header: &[u8]) -> Result<Option<(usize, u32)>, String> {
        let Some(offset) = self.roll else { return Ok(None) };
        let Layout { nonce_offset, nonce_bytes, .. } = *self.algorithm.layout();
        match header.get(offset..).and_then(<[u8]>::first_chunk) {
            Some(field) if offset + 4 <= nonce_offset || offset >= nonce_offset + nonce_bytes => {
                Ok(Some((offset, u32::from_le_bytes(*field))))
            }
            _ => Err(format!(
                "the 4 bytes to roll at offset {offset} must lie in the header and outside the nonce"
            )),
        }
    }

    /// What to search, in order: the rest of the first template, whole rolled ones, and a last part.
    fn spaces(&self) -> Result<Vec<Arc<Space>>, String> {
        let (layout, rule) = (self.algorithm.layout(), self.algorithm.rule());
        let header = self.full_header()?;
        if !self.target.fits(rule) {
            let (bytes, name) = (rule.compare_bytes, &self.algorithm.name);
            return Err(format!("the target is wider than the {bytes} bytes that {name} compares"));
        }
        if self.start > layout.max_nonce() {
            return Err(format!("the start does not fit a nonce of {} bytes", layout.nonce_bytes));
        }
        let roll = self.rolled_field(&header)?;
        let space = |rolled: u64, templates: u64, nonces: IndexRange| {
            let header = header.clone();
            Space::new(self.algorithm.clone(), Ledger::new(templates, nonces), move |number| {
                let mut header = header.clone();
                if let Some((offset, value)) = roll {
                    header[offset..][..4]
                        .copy_from_slice(&(value + (rolled + number) as u32).to_le_bytes());
                }
                header
            })
        };
        let (first, full) =
            (IndexRange::between(layout, self.start, u64::MAX), IndexRange::full(layout));
        let rolls = roll.map_or(0, |(_, value)| u32::MAX - value);
        let count = self.count.unwrap_or(u128::MAX);
        let later = count.saturating_sub(first.count).min(u128::from(rolls) * full.count);
        let whole = (later / full.count) as u64;
        Ok(vec![
            space(0, 1, IndexRange { count: first.count.min(count), ..first }),
            space(1, whole, full),
            space(1 + whole, 1, IndexRange { count: later % full.count, ..full }),
        ])
    }
}

/// Runs `query`, and returns how many hits it passed to `observe`.
pub(crate) async fn search<E: From<Error>>(
    devices: Vec<Arc<dyn Device>>,
    query: &Query,
    mut observe: impl FnMut(Progress) -> Result<(), E>,
) -> Result<u64, E> {
    let spaces = query.spaces().map_err(Error::Input)?;
    let total = spaces.iter().map(|space| space.ledger.available()).sum();
    let (engine, mut reports) = Engine::start(devices, WatchdogSettings::default());
    let (mut found, mut before) = (0, 0);
    let outcome = async {
        for space in spaces {
            let job = Job { first_hit_wins: !query.all, ..Job::new(space.clone(), query.target) };
            engine.publish(Arc::new(job), Switch::Replace);
            let mut waiting = BTreeMap::new();
            loop {
                // Read first: the hits of nonces below this position have been reported by now.
                let (spent, searched) = (space.ledger.is_spent(), space.ledger.searched_below());
                std::iter::from_fn(|| reports.try_recv().ok())
                    .for_each(|report| keep_hit(&mut waiting, report));
                while let Some(next) = waiting.first_entry().filter(|next| *next.key() < searched) {
                    observe(Progress::Hit(next.remove()))?;
                    found += 1;
                    if !query.all {
                        return Ok(());
                    }
                }
                observe(Progress::Searched { done: before + searched, total })?;
                if spent {
                    break;
                }
                let tick = if waiting.is_empty() { IDLE_TICK } else { BUSY_TICK };
                let outage = match timeout(tick, reports.recv()).await {
                    Ok(Some(report)) => {
                        keep_hit(&mut waiting, report);
                        continue;
                    }
                    Ok(None) => engine.status().outage().or(Some("the workers have ended".into())),
                    Err(_) => engine.status().outage(),
                };
                outage.map_or(Ok(()), |why| Err(Error::Device(why)))?;
            }
            before += space.ledger.searched_below();
        }
        Ok(())
    };
    let outcome: Result<(), E> = outcome.await;
    drop(reports);
    engine.stop().await;
    outcome.map(|()| found)
}

fn keep_hit(waiting: &mut BTreeMap<u128, Hit>, report: Report) {
    if let Report::Hit(hit) = report {
        waiting.insert(hit.job.space.position_of(hit.template, hit.nonce), hit);
    }
}

/// Runs `query` and returns its hits.
pub(crate) async fn collect(
    devices: Vec<Arc<dyn Device>>,
    query: &Query,
) -> Result<Vec<Hit>, Error> {
    let mut hits = Vec::new();
    let keep = |progress: Progress| {
        if let Progress::Hit(hit) = progress {
            hits.push(hit);
        }
        Ok::<(), Error>(())
    };
    search(devices, query, keep).await?;
    Ok(hits)
}
