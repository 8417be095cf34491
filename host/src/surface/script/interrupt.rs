//! Stops a running script for good.

#![allow(unsafe_code, reason = "the safe API cannot reach a runtime while it runs")]

use rquickjs::{Context, qjs};
use tokio_util::sync::CancellationToken;

/// Makes the context's runtime give up once `stop` fires.
///
/// No `catch` sees an interrupt, but the `Promise` constructor turns one into a rejection, and its
/// caller goes on. So the stack is taken away too: no frame can call again, and each is interrupted
/// in turn.
pub(super) fn install(context: &Context, stop: CancellationToken) {
    // SAFETY: The context is alive for the call.
    let runtime = context.with(|ctx| unsafe { qjs::JS_GetRuntime(ctx.as_raw().as_ptr()) });
    context.runtime().set_interrupt_handler(Some(Box::new(move || {
        let stopped = stop.is_cancelled();
        if stopped {
            // SAFETY: Only this runtime calls its handler, so it is alive and on this thread. The
            // function just stores a number that later calls compare with.
            unsafe { qjs::JS_SetMaxStackSize(runtime, 1) };
        }
        stopped
    })));
}
