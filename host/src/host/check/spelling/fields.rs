//! Pairs each object in a JSON value with the field names of the struct that it is read into. Serde
//! gives those names to a deserializer, so no list of them has to be kept by hand.

use std::cell::RefCell;

use serde::de::value::{MapDeserializer, SeqDeserializer};
use serde::de::{DeserializeOwned, Deserializer, IntoDeserializer, Visitor};
use serde_json::{Error, Value};

/// Reads `json` as a `T`, and returns the first thing that `look` finds in one of its structs.
pub(super) fn find_in_structs<T: DeserializeOwned, Found>(
    json: &Value,
    look: impl Fn(&Value, &[&str]) -> Option<Found>,
) -> Option<Found> {
    let found = RefCell::new(None);
    let on_struct = |object: &Value, fields: &[&str]| {
        found.replace_with(|earlier| earlier.take().or_else(|| look(object, fields)));
    };
    // Malformed JSON is reported where the host reads it.
    drop(T::deserialize(Reader { json, on_struct: &on_struct }));
    found.into_inner()
}

#[derive(Clone, Copy)]
struct Reader<'a> {
    json: &'a Value,
    on_struct: &'a dyn Fn(&Value, &[&str]),
}

impl<'a> Deserializer<'a> for Reader<'a> {
    type Error = Error;

    fn deserialize_any<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Error> {
        let inner = |json| Self { json, ..self };
        match self.json {
            Value::Array(items) => visitor.visit_seq(SeqDeserializer::new(items.iter().map(inner))),
            Value::Object(members) => {
                let members = members.iter().map(|(name, value)| (name.as_str(), inner(value)));
                visitor.visit_map(MapDeserializer::new(members))
            }
            scalar => scalar.deserialize_any(visitor),
        }
    }

    fn deserialize_struct<V: Visitor<'a>>(
        self,
        _name: &'static str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        (self.on_struct)(self.json, fields);
        self.deserialize_any(visitor)
    }

    fn deserialize_option<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Error> {
        if self.json.is_null() { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    fn deserialize_enum<V: Visitor<'a>>(
        self,
        name: &'static str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        self.json.deserialize_enum(name, variants, visitor)
    }

    serde::forward_to_deserialize_any! {
        <W: Visitor<'a>>
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf unit unit_struct
        newtype_struct seq tuple tuple_struct map identifier ignored_any
    }
}

impl<'a> IntoDeserializer<'a, Error> for Reader<'a> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}
