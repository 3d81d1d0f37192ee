//! Where and when to connect next: after a failure, or on a pool's `client.reconnect`.

use std::time::Duration;

use serde_json::Value;

use super::message::whole_number;
use crate::source::backoff::Backoff;
use crate::source::settings::{PoolSettings, Url};
use crate::source::url::host_name;

const LONGEST_REDIRECT_WAIT: Duration = Duration::from_secs(30);
/// More redirects in a row than this are a loop.
const MAX_HOPS: u32 = 5;

#[derive(Debug, Clone, PartialEq)]
pub(super) struct Redirect {
    /// Absent parts stay as they are.
    host: Option<String>,
    port: Option<u16>,
    wait: Duration,
}

impl Redirect {
    /// From `[host, port, wait]`. Anyone on the path of a plain connection can send one, so it
    /// may only name a host that the operator has named.
    pub(super) fn parse(params: &[Value], pool: &PoolSettings) -> Result<Self, &'static str> {
        let given =
            |index: usize| params.get(index).filter(|value| !value.is_null() && *value != "");
        let is_allowed = |host: &String| {
            let mut listed = pool.redirect_hosts.iter().filter_map(|other| host_name(other.trim()));
            *host == pool.url.host || listed.any(|other| other == *host)
        };
        let host = given(0).map(|host| {
            let allowed = host.as_str().and_then(host_name).filter(is_allowed);
            allowed.ok_or("it names another host; to allow that, list it in redirect_hosts")
        });
        let port = given(1).map(|port| {
            whole_number(port).and_then(|port| port.try_into().ok()).ok_or("its port is not valid")
        });
        let wait = Duration::from_secs(given(2).and_then(whole_number).unwrap_or(0));
        Ok(Self {
            host: host.transpose()?,
            port: port.transpose()?.filter(|&port| port != 0),
            wait: wait.min(LONGEST_REDIRECT_WAIT),
        })
    }
}

/// Why a connection is over.
#[derive(Debug, PartialEq)]
pub(super) enum Ending {
    Failed(String),
    Redirected(Redirect),
}

pub(super) struct Route {
    home: Url,
    /// The settings, with the address to connect to next.
    pub next: PoolSettings,
    backoff: Backoff,
    hops: u32,
}

impl Route {
    pub(super) fn new(pool: &PoolSettings) -> Self {
        Self { home: pool.url.clone(), next: pool.clone(), backoff: Backoff::default(), hops: 0 }
    }

    /// Returns how long to wait, and the failure unless a redirect is being followed.
    pub(super) fn after(&mut self, ending: Ending, had_worked: bool) -> (Duration, Option<String>) {
        if had_worked {
            self.backoff.reset();
            self.hops = 0;
        }
        let failure = match ending {
            Ending::Redirected(Redirect { host, port, wait }) if self.hops < MAX_HOPS => {
                let url = &mut self.next.url;
                url.host = host.unwrap_or_else(|| url.host.clone());
                url.port = port.unwrap_or(url.port);
                self.hops += 1;
                return (wait, None);
            }
            Ending::Redirected(_) => format!("it redirected more than {MAX_HOPS} times in a row"),
            Ending::Failed(reason) if self.next.url == self.home => reason,
            Ending::Failed(reason) => format!("after a redirect to {}, {reason}", self.next.url),
        };
        self.next.url = self.home.clone();
        self.hops = 0;
        (self.backoff.next_delay(), Some(failure))
    }
}
