//! Which repairs are tried for a refusal, and in which order.
//!
//! A provider's wording only moves a repair to the front. The others are tried all the same.

use serde_json::Value;

use crate::builtin::api::{Api, SettingChange};
use crate::builtin::context::Context;
use crate::builtin::fault::Refusal;
use crate::builtin::repair::{
    EXTRA_FIELDS, Images, Repair, SAMPLING_FIELDS, THINKING_FIELDS, optional_fields,
};
use crate::types::Quirk;

const LEVEL_FIELDS: [&str; 3] = ["reasoning_effort", "reasoning.effort", "output_config.effort"];
const LIMIT_FIELDS: [&str; 3] = ["max_tokens", "max_completion_tokens", "max_output_tokens"];
const MODEST_OUTPUT_LIMIT: u64 = 8192;
/// The levels that many models lack, each with the nearest that most have.
const NEARER_LEVELS: [(&str, &str); 2] = [("xhigh", "high"), ("minimal", "low")];

/// What a refusal's wording points at.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Topic {
    Reasoning,
    Roles,
    CallIds,
    Field(&'static str),
    OutputLimit,
    CacheMarks,
    Images,
    Tools,
    Length,
}

/// Repairs to try together.
#[derive(Debug, Clone)]
pub(super) struct Candidate {
    /// It is absent unless the refusal's wording suggested them.
    pub topic: Option<Topic>,
    pub repairs: Vec<Repair>,
}

/// The repairs that could apply to one request.
pub(super) struct Candidates<'a> {
    context: &'a Context<'a>,
    settings: Value,
}

impl<'a> Candidates<'a> {
    pub(super) fn new(context: &'a Context<'a>) -> Self {
        Self { context, settings: context.api.settings(&context.request()) }
    }

    pub(super) fn topics(&self, refusal: &Refusal) -> Vec<Topic> {
        let is_about_reasoning = refusal.mentions(&[
            "signature",
            "encrypted_content",
            "encrypted content",
            "reasoning_content",
            "reasoning_details",
            "thinking` block",
            "thinking block",
            "'reasoning' item",
            "type 'reasoning'",
        ]);
        let limit = self.output_limit().map(|limit| limit.to_string());
        let is_about_limit = limit.is_some_and(|limit| refusal.mentions(&[&limit]))
            || LIMIT_FIELDS.iter().any(|field| refusal.blames_field(field));
        let worded = [
            (Topic::Reasoning, is_about_reasoning),
            (Topic::Roles, refusal.mentions(&["alternate", "after role", "last role"])),
            (Topic::CallIds, refusal.mentions(&["tool call id"])),
            (Topic::OutputLimit, is_about_limit),
            (Topic::CacheMarks, refusal.mentions(&["cache_control"])),
            (Topic::Images, refusal.is_too_large || refusal.mentions(&["image", "multimodal"])),
            (Topic::Tools, refusal.mentions(&["support tool", "support function call"])),
            (Topic::Length, refusal.is_overflow),
        ];
        // A complaint about a `thinking` block is none about the setting of that name.
        let fields =
            optional_fields().filter(|field| !is_about_reasoning && refusal.blames_field(field));
        let worded = worded.into_iter().filter_map(|(topic, is_named)| is_named.then_some(topic));
        fields.map(Topic::Field).chain(worded).collect()
    }

    /// Every repair but that of the length, the least lossy first.
    pub(super) fn list(&self, refusal: &Refusal) -> Vec<Candidate> {
        let mut list = Vec::new();
        for topic in self.topics(refusal) {
            let suggested = self.for_topic(topic, refusal).into_iter();
            list.extend(suggested.map(|repairs| Candidate { topic: Some(topic), repairs }));
        }
        let guesses = self.guesses(refusal).into_iter();
        list.extend(guesses.map(|repairs| Candidate { topic: None, repairs }));
        list
    }

    /// The repairs that are tried whatever the refusal's wording.
    fn guesses(&self, refusal: &Refusal) -> Vec<Vec<Repair>> {
        match refusal {
            Refusal { is_overflow: true, .. } => Vec::new(),
            Refusal { blames_request: true, .. } => self.ladder(),
            // Some servers answer an image with 404 or 500. A fallback model is asked instead, as
            // that loses nothing.
            _ if self.context.attempt.fallbacks == 0 && self.context.has_images() => {
                self.drop_images()
            }
            _ => Vec::new(),
        }
    }

    /// All that can be left out, apart from the length.
    pub(super) fn everything(&self) -> Vec<Repair> {
        [self.plainest_form(), self.drop_reasoning(), vec![Repair::DropImages(Images::All)]]
            .concat()
    }

    /// What is left to try for a message that the provider refuses however short the rest is.
    pub(super) fn last_resorts(&self) -> [Vec<Repair>; 2] {
        let through = self.context.attempt.history_cursor;
        [vec![Repair::DropResults], vec![Repair::DropHistory { through }]]
    }

    fn for_topic(&self, topic: Topic, refusal: &Refusal) -> Vec<Vec<Repair>> {
        let quirk = |quirk| vec![Repair::Quirk(quirk)];
        match topic {
            Topic::Reasoning if refusal.mentions(&["reasoning_content"]) => {
                vec![quirk(Quirk::ReasoningOnEveryMessage), self.drop_reasoning()]
            }
            Topic::Reasoning => vec![self.drop_reasoning()],
            Topic::Roles => vec![quirk(Quirk::AlternateRoles)],
            Topic::CallIds => vec![quirk(Quirk::ShortCallIds)],
            Topic::Field(field) if THINKING_FIELDS.contains(&field) => {
                vec![self.nearer_level(), self.omit(&THINKING_FIELDS), self.no_effort()]
            }
            Topic::Field(field) => vec![self.omit(&[field])],
            // Room for the reply is given up only if there is plenty of it.
            Topic::OutputLimit if refusal.is_overflow => {
                let has_plenty = self.context.api != Api::Messages
                    || self.output_limit() > Some(MODEST_OUTPUT_LIMIT);
                self.lower_output_limits().into_iter().take(has_plenty.into()).collect()
            }
            Topic::OutputLimit => {
                [vec![quirk(Quirk::MaxCompletionTokens)], self.lower_output_limits()].concat()
            }
            Topic::CacheMarks => vec![vec![Repair::NoCacheMarks]],
            Topic::Images => self.drop_images(),
            Topic::Tools => vec![vec![Repair::NoTools]],
            Topic::Length => Vec::new(),
        }
    }

    /// Each repair is tried alone before it is tried with others, so that no more is lost than the
    /// refusal demands.
    fn ladder(&self) -> Vec<Vec<Repair>> {
        let quirks = [Quirk::AlternateRoles, Quirk::ShortCallIds, Quirk::ReasoningOnEveryMessage];
        let mut ladder = Vec::from(quirks.map(|quirk| vec![Repair::Quirk(quirk)]));
        ladder.extend([self.omit_extras(), self.nearer_level(), self.omit(&SAMPLING_FIELDS)]);
        ladder.extend(self.lower_output_limits());
        ladder.extend([self.omit(&THINKING_FIELDS), self.no_effort(), self.drop_reasoning()]);
        ladder.extend(self.drop_images());
        ladder.extend([self.drop_prompts(), self.plainest_form(), self.everything()]);
        ladder
    }

    fn plainest_form(&self) -> Vec<Repair> {
        let quirks = [Quirk::AlternateRoles, Quirk::ShortCallIds].map(Repair::Quirk).into();
        let (sampling, thinking) = (self.omit(&SAMPLING_FIELDS), self.omit(&THINKING_FIELDS));
        let limit = self.lower_output_limits().pop().unwrap_or_default();
        [quirks, self.omit_extras(), sampling, thinking, limit].concat()
    }

    fn omit_extras(&self) -> Vec<Repair> {
        [self.omit(&EXTRA_FIELDS), vec![Repair::NoCacheMarks]].concat()
    }

    fn omit(&self, fields: &[&str]) -> Vec<Repair> {
        let changes = fields.iter().map(|it| SettingChange::new(&self.settings, it, Value::Null));
        changes.filter(|change| !change.refused.is_null()).map(Repair::Setting).collect()
    }

    fn nearer_level(&self) -> Vec<Repair> {
        let changes = LEVEL_FIELDS.iter().flat_map(|field| {
            NEARER_LEVELS.map(|(level, nearer)| {
                (level, SettingChange::new(&self.settings, field, nearer.into()))
            })
        });
        changes
            .filter(|(level, change)| change.refused == *level)
            .map(|(_, it)| Repair::Setting(it))
            .collect()
    }

    /// On Chat Completions, some models take tools only if they are told not to think.
    fn no_effort(&self) -> Vec<Repair> {
        let applies = self.context.api == Api::Chat && !self.context.request().tools.is_empty();
        let change = SettingChange::new(&self.settings, "reasoning_effort", "none".into());
        Vec::from_iter(applies.then_some(Repair::Setting(change)))
    }

    fn output_limit(&self) -> Option<u64> {
        LIMIT_FIELDS.into_iter().find_map(|field| self.settings[field].as_u64())
    }

    /// Other APIs do without a limit. Messages requires one, so it is lowered step by step.
    fn lower_output_limits(&self) -> Vec<Vec<Repair>> {
        let Some(limit) = self.output_limit() else { return Vec::new() };
        let refused = match self.context.api {
            Api::Messages => [limit, limit.min(MODEST_OUTPUT_LIMIT)]
                .into_iter()
                .filter(|it| *it > 1024)
                .collect(),
            Api::Chat | Api::Responses => vec![limit],
        };
        refused.into_iter().map(|refused| vec![Repair::OutputLimit { refused }]).collect()
    }

    fn drop_reasoning(&self) -> Vec<Repair> {
        let drop = self.context.reasoning_repair();
        // A model that signs its calls wants a placeholder where the signature was.
        let signed = self.context.has_signed_calls().then_some(Repair::Quirk(Quirk::SignedCalls));
        [drop].into_iter().chain(signed).collect()
    }

    fn drop_prompts(&self) -> Vec<Repair> {
        vec![Repair::DropPrompts { through: self.context.attempt.history_cursor }]
    }

    fn drop_images(&self) -> Vec<Vec<Repair>> {
        [Images::Older, Images::Newest, Images::All]
            .map(|which| vec![Repair::DropImages(which)])
            .into()
    }
}
