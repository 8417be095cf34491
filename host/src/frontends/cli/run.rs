//! `tackroom run`.

use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use clap::builder::{PossibleValuesParser, TypedValueParser as _};
use tackroom_plugin_api::{Media, ThinkingLevel, TurnError};

use super::follow::Follower;
use super::output::{self, Output};
use super::signals::{EXIT_LIMIT, ForcedExit, Interrupt, Interrupts};
use super::{console, outcome, stdin, terminal};
use crate::types::MAX_IMAGE_BYTES;
use crate::{
    Error, Host, SessionChoice, SessionKey, StatusRequest, TurnRequest, TurnResult, TurnUpdate,
};

#[derive(clap::Args)]
pub(super) struct Options {
    /// What to say. Text from a pipe or a file follows it; `-` is standard input alone
    pub(super) message: String,
    /// Leave standard input unread
    #[arg(long, overrides_with = "no_stdin")]
    no_stdin: bool,
    /// Attach a PNG, JPEG, GIF or WebP image; may be repeated
    #[arg(long, value_name = "FILE")]
    image: Vec<PathBuf>,
    /// Stream the turn's events as JSON lines, with the result last
    #[arg(long)]
    events: bool,
    #[command(flatten)]
    turn: TurnOptions,
}

// What decides how a turn runs. Clap would show a doc comment here as a command's help.
#[derive(clap::Args)]
pub(super) struct TurnOptions {
    #[command(flatten)]
    agent: AgentOptions,
    /// Use this session, creating it if need be [default: a new one]
    #[arg(long, value_name = "KEY")]
    session: Option<String>,
    /// Use the session that was used last in this workspace
    #[arg(long = "continue", short = 'c', conflicts_with = "session")]
    resume: bool,
    /// Work in this folder [default: the agent's, or the working directory]
    #[arg(long, value_name = "DIR")]
    workspace: Option<PathBuf>,
}

// What decides how a turn runs, whatever its session and its workspace are.
#[derive(clap::Args)]
pub(super) struct AgentOptions {
    /// Use this provider/model alone, with no fallback
    #[arg(long, short)]
    model: Option<String>,
    /// Use this agent's settings
    #[arg(long, value_name = "ID")]
    agent: Option<String>,
    /// How much the model should think
    #[arg(long, value_name = "LEVEL", ignore_case = true, value_parser = thinking_level())]
    thinking: Option<ThinkingLevel>,
    /// End the turn after this long, not counting waits for you [default: the agent's, or 600]
    #[arg(long, value_name = "SECONDS", value_parser = seconds, allow_negative_numbers = true)]
    timeout: Option<Duration>,
    /// Approve every action, except commands outside the sandbox and what a guard or a rule asks about
    #[arg(long, short)]
    yes: bool,
}

fn thinking_level() -> impl clap::builder::TypedValueParser<Value = ThinkingLevel> {
    PossibleValuesParser::new(ThinkingLevel::ALL.map(ThinkingLevel::as_str))
        .try_map(|name| serde_json::from_value(name.to_lowercase().into()))
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    let duration = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    duration
        .filter(|duration| !duration.is_zero())
        .ok_or("expected a number of seconds above 0, such as 30 or 0.5")
}

impl TurnOptions {
    pub(super) fn request(&self, prompt: String) -> Result<TurnRequest, Error> {
        let session = match &self.session {
            Some(key) => SessionChoice::Key(SessionKey::parse(key)?),
            None if self.resume => SessionChoice::Latest,
            None => SessionChoice::New,
        };
        let workspace = self.workspace.clone();
        Ok(TurnRequest { prompt, session, workspace, ..self.agent.request() })
    }
}

impl AgentOptions {
    /// A request without a prompt.
    pub(super) fn request(&self) -> TurnRequest {
        TurnRequest {
            model: self.model.clone(),
            agent: self.agent.clone(),
            thinking: self.thinking,
            timeout: self.timeout,
            pre_approved: self.yes,
            ..TurnRequest::default()
        }
    }
}

/// `config` is the path that was given with `--config`.
pub(super) async fn run(
    host: &Host,
    options: Options,
    config: Option<&Path>,
    output: &Output,
) -> ExitCode {
    let exit = ForcedExit { least: Interrupt::Cancel, limit: EXIT_LIMIT, status: 130 };
    let prepared = request(&options, config)
        .and_then(|request| Ok((request, Interrupts::listen(Some(exit))?)));
    let (mut request, mut interrupts) = match prepared {
        Ok(prepared) => prepared,
        Err(error) => return refuse(&options, error, output),
    };
    announce_default_model(host, &request).await;
    let follower = Follower::new(&mut request, console::is_attended(), output, options.events);
    let turn = host.start(request);
    let control = turn.control();
    tokio::spawn(async move {
        interrupts.next().await;
        control.cancel();
        // The second is from somebody who will not wait. The turn is then shown as interrupted.
        interrupts.next().await;
        crate::system::platform::exit_now_with(130);
    });

    let (result, broken) = follower.follow(turn).await;
    super::warn_of_refusals(host);
    outcome::warn(&result);
    match broken {
        Some(error) => output.fail(error),
        None => report(&options, &result, output),
    }
}

async fn announce_default_model(host: &Host, request: &TurnRequest) {
    let session = match &request.session {
        SessionChoice::New => None,
        SessionChoice::Key(key) => Some(key.clone()),
        // That session has a model already.
        SessionChoice::Latest => return,
    };
    let agent = request.agent.clone();
    if request.model.is_none()
        && host.agent(agent.as_deref()).is_ok_and(|agent| agent.model.is_none())
        && let Ok(status) = host.status(&StatusRequest { model: None, agent, session }).await
        && let Some(note) = super::status::default_model_note(&status)
    {
        terminal::report("note", format_args!("{note}. --model chooses another"));
    }
}

/// Reports a turn that could not start, in the form of one that failed.
pub(super) fn refuse(options: &Options, error: Error, output: &Output) -> ExitCode {
    report(options, &TurnResult::refused(error), output)
}

fn request(options: &Options, config: Option<&Path>) -> Result<TurnRequest, Error> {
    let Options { message, image, no_stdin, .. } = options;
    let mut request = options.turn.request(message.clone())?;
    request.images = image.iter().map(|path| read_image(path)).collect::<Result<_, _>>()?;
    // As in `--config /dev/stdin`, which must not reach the model.
    let is_taken = || {
        config.is_some_and(stdin::is_named_by) || image.iter().any(|path| stdin::is_named_by(path))
    };
    match message.as_str() {
        "-" if *no_stdin => {
            let why = "the message `-` is read from standard input, which --no-stdin forbids";
            return Err(Error::usage(why.to_owned()));
        }
        "-" => request.prompt = stdin::read()?,
        _ if *no_stdin || is_taken() => {}
        _ => request.prompt = stdin::append_to(message)?,
    }
    Ok(request)
}

/// Reads one byte past `limit` at most, which is enough for the turn to refuse it.
fn read_bounded(source: impl Read, limit: usize) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    source.take(limit as u64 + 1).read_to_end(&mut bytes)?;
    Ok(bytes)
}

fn read_image(path: &Path) -> Result<Media, Error> {
    let read = std::fs::File::open(path).and_then(|file| read_bounded(file, MAX_IMAGE_BYTES));
    let image = read.and_then(|bytes| match crate::image_type(&bytes) {
        Some(mime) => Ok(Media::new(mime, bytes)),
        None => Err(io::Error::other("it is not a PNG, JPEG, GIF or WebP file")),
    });
    image.map_err(|cause| Error::path("an image", path, cause))
}

fn report(options: &Options, result: &TurnResult, output: &Output) -> ExitCode {
    let written = if options.events {
        output.json_line(&TurnUpdate::Result(result.clone().into()))
    } else if output.json {
        output.json_line(result)
    } else {
        outcome::explain(result);
        Ok(())
    };
    match written {
        Ok(()) => outcome::exit_code(result),
        Err(error) => {
            output::report_error(&TurnError::from(output::unwritable(&error)));
            ExitCode::FAILURE
        }
    }
}
