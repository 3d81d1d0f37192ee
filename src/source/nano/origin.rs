//! Which web pages may ask for work, and the CORS headers that let them read the reply.

use std::fmt;
use std::str::FromStr;

use hyper::header::{self, HeaderName, HeaderValue};

use crate::net::{authority, host_and_port, http};

pub(crate) const MAX_ORIGINS: usize = 256;
/// Room for the longest host name.
const MAX_ORIGIN_BYTES: usize = 300;

/// A scheme, host and port, spelled as a browser sends them.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Origin(String);

impl FromStr for Origin {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim().trim_end_matches('/').to_ascii_lowercase();
        if text.len() > MAX_ORIGIN_BYTES {
            return Err(format!("an origin has at most {MAX_ORIGIN_BYTES} bytes"));
        }
        spell(&text).map(Self).ok_or_else(|| {
            "expected an origin such as https://wallet.example or http://localhost:4200, \
             in ASCII and with no path or wildcard"
                .into()
        })
    }
}

fn spell(text: &str) -> Option<String> {
    let (scheme, address) = text.split_once("://")?;
    let is_in_scheme = |letter: char| letter.is_ascii_alphanumeric() || "+-.".contains(letter);
    let (host, port) = host_and_port(address).ok()?;
    let address = match (scheme, port) {
        (_, None) | ("http", Some(80)) | ("https", Some(443)) if host.contains(':') => {
            format!("[{host}]")
        }
        (_, None) | ("http", Some(80)) | ("https", Some(443)) => host,
        (_, Some(port)) => authority(&host, port),
    };
    (!scheme.is_empty() && scheme.chars().all(is_in_scheme))
        .then(|| format!("{scheme}://{address}"))
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

crate::input::keys::as_text!(Origin);

/// Who sent a request, going by its `Origin` header.
pub(super) enum Caller {
    /// No web page: a node, a script, or a browser extension, which needs no CORS to read a reply.
    Program,
    AllowedPage(HeaderValue),
    OtherPage(String),
}

impl Caller {
    pub(super) fn of(request: &http::Request, allowed: &[Origin]) -> Self {
        let Some(origin) = request.headers().get(header::ORIGIN) else { return Self::Program };
        let text = String::from_utf8_lossy(origin.as_bytes());
        if allowed.iter().any(|allowed| allowed.0 == text) {
            Self::AllowedPage(origin.clone())
        } else if text.split_once("://").is_some_and(|(scheme, _)| scheme.ends_with("-extension")) {
            Self::Program
        } else {
            Self::OtherPage(text.chars().take(MAX_ORIGIN_BYTES).collect())
        }
    }

    /// Lets an allowed page read the reply, which then also passes as the answer to a preflight.
    pub(super) fn add_cors(self, mut response: http::Response) -> http::Response {
        if let Self::AllowedPage(origin) = self {
            let headers = response.headers_mut();
            headers.insert(header::ACCESS_CONTROL_ALLOW_ORIGIN, origin);
            for (name, value) in [
                (header::VARY, "Origin"),
                (header::ACCESS_CONTROL_ALLOW_METHODS, "POST"),
                // The wildcard does not cover Authorization.
                (header::ACCESS_CONTROL_ALLOW_HEADERS, "Content-Type, Authorization, *"),
                (header::ACCESS_CONTROL_MAX_AGE, "600"),
                // For a public page that calls a private address.
                (HeaderName::from_static("access-control-allow-private-network"), "true"),
            ] {
                headers.insert(name, HeaderValue::from_static(value));
            }
        }
        response
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_origin_is_spelled_as_a_browser_does_or_refused() {
        let read = |text: &str| text.parse::<Origin>().map(|origin| origin.0);
        for (typed, sent) in [
            (" HTTPS://Wallet.Example:443/", "https://wallet.example"),
            ("http://localhost:443", "http://localhost:443"),
            ("http://[::1]", "http://[::1]"),
            ("app://[::1]:80", "app://[::1]:80"),
        ] {
            assert_eq!(read(typed).unwrap(), sent);
        }
        for bad in
            "* null a.b http:// http://*.b http://a/b http://u@a http://a:65536 http://é".split(' ')
        {
            assert!(read(bad).unwrap_err().contains("such as"), "{bad}");
        }
        let long =
            |bytes: usize| read(&format!("{}://{}", "s".repeat(bytes - 256), "a".repeat(253)));
        assert!(long(300).is_ok() && long(301).unwrap_err().contains("300 bytes"));
    }
}
