//! Kinds of config value that serde lacks, for the `#[serde(with)]` of a settings field. Each
//! serves an `Option` too. No error repeats the value, which may be a misplaced secret.

use std::path::PathBuf;
use std::time::Duration;

use serde::de::{Error, Visitor};
use serde::{Deserialize, Deserializer, Serializer};

/// A time that may be zero.
pub(crate) mod seconds {
    use super::*;

    /// Anything longer is a mistake, and might overflow a deadline.
    pub(crate) const YEAR: f64 = 31_536_000.0;

    pub(crate) fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Duration, D::Error> {
        let wanted = "expected seconds, such as 30 or 0.5, without quotes and up to a year";
        let seconds = f64::deserialize(from).ok().filter(|&seconds| seconds <= YEAR);
        seconds.map(Duration::from_secs_f64).ok_or(Error::custom(wanted))
    }

    pub(crate) fn serialize<S: Serializer>(
        time: &(impl Copy + Into<Option<Duration>>),
        to: S,
    ) -> Result<S::Ok, S::Error> {
        match (*time).into() {
            None => to.serialize_none(),
            Some(time) if time.subsec_nanos() == 0 => to.serialize_u64(time.as_secs()),
            Some(time) => to.serialize_f64(time.as_secs_f64()),
        }
    }
}

/// A time that may not be zero.
pub(crate) mod interval {
    pub(crate) use super::seconds::serialize;
    use super::*;

    pub(crate) fn deserialize<'de, D: Deserializer<'de>, T: From<Duration>>(
        from: D,
    ) -> Result<T, D::Error> {
        let time = Some(seconds::deserialize(from)?).filter(|time| time.as_millis() > 0);
        time.map(T::from).ok_or(Error::custom("expected at least 0.001 s"))
    }
}

/// Bytes as hex digits.
pub(crate) mod hex_digits {
    use super::*;

    pub(crate) fn deserialize<'de, D: Deserializer<'de>>(
        from: D,
    ) -> Result<Option<Vec<u8>>, D::Error> {
        let bytes = crate::input::hex::bytes(&String::deserialize(from)?);
        bytes.map(Some).map_err(|_| Error::custom("expected pairs of hex digits"))
    }

    pub(crate) fn serialize<S: Serializer>(
        bytes: &Option<impl AsRef<[u8]>>,
        to: S,
    ) -> Result<S::Ok, S::Error> {
        serde::Serialize::serialize(&bytes.as_ref().map(hex::encode), to)
    }
}

pub(crate) const BACKSLASH_HINT: &str =
    r"a backslash in double quotes starts an escape, so put a path in single quotes: 'D:\Mining'";

/// A path as it is typed. Whoever reads the table starts it at the file's folder, with
/// `Section::anchor`.
#[derive(Deserialize)]
#[serde(try_from = "String")]
pub(crate) struct FilePath(pub PathBuf);

impl TryFrom<String> for FilePath {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        match text.trim() {
            "" => Err("expected a path; leave the key out for none".into()),
            // "C:\temp\new" is valid TOML, with a tab and a newline in it.
            _ if text.contains(char::is_control) => {
                Err(format!("the path has a control character in it; {BACKSLASH_HINT}"))
            }
            path => Ok(Self(path.into())),
        }
    }
}

pub(crate) fn path<'de, D: Deserializer<'de>>(from: D) -> Result<Option<PathBuf>, D::Error> {
    Ok(Some(FilePath::deserialize(from)?.0))
}

/// Reads text, or a whole number as its digits.
pub(crate) struct TextOrNumber;

impl Visitor<'_> for TextOrNumber {
    type Value = String;

    fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("text in quotes")
    }

    fn visit_str<E>(self, text: &str) -> Result<String, E> {
        Ok(text.into())
    }

    fn visit_i64<E>(self, number: i64) -> Result<String, E> {
        Ok(number.to_string())
    }
}

/// Has serde read a type with `FromStr`, and write it with `Display`.
macro_rules! as_text {
    ($kind:ty) => {
        impl<'de> serde::Deserialize<'de> for $kind {
            fn deserialize<D: serde::Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
                let text = from.deserialize_any($crate::input::keys::TextOrNumber)?;
                text.parse().map_err(serde::de::Error::custom)
            }
        }

        impl serde::Serialize for $kind {
            fn serialize<S: serde::Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
                to.collect_str(self)
            }
        }
    };
}
pub(crate) use as_text;
