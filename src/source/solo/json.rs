//! Reads a node's JSON objects, whose fields differ from chain to chain.

use std::collections::BTreeMap;
use std::fmt;

use serde::Deserialize;
use serde_json::value::RawValue;

#[derive(Deserialize)]
#[serde(transparent, bound = "T: hex::FromHex<Error: fmt::Display>")]
pub(super) struct Hex<T>(#[serde(with = "hex")] pub T);

/// An object with its values still unread, so that an error can name the field.
pub(super) struct Fields<'a>(BTreeMap<String, &'a RawValue>);

impl<'a> Fields<'a> {
    pub(super) fn read(json: &'a [u8]) -> Result<Self, String> {
        serde_json::from_slice(json).map(Self).map_err(|_| "it is no JSON object".into())
    }

    pub(super) fn names(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(String::as_str)
    }

    /// Even if it is null.
    pub(super) fn raw(&self, name: &str) -> Option<&'a RawValue> {
        self.0.get(name).copied()
    }

    /// A missing field reads as null, and so as `None`.
    pub(super) fn get<T: Deserialize<'a>>(&self, name: &str) -> Result<T, String> {
        serde_json::from_str(self.raw(name).map_or("null", RawValue::get))
            .map_err(|_| format!("its `{name}` is missing or unreadable"))
    }
}
