//! An ordered list of pools and nodes. They stay connected, and the best live one gets the engine.

mod entry;
mod settings;
mod starvation;
mod supervisor;

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::{Notify, mpsc, watch};
use tokio::task::JoinSet;

pub(crate) use self::settings::{FailoverSettings, Protocol};
use self::supervisor::Supervisor;
use super::solo::Nodes;
use super::status::{ShareCounts, UpstreamStatus};
use crate::engine::Engine;
use crate::net::Dialler;
use crate::work::{Algorithm, Catalog, Job, Report, Switch};

/// Whoever searches the chosen entry's jobs: the engine, or the built-in pool's miners.
pub(crate) trait JobSink: Send + Sync + 'static {
    fn publish(&self, job: Arc<Job>, switch: Switch);

    /// The jobs so far are no longer to be searched.
    fn withdraw(&self);

    /// Jobs of this algorithm are likely to come.
    fn warm_up(&self, _: Arc<Algorithm>) {}
}

impl JobSink for Engine {
    fn publish(&self, job: Arc<Job>, switch: Switch) {
        Engine::publish(self, job, switch);
    }

    fn withdraw(&self) {
        Engine::withdraw(self);
    }

    fn warm_up(&self, algorithm: Arc<Algorithm>) {
        Engine::warm_up(self, algorithm);
    }
}

/// What the handle and the supervising task both see.
struct Shared {
    settings: watch::Sender<FailoverSettings>,
    catalog: watch::Sender<Catalog>,
    statuses: Mutex<Vec<Arc<Mutex<UpstreamStatus>>>>,
    totals: watch::Sender<ShareCounts>,
    gave_up: watch::Sender<Option<String>>,
    finishing: Notify,
    nodes: Nodes,
}

/// A handle to the list. Its connections end when the last clone is dropped.
#[derive(Clone)]
pub(crate) struct Failover {
    shared: Arc<Shared>,
    task: Arc<Mutex<JoinSet<()>>>,
}

impl Failover {
    /// `catalog` holds the algorithms that a pool's job may name.
    pub(crate) fn start(
        dialler: Dialler,
        settings: FailoverSettings,
        catalog: Catalog,
        sink: impl JobSink,
        reports: mpsc::Receiver<Report>,
    ) -> Self {
        let shared = Arc::new(Shared {
            settings: watch::Sender::new(settings),
            catalog: watch::Sender::new(catalog),
            statuses: Mutex::default(),
            totals: watch::Sender::default(),
            gave_up: watch::Sender::default(),
            finishing: Notify::new(),
            nodes: Nodes::default(),
        });
        let task = JoinSet::from_iter([
            Supervisor::new(shared.clone(), Box::new(sink), dialler).run(reports)
        ]);
        Self { shared, task: Arc::new(Mutex::new(task)) }
    }

    /// Each entry, in order of preference.
    pub(crate) fn status(&self) -> Vec<UpstreamStatus> {
        self.shared.statuses.lock().iter().map(|status| status.lock().clone()).collect()
    }

    /// Every share since the start, those of entries that a reload removed included.
    pub(crate) fn totals(&self) -> ShareCounts {
        self.shared.totals.borrow().clone()
    }

    /// Entries whose settings are unchanged keep their connection.
    pub(crate) fn reload(&self, settings: FailoverSettings, catalog: Catalog) {
        self.shared.catalog.send_replace(catalog);
        self.shared.settings.send_replace(settings);
    }

    /// Resolves, with the reason, once every entry is past the retry limit.
    pub(crate) async fn gave_up(&self) -> String {
        // `self` keeps this sender alive, as it does the next.
        let _ = self.shared.gave_up.subscribe().wait_for(Option::is_some).await;
        self.shared.gave_up.borrow().clone().unwrap_or_default()
    }

    /// Resolves once this many shares have been accepted.
    pub(crate) async fn accepted(&self, shares: u64) {
        let _ = self.shared.totals.subscribe().wait_for(|totals| totals.accepted >= shares).await;
    }

    /// To follow [`Engine::stop`]: sends and counts the hits in hand, in at most a second. A found
    /// block that is not on disk by then gets a little longer.
    pub(crate) async fn finish(&self) {
        self.shared.finishing.notify_one();
        let mut task = std::mem::take(&mut *self.task.lock());
        task.join_next().await;
        self.shared.nodes.pending.close().await;
    }

    pub(super) fn nodes(&self) -> &Nodes {
        &self.shared.nodes
    }

    /// How many found blocks are neither delivered nor saved.
    pub(crate) fn lost_blocks(&self) -> usize {
        self.shared.nodes.pending.lost()
    }
}
