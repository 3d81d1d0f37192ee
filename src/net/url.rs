//! The addresses of pools, nodes and proxies. No error here repeats the text, which may hold a
//! password anywhere once it is mistyped.

use std::fmt;
use std::net::Ipv6Addr;
use std::str::FromStr;

use percent_encoding::percent_decode_str;

use crate::input::keys::as_text;
use crate::secret::{Login, Password};

/// Ours first, and then other miners' spellings.
const TCP_SCHEMES: [&str; 4] = ["stratum+tcp", "stratum", "stratum1+tcp", "tcp"];
const TLS_SCHEMES: [&str; 9] = [
    "stratum+ssl",
    "stratum+tls",
    "stratum+tcps",
    "stratum+tls12",
    "stratum1+ssl",
    "stratum1+tls",
    "stratums",
    "ssl",
    "tls",
];
const SOCKS_PORT: u16 = 1080;
pub(super) const BAD_PORT: &str = "the port must be a number from 1 to 65535";

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Scheme {
    #[default]
    Tcp,
    Tls,
    WebSocket,
    SecureWebSocket,
    Http,
    Https,
}

impl Scheme {
    fn name(self) -> &'static str {
        match self {
            Self::Tcp => "stratum+tcp",
            Self::Tls => "stratum+ssl",
            Self::WebSocket => "ws",
            Self::SecureWebSocket => "wss",
            Self::Http => "http",
            Self::Https => "https",
        }
    }

    pub(crate) fn is_encrypted(self) -> bool {
        matches!(self, Self::Tls | Self::SecureWebSocket | Self::Https)
    }

    pub(crate) fn is_websocket(self) -> bool {
        matches!(self, Self::WebSocket | Self::SecureWebSocket)
    }

    /// Whether it names a node to mine solo, rather than a pool.
    pub(crate) fn is_node(self) -> bool {
        matches!(self, Self::Http | Self::Https)
    }
}

/// A pool's or node's address. It prints without login, path or query, which may hold secrets.
#[derive(Clone, Default, PartialEq)]
pub(crate) struct Url {
    pub scheme: Scheme,
    /// In lower case; an IPv6 address has no brackets.
    pub host: String,
    pub port: u16,
    /// Path and query as typed; `/` if there are none.
    pub path: String,
    /// From `user:password@`.
    pub login: Option<Login>,
}

impl Url {
    /// `host:port`, as in a `Host` header.
    pub(crate) fn authority(&self) -> String {
        authority(&self.host, self.port)
    }

    /// The members of a comma-separated list, which need not parse. A password or a path may hold
    /// commas too, so one parts two URLs only before a scheme, or after a port.
    pub(crate) fn split_list(list: &str) -> Vec<&str> {
        let before_scheme = |_: &str, after: &str| {
            let is_in_scheme = |letter: char| letter.is_ascii_alphanumeric() || letter == '+';
            after.trim_start().trim_start_matches(is_in_scheme).starts_with("://")
        };
        // In `me:12,x@host:1`, what looks like a port is the start of a password.
        let after_port = |before: &str, after: &str| {
            let is_whole =
                |url: Self| url.path == "/" && (url.login.is_some() || !after.contains('@'));
            before.parse().is_ok_and(is_whole)
        };
        let parts = split_at_commas(list, before_scheme);
        parts.into_iter().flat_map(|part| split_at_commas(part, after_port)).collect()
    }
}

/// Splits at each comma for which `parts(before, after)` holds. A last comma is dropped.
fn split_at_commas(text: &str, parts: impl Fn(&str, &str) -> bool) -> Vec<&str> {
    let (mut pieces, mut start) = (Vec::new(), 0);
    for (comma, _) in text.match_indices(',') {
        if parts(&text[start..comma], &text[comma + 1..]) {
            pieces.push(&text[start..comma]);
            start = comma + 1;
        }
    }
    pieces.extend(Some(&text[start..]).filter(|last| start == 0 || !last.trim().is_empty()));
    pieces
}

impl FromStr for Url {
    type Err = String;

    /// Spaces around it, and the letter case of scheme and host, do not matter.
    fn from_str(text: &str) -> Result<Self, String> {
        let (scheme, rest) = split_scheme(text);
        let (scheme, usual_port) = match scheme.as_deref() {
            None => (Scheme::Tcp, None),
            Some(name) if TCP_SCHEMES.contains(&name) => (Scheme::Tcp, None),
            Some(name) if TLS_SCHEMES.contains(&name) => (Scheme::Tls, None),
            Some(name) if name.starts_with("stratum2") => {
                return Err("Stratum V2 is not spoken; use the pool's V1 port, with stratum+tcp:// or stratum+ssl://".into());
            }
            Some("ws") => (Scheme::WebSocket, Some(80)),
            Some("wss") => (Scheme::SecureWebSocket, Some(443)),
            Some("http") => (Scheme::Http, Some(80)),
            Some("https") => (Scheme::Https, Some(443)),
            Some(_) => {
                return Err("unknown URL scheme; use stratum+tcp://, stratum+ssl://, ws:// or \
                            wss:// for a pool, and http:// or https:// for a node"
                    .into());
            }
        };
        let (server, path) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
        let (login, host, port) = parse_server(server, usual_port).map_err(|problem| {
            let hint = "; in a password, write / as %2F, ? as %3F and # as %23";
            format!("{problem}{}", if path.contains('@') { hint } else { "" })
        })?;
        let path = path.split_once('#').map_or(path, |(path, _fragment)| path);
        let path = if path.starts_with('/') { path.to_owned() } else { format!("/{path}") };
        if path.parse::<hyper::http::uri::PathAndQuery>().is_err() {
            return Err("the URL's path holds a character that has to be percent-encoded, \
                        such as a space (%20)"
                .into());
        }
        Ok(Self { scheme, host, port, path, login })
    }
}

impl fmt::Display for Url {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}://{}", self.scheme.name(), self.authority())
    }
}

impl fmt::Debug for Url {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// A SOCKS5 server. It prints without its login.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Proxy {
    pub host: String,
    pub port: u16,
    pub login: Option<Login>,
}

impl FromStr for Proxy {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (scheme, rest) = split_scheme(text);
        if !matches!(scheme.as_deref(), None | Some("socks5" | "socks5h")) {
            return Err("only SOCKS5 proxies are supported; write socks5://host:port".into());
        }
        let (login, host, port) = parse_server(rest.trim_end_matches('/'), Some(SOCKS_PORT))?;
        Ok(Self { host, port, login })
    }
}

impl fmt::Display for Proxy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "socks5://{}", authority(&self.host, self.port))
    }
}

as_text!(Url);
as_text!(Proxy);

/// `host:port`, with an IPv6 address in brackets.
pub(crate) fn authority(host: &str, port: u16) -> String {
    if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") }
}

fn split_scheme(text: &str) -> (Option<String>, &str) {
    match text.trim().split_once("://") {
        Some((scheme, rest)) => (Some(scheme.to_ascii_lowercase()), rest),
        None => (None, text.trim()),
    }
}

/// A host name or address in the form that [`Url::host`] has, if `text` is one.
pub(crate) fn host_name(text: &str) -> Option<String> {
    let unbracketed = text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']'));
    if let Ok(address) = unbracketed.unwrap_or(text).parse::<Ipv6Addr>() {
        return Some(address.to_string());
    }
    let plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-._".contains(&byte);
    ((1..=253).contains(&text.len()) && text.bytes().all(plain)).then(|| text.to_ascii_lowercase())
}

/// `[user[:password]@]host[:port]`
fn parse_server(text: &str, default: Option<u16>) -> Result<(Option<Login>, String, u16), String> {
    let decode = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
    let (login, address) = text.rsplit_once('@').unzip();
    let address = address.unwrap_or(text);
    let login = login.map(|login| {
        let (user, password) = login.split_once(':').unwrap_or((login, ""));
        Login { user: decode(user), password: Password::new(&decode(password)) }
    });
    let (host, port) = host_and_port(address)?;
    let port = port.or(default).ok_or("the port is missing; write it as in pool.example:3333")?;
    Ok((login, host, port))
}

/// Reads `host[:port]`.
pub(crate) fn host_and_port(address: &str) -> Result<(String, Option<u16>), &'static str> {
    let (host, port) = match address.rsplit_once(':').filter(|_| !address.ends_with(']')) {
        Some((host, port)) => (host, Some(port.parse().map_err(|_| BAD_PORT)?)),
        None => (address, None),
    };
    if host.contains(':') && !host.starts_with('[') {
        return Err("an IPv6 address needs brackets, as in [::1]:3333");
    }
    let host = host_name(host).ok_or("the host is missing, or is neither a name nor an IP address");
    Ok((host?, port))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn urls_as_people_type_them_parse() {
        for (typed, shown, path) in [
            ("pool.example:3333", "stratum+tcp://pool.example:3333", "/"),
            (" STRATUM+TCP://Pool.Example:3333/#xnsub\r\n", "stratum+tcp://pool.example:3333", "/"),
            ("stratum+tls://[0:0::1]:443", "stratum+ssl://[::1]:443", "/"),
            ("stratum://pool.example:1", "stratum+tcp://pool.example:1", "/"),
            ("stratum1+tcp://pool.example:1", "stratum+tcp://pool.example:1", "/"),
            ("stratum+tcps://pool.example:1", "stratum+ssl://pool.example:1", "/"),
            ("ssl://pool.example:1", "stratum+ssl://pool.example:1", "/"),
            ("ws://[::1]?Pool=a:1", "ws://[::1]:80", "/?Pool=a:1"),
            ("wss://relay.example/A/b?c=d@e", "wss://relay.example:443", "/A/b?c=d@e"),
            ("http://me:secret@127.0.0.1:8332/wallet/x", "http://127.0.0.1:8332", "/wallet/x"),
        ] {
            let url: Url = typed.parse().unwrap();
            assert_eq!((url.to_string().as_str(), url.path.as_str()), (shown, path));
        }
    }

    #[test]
    fn a_list_splits_between_urls_but_not_in_a_password_or_a_path() {
        for members in [
            &["a:1", "b:2", " c:3"][..],
            &["stratum+tcp://a:1/", "stratum+ssl://b:2/#xnsub"],
            &["a:1", "b:2", "tcp://me:c=BTC,d=4@c:3", "me:x@d:4", "me:y@e:5"],
            &["stratum+tcp://me:12,x@a:1"],
            &["ws://relay.example/?to=a:1,b:2"],
            &["tcp://no-port", "tcp://b:2"],
            &[""],
        ] {
            assert_eq!(Url::split_list(&members.join(",")), members);
        }
        assert_eq!(Url::split_list("a:1,"), ["a:1"]);
    }

    #[test]
    fn logins_are_percent_decoded() {
        let login = Some(Login { user: "m e".into(), password: Password::new("a@b:/") });
        assert_eq!("http://m%20e:a@b:%2F@node:1".parse::<Url>().unwrap().login, login);
        let proxy: Proxy = "socks5h://m%20e:a@b:%2F@Proxy".parse().unwrap();
        assert_eq!((proxy.to_string().as_str(), proxy.login), ("socks5://proxy:1080", login));
    }

    #[test]
    fn refusals_name_the_cause_and_keep_secrets() {
        for (typed, cause) in [
            ("", "host is missing"),
            ("stratum+tcp://me:secret@pool.example", "port is missing"),
            ("stratum+tcp://me:secret", "1 to 65535"),
            ("pool.example:65536", "1 to 65535"),
            ("http://me:secret/x@node:1", "%2F"),
            ("secret://pool.example:1", "unknown URL scheme"),
            ("stratum2+tcp://pool.example:1/secret", "Stratum V2"),
            ("::1:3333", "brackets"),
            ("ws://pool.example/a secret", "%20"),
        ] {
            let problem = typed.parse::<Url>().unwrap_err();
            assert!(problem.contains(cause) && !problem.contains("secret"), "{typed}: {problem}");
        }
        assert!("http://proxy:8080".parse::<Proxy>().unwrap_err().contains("SOCKS5"));
    }
}
