//! The calls of host tools in one attempt: the model's own, and those of its scripts.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

use futures_util::FutureExt as _;
use futures_util::future::{BoxFuture, OptionFuture, ready};
use tackroom_abi::TACKROOM_GONE;
use tackroom_plugin_api::bridge::Reply;
use tackroom_plugin_api::{Media, ToolCall, ToolResult};

use super::Services;
use crate::tools::search::Action;
use crate::tools::search::script::{Limits, Script};
use crate::turn::deliver::Saving;
use crate::turn::recorder::Caller;
use crate::turn::resolve::create_workspace;

/// The most images from a script's calls that the model gets to look at.
const MAX_SCRIPT_IMAGES: usize = 8;

/// The images that a script's calls have returned.
#[derive(Default)]
struct ScriptImages {
    kept: Vec<Media>,
    returned: usize,
}

impl ScriptImages {
    fn add(&mut self, mut media: Vec<Media>) {
        media.retain(Media::is_image);
        self.returned += media.len();
        self.kept.append(&mut media);
        self.kept.truncate(MAX_SCRIPT_IMAGES);
    }
}

/// The bytes of the results that a script has got so far. A call of the model's own has none.
type ScriptBytes = Option<Arc<AtomicUsize>>;

/// A call that has been recorded. If it is dropped without a result, it is recorded as given up.
struct OpenCall {
    services: Arc<Services>,
    id: String,
}

impl OpenCall {
    fn end(&self, result: &ToolResult) -> Option<Saving> {
        self.services.end_call(&self.id, Some(result))
    }

    /// Ends the call with a result of the host's own. Middleware has no part in it, because any
    /// tool output in it has passed middleware already.
    fn answer(&self, mut result: ToolResult) -> ToolResult {
        self.services.inputs.gateway.admit_native(&mut result);
        self.end(&result);
        result
    }
}

impl Drop for OpenCall {
    fn drop(&mut self) {
        self.services.end_call(&self.id, None);
    }
}

impl Services {
    pub(super) fn call_tool(self: Arc<Self>, mut call: ToolCall) -> BoxFuture<'static, Reply> {
        let action = self.inputs.offered.route(&mut call);
        match self.start(call, action, None) {
            Some(result) => self.while_running(result.map(Reply::from)),
            None => ready(Reply::status(TACKROOM_GONE)).boxed(),
        }
    }

    /// Records a call and queues it. It gives `None` if the attempt is over.
    fn start(
        self: &Arc<Self>,
        mut call: ToolCall,
        action: Action,
        script: ScriptBytes,
    ) -> Option<BoxFuture<'static, ToolResult>> {
        let caller = if script.is_some() { Caller::Script } else { Caller::Model };
        call.id = self.record(|recorder| recorder.start_call(&call, caller))?;
        let open = OpenCall { services: Arc::clone(self), id: call.id.clone() };
        Some(match action {
            Action::Run => self.run_tool(call, open, script),
            Action::Answer(result) => result.map(move |result| open.answer(result)).boxed(),
            Action::Script(code) => run_script(code, open).boxed(),
        })
    }

    fn run_tool(
        self: &Arc<Self>,
        call: ToolCall,
        open: OpenCall,
        script: ScriptBytes,
    ) -> BoxFuture<'static, ToolResult> {
        if let Some(Err(error)) = self.inputs.own_workspace.as_deref().map(create_workspace) {
            return ready(open.answer(ToolResult::error(error.to_string()))).boxed();
        }
        let (services, id) = (Arc::clone(self), call.id.clone());
        let record_start = async move {
            if services.record(|recorder| recorder.mark_running(&id)) != Some(true) {
                return Err("the turn has ended".to_owned());
            }
            Arc::clone(&services.inputs.journal).commit().await.map_err(|error| error.to_string())
        };
        let announced = self.inputs.client_calls.as_ref().and_then(|calls| calls.announce(&call));
        let answer = self.inputs.gateway.call(call, record_start.boxed());
        Box::pin(async move {
            let mut answer = answer.await;
            drop(announced);
            let message = answer.message.take();
            // The files count against the limit on memory until they are saved.
            let _memory = answer.memory.clone();
            let (shortened, whole) = match &script {
                None => (answer.into_shortened(), None),
                Some(received) => {
                    let (shortened, whole) = answer.into_shortened_and_whole(received);
                    (shortened, Some(whole))
                }
            };
            let saving = open.end(&shortened);
            if let Some(text) = message.as_ref().filter(|_| !shortened.is_error) {
                open.services.record(|recorder| recorder.send_to_user(text));
            }
            // A failure to save is reported when the attempt ends.
            OptionFuture::from(saving).await;
            let mut result = whole.unwrap_or(shortened);
            if message.is_some() {
                // The files are the user's now, and may be of a kind or size that no model takes.
                result.media.clear();
            }
            result
        })
    }
}

async fn run_script(code: String, open: OpenCall) -> ToolResult {
    let services = &open.services;
    let _one_at_a_time = services.script.lock().await;
    services.record(|recorder| recorder.start_script(&open.id));
    let offered = &services.inputs.offered;
    let (catalogue, hits) = (Arc::clone(&offered.fitted.catalogue), offered.hits());
    let images = Arc::new(parking_lot::Mutex::new(ScriptImages::default()));
    let received = Arc::default();
    let call = |mut call: ToolCall| {
        let action = offered.route_to_tool(&mut call);
        let Some(result) = services.start(call, action, Some(Arc::clone(&received))) else {
            return ready(ToolResult::error("The turn has ended.")).boxed();
        };
        let images = Arc::clone(&images);
        Box::pin(result.map(move |mut result| {
            images.lock().add(std::mem::take(&mut result.media));
            result
        }))
    };
    let script =
        Script { code, catalogue, hits, limits: Limits::DEFAULT, worker: offered.worker.clone() };
    let mut result = script.run(call).await;
    let ScriptImages { kept: media, returned } = std::mem::take(&mut *images.lock());
    if returned > media.len() {
        result.text += &format!(
            "\n\n[The script's calls returned {returned} images, and only the first \
             {MAX_SCRIPT_IMAGES} are attached. Ask for the others in another script.]"
        );
    }
    open.answer(ToolResult { media, ..result })
}
