//! Reads a node's JSON where it lies, so that no shape of it costs more memory than its length.
//!
//! serde alone would copy a long text into its error message, six times over for some letters.

use std::fmt;
use std::ops::Range;

use serde::de::{DeserializeOwned, Error, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

/// The most JSON that is turned into a type at once.
pub(super) const MAX_VALUE_BYTES: usize = 64 << 10;
/// Ten times what any node's template has.
const MAX_FIELDS: usize = 256;
/// Twice what a template of the shortest transactions has. Each may cost a byte while it is open.
const MAX_BRACKETS: usize = 2 << 20;
/// Of hex, decoded at a time.
const CHUNK_DIGITS: usize = 4096;

#[derive(Deserialize)]
#[serde(transparent, bound = "T: hex::FromHex<Error: fmt::Display>")]
pub(super) struct Hex<T>(#[serde(with = "hex")] pub T);

/// `None` if it is too long, or no `T`.
pub(super) fn parse<T: DeserializeOwned>(json: &RawValue) -> Option<T> {
    serde_json::from_str(Some(json.get()).filter(|text| text.len() <= MAX_VALUE_BYTES)?).ok()
}

/// Refuses JSON that could nest so deeply that passing over it would double its memory.
pub(super) fn check_brackets(json: &[u8]) -> Result<(), String> {
    match json.iter().filter(|byte| matches!(byte, b'[' | b'{')).count() {
        ..=MAX_BRACKETS => Ok(()),
        _ => Err(format!("it has over {MAX_BRACKETS} lists and objects")),
    }
}

/// Where `part`, which was borrowed from `whole`, lies in it.
pub(super) fn span_of(part: &str, whole: &[u8]) -> Range<usize> {
    let start = part.as_ptr().addr() - whole.as_ptr().addr();
    start..start + part.len()
}

/// The bytes that the `spans` of `json` spell, in the memory that it had. They have to be in
/// order, and come from [`Fields::hex_digits`].
pub(super) fn decode_in_place(json: String, spans: &[Range<usize>]) -> Vec<u8> {
    let (mut bytes, mut length, mut buffer) = (json.into_bytes(), 0, [0; CHUNK_DIGITS / 2]);
    for span in spans {
        for start in span.clone().step_by(CHUNK_DIGITS) {
            let digits = &bytes[start..span.end.min(start + CHUNK_DIGITS)];
            let decoded = &mut buffer[..digits.len() / 2];
            hex::decode_to_slice(digits, decoded).expect("the digits were checked");
            bytes[length..][..decoded.len()].copy_from_slice(decoded);
            length += decoded.len();
        }
    }
    bytes.truncate(length);
    bytes
}

/// An object, with its values still unread. No error repeats a value.
pub(super) struct Fields<'a>(Vec<(&'a str, &'a RawValue)>);

impl<'a> Fields<'a> {
    pub(super) fn read(json: &'a str) -> Result<Self, String> {
        if !json.trim_start().starts_with('{') {
            return Err("it is no JSON object".into());
        }
        let mut reader = serde_json::Deserializer::from_str(json);
        let fields = reader.deserialize_map(Self(Vec::new()));
        fields.and_then(|fields| reader.end().map(|()| fields)).map_err(|error| error.to_string())
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (&'a str, &'a RawValue)> {
        self.0.iter().copied()
    }

    /// Even if it is null.
    pub(super) fn raw(&self, name: &str) -> Option<&'a RawValue> {
        self.iter().find(|(key, _)| *key == name).map(|(_, value)| value)
    }

    pub(super) fn has(&self, name: &str) -> bool {
        self.raw(name).is_some_and(|value| value.get() != "null")
    }

    pub(super) fn get<T: DeserializeOwned>(&self, name: &str) -> Result<T, String> {
        self.raw(name).and_then(parse).ok_or_else(|| unreadable(name))
    }

    pub(super) fn optional<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>, String> {
        self.has(name).then(|| self.get(name)).transpose()
    }

    /// A field of hex, of any length.
    pub(super) fn hex_digits(&self, name: &str) -> Result<&'a str, String> {
        let text = self.raw(name).and_then(|raw| raw.get().strip_prefix('"')?.strip_suffix('"'));
        text.filter(|text| text.len() % 2 == 0 && text.bytes().all(|it| it.is_ascii_hexdigit()))
            .ok_or_else(|| unreadable(name))
    }

    /// Visits a field that lists objects, of any length.
    pub(super) fn for_each(
        &self,
        name: &str,
        visit: impl FnMut(Fields) -> Result<(), String>,
    ) -> Result<(), String> {
        let list = self.raw(name).filter(|raw| raw.get().starts_with('['));
        let visited = list.ok_or_else(|| unreadable(name))?.deserialize_seq(EachObject(visit));
        visited.map_err(|error| format!("in `{name}`, {error}"))
    }
}

fn unreadable(name: &str) -> String {
    format!("its `{name}` is missing or unreadable")
}

impl<'a> Visitor<'a> for Fields<'a> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<M: MapAccess<'a>>(mut self, mut map: M) -> Result<Self, M::Error> {
        while let Some((key, value)) = map.next_entry::<&RawValue, _>()? {
            if self.0.len() == MAX_FIELDS {
                return Err(M::Error::custom(format_args!("it has over {MAX_FIELDS} fields")));
            }
            self.0.push((key.get().trim_matches('"'), value));
        }
        Ok(self)
    }
}

struct EachObject<F>(F);

impl<'a, F: FnMut(Fields) -> Result<(), String>> Visitor<'a> for EachObject<F> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a list")
    }

    fn visit_seq<S: SeqAccess<'a>>(mut self, mut list: S) -> Result<(), S::Error> {
        while let Some(item) = list.next_element::<&RawValue>()? {
            Fields::read(item.get()).and_then(&mut self.0).map_err(S::Error::custom)?;
        }
        Ok(())
    }
}
