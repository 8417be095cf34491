//! Fits images to the limits that the model APIs share.

use std::collections::VecDeque;
use std::io::Cursor;

use image::codecs::jpeg::JpegEncoder;
use image::{DynamicImage, ImageDecoder as _, ImageError, ImageFormat, ImageReader, ImageResult};
use parking_lot::Mutex;
use sha2::Digest as _;
use tackroom_plugin_api::Media;
use tokio::sync::Semaphore;

/// Anthropic's limit for a request with many images. It is used for all, so that an image which
/// has been sent need not change when more follow.
const MAX_SIDE: u32 = 2000;
/// Anthropic and Groq take about 5 and 4 MB of base64.
const MAX_BYTES: usize = 3_000_000;
const JPEG_QUALITIES: [u8; 3] = [85, 60, 30];
/// The most bytes of scaled images that are kept for later turns.
const MAX_CACHED_BYTES: usize = 64 << 20;
/// How many images are scaled at once. Decoding one can take 512 MiB.
const MAX_SCALING: usize = 2;

pub(super) struct ImageFitter {
    /// Scaled images by the hash of their original, oldest first.
    cache: Mutex<VecDeque<([u8; 32], Media)>>,
    scaling: Semaphore,
}

impl Default for ImageFitter {
    fn default() -> Self {
        Self { cache: Mutex::default(), scaling: Semaphore::new(MAX_SCALING) }
    }
}

impl ImageFitter {
    /// The image as it is sent, or `None` if no model could take it. The result depends on the
    /// image alone. An image that cannot be decoded is sent as it is, for the provider to judge.
    pub(super) async fn fit(&self, image: Media) -> Option<Media> {
        let reader = ImageReader::new(Cursor::new(&image.data)).with_guessed_format().ok()?;
        // Providers refuse a media type that the content contradicts.
        let mime = reader.format().map_or(image.mime.as_str(), |format| format.to_mime_type());
        let mime = Media::COMMON_IMAGE_TYPES.into_iter().find(|known| *known == mime)?;
        let is_large = |(width, height): (u32, u32)| width.max(height) > MAX_SIDE;
        let must_shrink =
            image.data.len() > MAX_BYTES || reader.into_dimensions().is_ok_and(is_large);
        let image = Media::new(mime, image.data);
        if must_shrink { self.shrink(image).await } else { Some(image) }
    }

    async fn shrink(&self, image: Media) -> Option<Media> {
        let _permit = self.scaling.acquire().await.ok()?;
        let data = image.data.clone();
        let hash = tokio::task::spawn_blocking(|| sha2::Sha256::digest(data).into()).await.ok()?;
        if let Some((_, scaled)) = self.cache.lock().iter().find(|(known, _)| *known == hash) {
            return Some(scaled.clone());
        }
        let data = image.data.clone();
        let scaled = match tokio::task::spawn_blocking(move || scale(&data)).await.ok()? {
            Ok(scaled) => scaled,
            Err(ImageError::Limits(_)) => return None,
            Err(_) => return Some(image),
        };
        let mut cache = self.cache.lock();
        cache.push_back((hash, scaled.clone()));
        while cache.iter().map(|(_, image)| image.data.len()).sum::<usize>() > MAX_CACHED_BYTES {
            cache.pop_front();
        }
        Some(scaled)
    }
}

fn scale(data: &[u8]) -> ImageResult<Media> {
    let reader = ImageReader::new(Cursor::new(data)).with_guessed_format()?;
    let is_photo = reader.format() == Some(ImageFormat::Jpeg);
    let mut decoder = reader.into_decoder()?;
    image::Limits::default().reserve(decoder.total_bytes())?;
    let orientation = decoder.orientation()?;
    let mut image = DynamicImage::from_decoder(decoder)?;
    if image.width().max(image.height()) > MAX_SIDE {
        image = image.thumbnail(MAX_SIDE, MAX_SIDE);
    }
    // The new file has no metadata that could turn it upright.
    image.apply_orientation(orientation);

    let mut encoded = Vec::new();
    if !is_photo {
        image.write_to(Cursor::new(&mut encoded), ImageFormat::Png)?;
        if encoded.len() <= MAX_BYTES {
            return Ok(Media::new("image/png", encoded));
        }
    }
    let opaque = image.into_rgb8();
    for quality in JPEG_QUALITIES {
        encoded.clear();
        JpegEncoder::new_with_quality(&mut encoded, quality).encode_image(&opaque)?;
        if encoded.len() <= MAX_BYTES {
            break;
        }
    }
    Ok(Media::new("image/jpeg", encoded))
}
