use tackroom_abi::{TACKROOM_ABI_MAJOR, TACKROOM_ABI_MINOR};

#[derive(Debug, Clone, Copy)]
pub struct Manifest {
    pub id: &'static str,
    pub name: &'static str,
    pub description: &'static str,
    pub version: &'static str,
    pub host: &'static str,
    pub harnesses: &'static [&'static str],
    pub providers: &'static [&'static str],
    pub any_provider_when_named: bool,
    pub middleware: &'static [&'static str],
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
            harnesses: &[],
            providers: &[],
            any_provider_when_named: false,
            middleware: &[],
            config_schema: "",
        }
    }

    #[doc(hidden)]
    pub const fn json_len(&self) -> usize {
        self.write::<0>().len + 1
    }

    #[doc(hidden)]
    pub const fn to_json<const N: usize>(&self) -> [u8; N] {
        self.write::<N>().bytes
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
        out.list_field(",\"harnesses\":[", self.harnesses, "]");
        out.list_field(",\"providers\":[", self.providers, "]");
        if self.any_provider_when_named {
            out.raw(",\"anyProviderWhenNamed\":true");
        }
        out.list_field(",\"contracts\":{\"agentToolResultMiddleware\":[", self.middleware, "]}");
        if !self.config_schema.is_empty() {
            out.raw(",\"configSchema\":");
            out.raw(self.config_schema);
        }
        out.byte(b'}');
        out
    }
}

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
