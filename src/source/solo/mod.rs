//! Solo mining on a node, by `getblocktemplate` and `submitblock`.

use std::sync::Arc;

use super::settings::PoolSettings;
use super::upstream::Link;

/// The output script for `coinbase_address` or `coinbase_script`, or why the settings are unfit.
pub(crate) fn payout_script(settings: &PoolSettings) -> Result<Vec<u8>, String> {
    Err(format!("{} cannot be mined yet", settings.url))
}

/// Serves `link` until its reports end.
pub(super) async fn run(settings: Arc<PoolSettings>, mut link: Link) {
    while link.reports.recv().await.is_some() {}
    drop(settings);
}
