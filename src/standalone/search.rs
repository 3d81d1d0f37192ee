//! One search over a known range, with its hits in order.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use hashloom_kernels::Layout;
use tokio::sync::mpsc;
use tokio::time::timeout;

use super::Error;
use crate::device::Device;
use crate::engine::{Engine, WatchdogSettings};
use crate::work::{Algorithm, Hit, IndexRange, Job, JobId, Ledger, Report, Space, Switch, Target};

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

    /// With zeros for the nonce, if that was left out.
    pub(crate) fn with_full_header(self) -> Result<Self, String> {
        Ok(Self { header: self.full_header()?, ..self })
    }

    /// How many nonces it covers, over all rolls, or why it cannot be run.
    pub(crate) fn size(&self) -> Result<u128, String> {
        Ok(self.spaces()?.iter().map(|space| space.ledger.available()).sum())
    }

    /// What is left once the first `done` nonces are searched, which are fewer than [`Self::size`].
    pub(crate) fn after(&self, done: u128) -> Self {
        let layout = self.algorithm.layout();
        let (first, full) =
            (IndexRange::between(layout, self.start, u64::MAX), IndexRange::full(layout));
        let position = u128::from(first.first) + done;
        let mut header = self.full_header().expect("a query with a size has a header");
        if let Ok(Some((offset, value))) = self.rolled_field(&header) {
            let rolled = value + (position / full.count) as u32;
            header[offset..][..4].copy_from_slice(&rolled.to_le_bytes());
        }
        let start = (position % full.count) as u64 * u64::from(layout.nonce_step);
        Self { header, start, count: self.count.map(|count| count - done), ..self.clone() }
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
        let layout = self.algorithm.layout();
        let header = self.full_header()?;
        self.algorithm.check_target(self.target)?;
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

/// An engine that runs one query at a time, and keeps its kernels between them.
pub(crate) struct SearchEngine {
    engine: Engine,
    reports: mpsc::Receiver<Report>,
}

impl SearchEngine {
    pub(crate) fn start(devices: Vec<Arc<dyn Device>>) -> Self {
        let (engine, reports) = Engine::start(devices, WatchdogSettings::default());
        Self { engine, reports }
    }

    /// Runs `query`, and returns how many hits it passed to `observe`.
    pub(crate) async fn search<E: From<Error>>(
        &mut self,
        query: &Query,
        observe: impl FnMut(Progress) -> Result<(), E>,
    ) -> Result<u64, E> {
        let outcome = self.search_spaces(query, observe).await;
        self.engine.withdraw();
        outcome
    }

    async fn search_spaces<E: From<Error>>(
        &mut self,
        query: &Query,
        mut observe: impl FnMut(Progress) -> Result<(), E>,
    ) -> Result<u64, E> {
        let Self { engine, reports } = self;
        let spaces = query.spaces().map_err(Error::Input)?;
        let total = spaces.iter().map(|space| space.ledger.available()).sum();
        let (mut found, mut before) = (0, 0);
        for space in spaces {
            let job = Job { first_hit_wins: !query.all, ..Job::new(space.clone(), query.target) };
            let (id, mut waiting) = (job.id, BTreeMap::new());
            engine.publish(Arc::new(job), Switch::Replace);
            loop {
                // Read first: the hits of nonces below this position have been reported by now.
                let (spent, searched) = (space.ledger.is_spent(), space.ledger.searched_below());
                std::iter::from_fn(|| reports.try_recv().ok())
                    .for_each(|report| keep_hit(&mut waiting, id, report));
                while let Some(next) = waiting.first_entry().filter(|next| *next.key() < searched) {
                    observe(Progress::Hit(next.remove()))?;
                    found += 1;
                    if !query.all {
                        return Ok(found);
                    }
                }
                observe(Progress::Searched { done: before + searched, total })?;
                if spent {
                    break;
                }
                let tick = if waiting.is_empty() { IDLE_TICK } else { BUSY_TICK };
                let outage = match timeout(tick, reports.recv()).await {
                    Ok(Some(report)) => {
                        keep_hit(&mut waiting, id, report);
                        continue;
                    }
                    Ok(None) => engine.status().outage().or(Some("the workers have ended".into())),
                    Err(_) => engine.status().outage(),
                };
                outage.map_or(Ok(()), |why| Err(Error::Device(why)))?;
            }
            before += space.ledger.searched_below();
        }
        Ok(found)
    }

    /// Runs `query` and returns its hits.
    pub(super) async fn collect(&mut self, query: &Query) -> Result<Vec<Hit>, Error> {
        let mut hits = Vec::new();
        let keep = |progress: Progress| {
            if let Progress::Hit(hit) = progress {
                hits.push(hit);
            }
            Ok::<(), Error>(())
        };
        self.search(query, keep).await?;
        Ok(hits)
    }

    /// A report on a search that is over. Left unread, these could hold up the workers.
    pub(super) async fn late_report(&mut self) -> Option<Report> {
        self.reports.recv().await
    }

    pub(crate) async fn stop(self) {
        drop(self.reports);
        self.engine.stop().await;
    }
}

/// Keeps a hit of the current job by its position. An earlier search's may still come.
fn keep_hit(waiting: &mut BTreeMap<u128, Hit>, current: JobId, report: Report) {
    if let Report::Hit(hit) = report
        && hit.job.id == current
    {
        waiting.insert(hit.job.space.position_of(hit.template, hit.nonce), hit);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::work::algorithm;

    /// Each header, with its nonce in place, in the order of the search.
    fn headers(query: &Query) -> Vec<Vec<u8>> {
        let (layout, mut headers) = (query.algorithm.layout(), Vec::new());
        for space in query.spaces().unwrap() {
            while let Some(lease) = space.lease(1) {
                let mut header = lease.header.to_vec();
                layout.place_nonce(&mut header, lease.first_index * u64::from(layout.nonce_step));
                headers.push(header);
                lease.settle(1);
            }
        }
        headers
    }

    #[test]
    fn a_resumed_search_covers_just_what_was_left() {
        let starts =
            [("sha256d", 0xffff_fffb), ("sia", u64::MAX - 5000), ("sia", u64::MAX), ("sia", 1)];
        for (name, start) in starts {
            let whole = Query::new(algorithm(name), vec![7; 80], Target::MAX);
            let whole = Query { start, count: Some(12), roll: Some(68), ..whole };
            for done in 0..12 {
                assert_eq!(headers(&whole.after(done as u128)), headers(&whole)[done..], "{name}");
            }
        }
    }
}
