//! How the conformance checker learns of the broken rules that the host tolerates in silence.

use std::ffi::CStr;
use std::fmt;

use tokio::runtime::Handle;

/// A rule of the ABI that holds for every call.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Rule {
    /// A call ends exactly once.
    OneEnd,
    /// No call id or host function is used after its lifetime.
    InTime,
    /// Pointers, text and JSON are valid, and the plugin does not change what it has borrowed.
    WellFormed,
}

/// JSON from a plugin that the host parses as soon as it gets it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum JsonKind {
    Harness,
    Provider,
    Middleware,
    Tool,
    Event,
}

impl fmt::Display for JsonKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Harness => "the registration of a harness",
            Self::Provider => "the registration of a provider",
            Self::Middleware => "the registration of middleware",
            Self::Tool => "the registration of a tool",
            Self::Event => "an event",
        })
    }
}

/// Observes the instances that it was started with. The host's own instances have no observer.
pub trait Observer: Send + Sync {
    /// Reports that the plugin broke `rule`. It can be called on any thread, even after shutdown.
    fn violation(&self, rule: Rule, detail: &dyn fmt::Display);

    /// Shows the JSON as the plugin wrote it, with the fields that parsing drops.
    fn inspect_json(&self, kind: JsonKind, json: &str);

    /// Whether `get_table` should give the plugin null for this name.
    fn hides_table(&self, name: &CStr) -> bool;

    /// The runtime whose blocking threads run the plugin's code. An observer supplies them so that
    /// it can tell them from the threads that the plugin starts.
    fn thread_pool(&self) -> Handle;
}
