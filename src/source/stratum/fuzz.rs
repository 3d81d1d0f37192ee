//! The session's way in for a fuzzer.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::Instant;

use super::dialect::{self, DialectRef};
use super::session::{Action, Session};
use super::{StratumSettings, WorkMemory};
use crate::source::settings::UpstreamSettings;
use crate::work::{Catalog, Hit, Job, Report, UpstreamId};

static CATALOG: LazyLock<Catalog> = LazyLock::new(Catalog::built_in);

/// Feeds each line of `bytes` to a session that has sent its first requests, with ids from 1
/// on. Every job yields a hit, and a line that ends the connection begins a new one. Returns the
/// lines sent.
pub(crate) fn session(dialect: DialectRef, bytes: &[u8]) -> Vec<String> {
    let usual = CATALOG.named("sha256d").expect("built in");
    let mut algorithms = [&usual].into_iter().chain(CATALOG.iter());
    let algorithm = algorithms.find(|algorithm| dialect::check(dialect, algorithm).is_ok());
    let url = "pool.example:3333".parse().expect("a valid URL");
    let pool = UpstreamSettings::new(url, algorithm.expect("one fits").clone());
    let pool =
        pool.speaking(StratumSettings { dialect, ..StratumSettings::fitting(&pool.algorithm) });
    let (mut now, mut sent) = (Instant::now(), Vec::new());
    let (memory, catalog) = (WorkMemory::default(), watch::channel(CATALOG.clone()).1);
    let mut session = Session::new(Arc::new(pool), UpstreamId(1), memory, catalog, now);
    session.connected(now);
    for line in String::from_utf8_lossy(bytes).lines() {
        now += Duration::from_millis(100);
        let understood = session.receive(line, now).is_ok();
        for action in session.take_actions() {
            match action {
                Action::Offer(job, _) => session.report(first_hit(job), now),
                Action::Send(line) | Action::SendSecret { shown: line, .. } => sent.push(line),
                Action::Count { .. } => {}
            }
        }
        if !understood || session.tick(now).is_err() {
            session.disconnected(now);
            session.connected(now);
        }
        assert!(session.deadline(now) > Some(now), "the client would spin, or wait for ever");
    }
    sent
}

/// The job's next nonce, with a digest of zeros.
fn first_hit(job: Arc<Job>) -> Report {
    let Some(lease) = job.space.lease(1) else { return Report::Spent(job) };
    let layout = job.algorithm().layout();
    let nonce = lease.first_index * u64::from(layout.nonce_step);
    let (template, mut header) = (lease.template, lease.header.to_vec());
    layout.place_nonce(&mut header, nonce);
    lease.settle(1);
    Report::Hit(Hit { job, device: 0, template, nonce, header, digest: vec![0; 32] })
}
