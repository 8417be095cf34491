//! The loop: ask the model, run the tools that it calls, and ask again.

use futures_util::future::try_join_all;
use tackroom_plugin_api::{
    Event, Failure, FailureKind, Message, Outcome, Role, ToolCall, ToolResult,
};

use super::api::{Answer, Stop};
use super::context::Context;
use super::loops::LoopGuard;
use super::model::Model;
use super::recovery;
use super::steering::Inbox;
use crate::types::placeholders::EMPTY_RESULT;

/// How many times in a row the model may retry calls that the output limit cut off.
const MAX_TRUNCATED_ROUNDS: u32 = 2;
const TRUNCATED_CALL_RESULT: &str = "This call was not run: your reply was cut off at the output token limit, so \
                       its arguments may be truncated. Make it again, in smaller steps.";

pub(super) async fn run(
    model: &Model<'_>,
    mut context: Context<'_>,
    inbox: &Inbox<'_>,
) -> Result<Outcome, Failure> {
    let turn = model.turn;
    let (mut guard, mut truncated_rounds) = (LoopGuard::default(), 0);
    context.begin_turn(turn).await;
    loop {
        for text in inbox.take() {
            context.push(Message::new(Role::User, text)).await;
            turn.emit(Event::SteeringConsumed);
        }
        context.fit(model).await;
        let Answer { text, calls, parts, stop, usage, .. } =
            recovery::ask(model, &mut context).await?;
        let calls: Vec<_> = calls.into_iter().map(|call| context.register_call(call)).collect();
        let truncated = stop == Some(Stop::OutOfTokens);
        truncated_rounds = if truncated && !calls.is_empty() { truncated_rounds + 1 } else { 0 };
        if truncated_rounds > MAX_TRUNCATED_ROUNDS {
            let message = format!(
                "the model ran out of output tokens inside a tool call {truncated_rounds} times; raise its \
                 `maxTokens`"
            );
            return Err(Failure::new(FailureKind::ModelError, message));
        }

        let state = context.api.state(parts, &calls);
        turn.emit(Event::ProviderState { state: state.clone() });
        let results = if truncated_rounds > 0 {
            let reason = TRUNCATED_CALL_RESULT.to_owned();
            turn.emit(Event::CallsNotRun { calls: calls.clone(), reason });
            vec![ToolResult::error(TRUNCATED_CALL_RESULT); calls.len()]
        } else {
            // Start every call before awaiting any, so that the host can run them in parallel.
            let started: Vec<_> = calls.iter().map(|call| turn.call_tool(call)).collect();
            try_join_all(started).await?
        };
        if !calls.is_empty() {
            guard.check(&calls, &results)?;
        } else if inbox.close_if_empty() {
            return Ok(if truncated { Outcome::Truncated } else { Outcome::Completed });
        }
        turn.emit(Event::MessageEnd);
        context.calibrate(usage);

        let results: Vec<_> = calls.iter().zip(results).map(result_message).collect();
        if !text.trim().is_empty() || !calls.is_empty() {
            let reply = Message::new(Role::Assistant, text);
            context.push(Message { tool_calls: calls, provider_state: Some(state), ..reply }).await;
        }
        for result in results {
            context.push(result).await;
        }
    }
}

fn result_message((call, result): (&ToolCall, ToolResult)) -> Message {
    let ToolResult { text, is_error, mut media, .. } = result;
    media.retain(|file| file.is_image());
    let is_empty = text.trim().is_empty() && media.is_empty();
    let text = if is_empty { EMPTY_RESULT.to_owned() } else { text };
    Message {
        images: media,
        tool_call_id: Some(call.id.clone()),
        tool_name: Some(call.name.clone()),
        is_error,
        ..Message::new(Role::Tool, text)
    }
}
