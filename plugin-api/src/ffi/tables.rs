//! The plugin's tables: each function turns one call of the host into a future.

use std::ffi::{CStr, c_char, c_void};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr;
use std::sync::Arc;

use tackroom_abi::{self as abi, Status, Table};

use super::calls::Calls;
use super::entry::Instance;
use super::view::{self, text};
use crate::bridge::{CallFacts, Claim, Finished, ListedModels, Reply};
use crate::plugin::{EndHook, ModelList, PromptHook};
use crate::{
    AgentEnd, AgentHarness, Attempt, Failure, ModelQuery, PromptEvent, Support, Tool,
    ToolCallEvent, ToolGuard, ToolInvocation, ToolResultEvent, ToolResultMiddleware, TurnHandle,
    Verdict,
};

/// What a registered `object` points to.
pub(super) struct Object<T: ?Sized> {
    pub(super) calls: Arc<Calls>,
    pub(super) value: Arc<T>,
}

pub(super) unsafe extern "C" fn get_table(_ctx: *mut c_void, name: *const c_char) -> *const c_void {
    // SAFETY: the host passes a NUL-terminated name.
    let name = unsafe { CStr::from_ptr(name) };
    macro_rules! offer {
        ($($table:ident { $($function:ident),+ })+) => {$(
            if name == abi::$table::NAME {
                static TABLE: abi::$table = abi::$table { $($function: Some($function)),+ };
                return ptr::from_ref(&TABLE).cast();
            }
        )+};
    }
    offer! {
        HarnessTable { supports, run_attempt }
        ResetTable { reset }
        CompactTable { compact }
        SteerTable { steer }
        DiagnoseTable { diagnose }
        MiddlewareTable { transform }
        ToolTable { execute }
        AgentEndTable { agent_end }
        BeforeToolCallTable { before_tool_call }
        BeforePromptTable { before_prompt }
        ListModelsTable { list_models }
        CancelTable { cancel }
        LayoutTable { layout }
    }
    ptr::null()
}

/// Lends the object to `start`, and keeps any panic from crossing into the host.
///
/// # Safety
/// `object` was registered as an `Object<T>`, and its instance has not been shut down.
unsafe fn with_object<T: ?Sized>(
    object: *mut c_void,
    start: impl FnOnce(&Arc<Calls>, Arc<T>) -> Status,
) -> Status {
    // SAFETY: the caller's promise.
    let object = unsafe { &*object.cast::<Object<T>>() };
    let start = AssertUnwindSafe(|| start(&object.calls, Arc::clone(&object.value)));
    catch_unwind(start).unwrap_or(abi::TACKROOM_FAILED)
}

/// Starts a call whose future borrows the host's arguments.
///
/// # Safety
/// As [`with_object`].
unsafe fn call<T: ?Sized, F>(object: *mut c_void, id: u64, work: impl FnOnce(Arc<T>) -> F) -> Status
where
    F: Future<Output = Result<Reply, Failure>> + Send + 'static,
{
    // SAFETY: the caller's promise.
    unsafe {
        with_object(object, |calls, value| {
            let work = work(value);
            calls.start(id, async { work.await.into() })
        })
    }
}

/// As [`call`], for a call that belongs to a turn.
///
/// # Safety
/// As [`with_object`].
unsafe fn call_in_turn<T: ?Sized, F>(
    object: *mut c_void,
    id: u64,
    work: impl FnOnce(Arc<T>, TurnHandle) -> F,
) -> Status
where
    F: Future<Output = Result<Reply, Failure>> + Send + 'static,
{
    // SAFETY: the caller's promise.
    unsafe {
        let calls = &(*object.cast::<Object<T>>()).calls;
        call(object, id, |value| work(value, calls.handle(id)))
    }
}

// In the functions below, the host passes the object that was registered for the table, and
// arguments that stay valid until the call is completed. `Calls` completes a call only after its
// future is gone, so that future may treat them as `'static`.

unsafe extern "C" fn supports(
    object: *mut c_void,
    id: u64,
    query: *const abi::ModelQuery,
) -> Status {
    // SAFETY: see above.
    unsafe {
        let (provider, model, json) =
            (text((*query).provider), text((*query).model), text((*query).json));
        call(object, id, |harness: Arc<dyn AgentHarness>| async move {
            let (provider, model) = (provider.to_owned(), model.to_owned());
            let query = ModelQuery { provider, model, ..serde_json::from_str(json)? };
            Ok(match harness.supports(&query).await? {
                Support::Claim { priority, note } => Reply::json(&Claim { priority, note }),
                Support::Decline { reason } => {
                    Reply { text: reason, ..Reply::status(abi::TACKROOM_UNSUPPORTED) }
                }
            })
        })
    }
}

unsafe extern "C" fn run_attempt(object: *mut c_void, id: u64, raw: *const abi::Attempt) -> Status {
    // SAFETY: see above.
    unsafe { start_attempt(object, id, &*raw, false) }
}

unsafe extern "C" fn compact(object: *mut c_void, id: u64, raw: *const abi::Attempt) -> Status {
    // SAFETY: see above.
    unsafe { start_attempt(object, id, &*raw, true) }
}

unsafe fn start_attempt(object: *mut c_void, id: u64, raw: &abi::Attempt, compact: bool) -> Status {
    // SAFETY: see above.
    unsafe {
        with_object(object, |calls, harness: Arc<dyn AgentHarness>| {
            let attempt = serde_json::from_str(text(raw.json)).map(|rest| Attempt {
                prompt: text(raw.prompt).to_owned(),
                images: view::copy_media(raw.images, raw.images_len),
                instructions: text(raw.instructions).to_owned(),
                provider: text(raw.provider).to_owned(),
                model: text(raw.model).to_owned(),
                session: text(raw.session).to_owned(),
                run: text(raw.run).to_owned(),
                workspace: text(raw.workspace).into(),
                ..rest
            });
            calls.start_attempt(id, |turn| async move {
                let work = async {
                    if compact {
                        harness.compact(&attempt?, &turn).await
                    } else {
                        harness.run_attempt(&attempt?, &turn).await
                    }
                };
                turn.drive(work).await.map(|outcome| Reply::json(&Finished { outcome })).into()
            })
        })
    }
}

unsafe extern "C" fn reset(object: *mut c_void, id: u64, json: abi::Str) -> Status {
    // SAFETY: see above.
    unsafe {
        let json = text(json);
        call(object, id, |harness: Arc<dyn AgentHarness>| async move {
            harness.reset(&serde_json::from_str(json)?).await.map(|()| Reply::default())
        })
    }
}

unsafe extern "C" fn steer(object: *mut c_void, id: u64, run: abi::Str, said: abi::Str) -> Status {
    // SAFETY: see above.
    unsafe {
        let (run, said) = (text(run), text(said));
        call(object, id, |harness: Arc<dyn AgentHarness>| async move {
            harness.steer(run, said).await.map(|()| Reply::default())
        })
    }
}

unsafe extern "C" fn diagnose(object: *mut c_void, id: u64) -> Status {
    // SAFETY: see above.
    unsafe {
        call(object, id, |harness: Arc<dyn AgentHarness>| async move {
            Ok(Reply::json(&harness.diagnose().await?))
        })
    }
}

unsafe extern "C" fn transform(
    object: *mut c_void,
    id: u64,
    event: *const abi::ToolResultEvent,
) -> Status {
    // SAFETY: see above.
    unsafe {
        let raw = &*event;
        let event = ToolResultEvent {
            tool: text(raw.tool),
            runtime: text(raw.runtime),
            session: text(raw.session),
            run: text(raw.run),
            call_id: text(raw.call_id),
            args_json: text(raw.args),
            text: text(raw.result.text),
            result_json: text(raw.result.json),
            media: view::files(raw.result.media, raw.result.media_len),
        };
        call(object, id, |middleware: Arc<dyn ToolResultMiddleware>| async move {
            let verdict = async { middleware.transform(&event).await };
            Ok(match super::panics::without_messages(verdict).await? {
                Verdict::Unchanged => Reply::status(abi::TACKROOM_UNCHANGED),
                Verdict::Text(text) => Reply { text, ..Reply::default() },
                Verdict::Result(result) => result.into(),
            })
        })
    }
}

unsafe extern "C" fn execute(
    object: *mut c_void,
    id: u64,
    args: abi::Str,
    json: abi::Str,
) -> Status {
    // SAFETY: see above.
    unsafe {
        let (args, json) = (text(args), text(json));
        call_in_turn(object, id, |tool: Arc<dyn Tool>, turn| async move {
            let args = serde_json::from_str(args)?;
            let invocation = ToolInvocation { args, turn, ..serde_json::from_str(json)? };
            Ok(tool.execute(&invocation).await?.into())
        })
    }
}

unsafe extern "C" fn agent_end(object: *mut c_void, id: u64, json: abi::Str) -> Status {
    // SAFETY: see above.
    unsafe {
        let json = text(json);
        call_in_turn(object, id, |hook: Arc<EndHook>, turn| async move {
            hook(AgentEnd { turn, ..serde_json::from_str(json)? }).await.map(|()| Reply::default())
        })
    }
}

unsafe extern "C" fn before_tool_call(
    object: *mut c_void,
    id: u64,
    event: *const abi::ToolCallEvent,
) -> Status {
    // SAFETY: see above.
    unsafe {
        let raw = &*event;
        let facts = text(raw.json);
        let event = ToolCallEvent {
            tool: text(raw.tool),
            runtime: text(raw.runtime),
            session: text(raw.session),
            agent: text(raw.agent),
            run: text(raw.run),
            call_id: text(raw.call_id),
            args_json: text(raw.args),
            ..ToolCallEvent::default()
        };
        call_in_turn(object, id, |guard: Arc<dyn ToolGuard>, turn| async move {
            let CallFacts { workspace, native, can_rewrite } = serde_json::from_str(facts)?;
            let event = ToolCallEvent { workspace, native, can_rewrite, turn, ..event };
            Ok(guard.before_tool_call(&event).await?.into())
        })
    }
}

unsafe extern "C" fn before_prompt(
    object: *mut c_void,
    id: u64,
    prompt: abi::Str,
    json: abi::Str,
) -> Status {
    // SAFETY: see above.
    unsafe {
        let (prompt, json) = (text(prompt).to_owned(), text(json));
        call_in_turn(object, id, |hook: Arc<PromptHook>, turn| async move {
            Ok(hook(PromptEvent { prompt, turn, ..serde_json::from_str(json)? }).await?.into())
        })
    }
}

unsafe extern "C" fn list_models(object: *mut c_void, id: u64) -> Status {
    // SAFETY: see above.
    unsafe {
        call(object, id, |list: Arc<ModelList>| async move {
            Ok(Reply::json(&ListedModels { models: list(()).await? }))
        })
    }
}

unsafe extern "C" fn cancel(ctx: *mut c_void, id: u64) {
    // SAFETY: `ctx` is the instance that the entry made, and the host has not shut it down.
    let instance = unsafe { &*ctx.cast::<Instance>() };
    // Cancelling runs wakers, which an author may have written.
    let _ = catch_unwind(AssertUnwindSafe(|| instance.calls.cancel(id)));
}

unsafe extern "C" fn layout(name: *const c_char) -> *const c_void {
    // SAFETY: the host passes a NUL-terminated name.
    let name = unsafe { CStr::from_ptr(name) };
    let found = abi::LAYOUTS.iter().find(|(known, _)| *known == name);
    found.map_or(ptr::null(), |(_, layout)| ptr::from_ref(*layout).cast())
}
