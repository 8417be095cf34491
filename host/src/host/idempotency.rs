//! Idempotency keys, by which a request that is sent again gets the turn of its first sending.
//!
//! The first request holds the key until its turn is stored, and renews that hold meanwhile. If its
//! host dies before that, the hold lapses and a retry takes the key over. If the turn was announced
//! to other hosts, the retry also waits for that announcement to run out.

use std::future::ready;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt as _;
use jiff::Timestamp;
use sha2::{Digest as _, Sha256};
use tokio::sync::oneshot;
use tokio::task::JoinHandle;

use super::Host;
use crate::store::{KeySwap, KeyedRequest};
use crate::types::records::{TurnProgress, TurnUpdate};
use crate::types::{Error, ErrorCode, TurnEvent, TurnResult, new_turn_id};

/// How many times a hold is renewed within its length.
const RENEWALS_PER_HOLD: u32 = 3;
/// How often a retry looks whether the first request has got its turn.
const POLL_INTERVAL: Duration = Duration::from_millis(50);

/// A request with its key.
pub(crate) struct Keyed {
    pub key: Vec<u8>,
    /// A digest of all that the request says.
    pub request: [u8; 32],
    /// How long the key is remembered.
    pub lifetime: Duration,
    /// Whether a retry may get a turn that is not stored yet. If that turn is refused, the first
    /// request may start another in its place, so a retry that wants the answer must wait.
    pub takes_unstored_turn: bool,
    /// Whether a proxy made the key for its own retries, so that the client knows nothing of it.
    pub is_from_proxy: bool,
}

pub(crate) enum Claimed {
    /// The request is to be carried out.
    First(Claim),
    /// It was carried out as the part of this turn that follows the request `after`.
    Repeated { run: String, after: u64 },
}

/// The right to carry out a request. Dropping it frees the key.
pub(crate) struct Claim {
    /// The id that a new turn must have.
    pub run: String,
    settle: oneshot::Sender<(String, u64)>,
    holding: JoinHandle<()>,
}

impl Claim {
    /// Gives the key to a part of a turn, unless that turn is refused before it is stored.
    pub(crate) fn settle(self, run: &str, after: u64) {
        // The receiver is gone only if the host is shutting down.
        let _ = self.settle.send((run.to_owned(), after));
    }

    /// Resolves when the key is free. A host that drains may be gone a moment after its refusal,
    /// and the retry would then have to wait for the hold to lapse.
    pub(crate) async fn free(self) {
        drop(self.settle);
        // It fails only if the host is shutting down.
        let _ = self.holding.await;
    }
}

/// One token's key.
struct Slot {
    host: Host,
    key: [u8; 32],
    hold: Duration,
}

pub(super) async fn claim(host: &Host, token: &str, keyed: Keyed) -> Result<Claimed, Error> {
    // The store never has the key itself, so nobody can test a guess at the request against it.
    let digest = |salt: &[u8]| Sha256::digest([salt, b"\0", &keyed.key].concat()).into();
    let (hold, request) = (host.setup().limits.key_hold, digest(&keyed.request));
    let slot = Arc::new(Slot { host: host.clone(), key: digest(token.as_bytes()), hold });
    let (mut expected, mut unfinished) = (None, None);
    loop {
        let (run, held_until) =
            (unfinished.take().unwrap_or_else(new_turn_id), Some(from_now(hold)));
        let mine = KeyedRequest {
            request,
            run,
            after: 0,
            held_until,
            expires: from_now(keyed.lifetime + hold),
        };
        let found = slot.swap(expected.clone(), Some(mine.clone())).await?;
        if found == expected {
            let ((settle, settled), run) = (oneshot::channel(), mine.run.clone());
            let holding =
                tokio::spawn(async move { slot.hold(mine, keyed.lifetime, settled).await });
            return Ok(Claimed::First(Claim { run, settle, holding }));
        }
        expected = None;
        let Some(found) = found else { continue };
        let is_held = found.held_until.is_some_and(|until| until > Timestamp::now());
        let turn = host.turns().get(&found.run).await;
        let is_unknown = turn.is_err();
        let is_queued = matches!(&turn, Ok((turn, _)) if turn.state == TurnProgress::Queued);
        let has_turn = match turn {
            Ok((_, result)) => !result.is_some_and(|it| may_run_again(&it, &keyed, &found)),
            // The turn of a key that is no longer held was stored once, and has been deleted.
            Err(error) if error.code() == ErrorCode::TurnNotFound => found.held_until.is_none(),
            Err(error) => return Err(error),
        };
        // A queued turn whose key nobody holds has probably lost its host, and would never run.
        let must_wait = if is_held { !keyed.takes_unstored_turn } else { is_queued };
        if must_wait && found.request == request {
            tokio::time::sleep(POLL_INTERVAL).await;
            continue;
        }
        match (has_turn, is_held) {
            (true, _) if found.request == request => {
                return Ok(Claimed::Repeated { run: found.run, after: found.after });
            }
            (true, _) => {
                let why = "this Idempotency-Key came with another request before; give each \
                           request a key of its own";
                return Err(Error::new(ErrorCode::IdempotencyKeyReused, why));
            }
            (false, true) => tokio::time::sleep(POLL_INTERVAL).await,
            (false, false) => {
                // The first host may be frozen and not dead. Of two turns with one id, only one begins.
                unfinished = is_unknown.then(|| found.run.clone());
                expected = Some(found);
            }
        }
    }
}

/// Whether the turn did nothing, because it never began or failed for a passing cause.
fn may_run_again(result: &TurnResult, keyed: &Keyed, first: &KeyedRequest) -> bool {
    result.error.as_ref().map(ErrorCode::of).is_some_and(|code| {
        let was_stored = first.held_until.is_none();
        let has_unknown_end =
            code == ErrorCode::Interrupted || code == ErrorCode::Cancelled && was_stored;
        // A proxy retries at once. Another host can help with this one's trouble, but not with a
        // provider's.
        let may_pass = match keyed.is_from_proxy {
            true => matches!(code, ErrorCode::ShuttingDown | ErrorCode::StoreUnavailable),
            false => code.is_transient(),
        };
        !result.side_effects && !has_unknown_end && (may_pass || result.attempts.is_empty())
    })
}

/// The time in whole milliseconds, which is how stores keep it.
fn from_now(wait: Duration) -> Timestamp {
    let time = Timestamp::now().checked_add(wait).unwrap_or(Timestamp::MAX);
    Timestamp::from_millisecond(time.as_millisecond()).unwrap_or(time)
}

impl Slot {
    async fn swap(
        &self,
        expected: Option<KeyedRequest>,
        new: Option<KeyedRequest>,
    ) -> Result<Option<KeyedRequest>, Error> {
        Ok(self.host.store().swap_key(KeySwap { key: self.key, expected, new }).await?)
    }

    /// Replaces the hold `mine` with `new`, and says whether the key was still held for its turn.
    async fn replace_hold(
        &self,
        mut mine: KeyedRequest,
        new: Option<&KeyedRequest>,
    ) -> Result<bool, Error> {
        loop {
            match self.swap(Some(mine.clone()), new.cloned()).await? {
                Some(found) if found == mine => return Ok(true),
                // This is a renewal whose answer was lost, or that of a retry which has taken over
                // the turn's id. Such a retry still needs the key, so it is not freed.
                Some(found)
                    if found.run == mine.run && found.held_until.is_some() && new.is_some() =>
                {
                    mine = found
                }
                _ => return Ok(false),
            }
        }
    }

    /// Holds the key until its turn is stored, and frees it if that never happens.
    async fn hold(
        &self,
        mut mine: KeyedRequest,
        lifetime: Duration,
        settled: oneshot::Receiver<(String, u64)>,
    ) {
        let stored = async {
            let (run, after) = settled.await.ok()?;
            let updates = self.host.turns().follow(&run, 0).await.ok()??;
            // A prompt hook's events come before the turn is stored, and `Start` comes after.
            let is_proof = |(_, update)| {
                ready(matches!(
                    update,
                    TurnUpdate::Event(TurnEvent::Start { .. }) | TurnUpdate::Gap { .. }
                ))
            };
            updates.any(is_proof).await.then_some((run, after))
        };
        let mut stored = std::pin::pin!(stored);
        loop {
            let new = match tokio::time::timeout(self.hold / RENEWALS_PER_HOLD, &mut stored).await {
                Ok(part) => part.map(|(run, after)| KeyedRequest {
                    run,
                    after,
                    held_until: None,
                    expires: from_now(lifetime),
                    ..mine
                }),
                Err(_) => {
                    let (held_until, expires) =
                        (Some(from_now(self.hold)), from_now(lifetime + self.hold));
                    Some(KeyedRequest { held_until, expires, ..mine.clone() })
                }
            };
            match self.replace_hold(mine.clone(), new.as_ref()).await {
                // The hold has lapsed, and a retry has taken the key over.
                Ok(false) => return,
                Ok(true) => match new {
                    Some(renewed) if renewed.held_until.is_some() => mine = renewed,
                    _ => return,
                },
                Err(error) => {
                    tracing::warn!(target: "sessions", "an idempotency key was not updated: {error}");
                    if new.is_none_or(|new| new.held_until.is_none()) {
                        return;
                    }
                }
            }
        }
    }
}
