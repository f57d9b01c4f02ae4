//! Keys as JSON Lines: an object a line, with `key` and all of that lease's labels.

use serde_json::{Map, Value};

use crate::admin::LabelEdit;
use crate::{Key, Labels};

/// The labels are the object `labels`, or else the other fields.
pub(super) fn parse(line: &str) -> Result<(Key, LabelEdit), String> {
    let mut fields: Map<String, Value> = serde_json::from_str(line).map_err(|error| {
        format!(
            "it is not one JSON object (see column {}); write one a line, such as \
             {{\"key\": \"acme\", \"tier\": \"gold\"}}",
            error.column().max(1)
        )
    })?;
    let key = text("key", fields.remove("key").ok_or("it has no field \"key\"")?)?;
    let key = Key::new(key.unwrap_or_default()).map_err(|fault| fault.to_string())?;
    let given = match (fields.remove("labels"), fields.keys().next()) {
        (None, _) => fields,
        (Some(Value::Object(labels)), None) => labels,
        (Some(Value::Null), None) => Map::new(),
        (Some(_), None) => return Err("\"labels\" is not an object".into()),
        (Some(_), Some(other)) => {
            return Err(format!(
                "it has {other:?} beside \"labels\"; move it in there, or remove it"
            ));
        }
    };
    let mut labels = Labels::new();
    for (name, value) in given {
        labels.extend(text(&name, value)?.map(|value| (name, value)));
    }
    Ok((key, LabelEdit::Replace(labels)))
}

/// `None` for null and for empty text. A fraction is refused, since 1.10 would become 1.1.
fn text(name: &str, value: Value) -> Result<Option<String>, String> {
    match value {
        Value::Null => Ok(None),
        Value::String(text) => Ok(Some(text.trim().to_owned()).filter(|it| !it.is_empty())),
        Value::Bool(flag) => Ok(Some(flag.to_string())),
        Value::Number(number) if !number.is_f64() => Ok(Some(number.to_string())),
        _ => Err(format!("{name:?} is not text, a whole number, true or false; put it in quotes")),
    }
}
