//! Any bytes, as what a worker writes. Whatever is accepted must write back as the same bytes.

#![no_main]

#[path = "../../../host/src/boundary/worker/frame.rs"]
mod frame;

mod boundary {
    pub mod link {
        pub const MAX_TEXTS: usize = 8;
    }
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let (mut rest, mut written) = (bytes, Vec::new());
    while let Ok(frame) = frame::Frame::read(&mut rest) {
        let texts: Vec<_> = frame.texts.iter().map(String::as_str).collect();
        frame.head.write(&mut written, &texts, &frame.media).unwrap();
        assert_eq!(written, bytes[..bytes.len() - rest.len()]);
        assert_eq!(frame.text().to_owned(), frame.into_reply(0).text);
    }
});
