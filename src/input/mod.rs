//! What people type and save: files, hex, times and addresses.

pub(crate) mod hex;
mod host_name;
pub(crate) mod keys;

use std::fs::File;
use std::io::Read;
use std::net::{Ipv4Addr, SocketAddr};
use std::ops::RangeInclusive;
use std::path::Path;
use std::time::Duration;

pub(crate) use self::host_name::{host_name, with_host_name};

/// A small file, such as a config, a password or certificates, without its byte order mark.
pub(crate) fn read_file(path: &Path, most_mebibytes: u64) -> Result<Vec<u8>, String> {
    let (mut bytes, limit) = (Vec::new(), most_mebibytes << 20);
    File::open(path)
        .and_then(|file| file.take(limit + 1).read_to_end(&mut bytes))
        .map_err(|error| format!("cannot read {}: {error}", path.display()))?;
    if bytes.len() as u64 > limit {
        return Err(format!("{} is over the limit of {most_mebibytes} MiB", path.display()));
    }
    Ok(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).to_vec())
}

pub(crate) fn read_text(path: &Path) -> Result<String, String> {
    String::from_utf8(read_file(path, 1)?).map_err(|error| {
        let before = String::from_utf8_lossy(&error.as_bytes()[..error.utf8_error().valid_up_to()]);
        format!("{}: this is not UTF-8 text; save the file as UTF-8", locate(path, &before))
    })
}

/// `file:line:column` of what follows `before`. Editors can jump to that.
pub(crate) fn locate(path: &Path, before: &str) -> String {
    let line = before.matches('\n').count() + 1;
    let column = before.chars().rev().take_while(|&letter| letter != '\n').count() + 1;
    format!("{}:{line}:{column}", path.display())
}

/// The parser for a flag that takes a number of seconds above zero.
pub(crate) fn seconds(
    range: RangeInclusive<f64>,
) -> impl Fn(&str) -> Result<Duration, String> + Clone {
    move |text| {
        let number = text.trim().parse().ok().filter(|number| range.contains(number));
        let time = number.and_then(|number| Duration::try_from_secs_f64(number).ok());
        time.filter(|time| !time.is_zero()).ok_or_else(|| match range.clone().into_inner() {
            (0.0, _) => "expected a number of seconds above zero".into(),
            (least, most) => format!("expected a number of seconds from {least} to {most}"),
        })
    }
}

/// An address to listen on. A bare port means loopback.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct ListenAddress(pub SocketAddr);

impl std::str::FromStr for ListenAddress {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = text.trim().to_ascii_lowercase();
        let text = text.trim_start_matches("http://").trim_end_matches('/');
        let port = text.strip_prefix("localhost:").unwrap_or(text).parse();
        let address = port.map(|port| (Ipv4Addr::LOCALHOST, port).into()).or_else(|_| text.parse());
        let wanted = "expected an IP address and a port, such as 127.0.0.1:4067 or [::]:4067";
        address.map(Self).map_err(|_| wanted)
    }
}

impl std::fmt::Display for ListenAddress {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.fmt(f)
    }
}

keys::as_text!(ListenAddress);
