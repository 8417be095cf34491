//! Turns the content blocks of a prompt into one text and its images.

use agent_client_protocol_schema::v1::{ContentBlock, EmbeddedResourceResource as Resource};
use reqwest::Url;
use tackroom_plugin_api::Media;

use super::text::fenced;
use crate::Error;

#[derive(Default)]
struct Prompt {
    /// The user's text, with the location of each resource where the user mentioned it.
    text: String,
    ends_with_mention: bool,
    /// The contents of the embedded resources, which follow the text.
    attachments: String,
    images: Vec<Media>,
}

/// The text and the images of a turn's request.
pub(super) fn read(blocks: Vec<ContentBlock>) -> Result<(String, Vec<Media>), Error> {
    let mut prompt = Prompt::default();
    for (index, block) in blocks.into_iter().enumerate() {
        let refuse = |problem| Error::usage(format_args!("`prompt[{index}]` {problem}"));
        prompt.add(block).map_err(refuse)?;
    }
    Ok((prompt.text + &prompt.attachments, prompt.images))
}

impl Prompt {
    /// The error is the end of a sentence about the block.
    fn add(&mut self, block: ContentBlock) -> Result<(), &'static str> {
        match block {
            ContentBlock::Text(block) => self.append(&block.text, false),
            ContentBlock::Image(block) => {
                let image = as_image(&decode(&block.data)?);
                self.images.push(image.ok_or("is not a PNG, JPEG, GIF or WebP image")?);
            }
            ContentBlock::ResourceLink(link) => self.append(&location(&link.uri), true),
            ContentBlock::Resource(block) => self.embed(block.resource)?,
            _ => {
                return Err("is of a kind that Tackroom does not take; send text, images or files");
            }
        }
        Ok(())
    }

    fn embed(&mut self, resource: Resource) -> Result<(), &'static str> {
        let (uri, text) = match resource {
            Resource::TextResourceContents(file) => (file.uri, Some(file.text)),
            Resource::BlobResourceContents(file) => {
                let content = decode(&file.blob)?;
                if let Some(image) = as_image(&content) {
                    self.images.push(image);
                    (file.uri, None)
                } else {
                    let mime = file.mime_type.unwrap_or_default();
                    let text = Media::text_of(&mime, &content.data);
                    let text = text.ok_or("is neither text nor a PNG, JPEG, GIF or WebP image")?;
                    (file.uri, Some(text.into_owned()))
                }
            }
            _ => return Err("has neither `text` nor `blob`"),
        };
        let location = location(&uri);
        self.append(&location, true);
        if let Some(text) = text {
            self.attachments += &format!("\n\nThe content of {location}:\n{}", fenced(&text));
        }
        Ok(())
    }

    /// An editor splits a sentence around each mention, so those parts are joined again. Two texts
    /// in a row are paragraphs.
    fn append(&mut self, text: &str, is_mention: bool) {
        if text.is_empty() {
            return;
        }
        let is_apart = self.text.chars().next_back().is_none_or(char::is_whitespace)
            || text.starts_with(char::is_whitespace);
        if !is_apart {
            self.text += if is_mention || self.ends_with_mention { " " } else { "\n\n" };
        }
        self.text += text;
        self.ends_with_mention = is_mention;
    }
}

fn decode(base64: &str) -> Result<Media, &'static str> {
    Media::from_base64("", base64).ok_or("has data that is not base64")
}

/// The content decides the type, because a model refuses an image whose stated type is wrong.
fn as_image(content: &Media) -> Option<Media> {
    crate::image_type(&content.data).map(|mime| Media::new(mime, content.data.clone()))
}

/// A file's URI as a path that tools take, with any range of lines. Another URI stays as it is.
fn location(uri: &str) -> String {
    let url = Url::parse(uri).ok().filter(|url| url.scheme() == "file");
    let Some((path, url)) = url.and_then(|url| Some((url.to_file_path().ok()?, url))) else {
        return uri.to_owned();
    };
    let lines = url.fragment().map(|lines| format!("#{lines}")).unwrap_or_default();
    format!("{}{lines}", path.display())
}
