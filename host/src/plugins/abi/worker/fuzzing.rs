//! Fuzzes the reading of a worker's frames.

use super::frame::Frame;

crate::types::fuzzing::fuzz!("frames", bytes: read);

/// Whatever is accepted must write back as the same bytes.
fn read(bytes: &[u8]) {
    let (mut rest, mut written) = (bytes, Vec::new());
    while let Ok(frame) = Frame::read(&mut rest) {
        let texts = Vec::from_iter(frame.texts.iter().map(String::as_str));
        frame.head.write(&mut written, &texts, &frame.media).expect("it fits in memory");
        assert_eq!(written, bytes[..bytes.len() - rest.len()]);
        assert_eq!(frame.text().to_owned(), frame.into_reply(0).text);
    }
}
