//! JSON from outside, read straight into the types that are wanted of it. A tree of it, such as
//! `serde_json::Value`, can take a hundred times the memory of its text.

use std::fmt;

use serde::de::{IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::Value;
use serde_json::value::RawValue;

/// The text of one value. Whatever is missing reads as `null`.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Json<'a>(&'a str);

impl<'a> Json<'a> {
    const NULL: Self = Self("null");

    pub(crate) fn parse(text: &'a str) -> Option<Self> {
        serde_json::from_str::<&RawValue>(text).ok().map(Self::from)
    }

    /// As it was sent.
    pub(crate) fn raw(self) -> &'a str {
        self.0
    }

    pub(crate) fn read<T: Deserialize<'a>>(self) -> Option<T> {
        serde_json::from_str(self.0).ok()
    }

    pub(crate) fn text(self) -> Option<String> {
        self.0.starts_with('"').then(|| self.read()).flatten()
    }

    /// A number, or a string of up to `most_bytes`: an id that is to be sent back.
    pub(crate) fn name(self, most_bytes: usize) -> Option<Value> {
        match self.text() {
            Some(text) => (text.len() <= most_bytes).then(|| text.into()),
            None => self.read().map(Value::Number),
        }
    }

    pub(crate) fn is_null(self) -> bool {
        self == Self::NULL
    }

    pub(crate) fn is_object(self) -> bool {
        self.0.starts_with('{')
    }

    pub(crate) fn members<const N: usize>(self, names: [&str; N]) -> [Self; N] {
        self.members_if_present(names).map(|member| member.unwrap_or(Self::NULL))
    }

    /// For a reader that tells a missing member from `null`. Of a repeated key, the last counts.
    pub(crate) fn members_if_present<const N: usize>(self, names: [&str; N]) -> [Option<Self>; N] {
        let mut object = serde_json::Deserializer::from_str(self.0);
        object.deserialize_map(Members(names)).unwrap_or([None; N])
    }

    /// An array's first items. Anything else counts as an array of itself, as some servers send a
    /// lone parameter.
    pub(crate) fn items<const N: usize>(self) -> [Self; N] {
        let mut array = serde_json::Deserializer::from_str(self.0);
        let alone = |_| std::array::from_fn(|index| if index == 0 { self } else { Self::NULL });
        array.deserialize_seq(Items::<N>).unwrap_or_else(alone)
    }
}

impl<'a> From<&'a RawValue> for Json<'a> {
    fn from(value: &'a RawValue) -> Self {
        Self(value.get())
    }
}

struct Members<'n, const N: usize>([&'n str; N]);

impl<'a, const N: usize> Visitor<'a> for Members<'_, N> {
    type Value = [Option<Json<'a>>; N];

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<M: MapAccess<'a>>(self, mut object: M) -> Result<Self::Value, M::Error> {
        let mut found = [None; N];
        while let Some((key, value)) = object.next_entry::<String, &RawValue>()? {
            if let Some(index) = self.0.iter().position(|name| *name == key) {
                found[index] = Some(value.into());
            }
        }
        Ok(found)
    }
}

struct Items<const N: usize>;

impl<'a, const N: usize> Visitor<'a> for Items<N> {
    type Value = [Json<'a>; N];

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an array")
    }

    fn visit_seq<S: SeqAccess<'a>>(self, mut array: S) -> Result<Self::Value, S::Error> {
        let mut found = [Json::NULL; N];
        for slot in &mut found {
            let Some(item) = array.next_element::<&RawValue>()? else { return Ok(found) };
            *slot = item.into();
        }
        while array.next_element::<IgnoredAny>()?.is_some() {}
        Ok(found)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_missing_or_of_another_type_reads_as_null() {
        let json = Json::parse(r#" {"\u0061": [1, "two", {}, 4], "b": null , "c": 7} "#).unwrap();
        let [a, b, c, d] = json.members(["a", "b", "c", "d"]);
        assert_eq!([b.raw(), c.raw(), d.raw()], ["null", "7", "null"]);
        assert_eq!(a.items().map(Json::raw), ["1", "\"two\"", "{}"]);
        assert_eq!(c.items().map(Json::raw), ["7", "null"]);
        assert!(a.members(["a"])[0].is_null() && a.items::<5>()[4].is_null());
        let names = [3, 2].map(|most_bytes| a.items::<3>().map(|item| item.name(most_bytes)));
        assert_eq!(
            names,
            [[Some(1.into()), Some("two".into()), None], [Some(1.into()), None, None]]
        );
        assert_eq!(Json::parse("{} {}"), None);
    }
}
