//! Monitors the messages that a server sends, on any transport.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use rmcp::RoleClient;
use rmcp::model::{ClientJsonRpcMessage, JsonRpcMessage, ServerJsonRpcMessage, ServerNotification};
use rmcp::transport::Transport;
use tokio_util::sync::CancellationToken;

/// The most messages other than answers that a server may send within [`WINDOW`].
const MAX_UNSOLICITED: u32 = 20_000;
const WINDOW: Duration = Duration::from_secs(10);

/// What is known of one session.
#[derive(Default)]
pub(super) struct Health {
    /// Cancelled when the session has ended or must end.
    pub(super) closed: CancellationToken,
    /// Why the transport ended the session, such as the program's exit or a flood of messages.
    pub(super) fault: OnceLock<String>,
    /// Whether its tools must be listed again.
    pub(super) stale: AtomicBool,
    /// Whether a subscription to changes of its tools is open.
    pub(super) is_subscribed: AtomicBool,
}

/// A transport that notices changes to the list of tools, and ends the session at a flood of
/// messages.
pub(super) struct Monitored<T> {
    transport: T,
    health: Arc<Health>,
    since: Instant,
    unsolicited: u32,
}

impl<T> Monitored<T> {
    pub(super) fn new(transport: T, health: Arc<Health>) -> Self {
        Self { transport, health, since: Instant::now(), unsolicited: 0 }
    }
}

impl<T: Transport<RoleClient>> Transport<RoleClient> for Monitored<T> {
    type Error = T::Error;

    fn send(
        &mut self,
        message: ClientJsonRpcMessage,
    ) -> impl Future<Output = Result<(), T::Error>> + Send + 'static {
        if matches!(message, JsonRpcMessage::Request(_)) {
            self.unsolicited = self.unsolicited.saturating_sub(1);
        }
        self.transport.send(message)
    }

    async fn receive(&mut self) -> Option<ServerJsonRpcMessage> {
        while let Some(message) = self.transport.receive().await {
            if self.since.elapsed() > WINDOW {
                (self.since, self.unsolicited) = (Instant::now(), 0);
            }
            self.unsolicited += 1;
            if self.unsolicited > MAX_UNSOLICITED {
                let flood =
                    format!("it sent over {MAX_UNSOLICITED} unasked messages in {WINDOW:?}");
                let _ = self.health.fault.set(flood);
                break;
            }
            let JsonRpcMessage::Notification(notice) = &message else { return Some(message) };
            // This is done here and not in a handler's task, so that it is known before any later
            // answer.
            match notice.notification {
                ServerNotification::ToolListChangedNotification(_) => {
                    self.health.stale.store(true, Ordering::Relaxed);
                }
                // These begin and end a subscription.
                ServerNotification::SubscriptionsAcknowledgedNotification(_)
                | ServerNotification::CancelledNotification(_) => {
                    return Some(message);
                }
                _ => {}
            }
        }
        self.health.closed.cancel();
        None
    }

    async fn close(&mut self) -> Result<(), T::Error> {
        self.transport.close().await
    }
}
