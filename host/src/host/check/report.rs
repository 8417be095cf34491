//! What the checks found, for people and for programs.

use std::fmt::Write as _;

use serde::{Deserialize, Serialize};
use tackroom_plugin_api::TurnError;

use super::Check;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Verdict {
    Pass,
    Fail,
    Skip,
}

/// Why a check was skipped.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum SkipKind {
    /// The plugin does not have the feature.
    NotApplicable,
    /// The plugin ran, and did nothing that shows whether it keeps the rule.
    NoEvidence,
    /// The plugin could not start, take a turn or serve a call.
    CannotRun,
    /// The check has effects, and nobody asked for them.
    NotRequested,
}

impl SkipKind {
    fn label(self) -> &'static str {
        match self {
            Self::NotApplicable => "not applicable",
            Self::NoEvidence => "no evidence",
            Self::CannotRun => "cannot run",
            Self::NotRequested => "not requested",
        }
    }
}

/// The result of one check on one plugin.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Finding {
    pub id: &'static str,
    pub result: Verdict,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub skip_kind: Option<SkipKind>,
    pub detail: String,
    pub file: String,
    pub plugin: Option<String>,
    pub duration_ms: u64,
    /// The end of what the plugin printed and logged, if it failed.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub output: String,
    /// The command that runs this check again, if it failed.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub rerun: String,
}

impl Finding {
    pub(super) fn new(check: &Check, result: Verdict, detail: String) -> Self {
        let [file, output, rerun] = Default::default();
        let (id, skip_kind, plugin) = (check.id, None, None);
        Self { id, result, skip_kind, detail, file, plugin, duration_ms: 0, output, rerun }
    }

    pub(super) fn skipped(check: &Check, kind: SkipKind, detail: &str) -> Self {
        Self { skip_kind: Some(kind), ..Self::new(check, Verdict::Skip, detail.to_owned()) }
    }

    fn cannot_run(&self) -> bool {
        self.skip_kind == Some(SkipKind::CannotRun)
    }

    /// The detail, after the kind of skip if there is one.
    fn explanation(&self) -> String {
        let kind = self.skip_kind.map(|kind| format!("{}: ", kind.label()));
        kind.unwrap_or_default() + &self.detail
    }

    /// The result of a check that is skipped because a prerequisite did not pass.
    pub(super) fn blocked(check: &Check, by: &Self) -> Self {
        match by.skip_kind {
            Some(kind) => Self::skipped(check, kind, &by.detail),
            None => {
                Self::skipped(check, SkipKind::CannotRun, &format!("the check `{}` failed", by.id))
            }
        }
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Report {
    checks: Vec<Finding>,
    passed: usize,
    failed: usize,
    skipped: usize,
    /// How many of the skipped checks could not run.
    cannot_run: usize,
    #[serde(skip)]
    is_strict: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<TurnError>,
}

fn count(findings: &[Finding], verdict: Verdict) -> usize {
    findings.iter().filter(|finding| finding.result == verdict).count()
}

impl Report {
    /// With `is_strict`, a check that could not run is an error too.
    pub(crate) fn new(checks: Vec<Finding>, is_strict: bool) -> Self {
        let [passed, failed, skipped] =
            [Verdict::Pass, Verdict::Fail, Verdict::Skip].map(|verdict| count(&checks, verdict));
        let cannot_run = checks.iter().filter(|it| it.cannot_run()).count();
        let failures = checks.iter().filter(|it| it.result == Verdict::Fail).map(|it| it.id);
        let message = match checks.iter().find(|it| it.cannot_run()) {
            _ if failed > 0 => {
                Some(format!("checks failed: {}", failures.collect::<Vec<_>>().join(", ")))
            }
            Some(Finding { id, detail, .. }) if is_strict => {
                Some(format!("--strict needs the check `{id}` to run, and it cannot: {detail}"))
            }
            _ => None,
        };
        let error = message.map(|message| TurnError {
            code: "check_failed".to_owned(),
            message,
            retry_after_ms: None,
        });
        Self { checks, passed, failed, skipped, cannot_run, is_strict, error }
    }

    pub(crate) fn summary(&self) -> String {
        let Self { passed, failed, skipped, cannot_run, .. } = self;
        let counts = format!("{passed} passed, {failed} failed, {skipped} skipped");
        if *cannot_run == 0 { counts } else { format!("{counts} ({cannot_run} could not run)") }
    }

    /// The error, if no check failed and only `--strict` makes one.
    pub(crate) fn strict_error(&self) -> Option<&TurnError> {
        self.error.as_ref().filter(|_| self.failed == 0)
    }

    fn by_file(&self) -> impl Iterator<Item = &[Finding]> {
        self.checks.chunk_by(|a, b| a.file == b.file)
    }

    /// The findings with one of these verdicts, and a summary of all.
    pub(crate) fn text(&self, shown: &[Verdict]) -> String {
        let mut lines = Vec::new();
        for findings in self.by_file() {
            lines.push(findings[0].file.clone());
            let findings = Vec::from_iter(findings.iter().filter(|it| shown.contains(&it.result)));
            // One failure can keep dozens of checks from running, and must stay in sight.
            let is_same_skip = |a: &&Finding, b: &&Finding| {
                a.skip_kind == Some(SkipKind::CannotRun) && a.explanation() == b.explanation()
            };
            for alike in findings.chunk_by(is_same_skip) {
                let finding @ Finding { id, result, output, rerun, .. } = alike[0];
                let id = match alike.len() - 1 {
                    0 => id.to_string(),
                    more => format!("{id} and {more} more "),
                };
                let label = match result {
                    Verdict::Pass => "pass",
                    Verdict::Fail => "FAIL",
                    Verdict::Skip => "skip",
                };
                // Line breaks are removed, so that a plugin's text cannot imitate more findings.
                let detail = finding.explanation().replace('\n', " ");
                lines.push(format!("  {label}  {id:<28}{detail}"));
                lines.extend(output.lines().map(|line| format!("        | {line}")));
                lines.extend((!rerun.is_empty()).then(|| format!("        rerun: {rerun}")));
            }
            lines.push(String::new());
        }
        format!("{}\n{}\n", lines.join("\n"), self.summary())
    }

    /// JUnit XML, with a suite for each file.
    pub(crate) fn junit(&self) -> String {
        let totals = |all: &[Finding]| {
            let (failed, skipped) = (count(all, Verdict::Fail), count(all, Verdict::Skip));
            let errors = all.iter().filter(|it| self.is_strict && it.cannot_run()).count();
            let (tests, skipped) = (all.len(), skipped - errors);
            format!(r#"tests="{tests}" failures="{failed}" errors="{errors}" skipped="{skipped}""#)
        };
        let mut xml = String::from("<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n");
        // Writing to a string cannot fail.
        let _ = writeln!(xml, "<testsuites {}>", totals(&self.checks));
        for findings in self.by_file() {
            let Finding { file, plugin, .. } = &findings[0];
            let class = escape(plugin.as_ref().unwrap_or(file));
            let _ = writeln!(xml, r#"  <testsuite name="{}" {}>"#, escape(file), totals(findings));
            for finding @ Finding { id, result, duration_ms, output, rerun, .. } in findings {
                let (message, time) =
                    (escape(&finding.explanation()), *duration_ms as f64 / 1000.0);
                let inner = match result {
                    Verdict::Pass => String::new(),
                    Verdict::Skip if self.is_strict && finding.cannot_run() => {
                        format!(r#"<error message="{message}"/>"#)
                    }
                    Verdict::Skip => format!(r#"<skipped message="{message}"/>"#),
                    Verdict::Fail => {
                        let body = escape(format!("{output}\nrerun: {rerun}").trim_start());
                        format!(r#"<failure message="{message}">{body}</failure>"#)
                    }
                };
                let case = format!(r#"name="{id}" classname="{class}" time="{time}""#);
                let _ = writeln!(xml, "    <testcase {case}>{inner}</testcase>");
            }
            xml += "  </testsuite>\n";
        }
        xml + "</testsuites>\n"
    }
}

/// XML 1.0 has no way to write most control characters, so they are replaced.
fn escape(text: &str) -> String {
    let one = |c: char| match c {
        '<' | '>' | '&' | '"' | '\n' | '\r' | '\t' => format!("&#{};", c as u32),
        '\0'..' ' | '\u{fffe}' | '\u{ffff}' => char::REPLACEMENT_CHARACTER.into(),
        _ => c.into(),
    };
    text.chars().map(one).collect()
}
