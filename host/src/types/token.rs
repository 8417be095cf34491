//! Tokens: who calls a server, and what the operator lets them do.

use std::fmt;
use std::num::NonZeroU32;

use jiff::civil::Date;
use jiff::{Timestamp, ToSpan as _};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use sha2::{Digest as _, Sha256};

use super::usage::{day_of, today};
use super::{Error, ErrorCode, PricedUsage, SessionKey, TurnEvent, TurnResult, round_cost};

/// The names of those who act without a named token. No token's name has parentheses.
pub mod actor {
    /// A command on the host's machine, or a program that embeds the host.
    pub const LOCAL: &str = "(local)";
    /// An editor that runs `tackroom acp`.
    pub const EDITOR: &str = "(editor)";
    /// A client with the server's own token.
    pub const SERVER_TOKEN: &str = "(server)";
    /// The host itself.
    pub const HOST: &str = "(host)";
    /// A client whose token is not known.
    pub const UNKNOWN: &str = "(unknown)";
}

const MAX_NAME_BYTES: usize = 64;

/// What a token may do.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
pub enum TokenRole {
    /// Everything, in everybody's sessions.
    Admin,
    /// Turns in its own sessions, inside the sandbox.
    User,
    /// Only `/readyz` and `/metrics`.
    Monitor,
}

impl fmt::Display for TokenRole {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// How often a budget starts anew. Each period starts at midnight UTC.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
pub enum BudgetPeriod {
    /// Every day.
    Day,
    /// Every Monday.
    Week,
    /// On the first of every month.
    #[default]
    Month,
    /// Never.
    Total,
}

impl BudgetPeriod {
    /// The first day of the period that holds `day`.
    pub(crate) fn start(self, day: Date) -> Date {
        match self {
            Self::Day => day,
            Self::Week => day.saturating_sub(day.weekday().to_monday_zero_offset().days()),
            Self::Month => day.first_of_month(),
            Self::Total => day_of(Timestamp::UNIX_EPOCH),
        }
    }

    fn next_start(self, day: Date) -> Option<Date> {
        let length = match self {
            Self::Day => 1.day(),
            Self::Week => 1.week(),
            Self::Month => 1.month(),
            Self::Total => return None,
        };
        Some(self.start(day).saturating_add(length))
    }
}

impl fmt::Display for BudgetPeriod {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// What a token is limited to. Stores keep this in its JSON form.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct TokenLimits {
    /// When it stops working, if ever.
    #[schemars(with = "Option<String>", extend("format" = "date-time"))]
    pub expires: Option<Timestamp>,
    /// The agents that it may use. An empty list allows all.
    pub agents: Vec<String>,
    /// The models that it may use, as `provider/model`. A last `*` stands for any ending. An empty
    /// list allows all.
    pub models: Vec<String>,
    /// The most US dollars that it may spend in a period.
    pub budget: Option<f64>,
    /// The most input and output tokens that it may spend in a period.
    pub budget_tokens: Option<u64>,
    /// How often both budgets start anew.
    pub budget_period: BudgetPeriod,
    /// The most of its turns that may run or wait at once.
    pub max_turns: Option<NonZeroU32>,
}

impl TokenLimits {
    /// Whether it has either budget.
    pub fn has_budget(&self) -> bool {
        self.budget.is_some() || self.budget_tokens.is_some()
    }

    /// Whether it may use the agent with this id.
    pub fn allows_agent(&self, id: &str) -> bool {
        self.agents.is_empty() || self.agents.iter().any(|agent| agent.eq_ignore_ascii_case(id))
    }

    /// Whether it may use this `provider/model`.
    pub fn allows_model(&self, model: &str) -> bool {
        let matches = |pattern: &String| match pattern.strip_suffix('*') {
            Some(start) => model.starts_with(start),
            None => model == pattern,
        };
        self.models.is_empty() || self.models.iter().any(matches)
    }
}

/// A phrase such as `agents ops, $25 a month`.
impl fmt::Display for TokenLimits {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let listed =
            |what, all: &[String]| (!all.is_empty()).then(|| format!("{what} {}", all.join(" ")));
        let period = match self.budget_period {
            BudgetPeriod::Total => "in total".to_owned(),
            period => format!("a {period}"),
        };
        let parts = [
            self.expires.map(|at| format!("until {at:.0}")),
            listed("agents", &self.agents),
            listed("models", &self.models),
            self.budget.map(|dollars| format!("${dollars} {period}")),
            self.budget_tokens.map(|tokens| format!("{tokens} tokens {period}")),
            self.max_turns.map(|most| format!("at most {most} at once")),
        ];
        let parts: Vec<_> = parts.into_iter().flatten().collect();
        f.write_str(&if parts.is_empty() { "no limits".to_owned() } else { parts.join(", ") })
    }
}

/// What a token has spent in the current period of its budget.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Spent {
    /// In US dollars.
    pub cost: f64,
    /// Input and output tokens.
    pub tokens: u64,
}

impl Spent {
    pub(crate) fn add(&mut self, PricedUsage { tokens, cost }: PricedUsage) {
        self.cost = round_cost(self.cost + cost.unwrap_or(0.0));
        let more = tokens.input_tokens.saturating_add(tokens.output_tokens);
        self.tokens = self.tokens.saturating_add(more);
    }
}

/// The SHA-256 of a token's secret, which is all that is stored of it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct TokenDigest(pub [u8; 32]);

impl TokenDigest {
    pub(crate) fn of(secret: impl AsRef<[u8]>) -> Self {
        Self(Sha256::digest(secret).into())
    }
}

/// A token as it was at one moment, without its secret.
#[derive(Debug, Clone, PartialEq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Token {
    /// Its name. Sessions and usage belong to the name, so they pass to a later token that has it.
    pub name: String,
    /// What it may do.
    pub role: TokenRole,
    /// When it was created.
    #[schemars(with = "String", extend("format" = "date-time"))]
    pub created: Timestamp,
    /// When it was revoked, if it was.
    #[schemars(with = "Option<String>", extend("format" = "date-time"))]
    pub revoked: Option<Timestamp>,
    /// What it is limited to.
    #[serde(flatten)]
    pub limits: TokenLimits,
    /// What it has spent in the current period. It is null if the token has no budget.
    pub spent: Option<Spent>,
    /// The server's own token is not stored, and has none.
    #[serde(skip)]
    pub(crate) digest: Option<TokenDigest>,
    /// When this copy was read from the store.
    #[serde(skip)]
    pub(crate) read_at: Timestamp,
}

impl Token {
    pub(crate) fn new(name: String, role: TokenRole, limits: TokenLimits) -> Self {
        let now = Timestamp::now();
        let (revoked, spent, digest) = (None, None, None);
        Self { name, role, created: now, revoked, limits, spent, digest, read_at: now }
    }

    /// The server's own token, which is an admin without limits.
    pub fn of_server() -> Self {
        Self::new(actor::SERVER_TOKEN.to_owned(), TokenRole::Admin, TokenLimits::default())
    }

    /// A token's name in its one spelling, which is lower case.
    pub(crate) fn parse_name(text: &str) -> Result<String, Error> {
        let name = text.trim().to_ascii_lowercase();
        if is_name(&name) {
            return Ok(name);
        }
        Err(Error::usage(format_args!(
            "{text:?} cannot be a token's name; use up to {MAX_NAME_BYTES} ASCII letters, digits \
             and the characters . _ - + @, and begin with a letter or a digit"
        )))
    }

    /// Whether its time has passed.
    pub fn has_expired(&self) -> bool {
        self.limits.expires.is_some_and(|at| at <= Timestamp::now())
    }

    /// Whether a server accepts it.
    pub fn is_active(&self) -> bool {
        self.revoked.is_none() && !self.has_expired()
    }

    /// The owner of the only sessions that it can reach. An admin can reach all.
    pub(crate) fn owner(&self) -> Option<&str> {
        (self.role != TokenRole::Admin).then_some(&self.name)
    }

    /// The stored key of the session that this token calls `key`.
    pub(crate) fn stored_key(&self, key: &SessionKey) -> Result<SessionKey, Error> {
        self.owner().map_or_else(|| Ok(key.clone()), |owner| key.owned_by(owner))
    }

    /// Turns a stored key into the one that this token knows the session by.
    pub(crate) fn show_key(&self, key: &mut SessionKey) {
        if self.owner().is_some() && key.owner() == self.owner() {
            *key = key.without_owner();
        }
    }

    pub(crate) fn show_event(&self, event: &mut TurnEvent) {
        if let TurnEvent::Start { session, .. } = event {
            self.show_key_text(session);
        }
    }

    pub(crate) fn show_result(&self, result: &mut TurnResult) {
        result.session.iter_mut().for_each(|session| self.show_key_text(session));
    }

    fn show_key_text(&self, text: &mut String) {
        if let Ok(mut key) = SessionKey::parse(text) {
            self.show_key(&mut key);
            key.as_str().clone_into(text);
        }
    }

    /// The first day that `spent` covers.
    pub(crate) fn period_start(&self) -> Date {
        self.limits.budget_period.start(day_of(self.read_at))
    }

    /// The refusal of a turn that would be one more than the token may have.
    pub(crate) fn concurrency_limit(&self) -> Error {
        let (name, most) = (&self.name, self.limits.max_turns.map_or(0, NonZeroU32::get));
        let why = format!(
            "the token {name:?} has reached its limit on turns at once, which is {most}; try again \
             when one of them has ended"
        );
        Error::new(ErrorCode::ConcurrencyLimit, why)
    }

    /// Fails if the token has spent either of its budgets.
    pub(crate) fn check_budget(&self) -> Result<(), Error> {
        let (Some(Spent { cost, tokens }), limits) = (self.spent, &self.limits) else {
            return Ok(());
        };
        let figures = match (limits.budget, limits.budget_tokens) {
            (Some(most), _) if cost >= most => format!("${cost:.4} of its budget of ${most}"),
            (_, Some(most)) if tokens >= most => format!("{tokens} of its budget of {most} tokens"),
            _ => return Ok(()),
        };
        let renewal = limits.budget_period.next_start(today());
        let renewal = renewal.map(|day| format!(" The budget starts anew on {day} (UTC)."));
        let (name, renewal) = (&self.name, renewal.unwrap_or_default());
        let why = format!(
            "the token {name:?} has spent {figures}.{renewal} The operator can raise it with \
             `tackroom tokens update`"
        );
        Err(Error::new(ErrorCode::BudgetExceeded, why))
    }
}

/// 64 hexadecimal digits that nobody can guess.
pub(crate) fn random_secret() -> String {
    [(); 2].map(|()| uuid::Uuid::new_v4().simple().to_string()).concat()
}

pub(super) fn is_name(text: &str) -> bool {
    let is_plain = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit();
    text.len() <= MAX_NAME_BYTES
        && text.bytes().next().is_some_and(is_plain)
        && text.bytes().all(|byte| is_plain(byte) || b"._-+@".contains(&byte))
}

#[cfg(test)]
mod tests {
    use jiff::civil::date;
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    #[test]
    fn a_period_starts_on_its_calendar_boundary() {
        let saturday = date(2027, 1, 2);
        for (period, start, next) in [
            (BudgetPeriod::Day, saturday, Some(date(2027, 1, 3))),
            (BudgetPeriod::Week, date(2026, 12, 28), Some(date(2027, 1, 4))),
            (BudgetPeriod::Month, date(2027, 1, 1), Some(date(2027, 2, 1))),
            (BudgetPeriod::Total, date(1970, 1, 1), None),
        ] {
            assert_eq!((period.start(saturday), period.next_start(saturday)), (start, next));
        }
    }

    proptest! {
        #![proptest_config(Config {
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..Config::default()
        })]

        #[test]
        fn two_users_never_meet_and_each_gets_her_key_back(
            names in ["a[ab.]{0,2}", "a[ab.]{0,2}"],
            keys in ["(token:|a|b|:|\\.){1,6}", "(token:|a|b|:|\\.){1,6}"],
        ) {
            let stored = [0, 1].map(|index| {
                let token = Token::new(names[index].clone(), TokenRole::User, Default::default());
                let stored = token.stored_key(&SessionKey::parse(&keys[index]).unwrap()).unwrap();
                let mut shown = stored.to_string();
                token.show_key_text(&mut shown);
                assert_eq!((stored.owner(), &shown), (Some(&*names[index]), &keys[index]));
                stored
            });
            prop_assert_eq!(stored[0] == stored[1], names[0] == names[1] && keys[0] == keys[1]);
        }
    }
}
