//! Feeds lines of JSON to each decoder of the built-in runtime, as the events of one reply.

#![no_main]

#[path = "../../../host/src/types"]
mod types {
    mod quirk;
    pub(crate) mod tool_name;

    pub(crate) use quirk::Quirk;
}

#[path = "../../../host/src/builtin"]
mod builtin {
    mod api;

    /// Replaces the host's `fault` module, which needs an HTTP client.
    mod fault {
        pub struct Fault;

        impl Fault {
            pub fn new(_: tackroom_plugin_api::FailureKind, _: impl std::fmt::Display) -> Self {
                Self
            }

            pub fn streamed(_: &serde_json::Value) -> Self {
                Self
            }
        }
    }

    pub fn decode(input: &str) {
        for api in [api::Api::Chat, api::Api::Responses, api::Api::Messages] {
            let (mut decoder, mut draft) = (api.decoder(), api::Draft::new(None, 0));
            if input.lines().all(|data| draft.read(&mut *decoder, data).is_ok()) {
                decoder.finish(&mut draft.answer);
            }
            // The limit on a reply's size depends on this count.
            assert!(draft.size() >= draft.answer.text.len() as u64);
        }
    }
}

libfuzzer_sys::fuzz_target!(|input: &str| builtin::decode(input));
