//! Where and when to connect next: after a failure, or on a pool's `client.reconnect`.

use std::time::Duration;

use super::message::whole_number;
use super::settings::PoolSettings;
use crate::net::json::Json;
use crate::net::{Endpoint, Url, host_name};
use crate::source::backoff::Backoff;
use crate::source::disconnect::Disconnect;

const LONGEST_REDIRECT_WAIT: Duration = Duration::from_secs(30);
/// More redirects in a row than this are a loop.
const MAX_HOPS: u32 = 5;

/// The default is to connect anew, at once.
#[derive(Debug, Clone, Default, PartialEq)]
pub(super) struct Redirect {
    /// Absent parts stay as they are.
    host: Option<String>,
    port: Option<u16>,
    wait: Duration,
}

impl Redirect {
    /// From `[host, port, wait]`. Anyone on the path of a plain connection can send one, so it
    /// may only name a host that the operator has named.
    pub(super) fn parse(params: Json, pool: &PoolSettings) -> Result<Self, &'static str> {
        let is_given = |value: &Json| !value.is_null() && value.raw() != "\"\"";
        let [host, port, wait] = params.items().map(|value| Some(value).filter(is_given));
        let is_allowed = |host: &String| {
            let mut listed =
                pool.protocol.redirect_hosts.iter().filter_map(|other| host_name(other));
            *host == pool.endpoint.url.host || listed.any(|other| other == *host)
        };
        let host = host.map(|host| {
            let allowed = host.text().as_deref().and_then(host_name).filter(is_allowed);
            allowed.ok_or("it names another host; to allow that, list it in redirect_hosts")
        });
        let port = port.map(|port| {
            whole_number(port).and_then(|port| port.try_into().ok()).ok_or("its port is not valid")
        });
        let wait = Duration::from_secs(wait.and_then(whole_number).unwrap_or(0));
        Ok(Self {
            host: host.transpose()?,
            port: port.transpose()?.filter(|&port| port != 0),
            wait: wait.min(LONGEST_REDIRECT_WAIT),
        })
    }
}

pub(super) struct Route {
    home: Url,
    /// Where to connect next.
    pub next: Endpoint,
    backoff: Backoff,
    hops: u32,
}

impl Route {
    pub(super) fn new(home: &Endpoint) -> Self {
        Self { home: home.url.clone(), next: home.clone(), backoff: Backoff::default(), hops: 0 }
    }

    pub(super) fn note_success(&mut self) {
        self.backoff.reset();
        self.hops = 0;
    }

    /// Returns how long to wait first.
    pub(super) fn follow(&mut self, redirect: Redirect) -> Result<Duration, Disconnect> {
        if self.hops == MAX_HOPS {
            return Err(Disconnect::RedirectLoop(MAX_HOPS));
        }
        let url = &mut self.next.url;
        url.host = redirect.host.unwrap_or_else(|| url.host.clone());
        url.port = redirect.port.unwrap_or(url.port);
        self.hops += 1;
        Ok(redirect.wait)
    }

    /// Goes back to the configured address. Returns how long to wait, and the reason to show.
    pub(super) fn fail(&mut self, reason: Disconnect) -> (Duration, Disconnect) {
        let wait = self.backoff.next_delay();
        if reason.needs_the_operator() {
            // Skipping a step makes the waits grow fourfold.
            self.backoff.next_delay();
        }
        self.hops = 0;
        match std::mem::replace(&mut self.next.url, self.home.clone()) {
            tried if tried == self.home => (wait, reason),
            tried => (wait, Disconnect::AfterRedirect(tried.into(), reason.into())),
        }
    }
}
