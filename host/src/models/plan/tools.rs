//! Fits a list of tools to a provider.

use std::collections::HashSet;

use tackroom_plugin_api::{NormalizedTools, ToolDiagnostic, ToolSpec};

use super::{Plan, fit_name, schema};
use crate::types::tool_name::MAX_NAME_LEN;

impl Plan {
    /// The tools as the provider accepts them, and why any were left out.
    pub fn normalize_tools(&self, specs: Vec<ToolSpec>) -> NormalizedTools {
        let mut fitted = self.fit_tools(specs);
        self.cap_tools(&mut fitted);
        fitted
    }

    /// Fits each tool's name and schema. It does not limit the number of tools.
    pub fn fit_tools(&self, specs: Vec<ToolSpec>) -> NormalizedTools {
        // A name that fits already is never given to another tool.
        let mut taken: HashSet<String> = specs.iter().map(|spec| spec.name.clone()).collect();
        let mut seen = HashSet::new();
        let mut fitted = NormalizedTools::default();
        for mut spec in specs {
            let fits = if seen.insert(spec.name.clone()) {
                schema::fit(&mut spec.input_schema, self.api).map_err(|error| error.to_string())
            } else {
                Err("an earlier tool has its name".to_owned())
            };
            if let Err(reason) = fits {
                fitted.diagnostics.push(ToolDiagnostic { tool: spec.name, reason });
                continue;
            }
            let mut name = fit_name(&spec.name, MAX_NAME_LEN, false);
            if name != spec.name {
                if !taken.insert(name.clone()) {
                    name = fit_name(&spec.name, MAX_NAME_LEN, true);
                }
                fitted.renamed.insert(name.clone(), std::mem::replace(&mut spec.name, name));
            }
            fitted.tools.push(spec);
        }
        fitted
    }

    /// Leaves out the tools past the vendor's limit, if it has one.
    pub fn cap_tools(&self, fitted: &mut NormalizedTools) {
        let Some((vendor, most)) = self.vendor.and_then(|it| Some((it.label, it.max_tools?)))
        else {
            return;
        };
        for spec in fitted.tools.split_off(most.min(fitted.tools.len())) {
            fitted.diagnostics.push(ToolDiagnostic {
                tool: fitted.renamed.remove(&spec.name).unwrap_or(spec.name),
                reason: format!("{vendor} takes {most} tools at most; set `tools.toolSearch`"),
            });
        }
    }
}
