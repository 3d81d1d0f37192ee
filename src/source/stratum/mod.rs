//! The Stratum client.

use std::sync::Arc;

use super::settings::PoolSettings;
use super::transport::Dialler;
use super::upstream::Link;

#[derive(Clone, Default)]
pub(super) struct Spaces {}

pub(super) async fn run(_: Arc<PoolSettings>, mut link: Link, _: Dialler, _: Spaces) {
    while link.reports.recv().await.is_some() {}
}
