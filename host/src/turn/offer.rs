//! The tools that one attempt's model is shown.

use std::collections::BTreeMap;

use tackroom_plugin_api::{NormalizedTools, ToolDiagnostic, ToolSpec};

use crate::plan::Plan;
use crate::tools::Gateway;

/// The tools that the model knows by another name than the host does, by that other name.
pub(super) struct Offer(BTreeMap<String, String>);

impl Offer {
    /// Fits the gateway's tools to the model, and logs those that are left out.
    pub(super) fn new(gateway: &Gateway, plan: &Plan) -> (Self, Vec<ToolSpec>) {
        let NormalizedTools { tools, renamed, diagnostics } = plan.normalize_tools(gateway.specs());
        diagnostics
            .iter()
            .for_each(|left_out| log_left_out(left_out, gateway.source(&left_out.tool)));
        (Self(renamed), tools)
    }

    /// Turns the name in a model's call into the tool's own.
    pub(super) fn restore_name(&self, name: &mut String) {
        self.0.get(name).inspect(|own| name.clone_from(own));
    }

    /// The model's name for a tool, if that is not the tool's own.
    pub(super) fn wire_name(&self, own: &str) -> Option<String> {
        self.0.iter().find(|(_, name)| *name == own).map(|(wire, _)| wire.clone())
    }
}

pub(super) fn log_left_out(ToolDiagnostic { tool, reason }: &ToolDiagnostic, plugin: Option<&str>) {
    tracing::warn!(target: "tools", tool, plugin, "a tool is left out: {reason}");
}
