//! The kinds of value that a key can have.

use std::net::{Ipv4Addr, SocketAddr};
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::time::Duration;

use hashloom_kernels::{Accept, ByteOrder};
use serde::de::{DeserializeOwned, IntoDeserializer};
use toml::de::DeValue;

use super::document::BACKSLASH_HINT;
use crate::device::Selector;
use crate::monitor::log::{Format, Level};
use crate::source::settings::{
    CoinbaseHash, Dialect, DifficultyPolicy, Password, Proxy, Url, WebSocketFrames,
};

/// A year. Anything longer is a mistake, and might overflow a deadline.
const MAX_SECONDS: f64 = 31_536_000.0;

pub(super) trait Value: Sized {
    /// The error says what is wanted, without repeating what may be a secret.
    fn read(value: &DeValue, folder: &Path) -> Result<Self, String>;

    /// For `hashloom check`, which leaves out what is not set.
    fn show(&self) -> Option<toml::Value>;
}

fn exact_text<'a>(value: &'a DeValue) -> Result<&'a str, String> {
    value.as_str().ok_or_else(|| format!("expected text in quotes, found {}", value.type_str()))
}

fn text<'a>(value: &'a DeValue) -> Result<&'a str, String> {
    exact_text(value).map(str::trim)
}

impl<T: Value> Value for Option<T> {
    fn read(value: &DeValue, folder: &Path) -> Result<Self, String> {
        T::read(value, folder).map(Some)
    }

    fn show(&self) -> Option<toml::Value> {
        self.as_ref()?.show()
    }
}

/// An array, or one text with commas as on the command line.
impl<T: Value> Value for Vec<T> {
    fn read(value: &DeValue, folder: &Path) -> Result<Self, String> {
        let read = |item: &DeValue| T::read(item, folder);
        match value {
            DeValue::Array(items) => items.iter().map(|item| read(item.get_ref())).collect(),
            DeValue::String(list) => {
                list.split(',').map(|item| read(&DeValue::String(item.into()))).collect()
            }
            one => Ok(vec![read(one)?]),
        }
    }

    fn show(&self) -> Option<toml::Value> {
        let items: Vec<toml::Value> = self.iter().filter_map(T::show).collect();
        (!items.is_empty()).then(|| items.into())
    }
}

impl Value for bool {
    fn read(value: &DeValue, _: &Path) -> Result<Self, String> {
        value.as_bool().ok_or_else(|| "expected true or false, without quotes".into())
    }

    fn show(&self) -> Option<toml::Value> {
        Some((*self).into())
    }
}

fn integer(value: &DeValue) -> Option<i64> {
    value.as_integer().and_then(|number| i64::from_str_radix(number.as_str(), number.radix()).ok())
}

impl Value for u32 {
    fn read(value: &DeValue, _: &Path) -> Result<Self, String> {
        let number = integer(value).and_then(|number| number.try_into().ok());
        number.ok_or_else(|| format!("expected a whole number, 0 to {}, without quotes", u32::MAX))
    }

    fn show(&self) -> Option<toml::Value> {
        Some((*self).into())
    }
}

impl Value for usize {
    fn read(value: &DeValue, folder: &Path) -> Result<Self, String> {
        u32::read(value, folder).map(|number| number as usize)
    }

    fn show(&self) -> Option<toml::Value> {
        Some((*self as i64).into())
    }
}

/// More than any machine has cores, and few enough that the system can start them.
const MAX_THREADS: usize = 4096;

pub(super) fn thread_count(text: &str) -> Result<NonZeroUsize, String> {
    let count = text.trim().parse().ok().filter(|count: &NonZeroUsize| count.get() <= MAX_THREADS);
    count.ok_or_else(|| format!("expected 1 to {MAX_THREADS} threads; leave it out to use all"))
}

impl Value for NonZeroUsize {
    fn read(value: &DeValue, folder: &Path) -> Result<Self, String> {
        thread_count(&usize::read(value, folder)?.to_string())
    }

    fn show(&self) -> Option<toml::Value> {
        self.get().show()
    }
}

impl Value for f64 {
    fn read(value: &DeValue, _: &Path) -> Result<Self, String> {
        let fraction = value.as_float().and_then(|number| number.as_str().parse().ok());
        let number = fraction.or(integer(value).map(|number| number as f64));
        number
            .filter(|number| number.is_finite() && *number >= 0.0)
            .ok_or_else(|| "expected a number that is not negative, without quotes".into())
    }

    fn show(&self) -> Option<toml::Value> {
        Some((*self).into())
    }
}

/// A time that may be zero.
pub(super) struct Seconds(pub Duration);

impl Value for Seconds {
    fn read(value: &DeValue, folder: &Path) -> Result<Self, String> {
        match f64::read(value, folder) {
            Ok(seconds @ ..=MAX_SECONDS) => Ok(Self(Duration::from_secs_f64(seconds))),
            _ => Err("expected seconds, such as 30 or 0.5, without quotes and up to a year".into()),
        }
    }

    fn show(&self) -> Option<toml::Value> {
        match self.0.subsec_nanos() {
            0 => Some((self.0.as_secs() as i64).into()),
            _ => self.0.as_secs_f64().show(),
        }
    }
}

/// A timeout or an interval.
impl Value for Duration {
    fn read(value: &DeValue, folder: &Path) -> Result<Self, String> {
        let Seconds(time) = Seconds::read(value, folder)?;
        (time.as_millis() > 0).then_some(time).ok_or_else(|| "expected at least 0.001 s".into())
    }

    fn show(&self) -> Option<toml::Value> {
        Seconds(*self).show()
    }
}

impl Value for String {
    fn read(value: &DeValue, _: &Path) -> Result<Self, String> {
        text(value).map(String::from)
    }

    fn show(&self) -> Option<toml::Value> {
        Some(self.as_str().into())
    }
}

impl Value for Password {
    fn read(value: &DeValue, _: &Path) -> Result<Self, String> {
        exact_text(value).map(|password| Self(password.into()))
    }

    fn show(&self) -> Option<toml::Value> {
        Some("<hidden>".into())
    }
}

impl Value for PathBuf {
    fn read(value: &DeValue, folder: &Path) -> Result<Self, String> {
        // "C:\temp\new" is valid TOML, with a tab and a newline in it.
        if exact_text(value)?.contains(char::is_control) {
            return Err(format!("the path has a control character in it; {BACKSLASH_HINT}"));
        }
        match text(value)? {
            "" => Err("expected a path; leave the key out for none".into()),
            path => Ok(folder.join(path)),
        }
    }

    fn show(&self) -> Option<toml::Value> {
        self.display().to_string().show()
    }
}

/// Bytes as hex digits, which may have the colons of a certificate's fingerprint.
pub(super) struct Hex(pub Vec<u8>);

impl Value for Hex {
    fn read(value: &DeValue, _: &Path) -> Result<Self, String> {
        let bytes = hex::decode(text(value)?.replace(':', ""));
        bytes.map(Self).map_err(|_| "expected pairs of hex digits".into())
    }

    fn show(&self) -> Option<toml::Value> {
        hex::encode(&self.0).show()
    }
}

impl Value for [u8; 32] {
    fn read(value: &DeValue, folder: &Path) -> Result<Self, String> {
        let bytes = Hex::read(value, folder).ok().and_then(|Hex(bytes)| bytes.try_into().ok());
        bytes.ok_or_else(|| "expected a SHA-256 fingerprint: 64 hex digits".into())
    }

    fn show(&self) -> Option<toml::Value> {
        hex::encode(self).show()
    }
}

/// An address to listen on. A bare port means loopback.
pub(crate) fn listen_address(text: &str) -> Result<SocketAddr, String> {
    let text = text.trim().to_ascii_lowercase();
    let text = text.trim_start_matches("http://").trim_end_matches('/');
    match text.strip_prefix("localhost:").unwrap_or(text).parse() {
        Ok(port) => Ok((Ipv4Addr::LOCALHOST, port).into()),
        Err(_) => text.parse().map_err(|_| {
            "expected an IP address and a port, such as 127.0.0.1:4067 or [::]:4067".into()
        }),
    }
}

/// For types whose text a function parses and `Display` prints. A whole number counts as text.
macro_rules! parsed {
    ($($kind:ty: $parse:expr),*) => {$(
        impl Value for $kind {
            fn read(value: &DeValue, _: &Path) -> Result<Self, String> {
                match integer(value) {
                    Some(number) => $parse(&number.to_string()),
                    None => $parse(text(value)?),
                }
            }

            fn show(&self) -> Option<toml::Value> {
                self.to_string().show()
            }
        }
    )*};
}
parsed!(SocketAddr: listen_address, Selector: str::parse, Url: str::parse, Proxy: str::parse);

#[derive(Debug, thiserror::Error)]
#[error("expected one of \"{}\"", .0.join("\", \""))]
struct Choices(&'static [&'static str]);

impl serde::de::Error for Choices {
    fn custom<T>(_: T) -> Self {
        Self(&[])
    }

    fn unknown_variant(_: &str, expected: &'static [&'static str]) -> Self {
        Self(expected)
    }
}

fn choose<T: DeserializeOwned>(value: &DeValue) -> Result<T, String> {
    let name = text(value).unwrap_or("").to_lowercase().replace('_', "-");
    T::deserialize(name.into_deserializer()).map_err(|choices: Choices| choices.to_string())
}

/// For enums that serde names.
macro_rules! chosen {
    ($($kind:ty),*) => {$(
        impl Value for $kind {
            fn read(value: &DeValue, _: &Path) -> Result<Self, String> {
                choose(value)
            }

            fn show(&self) -> Option<toml::Value> {
                toml::Value::try_from(self).ok()
            }
        }
    )*};
}
chosen!(Accept, ByteOrder, CoinbaseHash, Dialect, DifficultyPolicy, Format, Level, WebSocketFrames);
