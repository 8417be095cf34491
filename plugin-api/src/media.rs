//! Images, audio, video and other files.

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// A file's content with its type. Clones share the bytes. In JSON, `data` is base64.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct Media {
    /// The media type, such as `image/png`.
    pub mime: String,
    /// The content.
    #[serde(serialize_with = "encode", deserialize_with = "decode")]
    #[cfg_attr(feature = "schemars", schemars(with = "String"))]
    pub data: Arc<[u8]>,
}

impl Media {
    /// The types of image that model APIs accept.
    pub const COMMON_IMAGE_TYPES: [&str; 4] =
        ["image/png", "image/jpeg", "image/gif", "image/webp"];

    /// Media of the given type.
    pub fn new(mime: impl Into<String>, data: impl Into<Arc<[u8]>>) -> Self {
        Self { mime: mime.into(), data: data.into() }
    }

    /// Media from base64 text; `None` if the text is not base64.
    pub fn from_base64(mime: impl Into<String>, text: &str) -> Option<Self> {
        Some(Self::new(mime, STANDARD.decode(text).ok()?))
    }

    /// Media from a `data:<mime>;base64,<data>` URL; `None` for any other URL.
    pub fn from_data_url(url: &str) -> Option<Self> {
        let (mime, text) = url.strip_prefix("data:")?.split_once(";base64,")?;
        Self::from_base64(mime, text)
    }

    /// Whether this is an image, the one kind of media that models are shown.
    pub fn is_image(&self) -> bool {
        self.mime.starts_with("image/")
    }

    /// A file's content as text, if its type says that it is, or it is UTF-8 without a NUL byte.
    /// Middleware that filters a result's text should filter this too.
    pub fn text_of<'a>(mime: &str, data: &'a [u8]) -> Option<Cow<'a, str>> {
        if mime.starts_with("text/") {
            return Some(String::from_utf8_lossy(data));
        }
        std::str::from_utf8(data).ok().filter(|text| !text.contains('\0')).map(Cow::Borrowed)
    }

    /// The content as base64.
    pub fn to_base64(&self) -> String {
        STANDARD.encode(&self.data)
    }

    /// The content as a `data:` URL.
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
