//! Approvals and questions on the terminal.
//!
//! The turn only posts a request. Whoever prints the turn's events shows it, so that it comes after
//! the text that led to it, one at a time, and with nothing written across it.

use std::sync::Arc;

use tackroom_plugin_api::{Answers, ApprovalRequest, Question, async_trait};
use tokio::sync::{mpsc, oneshot};

use super::quote::quote;
use super::{console, terminal};
use crate::types::ask::{self, Asker, Decision, Form, PendingApproval};

pub(super) enum Request {
    Approval(PendingApproval, oneshot::Sender<Decision>),
    Questions(Vec<Question>, oneshot::Sender<Answers>),
}

struct Poster(mpsc::UnboundedSender<Request>);

/// An asker if a person is there, and the requests that it posts.
pub(super) fn on_terminal(
    attended: bool,
) -> (Option<Arc<dyn Asker>>, mpsc::UnboundedReceiver<Request>) {
    let (sender, requests) = mpsc::unbounded_channel();
    (attended.then(|| Arc::new(Poster(sender)) as _), requests)
}

impl Poster {
    /// The default is a no, or no answers.
    async fn post<T: Default>(&self, request: impl FnOnce(oneshot::Sender<T>) -> Request) -> T {
        let (reply, replied) = oneshot::channel();
        drop(self.0.send(request(reply)));
        replied.await.unwrap_or_default()
    }
}

#[async_trait]
impl Asker for Poster {
    async fn approve(&self, request: &ApprovalRequest) -> bool {
        let approval = PendingApproval { request: request.clone(), ..PendingApproval::default() };
        self.decide(&approval).await.allows()
    }

    async fn decide(&self, approval: &PendingApproval) -> Decision {
        self.post(|reply| Request::Approval(approval.clone(), reply)).await
    }

    async fn ask(&self, questions: &[Question]) -> Answers {
        self.post(|reply| Request::Questions(questions.to_vec(), reply)).await
    }
}

impl Request {
    /// Puts it to the user, until it is answered or withdrawn, or the turn has `ended`.
    pub(super) async fn put(self, ended: impl Future<Output = ()>) {
        match self {
            Self::Approval(request, reply) => settle(approve(&request), reply, ended).await,
            Self::Questions(questions, reply) => settle(ask(&questions), reply, ended).await,
        }
    }
}

async fn settle<T>(
    dialogue: impl Future<Output = T>,
    mut reply: oneshot::Sender<T>,
    ended: impl Future<Output = ()>,
) {
    if reply.is_closed() {
        return;
    }
    // What was typed before the user saw the request is no answer to it.
    console::discard_typed();
    let answer = tokio::select! {
        biased;
        () = reply.closed() => None,
        () = ended => None,
        answer = dialogue => Some(answer),
    };
    if answer.is_none_or(|answer| reply.send(answer).is_err()) {
        console::show("\n[no longer waiting for an answer]\n");
    }
}

async fn approve(PendingApproval { request, for_session, .. }: &PendingApproval) -> Decision {
    let ApprovalRequest { tool, summary, details } = request;
    let details = (!details.is_null()).then(|| format!("{details:#}"));
    let action = details.as_ref().filter(|_| summary.trim().is_empty()).unwrap_or(summary);
    let title = format!("Approval needed for {}:", terminal::one_line(tool, 60));
    console::show(&(quote(&title, "", console::size().columns) + &describe(action)));
    let always = for_session.iter().map(|kinds| format!("a allows {kinds} in this session.\n"));
    let hint = String::from_iter(always) + "Other text tells the agent why not.";
    console::show(&quote(&hint, "", console::size().columns));
    let keys =
        [for_session.as_ref().map(|_| "a for always"), details.as_ref().map(|_| "d for details")];
    let prompt = match Vec::from_iter(keys.into_iter().flatten()).join(", ").as_str() {
        "" => "Allow? [y/N] ".to_owned(),
        keys => format!("Allow? ({keys}) [y/N] "),
    };
    loop {
        let line = console::read_line(&prompt, false).await.unwrap_or_default();
        return match (line.trim().to_lowercase().as_str(), &details) {
            ("d", Some(details)) => {
                console::show(&describe(details));
                continue;
            }
            ("y" | "yes", _) => Decision::Allow,
            ("a" | "always", _) if for_session.is_some() => Decision::AllowForSession,
            ("a" | "always", _) => {
                console::show(
                    "[allowed this once, because such an action must be approved each time]\n",
                );
                Decision::Allow
            }
            ("n" | "no", _) => Decision::default(),
            (text, _) if could_be_no_denial(text) => {
                console::show("[type y to allow it, or begin your reason with \"no\"]\n");
                continue;
            }
            _ => Decision::Deny(line),
        };
    }
}

/// Whether an answer is a command of the chat, or agrees in other words.
fn could_be_no_denial(answer: &str) -> bool {
    let first = answer.split(|c: char| !c.is_alphabetic()).next().unwrap_or_default();
    super::chat::command::is_command(answer)
        || ["yes", "yeah", "yep", "ok", "okay", "sure"].contains(&first)
}

/// Every row of the harness's is marked, so that none can pass for the host's. If the start would
/// scroll out of sight, it is repeated.
fn describe(action: &str) -> String {
    let console::Size { columns, rows } = console::size();
    let quoted = quote(action, "| ", columns);
    let length = quoted.lines().count();
    if length + 2 <= rows {
        return quoted;
    }
    let start: String = quoted.split_inclusive('\n').take(3).collect();
    format!("{quoted}That is {length} lines, so scroll up to read them all. They begin:\n{start}")
}

async fn ask(questions: &[Question]) -> Answers {
    console::show("The agent asks:\n");
    console::show(&quote(&ask::render(questions), "| ", console::size().columns));
    let mut form = Form::new(questions);
    while let Some((index, question)) = form.waiting() {
        let number = if questions.len() > 1 { format!(" {}", index + 1) } else { String::new() };
        let prompt =
            format!("Answer{number}{}: ", if question.is_secret { " (hidden)" } else { "" });
        let Some(line) = console::read_line(&prompt, question.is_secret).await else { break };
        if line.len() >= console::MAX_LINE_BYTES {
            console::show("[the terminal cut that line short, so give a shorter answer]\n");
        } else if !form.fill(&line) && !line.trim().is_empty() {
            console::show("[that is none of the choices, so it counts as no answer]\n");
        }
    }
    form.finish()
}
