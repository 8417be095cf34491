//! Approvals, questions and calls of the caller's tools. Each is recorded, and then waits for the
//! caller's [`Asker`] or for a command, whichever answers first.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use futures_util::future::{OptionFuture, pending};
use parking_lot::Mutex;
use tackroom_plugin_api::{Answers, ApprovalRequest, Question, ToolCall, ToolResult, async_trait};
use tokio::sync::oneshot;

use super::context::TurnContext;
use super::control::Control;
use super::journal::{Journal, Sink};
use crate::secrets::Secrets;
use crate::types::ask::{Asker, Decision, PendingApproval, parse_reply};
use crate::types::records::RequestOutcome;
use crate::types::token::actor;
use crate::types::{Action, Answer, Entry, Error, ErrorCode, MAX_JSON_DEPTH, UserRequest, json};

/// The requests of a turn that wait for an answer.
#[derive(Default)]
pub(crate) struct OpenRequests(Mutex<State>);

#[derive(Default)]
struct State {
    last_id: u64,
    /// Where the requests have been recorded.
    journal: Option<Weak<dyn Journal>>,
    open: BTreeMap<u64, OpenRequest>,
}

struct OpenRequest {
    request: UserRequest,
    journal: Arc<dyn Journal>,
    waiter: oneshot::Sender<Answer>,
}

impl OpenRequests {
    /// An answer that does not fit its request leaves the request open.
    pub(crate) fn answer(&self, id: u64, answer: Answer, by: &str) -> Result<(), Error> {
        let mut state = self.0.lock();
        let open = state.open.get(&id).ok_or_else(|| Error::request_not_found(id))?;
        let answer = match (&open.request, answer) {
            (
                UserRequest::Approval(PendingApproval { for_session: None, .. }),
                Answer::Decision(Decision::AllowForSession),
            ) => return Err(Error::usage("this action must be approved each time")),
            (UserRequest::Approval(_), answer @ Answer::Decision(_)) => answer,
            (UserRequest::Approval(_), _) => {
                return Err(Error::usage("`approved` answers an approval"));
            }
            (UserRequest::Questions(asked), Answer::Answers(given)) => {
                Answer::Answers(check(asked, given)?)
            }
            (UserRequest::Questions(asked), Answer::Text(text)) => {
                Answer::Answers(parse_reply(asked, &text))
            }
            (UserRequest::Questions(_), _) => {
                return Err(Error::usage("`answers` or else `text` answers a question"));
            }
            (UserRequest::ClientCalls(calls), Answer::Results(results))
                if results.len() == calls.len() =>
            {
                Answer::Results(results)
            }
            (UserRequest::ClientCalls(calls), _) => {
                let count = calls.len();
                return Err(Error::usage(format_args!(
                    "the turn waits for {count} tool calls; bring one result for each of them"
                )));
            }
        };
        state.close(id, Some((answer, by)));
        Ok(())
    }

    /// Like answering the request, unless its action runs outside the sandbox.
    pub(crate) fn decide_confined(
        &self,
        id: u64,
        decision: Decision,
        by: &str,
    ) -> Result<(), Error> {
        let needs_admin = |open: &OpenRequest| {
            matches!(open.request, UserRequest::Approval(PendingApproval { needs_admin: true, .. }))
        };
        // A request that is not open is refused here, because it might open a moment later.
        let found = self.0.lock().open.get(&id).map(needs_admin);
        if found.ok_or_else(|| Error::request_not_found(id))? {
            let why = "only an admin can approve what runs outside the sandbox";
            return Err(Error::new(ErrorCode::Forbidden, why));
        }
        self.answer(id, Answer::Decision(decision), by)
    }

    /// Resolves when every request so far is in the store.
    pub(crate) async fn commit(&self) -> Result<(), Error> {
        let journal = self.0.lock().journal.as_ref().and_then(Weak::upgrade);
        OptionFuture::from(journal.map(Journal::commit)).await.unwrap_or(Ok(()))
    }

    pub(super) fn withdraw_all(&self) {
        let mut state = self.0.lock();
        while let Some(&id) = state.open.keys().next() {
            state.close(id, None);
        }
    }
}

impl State {
    /// Records the answer and who gave it, and passes it on. Without one, the request is withdrawn.
    fn close(&mut self, id: u64, answered: Option<(Answer, &str)>) {
        let Some(OpenRequest { request, journal, waiter }) = self.open.remove(&id) else { return };
        let (answer, by) = answered.unzip();
        let outcome = match &answer {
            Some(Answer::Decision(Decision::Deny(_))) => RequestOutcome::Denied,
            Some(Answer::Decision(_)) => RequestOutcome::Approved,
            Some(_) => RequestOutcome::Answered,
            None => RequestOutcome::Withdrawn,
        };
        let action = match request {
            UserRequest::Approval(mut approval) => {
                let is_for_session = answer == Some(Answer::Decision(Decision::AllowForSession));
                approval.for_session.take_if(|_| !is_for_session);
                Some(Action::of(approval))
            }
            UserRequest::Questions(_) | UserRequest::ClientCalls(_) => None,
        };
        journal.append(Entry::RequestClosed { id, outcome, by: by.map(str::to_owned), action });
        // The waiter may be going away just now.
        let _ = answer.map(|answer| waiter.send(answer));
    }
}

/// Reads each answer as a typed one is read, so that `2` means the second choice here too.
fn check(asked: &[Question], given: Answers) -> Result<Answers, Error> {
    let mut answers = Answers::new();
    for (id, text) in given {
        let refuse = |problem| Error::usage(format_args!("`answers.{id}` {problem}"));
        let question = asked.iter().find(|question| question.id == id);
        let question = question.ok_or_else(|| refuse("is none of the questions"))?;
        let text = text.unwrap_or_default();
        let answer = parse_reply(std::slice::from_ref(question), &text).remove(&id).flatten();
        if answer.is_none() && !text.trim().is_empty() {
            return Err(refuse("is none of the choices"));
        }
        answers.insert(id, answer);
    }
    Ok(answers)
}

/// The asker that an attempt's tools and harness use.
pub(super) struct JournalingAsker {
    control: Arc<Control>,
    journal: Arc<dyn Journal>,
    secrets: Secrets,
    caller: Option<Arc<dyn Asker>>,
}

impl JournalingAsker {
    /// Gives `None` if nobody can answer for this turn.
    pub(super) fn for_turn(
        turn: &TurnContext,
        journal: &Arc<dyn Journal>,
        secrets: &Secrets,
    ) -> Option<Arc<dyn Asker>> {
        turn.is_attended().then(|| Arc::new(Self::new(turn, journal, secrets)) as _)
    }

    pub(super) fn new(turn: &TurnContext, journal: &Arc<dyn Journal>, secrets: &Secrets) -> Self {
        let (control, caller) = (Arc::clone(&turn.control), turn.request.asker.clone());
        Self { control, journal: Arc::clone(journal), secrets: secrets.clone(), caller }
    }

    /// Waits for one result for each call. It gives `None` if the request is withdrawn.
    pub(super) async fn call_client(&self, calls: Vec<ToolCall>) -> Option<Vec<ToolResult>> {
        match self.put(UserRequest::ClientCalls(calls), pending()).await? {
            Answer::Results(results) => Some(results),
            _ => None,
        }
    }

    /// Gives `None` if the request is withdrawn. Dropping the future withdraws it too.
    async fn put(
        &self,
        request: UserRequest,
        caller: impl Future<Output = Option<Answer>>,
    ) -> Option<Answer> {
        struct Withdrawal<'a>(&'a OpenRequests, u64);

        impl Drop for Withdrawal<'_> {
            fn drop(&mut self) {
                self.0.0.lock().close(self.1, None);
            }
        }

        let (requests, (waiter, mut answered)) = (&self.control.requests, oneshot::channel());
        let recorded = self.as_recorded(&request);
        let id = {
            let mut state = requests.0.lock();
            state.last_id += 1;
            state.journal = Some(Arc::downgrade(&self.journal));
            let (id, journal) = (state.last_id, Arc::clone(&self.journal));
            journal.append(Entry::RequestOpened { id, request: recorded });
            state.open.insert(id, OpenRequest { request, journal, waiter });
            id
        };
        let _withdrawal = Withdrawal(requests, id);
        let from_caller = async {
            if let Some(answer) = caller.await {
                requests.0.lock().close(id, Some((answer, actor::LOCAL)));
            }
            pending().await
        };
        tokio::select! {
            answer = &mut answered => answer.ok(),
            never = from_caller => never,
        }
    }

    /// An approval has been masked already.
    fn as_recorded(&self, request: &UserRequest) -> UserRequest {
        let mut request = request.clone();
        match &mut request {
            UserRequest::Approval(PendingApproval {
                request: ApprovalRequest { details, .. },
                ..
            }) => {
                if json::depth(details) > MAX_JSON_DEPTH {
                    *details = details.to_string().into();
                }
            }
            UserRequest::ClientCalls(calls) => {
                calls.iter_mut().for_each(|call| self.secrets.scrub_json(&mut call.args));
            }
            UserRequest::Questions(questions) => {
                for Question { header, question, options, .. } in questions {
                    let choices =
                        options.iter_mut().flat_map(|it| [&mut it.label, &mut it.description]);
                    choices
                        .chain([header, question])
                        .for_each(|text| self.secrets.scrub_in_place(text));
                }
            }
        }
        request
    }
}

#[async_trait]
impl Asker for JournalingAsker {
    async fn approve(&self, request: &ApprovalRequest) -> bool {
        let approval =
            PendingApproval { request: request.clone(), needs_admin: true, for_session: None };
        self.decide(&approval).await.allows()
    }

    async fn decide(&self, approval: &PendingApproval) -> Decision {
        let _waiting = self.control.clock.start();
        let caller = OptionFuture::from(self.caller.as_ref().map(|it| it.decide(approval)));
        let caller = async { caller.await.map(Answer::Decision) };
        match self.put(UserRequest::Approval(approval.clone()), caller).await {
            Some(Answer::Decision(decision)) => decision,
            _ => Decision::default(),
        }
    }

    async fn ask(&self, questions: &[Question]) -> Answers {
        let _waiting = self.control.clock.start();
        let caller = OptionFuture::from(self.caller.as_ref().map(|it| it.ask(questions)));
        let caller = async { caller.await.map(Answer::Answers) };
        match self.put(UserRequest::Questions(questions.to_vec()), caller).await {
            Some(Answer::Answers(answers)) => answers,
            _ => Answers::new(),
        }
    }
}
