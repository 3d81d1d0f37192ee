//! What to call this rig, among an operator's others.

use std::sync::LazyLock;

static HOST: LazyLock<Option<String>> = LazyLock::new(crate::input::host_name);

/// The worker of the first user that names one, or else the host.
pub(super) fn rig_name<'a>(mut users: impl Iterator<Item = &'a str>) -> Option<String> {
    users.find_map(worker).map(String::from).or_else(|| HOST.clone())
}

/// Pools take `wallet.worker`, and some a mail address or a difficulty after that.
fn worker(user: &str) -> Option<&str> {
    let (account, worker) = user.split(['/', '+']).next()?.split_once('.')?;
    (!worker.is_empty() && !account.contains('@') && !worker.contains('@')).then_some(worker)
}

#[test]
fn the_worker_follows_the_wallet() {
    for user in ["wallet.rig1", "wallet.rig1/me@mail.example", "wallet.rig1+512"] {
        assert_eq!(worker(user), Some("rig1"));
    }
    for user in ["wallet", "wallet.", "me@mail.example", "first.last@mail.example"] {
        assert_eq!(worker(user), None);
    }
}
