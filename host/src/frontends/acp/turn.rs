//! Follows a prompt's turn: shows its events in the editor, and brings back the user's answers.

use std::collections::HashMap;
use std::sync::Arc;

use agent_client_protocol_schema::v1::{
    self as acp, NoticeSeverity, RequestId, SessionUpdate, StopReason, ToolCallStatus,
};
use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt as _, StreamExt as _};
use serde_json::Value;
use tackroom_plugin_api::{Answers, Question, TurnStatus, Usage};

use super::editor::{Asked, Editor};
use super::frames::Payload;
use super::messages::{self, Author, Messages};
use super::plan::Plan;
use super::running::Registration;
use super::session::{ModelChoice, Session};
use super::{calls, permission, questions};
use crate::access::actor;
use crate::ask::Decision;
use crate::{Answer, Command, Error, Rewrite, RunningTurn, TurnEvent, TurnResult, Turns};

/// What the editor can show beyond the protocol's basics.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct ClientFeatures {
    notices: bool,
    forms: bool,
}

impl ClientFeatures {
    pub(super) fn of(client: &acp::ClientCapabilities) -> Self {
        Self {
            notices: client.session.as_ref().is_some_and(|session| session.notices.is_some()),
            forms: client.elicitation.as_ref().is_some_and(|it| it.supports_form()),
        }
    }
}

pub(super) struct Follower {
    editor: Editor,
    client: ClientFeatures,
    turns: Turns,
    session: Arc<Session>,
    run: String,
    /// Whether the user chose the model before this prompt. If not, a later choice must not be
    /// stored yet, because waiting prompts that came before it would take it from the store.
    has_chosen_model: bool,
    messages: Messages,
    plan: Plan,
    calls: Vec<OpenCall>,
    /// The turn's requests that the editor has been asked, by the turn's number for them.
    requests: HashMap<u64, OpenRequest>,
    /// An answer of `None` is a rejection whose reason is still to be asked for.
    answers: FuturesUnordered<BoxFuture<'static, (u64, Option<Answer>)>>,
}

struct OpenCall {
    call: acp::ToolCall,
    was_asked_about: bool,
}

struct OpenRequest {
    id: RequestId,
    subject: Subject,
}

/// What a request is about.
enum Subject {
    Questions,
    /// A call of the turn, which goes on if it is approved.
    Call(acp::ToolCallId),
    /// An action that is no known call. It is shown as a call that ends with the user's answer.
    Action(Box<acp::ToolCall>),
}

impl Follower {
    pub(super) fn new(
        editor: Editor,
        client: ClientFeatures,
        turns: Turns,
        session: Arc<Session>,
        run: &str,
    ) -> Self {
        let (messages, plan, calls, requests, answers) = Default::default();
        let (run, has_chosen_model) = (run.to_owned(), session.model_choice() != ModelChoice::None);
        Self {
            editor,
            client,
            turns,
            session,
            run,
            has_chosen_model,
            messages,
            plan,
            calls,
            requests,
            answers,
        }
    }

    /// Gives the answer to the prompt, after all of the turn's updates have been sent.
    pub(super) async fn follow(
        mut self,
        mut turn: RunningTurn,
        registration: &Registration,
    ) -> Result<acp::PromptResponse, Error> {
        loop {
            tokio::select! {
                event = turn.next_event() => match event {
                    Some(event) => self.show(event).await,
                    None => break,
                },
                Some((request, answer)) = self.answers.next() => match answer {
                    Some(answer) => self.answer(request, answer).await,
                    None => self.ask_reason(request).await,
                },
            }
        }
        let last: Vec<_> = self.plan.flush().into_iter().chain(self.messages.end()).collect();
        self.send(last).await;
        for request in Vec::from_iter(self.requests.keys().copied()) {
            self.close(request, false).await;
        }
        let result = turn.result().await;
        response(result, registration.is_cancelled())
    }

    async fn show(&mut self, event: TurnEvent) {
        let mut updates = Vec::new();
        if !matches!(event, TurnEvent::Plan { .. }) {
            updates.extend(self.plan.flush());
        }
        match event {
            TurnEvent::Start { .. } => updates.extend(self.start().await),
            TurnEvent::Text { text } => updates.extend(self.messages.reply(&text)),
            TurnEvent::Supersede { withdrawn } => self.messages.withdraw(&withdrawn),
            TurnEvent::Reasoning { text } => {
                updates.push(self.messages.chunk(Author::Thinker, text));
            }
            TurnEvent::Plan { text } => updates.extend(self.plan.push(&text)),
            TurnEvent::ToolStart { id, name, args, .. } => {
                let id = calls::call_id(&self.run, &id);
                let call = calls::describe(id, &name, &args, &self.session.cwd);
                updates.extend(self.messages.end());
                updates.push(SessionUpdate::ToolCall(call.clone()));
                self.calls.push(OpenCall { call, was_asked_about: false });
            }
            // The user must see, and approve, the call as it will run.
            TurnEvent::ToolRewrite(Rewrite { id, name, args, .. }) => {
                let id = calls::call_id(&self.run, &id);
                for open in self.calls.iter_mut().filter(|open| open.call.tool_call_id == id) {
                    open.call = calls::describe(id.clone(), &name, &args, &self.session.cwd);
                    updates.push(SessionUpdate::ToolCallUpdate(open.call.clone().into()));
                }
            }
            // The user must read it, and it is no part of the reply.
            TurnEvent::Notice { text } if !self.client.notices => {
                updates.push(self.messages.chunk(Author::Thinker, format!("{text}\n")));
            }
            TurnEvent::ToolEnd { id, text, is_error, .. } => {
                let id = calls::call_id(&self.run, &id);
                let ended = self.calls.extract_if(.., |open| open.call.tool_call_id == id);
                updates.extend(ended.map(|open| calls::finish(open.call, &text, is_error)));
            }
            TurnEvent::Media(file) => {
                updates.push(self.messages.chunk(Author::Agent, messages::delivered(&file).await));
            }
            TurnEvent::Approval { request, tool, summary, details, for_session, .. } => {
                self.ask_permission(request, &tool, &summary, &details, for_session).await;
            }
            TurnEvent::Question { request, questions, .. } => self.ask(request, questions).await,
            // The request may have been withdrawn, or answered through a server.
            TurnEvent::Closed { request, .. } => self.close(request, false).await,
            other => updates.extend(self.notice(other)),
        }
        self.send(updates).await;
    }

    /// The session is in the store from now on, so it can keep its model and has a title.
    async fn start(&mut self) -> Option<SessionUpdate> {
        if self.has_chosen_model {
            self.session.save_model().await;
        }
        let title = self.session.new_title().await?;
        Some(SessionUpdate::SessionInfoUpdate(acp::SessionInfoUpdate::new().title(title)))
    }

    /// A remark is no part of the reply. If the editor cannot show one, it goes to the log.
    fn notice(&self, event: TurnEvent) -> Option<SessionUpdate> {
        use NoticeSeverity::{Info, Warning};

        let (severity, text) = match event {
            TurnEvent::Fallback { model, message, .. } => {
                (Warning, format!("{model} gave no answer ({message}); trying the next model"))
            }
            TurnEvent::WorkspaceChanged { from, to } => {
                (Warning, format!("This session last worked in {from}, and now works in {to}"))
            }
            TurnEvent::Repair { text, .. } | TurnEvent::Notice { text } => (Warning, text),
            TurnEvent::Progress { text } => (Info, text),
            TurnEvent::Compaction => (Info, "The context was shortened".to_owned()),
            _ => return None,
        };
        if severity == Warning && !self.client.notices {
            tracing::warn!(target: "acp", "{text}");
        }
        let is_shown = self.client.notices && !text.is_empty();
        is_shown.then(|| SessionUpdate::Notice(acp::Notice::new(severity, text)))
    }

    async fn ask_permission(
        &mut self,
        request: u64,
        tool: &str,
        summary: &str,
        details: &Value,
        for_session: Option<String>,
    ) {
        let options = permission::options(for_session.as_deref(), self.client.forms);
        let unasked = self.calls.iter().enumerate().filter(|(_, open)| !open.was_asked_about);
        let found = permission::find_call(unasked.map(|(at, it)| (at, &it.call)), tool, details);
        let (params, subject) = if let Some(index) = found {
            let OpenCall { call, was_asked_about } = &mut self.calls[index];
            *was_asked_about = true;
            let params = permission::request(&self.session.key, call, summary, options);
            (params, Subject::Call(call.tool_call_id.clone()))
        } else {
            let id = calls::call_id(&self.run, &format!("approval/{request}"));
            let mut call = calls::describe(id, tool, details, &self.session.cwd);
            self.send([SessionUpdate::ToolCall(call.clone())]).await;
            let params = permission::request(&self.session.key, &mut call, summary, options);
            (params, Subject::Action(call.into()))
        };
        let asked = self.editor.ask(permission::METHOD, params).await;
        self.wait_for(request, asked, subject, move |result| {
            permission::decision(result, for_session.is_some()).map(Answer::Decision)
        });
    }

    async fn ask_reason(&mut self, request: u64) {
        let question = "Why do you reject it, or what should the agent do?".to_owned();
        let asked = [Question { header: "Reason".to_owned(), question, ..Question::default() }];
        let Some(OpenRequest { subject, .. }) = self.requests.remove(&request) else { return };
        let sent =
            self.editor.ask(questions::METHOD, questions::request(&self.session.key, &asked)).await;
        self.wait_for(request, sent, subject, move |result| {
            let reason =
                result.and_then(|it| questions::answers(&asked, &it).into_values().next()?);
            Some(Answer::Decision(Decision::Deny(reason.unwrap_or_default())))
        });
    }

    async fn ask(&mut self, request: u64, asked: Vec<Question>) {
        let params = questions::request(&self.session.key, &asked).filter(|_| self.client.forms);
        let Some(params) = params else {
            return self.answer(request, Answer::Answers(Answers::new())).await;
        };
        let sent = self.editor.ask(questions::METHOD, params).await;
        self.wait_for(request, sent, Subject::Questions, move |result| {
            Some(Answer::Answers(
                result.map(|it| questions::answers(&asked, &it)).unwrap_or_default(),
            ))
        });
    }

    /// `read` gets the editor's result, or `None` if there is none.
    fn wait_for(
        &mut self,
        request: u64,
        Asked { id, result }: Asked,
        subject: Subject,
        read: impl FnOnce(Option<Payload>) -> Option<Answer> + Send + 'static,
    ) {
        self.requests.insert(request, OpenRequest { id, subject });
        self.answers.push(result.map(move |result| (request, read(result.ok()))).boxed());
    }

    async fn answer(&mut self, request: u64, answer: Answer) {
        let is_approval = matches!(&answer, Answer::Decision(decision) if decision.allows());
        let command = Command::Answer { request, answer, by: actor::EDITOR.to_owned() };
        // It fails if the turn has stopped waiting meanwhile.
        let was_taken = self.turns.command(&self.run, command).await.is_ok();
        self.close(request, is_approval && was_taken).await;
    }

    /// Tells the editor that a request waits no longer.
    async fn close(&mut self, request: u64, is_approved: bool) {
        let Some(OpenRequest { id, subject }) = self.requests.remove(&request) else { return };
        self.editor.withdraw(id).await;
        let update = match subject {
            Subject::Call(id) if is_approved => {
                let fields = acp::ToolCallUpdateFields::new().status(ToolCallStatus::InProgress);
                SessionUpdate::ToolCallUpdate(acp::ToolCallUpdate::new(id, fields))
            }
            Subject::Action(call) if is_approved => calls::finish(*call, "Approved.", false),
            Subject::Action(call) => calls::finish(*call, "Not approved.", true),
            Subject::Call(_) | Subject::Questions => return,
        };
        self.send([update]).await;
    }

    async fn send(&mut self, updates: impl IntoIterator<Item = SessionUpdate>) {
        for update in updates {
            self.editor.update(&self.session.key, update).await;
        }
    }
}

/// After a cancel, the protocol wants the answer `cancelled` however the turn ended.
fn response(result: TurnResult, was_cancelled: bool) -> Result<acp::PromptResponse, Error> {
    let reason = match result.error {
        _ if was_cancelled || result.status == TurnStatus::Cancelled => StopReason::Cancelled,
        Some(error) => return Err(error.into()),
        None if result.truncated => StopReason::MaxTokens,
        None => StopReason::EndTurn,
    };
    Ok(acp::PromptResponse::new(reason).usage(result.usage.map(usage)))
}

fn usage(used: Usage) -> acp::Usage {
    let total = used.input_tokens.saturating_add(used.output_tokens);
    acp::Usage::new(total, used.input_tokens, used.output_tokens)
        .thought_tokens(used.reasoning_tokens)
        .cached_read_tokens(used.cached_input_tokens)
        .cached_write_tokens(used.cache_write_tokens)
}
