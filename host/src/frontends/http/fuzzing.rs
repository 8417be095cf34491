//! Fuzzes the reading of the server's own token, and of the origins that it allows.

use super::cors::parse_origin;
use super::server_token::ServerToken;

crate::types::fuzzing::fuzz!("requests", text: read);

fn read(text: &str) {
    let _ = parse_origin(text);
    if let Ok(token) = ServerToken::parse(text) {
        assert!(token.is(token.expose().as_bytes()));
        let _ = token.check_for(([0, 0, 0, 0], 0).into());
    }
}
