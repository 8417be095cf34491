//! `tackroom chat`.

pub(super) mod command;
mod input;

use std::io::IsTerminal as _;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use serde_json::json;
use tackroom_plugin_api::{Role, TurnStatus};

use self::command::Command;
pub(super) use self::command::{is_command, message};
use self::input::{Input, Line};
use super::console::{self, SavedMode};
use super::follow::Follower;
use super::output::{self, Output};
use super::quote::quote_end;
use super::run::TurnOptions;
use super::signals::{EXIT_LIMIT, ForcedExit, Interrupt, Interrupts};
use super::steering::Steering;
use super::typeahead::Typeahead;
use super::{outcome, terminal};
use crate::ErrorCode;
use crate::admin::ApprovalMode;
use crate::sessions::{SessionInfo, SessionKey};
use crate::{Error, Host, RunningTurn, SessionChoice, Status, StatusRequest, TurnRequest};

/// A pipe has the next line ready at once, so a second Ctrl-C within this time ends its chat.
const TWICE: Duration = Duration::from_secs(1);
const CANCELLED: u8 = 130;

#[derive(clap::Args)]
pub(super) struct Options {
    #[command(flatten)]
    turn: TurnOptions,
}

struct Chat<'a> {
    host: &'a Host,
    output: &'a Output,
    interactive: bool,
    interrupts: Interrupts,
    last_cancel: Option<Instant>,
    /// What every turn starts from.
    template: TurnRequest,
    key: SessionKey,
    /// The chosen model of a session that is not stored yet, which its first turn will do.
    unsaved_choice: Option<String>,
    /// Whether an action was denied because nobody could be asked.
    lacked_approval: bool,
    typed: Typeahead,
    /// Set when the chat is to end.
    exit: Option<ExitCode>,
}

pub(super) async fn chat(
    host: &Host,
    options: Options,
    output: &Output,
) -> Result<ExitCode, Error> {
    let template = options.turn.request(String::new())?;
    host.validate(&template)?;
    let key = match &template.session {
        SessionChoice::New => SessionKey::generate(),
        SessionChoice::Key(key) => key.clone(),
        SessionChoice::Latest => host.sessions()?.latest(&template).await?.key,
    };
    let mut input = Input::open(host)?;
    let interactive = matches!(input, Input::Editor(_));
    // A signal can end the chat while the editor has the terminal.
    let _mode = interactive.then(SavedMode::new);
    let exit = ForcedExit { least: Interrupt::Quit, limit: EXIT_LIMIT, status: CANCELLED };
    let mut chat = Chat {
        host,
        output,
        interactive,
        interrupts: Interrupts::listen(Some(exit))?,
        last_cancel: None,
        template,
        key,
        unsaved_choice: None,
        lacked_approval: false,
        typed: Typeahead::default(),
        exit: None,
    };
    chat.greet().await?;
    chat.recall().await?;
    loop {
        let queued = chat.typed.queued.pop_front();
        let draft = if queued.is_none() { chat.typed.take_draft() } else { String::new() };
        queued.iter().for_each(|line| terminal::note(format_args!("> {line}")));
        let mut reading = tokio::task::spawn_blocking(move || {
            (queued.map_or_else(|| input.read(&draft), |line| Ok(Line::Text(line))), input)
        });
        let read = loop {
            tokio::select! {
                read = &mut reading => break read,
                interrupt = chat.interrupts.next() => if interrupt == Interrupt::Quit || !interactive {
                    leave_editor(interactive);
                    return Ok(CANCELLED.into());
                },
            }
        };
        let line;
        (line, input) = read.map_err(|error| Error::new(ErrorCode::HostFailure, error))?;
        let done = match line? {
            Line::Text(text) if text.trim().is_empty() => Ok(()),
            Line::Text(text) => chat.obey(&text).await,
            Line::Bad(error) => Err(error),
            Line::End => chat.obey("/exit").await,
        };
        match done {
            Err(error) if error.code() == ErrorCode::OutputFailure => return Err(error),
            Err(error) => drop(output.fail(error)),
            Ok(()) => {}
        }
        if let Some(exit) = chat.exit {
            return Ok(exit);
        }
    }
}

/// Turns off the bracketed paste that the editor turned on.
fn leave_editor(interactive: bool) {
    if interactive && std::io::stderr().is_terminal() {
        console::mark_pastes(false);
        terminal::print("");
    }
}

impl Chat<'_> {
    async fn greet(&self) -> Result<(), Error> {
        let status = self.status(self.model()).await;
        super::warn_of_refusals(self.host);
        if let Some(note) = status.as_ref().ok().and_then(super::status::default_model_note) {
            terminal::report("note", format_args!("{note}. /model chooses another"));
        }
        match status {
            // A person can mend it with /model; a program has passed a bad option.
            Err(error)
                if !self.interactive
                    && self.template.model.is_some()
                    && error.code().blames_the_caller() =>
            {
                return Err(error);
            }
            _ if !self.interactive => {}
            Ok(status) => terminal::note(format_args!(
                "{} on {}. /help lists the commands.",
                status.model, status.selection.harness
            )),
            Err(error) => terminal::report("warning", format_args!("{error}. /model sets a model")),
        }
        Ok(())
    }

    /// Shows a person the last exchange of a session that she resumes.
    async fn recall(&self) -> Result<(), Error> {
        let Some(session) = self.session().await?.filter(|it| self.interactive && it.turns > 0)
        else {
            return Ok(());
        };
        // The very last turn may have been a `/compact`.
        let last =
            self.host.sessions()?.page(&self.key, session.turns.min(2) as usize, None).await?;
        let mut said = last
            .messages
            .iter()
            .rev()
            .filter(|it| !it.partial && !it.message.text.trim().is_empty());
        let reply = said
            .clone()
            .take_while(|it| it.message.role != Role::User)
            .find(|it| it.message.role == Role::Assistant);
        let prompt = said.find(|it| it.message.role == Role::User);
        for (speaker, stored, lines) in
            [("You last said:", prompt, 5), ("The agent answered:", reply, 20)]
        {
            if let Some(stored) = stored {
                terminal::print(&format!(
                    "{speaker}\n{}",
                    quote_end(&stored.message.text, lines).trim_end()
                ));
            }
        }
        Ok(())
    }

    async fn show_status(&self) -> Result<(), Error> {
        let (mut status, key) = (self.status(self.model()).await?, &self.key);
        if self.template.pre_approved {
            status.approval = ApprovalMode::Allow;
        }
        let named =
            self.template.workspace.clone().or(self.host.agent(Some(&status.agent))?.workspace);
        let named = named.unwrap_or_else(|| ".".into());
        let workspace = dunce::canonicalize(&named).unwrap_or(named).display().to_string();
        let mut report = json!(status);
        (report["session"], report["workspace"]) = (json!(key), json!(workspace));
        let own = [("session", key.to_string()), ("workspace", workspace)];
        self.say(report, super::status::rows(own) + &super::status::describe(&status))
    }

    async fn obey(&mut self, line: &str) -> Result<(), Error> {
        match command::parse(line)? {
            Command::Say(text) => self.turn(text, Host::start).await.map(drop),
            Command::Status => self.show_status().await,
            Command::Model(model) => self.choose_model(model).await,
            Command::Models(filter) => {
                let mut listed = self.host.models(self.template.agent.as_deref()).await?;
                super::models::narrow(&mut listed, filter, false);
                let text = super::models::model_table(&listed, filter.is_empty(), "/models");
                self.say(json!({ "models": listed.models }), text)
            }
            Command::New => self.start_over().await,
            Command::Reset => {
                if self.session().await?.is_some() {
                    self.host.reset_session(&self.key).await?;
                }
                self.say(json!({ "session": self.key, "reset": true }), "The history is empty.")
            }
            Command::Compact(advice) => {
                if self.session().await?.is_none_or(|session| session.turns == 0) {
                    return Err(Error::new(
                        ErrorCode::CannotCompact,
                        "the session has no history yet",
                    ));
                }
                if self.turn(advice, Host::compact).await? == TurnStatus::Ok && !self.output.json {
                    self.say(json!(null), "The session is compacted.")?;
                }
                Ok(())
            }
            Command::Help => self.say(json!({ "help": command::HELP }), command::HELP),
            Command::Exit => {
                self.exit = Some(if self.lacked_approval { outcome::UNAPPROVED } else { 0 }.into());
                if self.interactive && self.session().await?.is_some() {
                    // A key has no NUL, which is all that quoting refuses.
                    let key = shlex::try_quote(self.key.as_str()).unwrap_or_default();
                    terminal::note(format_args!("To go on: tackroom chat --session={key}"));
                }
                Ok(())
            }
        }
    }

    async fn turn(
        &mut self,
        prompt: &str,
        start: fn(&Host, TurnRequest) -> RunningTurn,
    ) -> Result<TurnStatus, Error> {
        let mut request = self.template.clone().session(self.key.clone());
        (request.prompt, request.model) = (prompt.to_owned(), self.model());
        // A pipe may be a program's, which expects one answer for each line and no prompts.
        let attended = self.interactive && console::is_attended();
        let follower = Follower::new(&mut request, attended, self.output, false);
        let turn = start(self.host, request);
        let control = turn.control();
        let steering = attended.then(|| Steering::new(&mut self.typed, control.clone()));
        let mut following = Box::pin(follower.in_chat(self.interactive, steering).follow(turn));
        let (result, broken) = loop {
            tokio::select! {
                ended = &mut following => break ended,
                interrupt = self.interrupts.next() => {
                    control.cancel();
                    let earlier = self.last_cancel.replace(Instant::now());
                    let twice = earlier.is_some_and(|earlier| earlier.elapsed() < TWICE);
                    if interrupt == Interrupt::Quit || (twice && !self.interactive) {
                        self.exit = Some(CANCELLED.into());
                    }
                }
            }
        };
        drop(following);
        if result.status == TurnStatus::Cancelled {
            self.typed.unqueue();
        }
        self.lacked_approval |= outcome::lacked_approval(&result);
        outcome::warn(&result);
        if self.output.json {
            self.output.json_line(&result).map_err(|error| output::unwritable(&error))?;
        } else if result.status == TurnStatus::Cancelled {
            terminal::note("[cancelled]");
        } else {
            outcome::explain(&result);
        }
        if !self.output.json {
            outcome::show_usage(&result);
        }
        if let Some(choice) = self.unsaved_choice.clone() {
            self.save_choice(Some(choice)).await?;
        }
        broken.map_or(Ok(result.status), Err)
    }

    async fn choose_model(&mut self, named: &str) -> Result<(), Error> {
        if !named.is_empty() {
            let choice = match named {
                "default" => None,
                _ => Some(self.status(Some(named.to_owned())).await?.model),
            };
            self.save_choice(choice).await?;
            self.template.model = None;
        }
        let Status { model, selection, auth, .. } = self.status(self.model()).await?;
        let lack = if auth.is_available() { String::new() } else { format!(" ({auth})") };
        let text = terminal::flat(format_args!("{model} on {}{lack}", selection.harness));
        self.say(json!({ "model": model, "harness": selection.harness, "auth": auth }), text)
    }

    async fn save_choice(&mut self, mut choice: Option<String>) -> Result<(), Error> {
        if self.session().await?.is_some() {
            self.host.sessions()?.set_model(&self.key, choice.take().as_deref()).await?;
        }
        self.unsaved_choice = choice;
        Ok(())
    }

    /// The new session goes on with the old one's agent and model.
    async fn start_over(&mut self) -> Result<(), Error> {
        if let Some(old) = self.session().await? {
            // The old session's agent may have left the configuration.
            let named = self.template.agent.as_deref();
            let agent =
                self.host.agent(named.or(Some(&old.agent))).or_else(|_| self.host.agent(named))?;
            let last_used = agent.model.is_none().then_some(old.model);
            self.unsaved_choice =
                old.chosen_model.or(last_used).filter(|_| self.template.model.is_none());
            self.template.agent = Some(agent.id);
        }
        self.key = SessionKey::generate();
        self.say(json!({ "session": self.key }), format!("The new session is {}.", self.key))
    }

    /// The model that the next turn must be told, since the session does not say it.
    fn model(&self) -> Option<String> {
        self.template.model.clone().or_else(|| self.unsaved_choice.clone())
    }

    async fn status(&self, model: Option<String>) -> Result<Status, Error> {
        let (agent, session) = (self.template.agent.clone(), Some(self.key.clone()));
        self.host.status(&StatusRequest { model, agent, session }).await
    }

    async fn session(&self) -> Result<Option<SessionInfo>, Error> {
        self.host.sessions()?.session(&self.key).await
    }

    fn say(&self, json: serde_json::Value, text: impl AsRef<str>) -> Result<(), Error> {
        self.output.result(&json, |_| format!("{}\n", text.as_ref().trim_end())).map(drop)
    }
}
