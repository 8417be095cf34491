//! One model request, with its retries and its limits of time and size.

use std::time::Duration;

use futures_util::StreamExt as _;
use parking_lot::Mutex;
use tackroom_plugin_api::{Attempt, Event, Failure, FailureKind, Secret, TerminalState, Turn};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::api::{Answer, Draft, Request, Stop, Thinking};
use super::fault::{Fault, Refusal};
use super::http::Target;

const MAX_RETRIES: u32 = 3;
const FIRST_BACKOFF: Duration = Duration::from_millis(500);
/// A wait this long is logged, because it looks like a hang where no progress is shown.
const LONG_WAIT: Duration = Duration::from_secs(10);
const DEFAULT_IDLE_TIMEOUT: Duration = Duration::from_secs(300);
/// A model that hides its reasoning can be silent for this long.
const DEFAULT_THINKING_TIMEOUT: Duration = Duration::from_secs(30 * 60);
/// How long to wait for the usage and the end of the stream once a reply has finished.
const STREAM_END_GRACE: Duration = Duration::from_secs(3);
const MAX_ERROR_BYTES: usize = 2000;

/// Why a request got no reply.
pub(super) struct NoAnswer {
    pub(super) failure: Failure,
    /// It is present if a changed request could be accepted.
    pub(super) refusal: Option<Refusal>,
}

impl From<Failure> for NoAnswer {
    fn from(failure: Failure) -> Self {
        Self { failure, refusal: None }
    }
}

pub(super) struct Model<'a> {
    pub(super) attempt: &'a Attempt,
    pub(super) turn: &'a Turn,
    pub(super) target: Target,
    /// When the turn ends at the latest.
    turn_ends: Instant,
    /// The time for work that was left when the attempt began, less that of its model requests.
    work_time: Mutex<Duration>,
}

impl<'a> Model<'a> {
    pub(super) fn new(target: Target, attempt: &'a Attempt, turn: &'a Turn) -> Self {
        let now_ms = jiff::Timestamp::now().as_millisecond() as u64;
        let left = Duration::from_millis(attempt.deadline_ms.saturating_sub(now_ms));
        let work_time = left.saturating_sub(Duration::from_millis(attempt.wait_ms));
        Self {
            attempt,
            turn,
            target,
            turn_ends: Instant::now() + left,
            work_time: work_time.into(),
        }
    }

    pub(super) fn report_progress(&self, text: String) {
        self.turn.emit(Event::Progress { text });
    }

    /// Gets one complete reply. If `streams` is set, the user sees the reply while it arrives.
    pub(super) async fn ask(
        &self,
        request: &Request<'_>,
        streams: bool,
    ) -> Result<Answer, NoAnswer> {
        // Only the host knows how much of the time in tools was a wait for a person.
        let deadline = self.turn_ends.min(Instant::now() + *self.work_time.lock());
        let answer = self.ask_until(deadline, request, streams).await;
        *self.work_time.lock() = deadline.saturating_duration_since(Instant::now());
        answer
    }

    async fn ask_until(
        &self,
        deadline: Instant,
        request: &Request<'_>,
        streams: bool,
    ) -> Result<Answer, NoAnswer> {
        let mut retries = 0;
        loop {
            let mut draft = Draft::new(streams.then_some(self.turn), self.attempt.context_window);
            if request.may_think() {
                draft.thinking = Thinking::Possibly;
            }
            let body = self.target.api.encode(request).map_err(Failure::from)?;
            let ended = self.exchange(body, &mut draft, deadline).await;
            let answer = draft.answer;
            answer.usage.inspect(|usage| self.turn.emit(Event::Usage(*usage)));
            let Err(mut fault) = ended else { return Ok(answer) };

            // Some front ends cannot take text back, so a reply with streamed text is not retried.
            if streams && !answer.text.is_empty() {
                if matches!(fault.kind, FailureKind::Overloaded | FailureKind::ContextOverflow) {
                    fault.kind = FailureKind::ModelError;
                }
                return Err(self.describe(&fault).into());
            }
            let wait = fault.retry_after.unwrap_or_else(|| backoff(retries));
            let in_time = wait < deadline.duration_since(Instant::now());
            let should_retry = fault.is_transient() && retries < MAX_RETRIES && in_time;
            let failure = self.describe(&fault);
            if !should_retry || self.may_fall_back(fault.kind).await {
                return Err(NoAnswer { failure, refusal: fault.refusal });
            }
            retries += 1;
            if wait >= LONG_WAIT {
                let Attempt { provider, model, .. } = self.attempt;
                tracing::warn!(target: "builtin", "{provider}/{model} asks for a wait of {wait:.0?}");
            }
            self.report_progress(format!(
                "{failure}; retry {retries} of {MAX_RETRIES} in {wait:.1?}"
            ));
            sleep(wait).await;
        }
    }

    async fn exchange(
        &self,
        body: Vec<u8>,
        draft: &mut Draft<'_>,
        deadline: Instant,
    ) -> Result<(), Fault> {
        // When the reply last grew, and when the server last sent anything.
        let (mut progressed, mut heard) = (Instant::now(), Instant::now());
        let mut events = tokio::select! {
            events = self.target.post(body) => events?,
            fault = self.idle_timeout(progressed, heard, draft.thinking, deadline) => return Err(fault),
        };
        let mut decoder = self.target.api.decoder();
        while !draft.done {
            // A reply with a finish reason is complete, even if the stream then breaks.
            let finished = draft.answer.stop.is_some();
            let next = tokio::select! {
                biased;
                () = sleep_until(progressed + STREAM_END_GRACE), if finished => break,
                fault = self.idle_timeout(progressed, heard, draft.thinking, deadline), if !finished => return Err(fault),
                next = events.next() => next,
            };
            let data = match next {
                Some(Ok(data)) => data,
                _ if finished => break,
                Some(Err(fault)) => return Err(fault),
                None => {
                    let message = "closed the stream before its answer was complete";
                    return Err(Fault::new(FailureKind::Overloaded, message));
                }
            };
            let before = (draft.size(), finished);
            draft.read(&mut *decoder, &data)?;
            heard = Instant::now();
            if before != (draft.size(), draft.answer.stop.is_some()) {
                progressed = heard;
            }
        }
        // A connection goes back to the pool only when its response has been read to the end.
        tokio::spawn(timeout(STREAM_END_GRACE, async move { events.next().await.map(drop) }));
        decoder.finish(&mut draft.answer);
        for field in draft.answer.missing_fields() {
            let Attempt { provider, model, .. } = self.attempt;
            tracing::warn!(target: "builtin", "the reply of {provider}/{model} had no `{field}`");
        }
        if draft.answer.stop == Some(Stop::Filtered) {
            return Err(Fault::new(
                FailureKind::ModelError,
                "withheld the answer under its policy",
            ));
        }
        Ok(())
    }

    /// Resolves when a request has timed out. While the model may be thinking, a ping counts as
    /// progress. If a fallback model could still answer, this model gets only an equal share of the
    /// remaining time. Pings extend that share only once the model has said that it is thinking.
    async fn idle_timeout(
        &self,
        progressed: Instant,
        heard: Instant,
        thinking: Thinking,
        deadline: Instant,
    ) -> Fault {
        let Attempt { endpoint, fallbacks, provider, .. } = self.attempt;
        let (since, usual) = match thinking {
            Thinking::No => (progressed, DEFAULT_IDLE_TIMEOUT),
            Thinking::Possibly | Thinking::Yes => (heard, DEFAULT_THINKING_TIMEOUT),
        };
        let limit = endpoint.timeout_ms.map_or(usual, Duration::from_millis);
        let timed_out = |limit: Duration, advice: &str| {
            Fault::new(
                FailureKind::ModelTimeout,
                format!("made no progress for {limit:.1?}, {advice}"),
            )
        };
        let shared_since = if thinking == Thinking::Yes { heard } else { progressed };
        let share = deadline.duration_since(shared_since) / fallbacks.saturating_add(1);
        if shared_since + share < since + limit {
            sleep_until(shared_since + share).await;
            if self.may_fall_back(FailureKind::ModelTimeout).await {
                return timed_out(share, "its share of the turn's time limit");
            }
        }
        sleep_until(since + limit).await;
        timed_out(
            limit,
            &format!("the limit that `models.providers.{provider}.timeoutSeconds` sets"),
        )
    }

    /// Whether the host would go on to another model if the attempt failed like this now.
    async fn may_fall_back(&self, kind: FailureKind) -> bool {
        let end = TerminalState { failure: Some(kind), ..TerminalState::default() };
        self.attempt.fallbacks > 0
            && (self.turn.runtime_plan().classify_run_result(&end).await)
                .is_ok_and(|judged| judged.may_fall_back)
    }

    fn describe(&self, fault: &Fault) -> Failure {
        let Attempt { provider, model, .. } = self.attempt;
        let message = truncate_outside_keys(&fault.message, self.attempt);
        let words = message.split(|c: char| c.is_whitespace() || c.is_control());
        let message = words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join(" ");
        let advice = match (fault.kind, fault.retry_after) {
            (FailureKind::Auth, _) => format!(" (check the key of the provider {provider:?})"),
            (FailureKind::ContextOverflow, _) => {
                " (shorten the message, or set the model's true `contextWindow`)".to_owned()
            }
            (FailureKind::ModelError, _) if fault.is_policy => {
                " (if an earlier message is the cause, reset the session)".to_owned()
            }
            (_, Some(wait)) if !wait.is_zero() => format!(" (it asks for a wait of {wait:.0?})"),
            _ => String::new(),
        };
        Failure {
            retry_after_ms: fault.retry_after.and_then(|wait| wait.as_millis().try_into().ok()),
            ..Failure::new(fault.kind, format!("{provider}/{model} {message}{advice}"))
        }
    }
}

/// Shortens a provider's message, but never in the middle of one of the attempt's credentials.
/// The host masks whole credentials, and would not recognise half of one.
fn truncate_outside_keys<'m>(message: &'m str, attempt: &Attempt) -> &'m str {
    let Attempt { api_key, endpoint, .. } = attempt;
    let sent = api_key.iter().chain(endpoint.headers.values()).map(Secret::expose);
    let sent: Vec<_> = sent.chain(endpoint.base_url.as_deref()).collect();
    // A cut splits no credential if the two characters around it are adjacent in none of them.
    // JSON puts backslashes inside a credential, so a cut beside one is avoided too.
    let is_safe = |&cut: &usize| {
        let around = message.floor_char_boundary(cut - 1)..message.ceil_char_boundary(cut + 1);
        let pair = &message[around];
        message.is_char_boundary(cut)
            && !pair.contains('\\')
            && !sent.iter().any(|text| text.contains(pair))
    };
    if message.len() <= MAX_ERROR_BYTES {
        return message;
    }
    &message[..(1..=MAX_ERROR_BYTES).rfind(is_safe).unwrap_or(0)]
}

/// The wait doubles with each retry. Up to 25% of jitter keeps turns from retrying together.
fn backoff(retries: u32) -> Duration {
    let jitter = f64::from(uuid::Uuid::new_v4().as_bytes()[0]) / 1024.0;
    (FIRST_BACKOFF * 2_u32.pow(retries)).mul_f64(1.0 - jitter)
}
