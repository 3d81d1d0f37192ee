//! What the operator says about any upstream, be it a pool or a node.

use std::fmt;
use std::sync::Arc;

use crate::net::{Endpoint, Url};
use crate::secret::{Login, Password};
use crate::work::Algorithm;

const MAX_QUOTED_CHARS: usize = 200;

/// One `[[pool]]` table, checked. `P` holds the keys that only its protocol has. It prints as its
/// address, without secrets.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct UpstreamSettings<P> {
    pub endpoint: Endpoint,
    pub login: Login,
    pub algorithm: Arc<Algorithm>,
    pub protocol: P,
}

impl UpstreamSettings<()> {
    /// The defaults, with the URL's login if it has one.
    pub(crate) fn new(url: Url, algorithm: Arc<Algorithm>) -> Self {
        let login = url.login.clone();
        let login = login.unwrap_or(Login { user: String::new(), password: Password::new("x") });
        Self { endpoint: Endpoint { url, ..Endpoint::default() }, login, algorithm, protocol: () }
    }
}

impl<P> UpstreamSettings<P> {
    pub(crate) fn speaking<Q>(&self, protocol: Q) -> UpstreamSettings<Q> {
        let (endpoint, login) = (self.endpoint.clone(), self.login.clone());
        UpstreamSettings { endpoint, login, algorithm: self.algorithm.clone(), protocol }
    }

    /// The server's words, fit to be shown.
    pub(super) fn quote(&self, text: &str) -> String {
        self.login.password.quote(text, MAX_QUOTED_CHARS)
    }
}

impl<P> fmt::Display for UpstreamSettings<P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.endpoint.url.fmt(f)
    }
}
