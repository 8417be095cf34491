//! Parses JSON5 text into a value. It limits the nesting and reports duplicate keys.

use std::fmt;

use serde::de::{self, Deserialize, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Number, Value};

use super::location::{KeyPath, Location, Source};
use super::problem::{ConfigError, MAX_PROBLEMS, Report};

/// How deep objects and lists may nest.
const MAX_DEPTH: usize = 64;

/// The file's value, or `None` if it holds only spaces and comments.
pub(super) fn parse(source: &Source, report: &mut Report) -> Result<Option<Value>, ConfigError> {
    let text = source.text();
    match read(text) {
        Ok(parsed) => Ok(parsed.map(|Parsed { value, duplicates }| {
            for key in &duplicates {
                report.add(key, "this key is written twice", "Merge the two, or remove one");
            }
            value
        })),
        Err(error) => {
            let end = || json5::Position::from_offset(text.trim_end().len(), text);
            let at = error.position().unwrap_or_else(end);
            let place = Location {
                file: source.file().to_owned(),
                position: Some((at.line + 1, at.column + 1)),
            };
            let found = error.to_string();
            let found = found.trim_end_matches(&format!(" at {at}"));
            Err(match error.code() {
                _ if text.contains('\0') => ConfigError::text(
                    place,
                    "the file holds NUL bytes, as UTF-16 text does",
                    "Save it as UTF-8",
                ),
                Some(_) => ConfigError::text(
                    place,
                    format!("not valid JSON5: {}", found.replace("EOF parsing", "unfinished")),
                    "Check the commas, quotes and brackets here, and write `\\\\` for a backslash",
                ),
                None => ConfigError::text(place, found, "Change this value"),
            })
        }
    }
}

/// Reads JSON5 from a file other than the configuration, under the same rules. The value is `None`
/// if the text holds only spaces and comments, and the error says what is wrong.
pub(crate) fn parse_json5(text: &str) -> Result<Option<Value>, String> {
    let parsed = read(text.strip_prefix('\u{feff}').unwrap_or(text))
        .map_err(|error| format!("it is not valid JSON or JSON5: {error}"))?;
    match parsed.as_ref().and_then(|parsed| parsed.duplicates.first()) {
        Some(key) => Err(format!("the key `{key}` is written twice; remove one")),
        None => Ok(parsed.map(|parsed| parsed.value)),
    }
}

/// Like [`parse`], but with the parser's own error.
pub(super) fn read(text: &str) -> Result<Option<Parsed>, json5::Error> {
    json5::from_str(text).map(Some).or_else(|error| {
        // If the text parses with a value appended, it had no value of its own.
        json5::from_str::<()>(&format!("{text}\nnull")).map(|()| None).map_err(|_| error)
    })
}

pub(super) struct Parsed {
    pub value: Value,
    pub duplicates: Vec<KeyPath>,
}

impl<'de> Deserialize<'de> for Parsed {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut duplicates = Vec::new();
        let reader = Reader { path: &mut KeyPath::default(), duplicates: &mut duplicates };
        Ok(Self { value: reader.deserialize(deserializer)?, duplicates })
    }
}

/// Reads the value at `path`.
struct Reader<'a> {
    path: &'a mut KeyPath,
    duplicates: &'a mut Vec<KeyPath>,
}

impl<'de> DeserializeSeed<'de> for Reader<'_> {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Value, D::Error> {
        if self.path.0.len() > MAX_DEPTH {
            return Err(de::Error::custom(format!("nested more than {MAX_DEPTH} levels deep")));
        }
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Reader<'_> {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a value that JSON can hold")
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_bool<E>(self, value: bool) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_i64<E>(self, value: i64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_u64<E>(self, value: u64) -> Result<Value, E> {
        Ok(value.into())
    }

    // Serde's default error for these would quote the number, which may be an unquoted API key.
    fn visit_i128<E: de::Error>(self, value: i128) -> Result<Value, E> {
        self.visit_f64(value as f64)
    }

    fn visit_u128<E: de::Error>(self, value: u128) -> Result<Value, E> {
        self.visit_f64(value as f64)
    }

    fn visit_f64<E: de::Error>(self, value: f64) -> Result<Value, E> {
        Number::from_f64(value).map(Value::Number).ok_or_else(|| E::custom("not a finite number"))
    }

    fn visit_str<E>(self, value: &str) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut access: A) -> Result<Value, A::Error> {
        let Self { path, duplicates } = self;
        let mut items = Vec::new();
        while let Some(item) =
            path.enter(items.len(), |path| access.next_element_seed(Reader { path, duplicates }))?
        {
            items.push(item);
        }
        Ok(items.into())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut access: A) -> Result<Value, A::Error> {
        let Self { path, duplicates } = self;
        let mut members = Map::new();
        while let Some(key) = access.next_key::<String>()? {
            if members.contains_key(&key) && duplicates.len() < MAX_PROBLEMS {
                duplicates.push(path.join(&key));
            }
            let value =
                path.enter(&key, |path| access.next_value_seed(Reader { path, duplicates }))?;
            members.insert(key, value);
        }
        Ok(members.into())
    }
}
