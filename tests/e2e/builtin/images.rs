//! Images are fitted to the providers' limits before they are sent.

use std::io::Cursor;

use image::{GenericImageView as _, ImageFormat, RgbImage};
use tackroom::api::Media;

use super::{Rig, read};
use crate::support::model::{Api, Reply};

fn encode(image: &RgbImage, format: ImageFormat) -> Vec<u8> {
    let mut bytes = Vec::new();
    image.write_to(&mut Cursor::new(&mut bytes), format).unwrap();
    bytes
}

pub fn png(width: u32, height: u32) -> Vec<u8> {
    encode(&RgbImage::new(width, height), ImageFormat::Png)
}

/// The images of the last request.
fn sent(rig: &Rig) -> Vec<Media> {
    let lines = rig.last().conversation();
    lines.iter().filter_map(|line| Media::from_base64("", line.strip_prefix("image: ")?)).collect()
}

fn size(image: &Media) -> (u32, u32) {
    image::load_from_memory(&image.data).unwrap().dimensions()
}

#[test]
fn a_tall_image_is_scaled_down_and_the_transcript_keeps_the_original() {
    for (api, format) in
        Api::ALL.into_iter().zip([ImageFormat::WebP, ImageFormat::Jpeg, ImageFormat::Png])
    {
        let (name, tall) = (
            format!("tall.{}", format.extensions_str()[0]),
            encode(&RgbImage::new(18, 9000), format),
        );
        let rig = Rig::new(api, [read(&name), Reply::text("Seen.")]);
        rig.room.write(&name, &tall);
        assert_eq!(rig.say_with("look", &["--image", &name]).text(), "Seen.");
        assert_eq!(Vec::from_iter(sent(&rig).iter().map(size)), [(4, 2000); 2]);
        rig.has_settled(&[]);
        let export = rig.room.tackroom(&["sessions", "export", "s"]).ok().json();
        assert_eq!(export["messages"][0]["images"][0]["data"], Media::new("", tall).to_base64());
    }
}

#[test]
fn more_than_twenty_images_meet_the_lower_limit_and_a_small_one_is_untouched() {
    let calls = (0..21).fold(read("small.png"), |reply, _| {
        reply.and_call("read", serde_json::json!({"path": "wide.png"}))
    });
    let rig = Rig::new(Api::Messages, [calls, Reply::text("Seen.")]);
    rig.room.write("small.png", png(2000, 2));
    rig.room.write("wide.png", png(4000, 4));
    assert_eq!(rig.say("look").text(), "Seen.");
    let images = sent(&rig);
    assert_eq!((images.len(), size(&images[21])), (22, (2000, 2)));
    assert_eq!(*images[0].data, png(2000, 2));
}

#[test]
fn an_image_of_too_many_bytes_is_compressed() {
    let mut seed = 1_u32;
    let noise = RgbImage::from_fn(1200, 1200, |_, _| {
        seed = seed.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
        let [_, red, green, blue] = seed.to_le_bytes();
        [red, green, blue].into()
    });
    let rig = Rig::new(Api::Messages, [Reply::text("Seen.")]);
    rig.room.write("noise.png", encode(&noise, ImageFormat::Png));
    assert_eq!(rig.say_with("look", &["--image", "noise.png"]).text(), "Seen.");
    assert!(rig.last().mentions("image/jpeg") && sent(&rig)[0].data.len() <= 3_000_000);
}

#[test]
fn an_image_that_would_take_gigabytes_to_decode_is_left_out() {
    let mut gif = encode(&RgbImage::new(1, 1), ImageFormat::Gif);
    gif[6..10].fill(0xff);
    let rig = Rig::new(Api::Messages, [Reply::text("Not seen.")]);
    rig.room.write("huge.gif", gif);
    assert_eq!(rig.say_with("look", &["--image", "huge.gif"]).text(), "Not seen.");
    assert!(sent(&rig).is_empty() && rig.last().mentions("image was left out"));
}

#[tokio::test]
async fn an_image_goes_under_the_type_of_its_content() {
    let rig = Rig::new(Api::Messages, [Reply::text("Seen.")]);
    let (host, mut request) = rig.embedded("look");
    request.images.push(Media::new("image/jpeg", png(4, 4)));
    assert_eq!(host.run(request).await.text, "Seen.");
    assert!(rig.last().mentions("image/png"));
}
