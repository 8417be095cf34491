//! What Prometheus scrapes. No label takes its value from a client or a model.

use std::collections::HashSet;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use parking_lot::Mutex;
use prometheus_client::encoding::text::{encode_eof, encode_registry};
use prometheus_client::metrics::counter::{ConstCounter, Counter};
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::Registry;
use tackroom_plugin_api::Usage;

use crate::Load;
use crate::admin::Health;

const SECONDS: [f64; 14] =
    [0.002, 0.005, 0.01, 0.025, 0.1, 0.25, 1., 2.5, 5., 10., 30., 60., 180., 600.];
const MAX_TOOL_NAMES: usize = 512;

type Labels<const N: usize> = [(&'static str, String); N];

pub(super) struct Metrics {
    registry: Registry,
    turns: Family<Labels<2>, Counter>,
    durations: Family<Labels<1>, Histogram>,
    waits: Histogram,
    tool_calls: Family<Labels<2>, Counter>,
    model_tokens: Family<Labels<2>, Counter>,
    cost: Family<Labels<1>, Counter<f64, AtomicU64>>,
    refusals: Family<Labels<1>, Counter>,
    /// A model can call any name, so one counts as a tool's only once a call of it has succeeded.
    tools: Mutex<HashSet<String>>,
}

impl Metrics {
    pub(super) fn new() -> Self {
        let mut new = Self {
            registry: Registry::with_prefix("tackroom"),
            turns: Family::default(),
            durations: Family::new_with_constructor(|| Histogram::new(SECONDS)),
            waits: Histogram::new(SECONDS),
            tool_calls: Family::default(),
            model_tokens: Family::default(),
            cost: Family::default(),
            refusals: Family::default(),
            tools: Mutex::new(
                ["read", "write", "edit", "grep", "glob", "exec", "message"]
                    .map(String::from)
                    .into(),
            ),
        };
        let registry = &mut new.registry;
        registry.register("turns", "Turns that have ended", new.turns.clone());
        registry.register("turn_duration_seconds", "From request to result", new.durations.clone());
        registry.register("queue_wait_seconds", "From request to start", new.waits.clone());
        registry.register("tool_calls", "Tool calls that have ended", new.tool_calls.clone());
        registry.register("tokens", "Model tokens of ended turns", new.model_tokens.clone());
        registry.register("cost_dollars", "What ended turns cost", new.cost.clone());
        registry.register("http_errors", "Responses from 400 up", new.refusals.clone());
        new
    }

    pub(super) fn turn(&self, harness: Option<&str>, outcome: &str, took: Duration) {
        let harness = label("harness", harness.unwrap_or("none"));
        self.turns.get_or_create(&[harness.clone(), label("outcome", outcome)]).inc();
        self.durations.get_or_create(&[harness]).observe(took.as_secs_f64());
    }

    pub(super) fn spent(&self, token: &str, usage: &Usage, cost: Option<f64>) {
        let token = label("token", token);
        for (kind, count) in [("input", usage.input_tokens), ("output", usage.output_tokens)] {
            self.model_tokens.get_or_create(&[token.clone(), label("kind", kind)]).inc_by(count);
        }
        self.cost.get_or_create(&[token]).inc_by(cost.unwrap_or(0.0));
    }

    pub(super) fn waited(&self, time: Duration) {
        self.waits.observe(time.as_secs_f64());
    }

    pub(super) fn tool_call(&self, name: &str, is_error: bool) {
        let mut tools = self.tools.lock();
        if !is_error && tools.len() < MAX_TOOL_NAMES && name.len() <= 128 {
            tools.insert(name.to_owned());
        }
        let tool = label("tool", if tools.contains(name) { name } else { "other" });
        let outcome = label("outcome", if is_error { "error" } else { "ok" });
        self.tool_calls.get_or_create(&[tool, outcome]).inc();
    }

    pub(super) fn http_error(&self, status: http::StatusCode) {
        self.refusals.get_or_create(&[label("status", status.as_str())]).inc();
    }

    /// The counts so far and the present state, as OpenMetrics text.
    pub(super) fn render(&self, health: &Health, Load { running, queued, .. }: Load) -> String {
        let mut now = Registry::with_prefix("tackroom");
        let restarts = Family::<Labels<1>, Counter>::default();
        for (plugin, count) in &health.worker_restarts {
            restarts.get_or_create(&[label("plugin", plugin)]).inc_by(*count);
        }
        now.register("worker_restarts", "Since the plugin was last loaded", restarts);
        now.register("reloads", "The one at the start included", ConstCounter::new(health.reloads));
        for (name, help, value) in [
            ("turns_running", "Turns that hold a slot", running),
            ("turns_queued", "Turns that wait", queued),
            ("reload_problems", "What is not running as the files say", health.problems.len()),
        ] {
            now.register(name, help, ConstGauge::new(value as i64));
        }
        let mut text = String::new();
        encode_registry(&mut text, &self.registry)
            .and_then(|()| encode_registry(&mut text, &now))
            .and_then(|()| encode_eof(&mut text))
            .expect("a string takes any text");
        text
    }
}

/// The encoder writes values as they are, so whatever would need escaping is replaced.
fn label(name: &'static str, value: &str) -> (&'static str, String) {
    (name, value.replace(|c: char| crate::types::json::is_control(c) || c == '"' || c == '\\', "_"))
}
