use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Media {
    pub mime: String,
    #[serde(serialize_with = "encode", deserialize_with = "decode")]
    pub data: Arc<[u8]>,
}

impl Media {
    pub fn new(mime: impl Into<String>, data: impl Into<Arc<[u8]>>) -> Self {
        Self { mime: mime.into(), data: data.into() }
    }

    pub fn from_base64(mime: impl Into<String>, text: &str) -> Option<Self> {
        Some(Self::new(mime, STANDARD.decode(text).ok()?))
    }

    pub fn from_data_url(url: &str) -> Option<Self> {
        let (mime, text) = url.strip_prefix("data:")?.split_once(";base64,")?;
        Self::from_base64(mime, text)
    }

    pub fn is_image(&self) -> bool {
        self.mime.starts_with("image/")
    }

    pub fn text_of<'a>(mime: &str, data: &'a [u8]) -> Option<Cow<'a, str>> {
        if mime.starts_with("text/") {
            return Some(String::from_utf8_lossy(data));
        }
        std::str::from_utf8(data).ok().filter(|text| !text.contains('\0')).map(Cow::Borrowed)
    }

    pub fn to_base64(&self) -> String {
        STANDARD.encode(&self.data)
    }

    pub fn to_data_url(&self) -> String {
        format!("data:{};base64,{}", self.mime, self.to_base64())
    }
}

impl fmt::Debug for Media {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Media({}, {} bytes)", self.mime, self.data.len())
    }
}

fn encode<S: Serializer>(data: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&STANDARD.encode(data))
}

fn decode<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Arc<[u8]>, D::Error> {
    let text = String::deserialize(deserializer)?;
    STANDARD.decode(text).map(Arc::from).map_err(serde::de::Error::custom)
}
