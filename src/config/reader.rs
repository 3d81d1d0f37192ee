//! Hands one TOML value to serde, with allowance for how people type. An error says what is
//! wanted without repeating the value, which may be a secret.

use std::borrow::Cow;

use serde::de::value::SeqDeserializer;
use serde::de::{Deserializer, IntoDeserializer, Visitor};
use toml::de::DeValue;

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

pub(super) struct Reader<'a>(pub Cow<'a, DeValue<'a>>);

type Read<'de, V> = Result<<V as Visitor<'de>>::Value, Wanted>;

impl Reader<'_> {
    /// With any spaces around it.
    pub(super) fn exact_text(&self) -> Result<&str, Wanted> {
        let found = self.0.type_str();
        self.0.as_str().ok_or(Wanted(format!("expected text in quotes, found {found}")))
    }

    fn integer(&self) -> Option<i64> {
        let number = self.0.as_integer()?;
        i64::from_str_radix(number.as_str(), number.radix()).ok()
    }
}

impl<'de> Deserializer<'de> for Reader<'_> {
    type Error = Wanted;

    /// Text, or a whole number.
    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Read<'de, V> {
        match self.integer() {
            Some(number) => visitor.visit_i64(number),
            None => self.deserialize_str(visitor),
        }
    }

    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Read<'de, V> {
        self.deserialize_str(visitor)
    }

    fn deserialize_str<V: Visitor<'de>>(self, visitor: V) -> Read<'de, V> {
        visitor.visit_str(self.exact_text()?.trim())
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Read<'de, V> {
        visitor.visit_some(self)
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Read<'de, V> {
        let wanted = Wanted("expected true or false, without quotes".into());
        visitor.visit_bool(self.0.as_bool().ok_or(wanted)?)
    }

    fn deserialize_u32<V: Visitor<'de>>(self, visitor: V) -> Read<'de, V> {
        let wanted = Wanted(format!("expected a whole number, 0 to {}, without quotes", u32::MAX));
        visitor.visit_u32(self.integer().and_then(|number| number.try_into().ok()).ok_or(wanted)?)
    }

    fn deserialize_u64<V: Visitor<'de>>(self, visitor: V) -> Read<'de, V> {
        self.deserialize_u32(visitor)
    }

    fn deserialize_f64<V: Visitor<'de>>(self, visitor: V) -> Read<'de, V> {
        let fraction = self.0.as_float().and_then(|number| number.as_str().parse().ok());
        let number = fraction.or(self.integer().map(|number| number as f64));
        let wanted = Wanted("expected a number that is not negative, without quotes".into());
        visitor
            .visit_f64(number.filter(|number| (0.0..f64::INFINITY).contains(number)).ok_or(wanted)?)
    }

    /// An array, one text with commas as on the command line, or a lone value.
    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Read<'de, V> {
        let items: Box<dyn Iterator<Item = Cow<DeValue>>> = match &*self.0 {
            DeValue::Array(items) => Box::new(items.iter().map(|it| Cow::Borrowed(it.get_ref()))),
            DeValue::String(list) => {
                Box::new(list.split(',').map(|item| Cow::Owned(DeValue::String(item.into()))))
            }
            lone => Box::new(std::iter::once(Cow::Borrowed(lone))),
        };
        visitor.visit_seq(SeqDeserializer::new(items.map(Reader)))
    }

    fn deserialize_enum<V: Visitor<'de>>(self, _: &str, _: &[&str], visitor: V) -> Read<'de, V> {
        let name = self.0.as_str().unwrap_or("").trim().to_lowercase().replace('_', "-");
        visitor.visit_enum(name.into_deserializer())
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, _: &str, visitor: V) -> Read<'de, V> {
        visitor.visit_newtype_struct(self)
    }

    serde::forward_to_deserialize_any! {
        i8 i16 i32 i64 u8 u16 f32 char bytes byte_buf unit unit_struct tuple
        tuple_struct map struct identifier ignored_any
    }
}

impl IntoDeserializer<'_, Wanted> for Reader<'_> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}
