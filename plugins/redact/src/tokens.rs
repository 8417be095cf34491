//! Keys and tokens that are known by their shape.

use std::ops::Range;
use std::sync::OnceLock;

use regex::bytes::{Regex, RegexBuilder};

/// A built-in pattern, compiled at its first use. Its classes are ASCII, which compile far faster.
pub(crate) struct Pattern {
    source: &'static str,
    compiled: OnceLock<Regex>,
}

impl Pattern {
    pub(crate) const fn new(source: &'static str) -> Self {
        Self { source, compiled: OnceLock::new() }
    }

    pub(crate) fn regex(&self) -> &Regex {
        self.compiled.get_or_init(|| {
            let built = RegexBuilder::new(self.source).unicode(false).build();
            built.expect("built-in patterns are valid")
        })
    }
}

/// One kind of secret: the pattern's first group, or else its whole match.
struct Rule {
    /// In lower case. A text with none of them is not worth compiling the pattern for.
    hints: &'static [&'static str],
    pattern: Pattern,
    accept: fn(&[u8]) -> bool,
}

const fn rule(hints: &'static [&'static str], pattern: &'static str) -> Rule {
    rule_if(hints, pattern, |_| true)
}

const fn rule_if(
    hints: &'static [&'static str],
    pattern: &'static str,
    accept: fn(&[u8]) -> bool,
) -> Rule {
    Rule { hints, pattern: Pattern::new(pattern), accept }
}

static RULES: [Rule; 17] = [
    // OpenAI, Anthropic and the many that copy their prefix. An escape may come right before it.
    rule_if(&["sk-"], r"(?:\b|_|\\[nrt]|%3D)(sk-[\w-]{16,})", looks_generated),
    // AWS. A secret key has no prefix, so it is known by its name or by the id before it.
    rule(&["akia", "asia", "abia", "acca"], r"A(?:KIA|SIA|BIA|CCA)[A-Z0-9]{16,}"),
    rule(&["akia", "asia"], r#"A[KS]IA[A-Z0-9]{16}[\s,:;"']+([A-Za-z0-9+/]{40,})"#),
    rule(&["secret"], r"(?i:secret[ _-]?access[ _-]?key)\W{1,8}?([A-Za-z0-9+/]{40,})"),
    rule(&["ghp_", "gho_", "ghu_", "ghs_", "ghr_"], r"gh[pousr]_[A-Za-z0-9]{20,}"),
    rule(&["github_pat_"], r"github_pat_\w{20,}"),
    rule(&["glpat-", "gldt-", "glrt-", "glptt-"], r"gl(?:pat|dt|rt|ptt)-[\w-]{16,}(?:\.[\w-]+)*"),
    rule(&["xox", "xapp-"], r"(?:xox[abeoprs]|xapp)-[A-Za-z0-9-]{10,}"),
    rule(&["hooks.slack.com/"], r"hooks\.slack\.com/[a-z]+/([\w/]{20,})"),
    // Google: API keys, access tokens and OAuth client secrets.
    rule(&["aiza", "ya29.", "gocspx-"], r"AIza[\w-]{30,}|ya29\.[\w.-]{20,}|GOCSPX-[\w-]{20,}"),
    // Stripe.
    rule(&["k_live_", "k_test_", "whsec_"], r"(?:[sr]k_(?:live|test)|whsec)_[A-Za-z0-9]{16,}"),
    // npm and Hugging Face.
    rule(&["npm_", "hf_"], r"(?:npm|hf)_[A-Za-z0-9]{30,}"),
    // JSON Web Tokens.
    rule(&["eyj"], r"eyJ[\w-]{8,}(?:\.[\w-]{2,}){2,}"),
    rule(
        &["authorization"],
        r#"(?i:authorization[\\"'\]]*[ \t]*[:=,][ \t\\"']*(?:bearer|basic|token)) +([\w.~+/-]{4,}=*)"#,
    ),
    rule_if(&["bearer "], r"(?i:bearer) +([\w.~+/-]{12,}=*)", looks_generated),
    // The password in a URL, which may itself hold an unescaped `@`.
    rule_if(&["://"], r#"://[^\s/:@"'?#]*:([^\s/"]+)@[\w\[]"#, is_literal),
    rule(
        &["token=", "key=", "secret=", "password=", "sig=", "signature="],
        r#"[?&][\w-]*(?i:token|api[_-]?key|secret|password|signature|\bsig)=([\w.~%+/=-]{6,})"#,
    ),
];

/// Adds the place of each token in `text`; `lower` is the same text in lower case.
pub(crate) fn find(text: &str, lower: &str, found: &mut Vec<Range<usize>>) {
    for rule in RULES.iter().filter(|rule| rule.hints.iter().any(|hint| lower.contains(hint))) {
        let matches = rule.pattern.regex().captures_iter(text.as_bytes());
        let secrets = matches.filter_map(|groups| groups.get(1).or_else(|| groups.get(0)));
        found.extend(secrets.filter(|it| (rule.accept)(it.as_bytes())).map(|it| it.range()));
    }
}

/// Tells a generated value from words: it has a digit, or a stretch longer than words are.
pub(crate) fn looks_generated(value: &[u8]) -> bool {
    value.iter().any(u8::is_ascii_digit)
        || value.split(|byte| !byte.is_ascii_alphabetic()).any(|word| word.len() >= 16)
}

/// Tells a value from a stand-in for one, such as `${KEY}`, `$KEY`, `{key}`, `<key>` or `****`.
pub(crate) fn is_literal(value: &[u8]) -> bool {
    let is_variable = |name: &[u8]| {
        name.iter().all(|byte| byte.is_ascii_alphabetic() || *byte == b'_')
            || name.iter().all(|byte| matches!(byte, b'A'..=b'Z' | b'0'..=b'9' | b'_'))
    };
    match value {
        [b'$', b'{' | b'(', ..] | [b'{', b'{', ..] | [b'%', b'(', ..] => false,
        [b'%', b's'] | [b'%', b's', .., b'%', b's'] => false,
        [b'{', .., b'}'] | [b'<', .., b'>'] | [b'[', .., b']'] => false,
        [b'$', name @ ..] | [b'%', name @ .., b'%'] => !is_variable(name),
        _ => value.iter().any(|byte| !matches!(byte, b'*' | b'.' | b' ')),
    }
}
