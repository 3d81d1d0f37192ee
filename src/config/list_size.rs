//! How much a list of pools has room for. A longer one is cut short rather than refused, so that a
//! file which once worked still mines.

use std::collections::BTreeMap;
use std::path::PathBuf;

use crate::source::settings::UpstreamSettings;

/// Each has a connection and its buffers, and the longest file could name eighty times as many.
pub(super) const MAX_POOLS: usize = 1000;
/// Every pool that names a password's file has its own copy.
const MAX_PASSWORD_MIB: usize = 8;
/// Each pool repeats what it takes from elsewhere, such as its user or its algorithm's name. This is
/// room for a full list on the longest chain.
const MAX_SHOWN_MIB: usize = 20;
/// Of the `tls_ca` files that are longer than a system's whole bundle. Only connected pools keep
/// theirs, so shorter ones cannot add up.
const MAX_AUTHORITIES_MIB: u64 = 32;
const USUAL_AUTHORITIES_BYTES: u64 = 512 << 10;

#[derive(Default)]
pub(super) struct ListSize {
    pools: usize,
    password_bytes: usize,
    shown_bytes: usize,
    long_authorities: BTreeMap<PathBuf, u64>,
}

impl ListSize {
    /// Whether the list has room for `pool`, which `check` prints as `shown`. It ends at the first
    /// that has none. Blocks.
    pub(super) fn admit(&mut self, pool: &UpstreamSettings<()>, shown: &str) -> bool {
        let of_proxy = pool.endpoint.proxy.iter().flat_map(|proxy| &proxy.login);
        let passwords = of_proxy.chain([&pool.login]).map(|login| login.password.expose().len());
        self.password_bytes += passwords.sum::<usize>();
        self.shown_bytes += shown.len();
        let sized = |path: PathBuf| path.metadata().ok().map(|file| (path, file.len()));
        let authorities = pool.endpoint.tls_ca.clone().and_then(sized);
        self.long_authorities.extend(authorities.filter(|it| it.1 > USUAL_AUTHORITIES_BYTES));
        let has_room = self.pools == 0 || self.excess().is_none();
        self.pools += usize::from(has_room);
        has_room
    }

    /// For a list that was given `named` pools.
    pub(super) fn warning(&self, named: usize) -> Option<String> {
        let (used, why) = (self.pools, self.excess().unwrap_or_default());
        let more = named - used;
        (more > 0)
            .then(|| format!("only the first {used} pools are used, and {more} more are not{why}"))
    }

    fn excess(&self) -> Option<String> {
        if self.password_bytes > MAX_PASSWORD_MIB << 20 {
            let hint = "is each password_file the right file?";
            return Some(format!(": their passwords are over {MAX_PASSWORD_MIB} MiB; {hint}"));
        }
        if self.long_authorities.values().sum::<u64>() > MAX_AUTHORITIES_MIB << 20 {
            let hint = "let the pools share one";
            return Some(format!(
                ": their tls_ca files are over {MAX_AUTHORITIES_MIB} MiB; {hint}"
            ));
        }
        let hint = "shorten a name or user that many pools have";
        (self.shown_bytes > MAX_SHOWN_MIB << 20)
            .then(|| format!(": written out, their settings are over {MAX_SHOWN_MIB} MiB; {hint}"))
    }
}
