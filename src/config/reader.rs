//! Hands one TOML value to serde, with allowance for how people type. An error says what is
//! wanted without repeating the value, which may be a secret.

use std::borrow::Cow;
use std::path::Path;

use serde::de::value::SeqDeserializer;
use serde::de::{Deserializer, IntoDeserializer, Visitor};
use toml::de::DeValue;

use super::document::BACKSLASH_HINT;

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(super) struct Wanted(String);

impl serde::de::Error for Wanted {
    fn custom<T: ToString>(message: T) -> Self {
        Self(message.to_string())
    }

    fn unknown_variant(_: &str, names: &'static [&'static str]) -> Self {
        Self(format!("expected one of \"{}\"", names.join("\", \"")))
    }
}

pub(super) struct Reader<'a> {
    pub value: Cow<'a, DeValue<'a>>,
    /// Where relative paths start.
    pub folder: &'a Path,
}

type Read<'de, V> = Result<<V as Visitor<'de>>::Value, Wanted>;

impl Reader<'_> {
    fn exact_text(&self) -> Result<&str, Wanted> {
        let found = self.value.type_str();
        self.value.as_str().ok_or(Wanted(format!("expected text in quotes, found {found}")))
    }

    fn integer(&self) -> Option<i64> {
        let number = self.value.as_integer()?;
        i64::from_str_radix(number.as_str(), number.radix()).ok()
    }

    fn path(&self) -> Result<String, Wanted> {
        match self.exact_text()? {
            // "C:\temp\new" is valid TOML, with a tab and a newline in it.
            text if text.contains(char::is_control) => {
                Err(Wanted(format!("the path has a control character in it; {BACKSLASH_HINT}")))
            }
            text if text.trim().is_empty() => {
                Err(Wanted("expected a path; leave the key out for none".into()))
            }
            text => Ok(self.folder.join(text.trim()).to_string_lossy().into()),
        }
    }
}

impl<'de> Deserializer<'de> for Reader<'_> {
    type Error = Wanted;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Read<'de, V> {
        visitor.visit_str(self.exact_text()?.trim())
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Read<'de, V> {
        visitor.visit_some(self)
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Read<'de, V> {
        let wanted = Wanted("expected true or false, without quotes".into());
        visitor.visit_bool(self.value.as_bool().ok_or(wanted)?)
    }

    fn deserialize_u32<V: Visitor<'de>>(self, visitor: V) -> Read<'de, V> {
        let wanted = Wanted(format!("expected a whole number, 0 to {}, without quotes", u32::MAX));
        visitor.visit_u32(self.integer().and_then(|number| number.try_into().ok()).ok_or(wanted)?)
    }

    fn deserialize_u64<V: Visitor<'de>>(self, visitor: V) -> Read<'de, V> {
        self.deserialize_u32(visitor)
    }

    fn deserialize_f64<V: Visitor<'de>>(self, visitor: V) -> Read<'de, V> {
        let fraction = self.value.as_float().and_then(|number| number.as_str().parse().ok());
        let number = fraction.or(self.integer().map(|number| number as f64));
        let wanted = Wanted("expected a number that is not negative, without quotes".into());
        visitor
            .visit_f64(number.filter(|number| (0.0..f64::INFINITY).contains(number)).ok_or(wanted)?)
    }

    /// An array, one text with commas as on the command line, or a lone value.
    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Read<'de, V> {
        let items: Box<dyn Iterator<Item = Cow<DeValue>>> = match &*self.value {
            DeValue::Array(items) => Box::new(items.iter().map(|it| Cow::Borrowed(it.get_ref()))),
            DeValue::String(list) => {
                Box::new(list.split(',').map(|item| Cow::Owned(DeValue::String(item.into()))))
            }
            lone => Box::new(std::iter::once(Cow::Borrowed(lone))),
        };
        let readers = items.map(|value| Reader { value, folder: self.folder });
        visitor.visit_seq(SeqDeserializer::new(readers))
    }

    fn deserialize_enum<V: Visitor<'de>>(self, _: &str, _: &[&str], visitor: V) -> Read<'de, V> {
        let name = self.value.as_str().unwrap_or("").trim().to_lowercase().replace('_', "-");
        visitor.visit_enum(name.into_deserializer())
    }

    /// Three kinds of text are not simply trimmed. Serde tells them apart by their type's name.
    fn deserialize_newtype_struct<V: Visitor<'de>>(self, name: &str, visitor: V) -> Read<'de, V> {
        let text = match (name, self.integer()) {
            ("Password", _) => self.exact_text()?.to_owned(),
            ("FilePath", _) => self.path()?,
            ("TextOrNumber", Some(number)) => number.to_string(),
            _ => return visitor.visit_newtype_struct(self),
        };
        visitor.visit_newtype_struct(text.into_deserializer())
    }

    serde::forward_to_deserialize_any! {
        i8 i16 i32 i64 u8 u16 f32 char str string bytes byte_buf unit unit_struct tuple
        tuple_struct map struct identifier ignored_any
    }
}

impl IntoDeserializer<'_, Wanted> for Reader<'_> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}
