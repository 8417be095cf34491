//! The manifest, written as JSON at compile time so that the host reads it without running code.

use tackroom_abi::{HooksTable, TACKROOM_ABI_MAJOR, TACKROOM_ABI_MINOR, Table as _};

/// The fields that [`define_plugin_entry!`](crate::define_plugin_entry) takes.
#[derive(Debug, Clone, Copy)]
pub struct Manifest {
    /// The plugin's id: lower-case letters, digits, `.`, `_` and `-`. Required.
    pub id: &'static str,
    /// A name for people. Required.
    pub name: &'static str,
    /// What the plugin does, in a sentence. Required.
    pub description: &'static str,
    /// A semantic version; the crate's by default.
    pub version: &'static str,
    /// A semver range of the hosts that the plugin works with; any by default.
    pub host: &'static str,
    /// The host's tables without which the plugin cannot work, such as `"turn/1"` for side
    /// completions. A plugin with a guard or a prompt hook must list `"hooks/1"`.
    pub requires: &'static [&'static str],
    /// The ids of its harnesses, so that the host can say why one is missing.
    pub harnesses: &'static [&'static str],
    /// For a plugin that is only a harness: the providers it can claim. It is then loaded and
    /// asked for those alone.
    pub providers: &'static [&'static str],
    /// Whether its `harnesses` are also loaded and asked for a provider that `providers` omits,
    /// when the operator's policy names them.
    pub any_provider_when_named: bool,
    /// A key of the operator's `config`. The name of each entry under it counts as listed in
    /// `harnesses` and `providers`.
    pub ids_from_config: &'static str,
    /// The runtimes that its middleware runs for, or `"*"` for all. A plugin that requires
    /// `"hooks/1"` has all.
    pub middleware: &'static [&'static str],
    /// A JSON Schema for the operator's `config`, as JSON text.
    pub config_schema: &'static str,
}

impl Manifest {
    #[doc(hidden)]
    pub const fn new(version: &'static str) -> Self {
        Self {
            id: "",
            name: "",
            description: "",
            version,
            host: "",
            requires: &[],
            harnesses: &[],
            providers: &[],
            any_provider_when_named: false,
            ids_from_config: "",
            middleware: &[],
            config_schema: "",
        }
    }

    /// The length of the JSON with its closing NUL.
    #[doc(hidden)]
    pub const fn json_len(&self) -> usize {
        self.write::<0>().len + 1
    }

    #[doc(hidden)]
    pub const fn to_json<const N: usize>(&self) -> [u8; N] {
        self.write::<N>().bytes
    }

    /// A host of ABI 1.0 fails closed only for a plugin that declares middleware. So a plugin with
    /// hooks declares it for every runtime.
    const fn runtimes(&self) -> &'static [&'static str] {
        if !contains(self.requires, HooksTable::NAME.to_bytes()) {
            return self.middleware;
        }
        assert!(
            self.middleware.is_empty() || contains(self.middleware, b"*"),
            "the middleware of a plugin that requires \"hooks/1\" runs for every runtime, so remove \
             `middleware` and look at the event's `runtime`"
        );
        &["*"]
    }

    const fn write<const N: usize>(&self) -> Writer<N> {
        assert!(!self.id.is_empty(), "define_plugin_entry! needs an `id`");
        assert!(!self.name.is_empty(), "define_plugin_entry! needs a `name`");
        assert!(!self.description.is_empty(), "define_plugin_entry! needs a `description`");
        let mut out = Writer { bytes: [0; N], len: 0 };
        out.raw("{\"abi\":\"");
        out.number(TACKROOM_ABI_MAJOR);
        out.byte(b'.');
        out.number(TACKROOM_ABI_MINOR);
        out.byte(b'"');
        out.text_field(",\"id\":", self.id);
        out.text_field(",\"name\":", self.name);
        out.text_field(",\"description\":", self.description);
        out.text_field(",\"version\":", self.version);
        out.text_field(",\"host\":", self.host);
        out.list_field(",\"requires\":[", self.requires, "]");
        out.list_field(",\"harnesses\":[", self.harnesses, "]");
        out.list_field(",\"providers\":[", self.providers, "]");
        if self.any_provider_when_named {
            out.raw(",\"anyProviderWhenNamed\":true");
        }
        out.text_field(",\"idsFromConfig\":", self.ids_from_config);
        out.list_field(",\"contracts\":{\"agentToolResultMiddleware\":[", self.runtimes(), "]}");
        if !self.config_schema.is_empty() {
            out.raw(",\"configSchema\":");
            out.raw(self.config_schema);
        }
        out.byte(b'}');
        out
    }
}

const fn contains(mut items: &[&str], wanted: &[u8]) -> bool {
    while let [item, tail @ ..] = items {
        let (item, mut same) = (item.as_bytes(), 0);
        while same < item.len() && same < wanted.len() && item[same] == wanted[same] {
            same += 1;
        }
        if same == item.len() && same == wanted.len() {
            return true;
        }
        items = tail;
    }
    false
}

/// Counts every byte and keeps those that fit, so that one pass measures and another writes.
struct Writer<const N: usize> {
    bytes: [u8; N],
    len: usize,
}

impl<const N: usize> Writer<N> {
    const fn byte(&mut self, byte: u8) {
        if self.len < N {
            self.bytes[self.len] = byte;
        }
        self.len += 1;
    }

    const fn raw(&mut self, text: &str) {
        // An editor may have put a byte order mark before a schema that is included from a file.
        let mut rest = match text.as_bytes() {
            [0xEF, 0xBB, 0xBF, rest @ ..] | rest => rest,
        };
        while let [byte, tail @ ..] = rest {
            self.byte(*byte);
            rest = tail;
        }
    }

    const fn number(&mut self, number: u32) {
        if number >= 10 {
            self.number(number / 10);
        }
        self.byte(b'0' + (number % 10) as u8);
    }

    const fn string(&mut self, text: &str) {
        self.byte(b'"');
        let mut rest = text.as_bytes();
        while let [byte, tail @ ..] = rest {
            if matches!(*byte, 0..0x20 | b'"' | b'\\') {
                self.raw("\\u00");
                self.byte(b"0123456789abcdef"[(*byte >> 4) as usize]);
                self.byte(b"0123456789abcdef"[(*byte & 15) as usize]);
            } else {
                self.byte(*byte);
            }
            rest = tail;
        }
        self.byte(b'"');
    }

    const fn text_field(&mut self, key: &str, text: &str) {
        if !text.is_empty() {
            self.raw(key);
            self.string(text);
        }
    }

    const fn list_field(&mut self, open: &str, mut items: &[&str], close: &str) {
        if items.is_empty() {
            return;
        }
        self.raw(open);
        while let [item, tail @ ..] = items {
            self.string(item);
            self.raw(if tail.is_empty() { close } else { "," });
            items = tail;
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use serde_json::{Value, json};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn any_text_survives_as_json(text in "(?s).{1,40}") {
            let text: &'static str = text.leak();
            let manifest = Manifest {
                id: "x",
                name: text,
                description: "d",
                middleware: vec![text, "*"].leak(),
                config_schema: "\u{feff}{\"type\": \"object\"}\r\n",
                ..Manifest::new("1.2.3")
            };
            let bytes = manifest.to_json::<1024>();
            let read: Value = serde_json::from_slice(&bytes[..manifest.json_len() - 1]).unwrap();
            prop_assert_eq!(read, json!({
                "abi": "1.1", "id": "x", "name": text, "description": "d", "version": "1.2.3",
                "contracts": { "agentToolResultMiddleware": [text, "*"] },
                "configSchema": { "type": "object" },
            }));
        }
    }
}
