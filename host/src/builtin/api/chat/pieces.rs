//! Joins the pieces in which a list is streamed, such as `reasoning_details`.

use serde_json::Value;

/// The members of a piece that hold streamed text, or a list of further pieces.
const TEXT_MEMBERS: [&str; 3] = ["text", "summary", "thinking"];

pub(super) fn joined(pieces: impl IntoIterator<Item = Value>) -> Vec<Value> {
    let mut list = Vec::new();
    pieces.into_iter().for_each(|piece| add(&mut list, piece));
    list
}

/// Adds a piece to the element that it continues, or else as a new element.
pub(super) fn add(list: &mut Vec<Value>, piece: Value) {
    match (list.last_mut().filter(|last| continues(last, &piece)), piece) {
        (Some(Value::Object(whole)), Value::Object(piece)) => {
            for (name, more) in piece {
                let is_text = TEXT_MEMBERS.contains(&name.as_str());
                match (whole.entry(name).or_insert(Value::Null), more) {
                    (Value::String(text), Value::String(more)) if is_text => text.push_str(&more),
                    (Value::Array(inner), Value::Array(more)) if is_text => {
                        more.into_iter().for_each(|piece| add(inner, piece));
                    }
                    (known, more) if known.is_null() || !is_blank(&more) => *known = more,
                    _ => {}
                }
            }
        }
        (_, piece) => list.push(piece),
    }
}

/// The readable text of a piece.
pub(super) fn text(piece: &Value) -> String {
    match piece {
        Value::String(text) => text.clone(),
        Value::Array(pieces) => pieces.iter().map(text).collect(),
        Value::Object(members) => {
            TEXT_MEMBERS.iter().filter_map(|name| members.get(*name)).map(text).collect()
        }
        _ => String::new(),
    }
}

/// An element's signature comes last, so text after a signature begins the next element. `index`
/// decides nothing, because some servers count elements with it and others count pieces.
fn continues(last: &Value, piece: &Value) -> bool {
    let differs =
        |name| !is_blank(&last[name]) && !is_blank(&piece[name]) && last[name] != piece[name];
    let follows_signature =
        !is_blank(&last["signature"]) && is_blank(&piece["signature"]) && !text(piece).is_empty();
    last["type"] == piece["type"]
        && TEXT_MEMBERS.iter().any(|name| last.get(name).is_some())
        && !(differs("id") || differs("signature") || follows_signature)
}

fn is_blank(value: &Value) -> bool {
    value.is_null() || value == ""
}
