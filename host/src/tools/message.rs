//! The tool `message`. It checks the call and reads the files, and the turn delivers them.

use serde::Deserialize;
use serde_json::{Value, json};
use tackroom_plugin_api::{Media, ToolResult, ToolSpec};

use super::files::{self, CallContext, Output};
use crate::store::media::has_extension;

const NAME: &str = "message";
const MAX_FILES: usize = 64;
const MAX_BYTES: u64 = 256 << 20;

pub(super) fn spec() -> ToolSpec {
    ToolSpec {
        name: NAME.to_owned(),
        description: "Send the user text, files (images, audio, video, documents) or both. The \
                      text becomes part of your reply, so do not repeat it; if there is nothing \
                      to add, answer NO_REPLY."
            .to_owned(),
        input_schema: json!({
            "type": "object",
            "properties": {
                "text": {"type": "string", "description": "What to say"},
                "media": {
                    "type": "array",
                    "items": {"type": "string"},
                    "description": "The paths of files in the workspace",
                },
            },
            "additionalProperties": false,
        }),
        read_only: true,
    }
}

/// A call of `message`.
pub(super) struct MessageCall {
    pub(super) text: String,
    pub(super) paths: Vec<String>,
}

impl MessageCall {
    pub(super) fn parse(args: &Value) -> Result<Self, String> {
        #[derive(Deserialize)]
        #[serde(deny_unknown_fields)]
        struct Arguments {
            text: Option<String>,
            media: Option<Paths>,
        }
        #[derive(Deserialize)]
        #[serde(untagged, expecting = "`media` must be a list of paths")]
        enum Paths {
            One(String),
            Many(Vec<String>),
        }

        let Arguments { text, media } =
            Arguments::deserialize(args).map_err(|error| error.to_string())?;
        let text = text.filter(|text| !text.trim().is_empty()).unwrap_or_default();
        let mut paths = match media {
            None => Vec::new(),
            Some(Paths::One(path)) => vec![path],
            Some(Paths::Many(paths)) => paths,
        };
        // Models fill in what they do not need with an empty string.
        paths.retain(|path| !path.is_empty());
        match paths.len() {
            0 if text.is_empty() => Err("give `text`, `media` or both".to_owned()),
            ..=MAX_FILES => Ok(Self { text, paths }),
            _ => Err(format!("one message takes at most {MAX_FILES} files")),
        }
    }

    /// Sends all of it or nothing.
    pub(super) async fn run(&self, context: &CallContext<'_>) -> Result<Output, String> {
        let as_media =
            |path: &str, content: Vec<u8>| Media::new(media_type(path, &content), content);
        let loaded = files::load(context, self.paths.as_slice().into(), MAX_BYTES, as_media).await;
        let (media, memory) = loaded.map_err(|why| {
            let path = self.paths.get(why.index).map_or("", String::as_str);
            format!("Cannot send `{path}`: {why}. Nothing was sent.")
        })?;
        let text = (!self.text.is_empty()).then(|| "the text".to_owned());
        let files = (self.paths.iter().zip(&media))
            .map(|(path, file)| format!("{path} ({}, {} bytes)", file.mime, file.data.len()));
        let sent = Vec::from_iter(text.into_iter().chain(files)).join(", ");
        let result = ToolResult { media, ..ToolResult::text(format!("Sent {sent}.")) };
        Ok(Output { result, path: None, memory })
    }
}

fn media_type(path: &str, content: &[u8]) -> &'static str {
    let by_content = infer::get(content)
        .filter(|kind| kind.matcher_type() != infer::MatcherType::Text)
        .map(|kind| kind.mime_type());
    let by_name = mime_guess::from_path(path).first_raw();
    let named_as_text = by_name.filter(|mime| mime.starts_with("text/"));
    if Media::text_of("", content).is_none() {
        // Text in an encoding such as Latin-1 is masked only if its type says that it is text.
        let is_control = |byte: &u8| byte.is_ascii_control() && !b"\t\n\x0c\r\x1b".contains(byte);
        let is_text = by_content.is_none() && !content.iter().any(is_control);
        let named_as_media =
            |mime: &str| ["image/", "audio/", "video/"].iter().any(|it| mime.starts_with(it));
        if is_text && !by_name.is_some_and(named_as_media) {
            return named_as_text.unwrap_or("text/plain");
        }
        return by_content.or(by_name).unwrap_or("application/octet-stream");
    }
    // Text resembles other things by chance: `BMW` starts like a bitmap, and `.ts` is a video too.
    let mut candidates = [named_as_text, by_content, by_name].into_iter().flatten();
    candidates.find(|mime| has_extension(mime)).unwrap_or("text/plain")
}
