//! `tackroom tokens`.

use std::num::NonZeroU32;
use std::process::ExitCode;
use std::str::FromStr;

use jiff::Timestamp;
use serde_json::json;

use super::moment;
use super::output::Output;
use super::terminal::{note, table};
use crate::access::{BudgetPeriod, Spent, Token, TokenLimits, TokenRole};
use crate::{Error, Host};

/// The value that lifts a limit.
const NO_LIMIT: &str = "unlimited";

#[derive(clap::Subcommand)]
#[command(defer = true)]
pub(super) enum Command {
    /// Create a token, and print its secret this one time
    Create {
        /// Whose it is, such as `alice` or `ci`
        name: String,
        /// What it may do
        #[arg(long, ignore_case = true)]
        role: TokenRole,
        #[command(flatten)]
        limits: LimitOptions,
    },
    /// List the tokens with their limits
    List,
    /// Change a token's limits and keep its secret; the value `unlimited` lifts a limit
    Update {
        /// The token's name
        name: String,
        #[command(flatten)]
        limits: LimitOptions,
    },
    /// Revoke a token's secret and print a new one; its role, limits and sessions stay
    Rotate {
        /// The token's name
        name: String,
    },
    /// Stop a token from working, and stop its running turns; its sessions stay
    Revoke {
        /// The token's name
        name: String,
    },
}

#[derive(clap::Args, Default, PartialEq)]
pub(super) struct LimitOptions {
    /// When it stops working: a date, a time, or a length such as 90d
    #[arg(long, value_name = "WHEN", value_parser = |text: &str| limit(text, moment::future))]
    expires: Option<Limit<Timestamp>>,
    /// An agent that it may use; may be repeated [default: all]
    #[arg(long = "agent", value_name = "ID", value_delimiter = ',')]
    agents: Vec<String>,
    /// A model that it may use, such as `openai/gpt-5` or `openai/*`; may be repeated [default: all]
    #[arg(long = "model", value_name = "MODEL", value_delimiter = ',')]
    models: Vec<String>,
    /// The most US dollars that it may spend in a period
    #[arg(long, value_name = "DOLLARS", value_parser = number::<f64>)]
    budget: Option<Limit<f64>>,
    /// The most input and output tokens that it may spend in a period
    #[arg(long, value_name = "N", value_parser = number::<u64>)]
    budget_tokens: Option<Limit<u64>>,
    /// How often the budgets start anew [default: month]
    #[arg(long, value_name = "PERIOD", ignore_case = true)]
    budget_period: Option<BudgetPeriod>,
    /// The most of its turns that may run or wait at once
    #[arg(long, value_name = "N", value_parser = number::<NonZeroU32>)]
    max_turns: Option<Limit<NonZeroU32>>,
}

/// A limit that was given. It is `None` if it is to be lifted.
#[derive(Clone, PartialEq)]
struct Limit<T>(Option<T>);

fn limit<T>(text: &str, parse: fn(&str) -> Result<T, String>) -> Result<Limit<T>, String> {
    let value = (!text.eq_ignore_ascii_case(NO_LIMIT)).then(|| parse(text)).transpose();
    value.map(Limit).map_err(|expected| format!("{expected}; `{NO_LIMIT}` lifts the limit"))
}

fn number<T: FromStr>(text: &str) -> Result<Limit<T>, String> {
    limit(text, |text| text.parse().map_err(|_| "expected a plain number above 0".to_owned()))
}

impl LimitOptions {
    fn apply(self, limits: &mut TokenLimits) {
        fn set<T>(current: &mut Option<T>, given: Option<Limit<T>>) {
            given.into_iter().for_each(|Limit(value)| *current = value);
        }
        set(&mut limits.expires, self.expires);
        set(&mut limits.budget, self.budget);
        set(&mut limits.budget_tokens, self.budget_tokens);
        set(&mut limits.max_turns, self.max_turns);
        limits.budget_period = self.budget_period.unwrap_or(limits.budget_period);
        for (current, given) in
            [(&mut limits.agents, self.agents), (&mut limits.models, self.models)]
        {
            match &given[..] {
                [] => {}
                [only] if only.eq_ignore_ascii_case(NO_LIMIT) => current.clear(),
                _ => *current = given,
            }
        }
    }
}

pub(super) async fn tokens(
    host: &Host,
    command: Command,
    output: &Output,
) -> Result<ExitCode, Error> {
    let tokens = host.tokens();
    match command {
        Command::Create { name, role, limits: options } => {
            let mut limits = TokenLimits::default();
            options.apply(&mut limits);
            show_secret(tokens.create(&name, role, limits).await?, output)
        }
        Command::Rotate { name } => show_secret(tokens.rotate(&name).await?, output),
        Command::List => output.result(&tokens.list().await?, |all| list(all)),
        Command::Update { limits, .. } if limits == LimitOptions::default() => {
            Err(Error::usage("name a limit to change; `tackroom tokens update --help` lists them"))
        }
        Command::Update { name, limits } => {
            let token = tokens.update(&name, |current| limits.apply(current)).await?;
            output
                .result(&token, |Token { name, limits, .. }| format!("Updated {name}: {limits}.\n"))
        }
        Command::Revoke { name } => output
            .result(&tokens.revoke(&name).await?, |token| format!("Revoked {}.\n", token.name)),
    }
}

/// Standard output has the secret alone, so that a script can capture it.
fn show_secret((token, secret): (Token, String), output: &Output) -> Result<ExitCode, Error> {
    let mut result = json!(token);
    result["token"] = secret.as_str().into();
    output.result(&result, |_| {
        let Token { name, role, limits, .. } = &token;
        note(format_args!("Created {name} ({role}, {limits}). Its secret is shown only now:"));
        format!("{secret}\n")
    })
}

fn list(tokens: &[Token]) -> String {
    let rows = tokens.iter().map(|token| {
        let Token { name, role, created, revoked, limits, spent, .. } = token;
        let state = match revoked {
            Some(_) => "revoked",
            None if token.has_expired() => "expired",
            None => "active",
        };
        let spent = spent.map(|Spent { cost, tokens }| format!("${cost:.4}, {tokens} tokens"));
        let (created, spent) = (format!("{created:.0}"), spent.unwrap_or("-".to_owned()));
        [name.clone(), role.to_string(), state.to_owned(), created, spent, limits.to_string()]
    });
    table(["NAME", "ROLE", "STATE", "CREATED", "SPENT", "LIMITS"], rows)
}
