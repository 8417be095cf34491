//! Follows a running turn: its reply, what it is doing, and what it asks.

use std::io;
use std::time::Duration;

use futures_util::future::OptionFuture;
use indicatif::ProgressBar;
use tokio::sync::mpsc::UnboundedReceiver;

use super::asker::{self, Request};
use super::output::{self, Output};
use super::reply::ReplyPrinter;
use super::steering::Steering;
use super::{console, terminal};
use crate::ErrorCode;
use crate::{Error, RunningTurn, TurnEvent, TurnRequest, TurnResult};

/// How long a turn is quiet before the spinner shows, and then between its frames.
const FRAME: Duration = Duration::from_millis(120);

pub(super) struct Follower<'a> {
    output: &'a Output,
    /// Whether events are printed as JSON lines.
    events: bool,
    printer: ReplyPrinter<'a>,
    requests: UnboundedReceiver<Request>,
    /// What the spinner says; `None` if there is to be no spinner.
    activity: Option<String>,
    spinner: Option<ProgressBar>,
    steering: Option<Steering<'a>>,
}

impl<'a> Follower<'a> {
    /// If the turn is `attended`, this also has `request` ask the person at the terminal.
    pub(super) fn new(
        request: &mut TurnRequest,
        attended: bool,
        output: &'a Output,
        events: bool,
    ) -> Self {
        let requests;
        (request.asker, requests) = asker::on_terminal(attended);
        let printer = ReplyPrinter::new(output);
        Self { output, events, printer, requests, activity: None, spinner: None, steering: None }
    }

    /// Also shows the end of each command's output. A person at a terminal gets a spinner too.
    pub(super) fn in_chat(self, is_interactive: bool, steering: Option<Steering<'a>>) -> Self {
        let (activity, printer) =
            (is_interactive.then(|| "working".to_owned()), self.printer.with_commands());
        Self { activity, printer, steering, ..self }
    }

    /// The turn's result, and what went wrong with the output if that matters more.
    pub(super) async fn follow(mut self, mut turn: RunningTurn) -> (TurnResult, Option<Error>) {
        let streamed = self.stream(&mut turn).await;
        self.clear_spinner();
        let faithful = streamed.and_then(|()| self.printer.finish());
        if faithful.is_err() {
            turn.control().cancel();
        }
        let result = turn.result().await;
        let last_remarks = OptionFuture::from(self.steering.map(Steering::finish)).await;
        last_remarks
            .into_iter()
            .flatten()
            .for_each(|remark| terminal::note(terminal::flat(remark)));
        let error = match faithful {
            Err(error) => Some(output::unwritable(&error)),
            Ok(false) if result.error.is_none() => Some(Error::new(
                ErrorCode::ReplySuperseded,
                "the model withdrew text that had been written already, so the output is not its \
                 reply. `sessions show` has the reply; --json and --events never have this problem",
            )),
            Ok(_) => None,
        };
        (result, error)
    }

    async fn stream(&mut self, turn: &mut RunningTurn) -> io::Result<()> {
        loop {
            let is_typing = self.has_draft();
            tokio::select! {
                biased;
                Some(remarks) = OptionFuture::from(self.steering.as_mut().map(Steering::next)) => {
                    self.show_typing(&remarks)?;
                }
                event = turn.next_event() => match event {
                    Some(event) => self.show(&event)?,
                    None => return Ok(()),
                },
                // The rest of a half-typed line must not pass for an answer.
                Some(request) = self.requests.recv(), if !is_typing => self.put(request, turn).await?,
                () = tokio::time::sleep(FRAME), if self.activity.is_some() => self.spin(),
            }
        }
    }

    async fn put(&mut self, request: Request, turn: &mut RunningTurn) -> io::Result<()> {
        self.clear_spinner();
        self.printer.make_way()?;
        let mut held = Vec::new();
        let ended = async {
            while let Some(event) = turn.next_event().await {
                held.push(event);
            }
        };
        self.steering.iter_mut().for_each(|steering| steering.listen(false));
        request.put(ended).await;
        self.steering.iter_mut().for_each(|steering| steering.listen(true));
        held.iter().try_for_each(|event| self.show(event))
    }

    fn show(&mut self, event: &TurnEvent) -> io::Result<()> {
        if let TurnEvent::WorkspaceChanged { from, to } = event {
            self.clear_spinner();
            terminal::report(
                "warning",
                format_args!("this session last worked in {from}, and now works in {to}"),
            );
        }
        if let TurnEvent::Notice { text } = event {
            self.clear_spinner();
            self.printer.make_way()?;
            terminal::report("notice", text);
        }
        if self.events {
            return self.output.json_line(event);
        }
        let (activity, printed) = match event {
            TurnEvent::Reasoning { .. } => ("thinking".to_owned(), false),
            TurnEvent::Plan { .. } => ("planning".to_owned(), false),
            TurnEvent::Progress { text } => (terminal::one_line(text, 60), false),
            TurnEvent::ToolStart { name, .. } => (terminal::one_line(name, 60), true),
            _ => ("working".to_owned(), true),
        };
        self.activity = self.activity.as_ref().map(|_| activity);
        if !printed || self.output.json {
            self.spin();
            return Ok(());
        }
        self.clear_spinner();
        self.printer.show(event)?;
        if self.has_draft() {
            self.spin();
        }
        Ok(())
    }

    fn has_draft(&self) -> bool {
        self.steering.as_ref().is_some_and(|steering| steering.typed.has_draft())
    }

    /// The draft stands in the spinner's line, and the reply goes on above it in whole lines.
    fn show_typing(&mut self, remarks: &[String]) -> io::Result<()> {
        self.clear_spinner();
        remarks.iter().try_for_each(|remark| self.printer.remark(remark))?;
        self.printer.write_whole_lines(self.has_draft())?;
        self.spin();
        Ok(())
    }

    /// The spinner takes a whole line, so it waits while the reply is in the middle of one.
    fn spin(&mut self) {
        if let Some(activity) = self.activity.as_ref().filter(|_| !self.printer.is_mid_line()) {
            let spinner = self.spinner.get_or_insert_with(ProgressBar::new_spinner);
            let draft =
                self.steering.as_ref().map(|it| it.typed.draft()).filter(|it| !it.is_empty());
            let text = draft.map_or(activity.clone(), |draft| {
                let start = draft.char_indices().rev().nth(console::size().columns / 2);
                let note =
                    if self.requests.is_empty() { "" } else { "(a request waits for Enter) " };
                format!("{note}> {}", &draft[start.map_or(0, |(at, _)| at)..])
            });
            spinner.set_message(terminal::flat(text));
            spinner.tick();
        }
    }

    fn clear_spinner(&mut self) {
        self.spinner.take().inspect(ProgressBar::finish_and_clear);
    }
}
