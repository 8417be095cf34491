//! An option of a session that has a list of values, such as its model.

use tackroom_plugin_api::ThinkingLevel;

use crate::acp::{self, SessionConfigSelectOptions as Values};

pub struct Choice {
    pub id: acp::SessionConfigId,
    pub current: String,
    pub values: Vec<String>,
}

impl Choice {
    pub fn of(option: &acp::SessionConfigOption) -> Option<Self> {
        let acp::SessionConfigKind::Select(select) = &option.kind else { return None };
        let values: Vec<_> = match &select.options {
            Values::Ungrouped(values) => values.iter().collect(),
            Values::Grouped(groups) => groups.iter().flat_map(|group| &group.options).collect(),
            _ => return None,
        };
        Some(Self {
            id: option.id.clone(),
            current: select.current_value.to_string(),
            values: values.into_iter().map(|it| it.value.to_string()).collect(),
        })
    }

    /// The value that names the thinking level nearest to `wanted`.
    pub fn nearest_to(&self, wanted: ThinkingLevel) -> Option<&str> {
        let value_of = |level: ThinkingLevel| {
            let names = |it: &&String| {
                *it == level.as_str() || (level == ThinkingLevel::Off && *it == "none")
            };
            self.values.iter().find(names).map(String::as_str)
        };
        let offered = ThinkingLevel::ALL.into_iter().filter(|level| value_of(*level).is_some());
        value_of(wanted.nearest(&Vec::from_iter(offered)))
    }
}
