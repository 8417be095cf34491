//! How long the host waits for code that it does not control.

use std::str::FromStr;
use std::time::Duration;

use tackroom_plugin_api::CANCEL_GRACE;

use super::Error;

macro_rules! time_limits {
    ($($(#[$doc:meta])* $name:ident = $default:expr,)*) => {
        /// The host's own time limits. A test shortens the one that it is about, and lengthens the
        /// others so that a busy machine does not reach them.
        #[derive(Debug, Clone, Copy, PartialEq, Eq)]
        #[non_exhaustive]
        pub struct TimeLimits {
            $($(#[$doc])* pub $name: Duration,)*
        }

        impl Default for TimeLimits {
            fn default() -> Self {
                Self { $($name: $default,)* }
            }
        }

        impl TimeLimits {
            const NAMES: &[&str] = &[$(stringify!($name)),*];

            fn named(&mut self, name: &str) -> Option<&mut Duration> {
                match name {
                    $(stringify!($name) => Some(&mut self.$name),)*
                    _ => None,
                }
            }
        }
    };
}

time_limits! {
    /// For a plugin to start in a worker.
    plugin_start = Duration::from_secs(10),
    /// For a plugin to shut down.
    plugin_shutdown = Duration::from_secs(3),
    /// For a worker to finish a call that the host has given up, before the worker is replaced.
    worker_release = Duration::from_secs(2),
    /// For a worker to read any part of what the host is sending, before the worker is killed.
    worker_write = Duration::from_secs(10),
    /// How long a worker must live to reset the growing pause between restarts.
    worker_healthy = Duration::from_secs(10),
    /// For a harness to say whether it supports a model.
    supports = Duration::from_secs(5),
    /// For a harness to describe its program to `doctor`, and for a provider to list its models.
    diagnose = Duration::from_secs(10),
    /// For one middleware to decide on one result.
    middleware = Duration::from_secs(10),
    /// For one guard to decide on one call. It leaves time for a side completion.
    guard = Duration::from_secs(30),
    /// For one `before_prompt` hook.
    prompt_hook = Duration::from_secs(30),
    /// For a harness to wind down after its turn was stopped.
    cancel = CANCEL_GRACE,
    /// For a harness to remove a native thread.
    reset = Duration::from_secs(10),
    /// For one `agent_end` hook while the host keeps running.
    hook = Duration::from_secs(60),
    /// For all `agent_end` hooks when the host shuts down.
    hooks_at_shutdown = Duration::from_secs(5),
    /// For another process to answer a command to its turn, or to give up a deleted session.
    other_host = Duration::from_secs(5),
    /// For a host to renew its hold on an idempotency key, before a retry takes the key over.
    key_hold = Duration::from_secs(15),
    /// For a host to renew a session's lease in PostgreSQL, before another takes the session over.
    lease = Duration::from_secs(20),
}

/// Reads changes to the defaults, in seconds, such as `supports=0.2,plugin_start=60`.
impl FromStr for TimeLimits {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let mut limits = Self::default();
        for setting in text.split(',').map(str::trim).filter(|setting| !setting.is_empty()) {
            let applied = setting.split_once('=').and_then(|(name, seconds)| {
                let seconds =
                    seconds.trim().parse().ok().filter(|it| (0.0..=86_400.0).contains(it));
                *limits.named(name.trim())? = Duration::from_secs_f64(seconds?);
                Some(())
            });
            applied.ok_or_else(|| {
                Error::usage(format_args!(
                    "{setting:?} is not a time limit; expected NAME=SECONDS with at most a day, \
                     where NAME is one of {}",
                    Self::NAMES.join(", ")
                ))
            })?;
        }
        Ok(limits)
    }
}
