//! Puts a harness's questions to the editor as a form.

use agent_client_protocol_schema::v1::{self as acp, StringPropertySchema};
use tackroom_plugin_api::{Answers, Question, QuestionOption};

use super::frames::Payload;
use crate::SessionKey;

pub(super) const METHOD: &str = "elicitation/create";

/// The questions that a form may have, each with the name of its field. The names sort in the order
/// of the questions. A form shows what is typed, so it must not ask for a secret.
fn fields(questions: &[Question]) -> impl Iterator<Item = (String, &Question)> {
    let width = questions.len().to_string().len();
    let numbered = questions.iter().zip(1_usize..).filter(|(question, _)| !question.is_secret);
    numbered.map(move |(question, number)| (format!("question{number:0width$}"), question))
}

/// The field in which the user can type an answer that is none of the choices.
fn other_field(name: &str) -> String {
    format!("{name}_other")
}

/// Gives `None` if no question may be asked.
pub(super) fn request(
    session: &SessionKey,
    questions: &[Question],
) -> Option<acp::CreateElicitationRequest> {
    let some = |text: &String| Some(text.clone()).filter(|text| !text.trim().is_empty());
    let (mut form, mut message) = (acp::ElicitationSchema::new(), Vec::new());
    for (name, Question { header, question, options, is_other, .. }) in fields(questions) {
        message.push(question.as_str());
        let title = some(header).or_else(|| some(question));
        let mut field = StringPropertySchema::new().title(title).description(some(question));
        if !options.is_empty() {
            let choice = |QuestionOption { label, description }: &QuestionOption| {
                acp::EnumOption::new(label, label).description(some(description))
            };
            field = field.one_of(options.iter().map(choice).collect::<Vec<_>>());
            if *is_other {
                let other = StringPropertySchema::new().title("Your own answer");
                form = form.property(other_field(&name), other, false);
            }
        }
        form = form.property(name, field, false);
    }
    let scope = acp::ElicitationSessionScope::new(session.to_string());
    let mode = acp::ElicitationFormMode::new(scope, form);
    (!message.is_empty()).then(|| acp::CreateElicitationRequest::new(mode, message.join("\n")))
}

/// The answers in the editor's result. A value that its question does not offer is no answer.
pub(super) fn answers(questions: &[Question], result: &Payload) -> Answers {
    let action = result.parse::<acp::CreateElicitationResponse>().map(|response| response.action);
    let Ok(acp::ElicitationAction::Accept(accepted)) = action else { return Answers::new() };
    let content = accepted.content.unwrap_or_default();
    let text = |name: &str| match content.get(name) {
        Some(acp::ElicitationContentValue::String(text)) if !text.trim().is_empty() => {
            Some(text.clone())
        }
        _ => None,
    };
    let answer = |name: &str, Question { options, is_other, .. }: &Question| {
        if options.is_empty() {
            return text(name);
        }
        // The host reads a number as the place of a choice, and a label may itself be a number.
        let place = text(name).and_then(|label| options.iter().position(|it| it.label == label));
        let own = text(&other_field(name)).filter(|_| *is_other);
        own.or(place.map(|place| (place + 1).to_string()))
    };
    fields(questions).map(|(name, it)| (it.id.clone(), answer(&name, it))).collect()
}
