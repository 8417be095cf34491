//! The plugin functions that start a call, each described once.
//!
//! To add a function, add an entry to the list below, and call it from `adapters.rs`. The list
//! generates everything else: fetching the table, refusing a plugin that lacks it, choosing the
//! object and the thread quota, laying out the arguments, and the function's number in a worker's
//! frames. A new argument struct also needs an implementation of [`Parameter`].

#![allow(unsafe_code)]

use std::ffi::{CStr, c_void};

use tackroom_abi::{self as abi, Status, Table};
use tackroom_plugin_api::bridge::{lend, lend_media};
use tackroom_plugin_api::{Attempt, Media, ModelQuery};

use super::registrations::Registrations;

/// How the host treats one function.
pub struct Rules {
    /// The kind of registration that the function is called on.
    pub object: ObjectKind,
    /// Whether a plugin with such a registration must have the function.
    pub need: Need,
    /// Which of the host's events and services the call can use.
    pub reach: Reach,
    /// Whether the function runs on the caller's thread, which saves a switch of threads. The
    /// plugin can then block that thread for ever, so the caller must be able to give it up.
    pub is_inline: bool,
    /// Whether a successful completion must have a payload.
    pub needs_payload: bool,
}

/// What a call can use of its turn. Each includes those before it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reach {
    Nothing,
    /// The table `turn/1`.
    Turn,
    /// Every event and service.
    Attempt,
}

/// Whether a plugin must have a function.
pub enum Need {
    Required,
    RequiredIf(fn(&Registrations) -> bool),
    /// If the function is missing, a call succeeds with an empty reply.
    Optional,
}

impl Rules {
    const fn on(object: ObjectKind) -> Self {
        let need = Need::Required;
        Self { object, need, reach: Reach::Nothing, is_inline: false, needs_payload: false }
    }
}

macro_rules! functions {
    (
        objects: $($kind:ident),*;
        $(
            $name:ident = $table:ident.$function:ident($($parameter:ident: $type:ident),*)
                on $object:ident { $($rule:ident: $value:expr),* $(,)? };
        )*
    ) => {
        /// A kind of registration that functions are called on.
        #[derive(Debug, Clone, Copy, PartialEq, Eq)]
        pub enum ObjectKind { $($kind),* }

        impl ObjectKind {
            /// The length of an array that is indexed by kind.
            pub const COUNT: usize = [$(Self::$kind),*].len();
        }

        /// A function in one of a plugin's tables.
        #[derive(Debug, Clone, Copy, PartialEq, Eq)]
        pub enum Function { $($name),* }

        impl Function {
            /// Every function, at the index that is its number.
            pub const ALL: &[Self] = &[$(Self::$name),*];

            pub fn rules(self) -> &'static Rules {
                match self {
                    $(Self::$name => const {
                        &Rules { $($rule: $value,)* ..Rules::on(ObjectKind::$object) }
                    },)*
                }
            }

            /// The names of the table and of the function, as `tackroom.h` spells them.
            pub fn names(self) -> (&'static CStr, &'static str) {
                match self { $(Self::$name => (abi::$table::NAME, stringify!($function)),)* }
            }
        }

        /// For each function, a copy of the plugin's table that holds it.
        #[derive(Default)]
        pub(super) struct FunctionTables { $($function: Option<abi::$table>,)* }

        impl FunctionTables {
            /// # Safety
            /// As for [`fetch_table`].
            pub(super) unsafe fn fetch(plugin: &abi::Plugin) -> Self {
                // SAFETY: the caller's promise.
                unsafe { Self { $($function: fetch_table(plugin),)* } }
            }

            pub(super) fn has(&self, function: Function) -> bool {
                match function {
                    $(Function::$name => self.$function.is_some_and(|it| it.$function.is_some()),)*
                }
            }
        }

        /// The parameters of one call, after the object and the call's id.
        enum Parameters { $($name { $($parameter: abi::$type),* },)* }

        impl Parameters {
            fn new(function: Function, parts: &mut Parts<'_>) -> Self {
                match function {
                    $(Function::$name => Self::$name { $($parameter: Parameter::take(parts)),* },)*
                }
            }

            /// # Safety
            /// As for [`LentArguments::call`].
            unsafe fn call(
                &self,
                tables: &FunctionTables,
                object: *mut c_void,
                call: u64,
            ) -> Option<Status> {
                match self {
                    $(Self::$name { $($parameter),* } => {
                        let function = tables.$function?.$function?;
                        // SAFETY: the caller's promise.
                        Some(unsafe { function(object, call, $($parameter.raw()),*) })
                    })*
                }
            }
        }
    };
}

// Each `Str` takes one text from the call's `Arguments`. A struct takes one for each text field.
functions! {
    objects: Harness, Middleware, Tool, EndHook, Guard, PromptHook, ModelList;

    Supports = HarnessTable.supports(query: ModelQuery) on Harness {};
    RunAttempt = HarnessTable.run_attempt(attempt: Attempt) on Harness { reach: Reach::Attempt };
    Compact = CompactTable.compact(attempt: Attempt) on Harness {
        reach: Reach::Attempt,
        need: Need::RequiredIf(|all| all.harnesses.iter().any(|harness| harness.can_compact)),
    };
    Reset = ResetTable.reset(json: Str) on Harness { need: Need::Optional };
    Steer = SteerTable.steer(run: Str, text: Str) on Harness {
        need: Need::RequiredIf(|all| all.harnesses.iter().any(|harness| harness.can_steer)),
    };
    Diagnose = DiagnoseTable.diagnose() on Harness { need: Need::Optional };
    Transform = MiddlewareTable.transform(event: ToolResultEvent) on Middleware {
        is_inline: true,
        needs_payload: true,
    };
    Execute = ToolTable.execute(args: Str, json: Str) on Tool { reach: Reach::Turn };
    AgentEnd = AgentEndTable.agent_end(json: Str) on EndHook { reach: Reach::Turn };
    BeforeToolCall = BeforeToolCallTable.before_tool_call(event: ToolCallEvent) on Guard {
        reach: Reach::Turn,
        is_inline: true,
    };
    BeforePrompt = BeforePromptTable.before_prompt(prompt: Str, json: Str) on PromptHook {
        reach: Reach::Turn,
    };
    ListModels = ListModelsTable.list_models() on ModelList {};
}

/// A copy of one of the plugin's tables, if the plugin has it.
///
/// # Safety
/// A successful entry filled `plugin` in, and the instance has not been shut down.
pub(super) unsafe fn fetch_table<T: Table>(plugin: &abi::Plugin) -> Option<T> {
    // SAFETY: a table's name fixes its type. Any bits are a valid plugin table, because all its
    // fields are optional function pointers.
    unsafe {
        let table = plugin.get_table?(plugin.ctx, T::NAME.as_ptr()).cast::<T>();
        (!table.is_null()).then(|| table.read_unaligned())
    }
}

/// The most texts that a function takes.
pub const MAX_TEXTS: usize = 8;

/// What a call lends to the plugin. The texts and bytes must not move while the value lives.
pub trait Arguments: Send + Sync {
    /// The texts in the order of the function's parameters, padded with empty ones.
    fn texts(&self) -> [&str; MAX_TEXTS];

    /// The files.
    fn media(&self) -> &[Media];
}

/// Arguments that the call owns.
pub struct OwnedArguments {
    pub texts: Vec<String>,
    pub media: Vec<Media>,
}

impl OwnedArguments {
    /// The arguments for a function that takes no files.
    pub fn texts_only(texts: impl Into<Vec<String>>) -> Self {
        Self { texts: texts.into(), media: Vec::new() }
    }

    /// The arguments for an [`abi::ModelQuery`].
    pub fn query(query: &ModelQuery, json: String) -> Self {
        Self::texts_only([query.provider.clone(), query.model.clone(), json])
    }

    /// The arguments for an [`abi::Attempt`].
    pub fn attempt(attempt: &Attempt, json: String) -> Self {
        let Attempt { prompt, instructions, provider, model, session, run, workspace, .. } =
            attempt;
        let texts = [prompt, instructions, provider, model, session, run].into_iter().cloned();
        let texts = texts.chain([workspace.to_string_lossy().into_owned(), json]).collect();
        Self { texts, media: attempt.images.clone() }
    }
}

impl Arguments for OwnedArguments {
    fn texts(&self) -> [&str; MAX_TEXTS] {
        std::array::from_fn(|index| self.texts.get(index).map_or("", String::as_str))
    }

    fn media(&self) -> &[Media] {
        &self.media
    }
}

/// The texts and files from which a call's parameters are built.
struct Parts<'a> {
    texts: std::array::IntoIter<&'a str, MAX_TEXTS>,
    media: &'a [abi::Media],
}

impl Parts<'_> {
    fn text(&mut self) -> abi::Str {
        lend(self.texts.next().expect("no function takes more than MAX_TEXTS texts"))
    }
}

/// A type that plugin functions take as a parameter.
trait Parameter {
    /// The type in the C signature. A text is passed by value, and a struct by pointer.
    type Raw;

    fn take(parts: &mut Parts<'_>) -> Self;

    fn raw(&self) -> Self::Raw;
}

impl Parameter for abi::Str {
    type Raw = Self;

    fn take(parts: &mut Parts<'_>) -> Self {
        parts.text()
    }

    fn raw(&self) -> Self {
        *self
    }
}

/// Implements [`Parameter`] for a struct. The listed fields take their texts in that order.
macro_rules! struct_parameter {
    ($type:ident { $($text:ident),* } $(with |$parts:ident| { $($field:ident: $value:expr),* })?) => {
        impl Parameter for abi::$type {
            type Raw = *const Self;

            fn take(parts: &mut Parts<'_>) -> Self {
                $(let $text = parts.text();)*
                $(let $parts = parts;)?
                Self { $($text,)* $($($field: $value),*)? }
            }

            fn raw(&self) -> *const Self {
                self
            }
        }
    };
}

struct_parameter!(ModelQuery { provider, model, json });
struct_parameter!(Attempt { prompt, instructions, provider, model, session, run, workspace, json }
    with |parts| { images: parts.media.as_ptr(), images_len: parts.media.len() });
struct_parameter!(ToolResultEvent { tool, runtime, session, run, call_id, args }
    with |parts| { result: Parameter::take(parts) });
struct_parameter!(ToolCallEvent { tool, runtime, session, agent, run, call_id, args, json });
struct_parameter!(Payload { text, json }
    with |parts| { media: parts.media.as_ptr(), media_len: parts.media.len() });

/// A call's arguments, with the C structs that point into them. The plugin may keep pointers to
/// those structs, so the value must not move once the function has been called.
pub(super) struct LentArguments {
    parameters: Parameters,
    _media: Vec<abi::Media>,
    _arguments: Box<dyn Arguments>,
}

// SAFETY: the pointers lead only into `_arguments` and `_media`, which are `Send + Sync`, are on
// the heap, and never change.
unsafe impl Send for LentArguments {}
// SAFETY: as above.
unsafe impl Sync for LentArguments {}

impl LentArguments {
    pub(super) fn new(function: Function, arguments: Box<dyn Arguments>) -> Self {
        let media = lend_media(arguments.media());
        let parameters = Parameters::new(
            function,
            &mut Parts { texts: arguments.texts().into_iter(), media: &media },
        );
        Self { parameters, _media: media, _arguments: arguments }
    }

    /// Calls the plugin's function. Returns `None` if the plugin does not have it.
    ///
    /// # Safety
    /// The instance of `tables` registered `object` with the kind that the function's rules name,
    /// and is not shut down during the call. `self` does not move until `call` is completed.
    pub(super) unsafe fn call(
        &self,
        tables: &FunctionTables,
        object: *mut c_void,
        call: u64,
    ) -> Option<Status> {
        // SAFETY: the caller's promise.
        unsafe { self.parameters.call(tables, object, call) }
    }
}
