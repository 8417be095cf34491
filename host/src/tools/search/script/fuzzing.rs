//! Fuzzes the reading of a script's frames.

use futures_util::FutureExt as _;

use super::frame::Frame;

crate::types::fuzzing::fuzz!("frames", bytes: read);

/// Whatever is accepted must write back as the same bytes.
fn read(bytes: &[u8]) {
    let (mut rest, mut written) = (bytes, Vec::new());
    while let Some(Ok(frame)) = Frame::read(&mut rest, 1 << 16).now_or_never() {
        frame.write_blocking(&mut written).expect("it fits in memory");
        assert_eq!(written, bytes[..bytes.len() - rest.len()]);
    }
}
