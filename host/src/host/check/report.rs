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

/// The result of one check on one plugin.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Finding {
    pub id: &'static str,
    pub result: Verdict,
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
        Self { id: check.id, result, detail, file, plugin: None, duration_ms: 0, output, rerun }
    }

    /// The result of a check that is skipped because a prerequisite did not pass.
    pub(super) fn blocked(check: &Check, by: &Self) -> Self {
        let failed = || format!("the check `{}` failed", by.id);
        let detail = if by.result == Verdict::Fail { failed() } else { by.detail.clone() };
        Self::new(check, Verdict::Skip, detail)
    }
}

#[derive(Serialize)]
pub(crate) struct Report {
    checks: Vec<Finding>,
    passed: usize,
    failed: usize,
    skipped: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<TurnError>,
}

fn count(findings: &[Finding], verdict: Verdict) -> usize {
    findings.iter().filter(|finding| finding.result == verdict).count()
}

impl Report {
    pub(crate) fn new(checks: Vec<Finding>) -> Self {
        let [passed, failed, skipped] =
            [Verdict::Pass, Verdict::Fail, Verdict::Skip].map(|verdict| count(&checks, verdict));
        let failures = checks.iter().filter(|it| it.result == Verdict::Fail).map(|it| it.id);
        let message = format!("checks failed: {}", failures.collect::<Vec<_>>().join(", "));
        let error = (failed > 0).then(|| TurnError {
            code: "check_failed".to_owned(),
            message,
            retry_after_ms: None,
        });
        Self { checks, passed, failed, skipped, error }
    }

    pub(crate) fn summary(&self) -> String {
        format!("{} passed, {} failed, {} skipped", self.passed, self.failed, self.skipped)
    }

    fn by_file(&self) -> impl Iterator<Item = &[Finding]> {
        self.checks.chunk_by(|a, b| a.file == b.file)
    }

    /// The findings with one of these verdicts, and a summary of all.
    pub(crate) fn text(&self, shown: &[Verdict]) -> String {
        let mut lines = Vec::new();
        for findings in self.by_file() {
            lines.push(findings[0].file.clone());
            for finding in findings.iter().filter(|finding| shown.contains(&finding.result)) {
                let Finding { id, result, detail, output, rerun, .. } = finding;
                let label = match result {
                    Verdict::Pass => "pass",
                    Verdict::Fail => "FAIL",
                    Verdict::Skip => "skip",
                };
                // Line breaks are removed, so that a plugin's text cannot imitate more findings.
                lines.push(format!("  {label}  {id:<26}{}", detail.replace('\n', " ")));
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
            format!(r#"tests="{}" failures="{failed}" errors="0" skipped="{skipped}""#, all.len())
        };
        let mut xml = String::from("<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n");
        // Writing to a string cannot fail.
        let _ = writeln!(xml, "<testsuites {}>", totals(&self.checks));
        for findings in self.by_file() {
            let Finding { file, plugin, .. } = &findings[0];
            let class = escape(plugin.as_ref().unwrap_or(file));
            let _ = writeln!(xml, r#"  <testsuite name="{}" {}>"#, escape(file), totals(findings));
            for Finding { id, result, detail, duration_ms, output, rerun, .. } in findings {
                let (message, time) = (escape(detail), *duration_ms as f64 / 1000.0);
                let inner = match result {
                    Verdict::Pass => String::new(),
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
