//! The JSON-RPC envelope, in all the shapes that pools give it.

use serde_json::{Map, Value, json};

/// Ids and job names are echoed and remembered, so they have to stay small.
pub(super) const MAX_NAME_BYTES: usize = 1024;
/// "Unknown or stale job": the one code that pools agree on.
const STALE_CODE: i64 = 21;

#[derive(Debug, PartialEq)]
pub(super) enum Message {
    /// `id` is absent if the pool wants no answer.
    Call { id: Option<Value>, method: String, params: Vec<Value> },
    /// `id` is absent unless it could be one of ours.
    Reply { id: Option<u64>, result: Result<Value, Refusal> },
}

/// An error, or a result of `false`.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct Refusal {
    code: Option<i64>,
    text: Option<String>,
}

impl Message {
    /// `None` unless the line is a JSON object.
    pub(super) fn parse(line: &str) -> Option<Self> {
        let mut members: Map<String, Value> = serde_json::from_str(line).ok()?;
        let mut take = |name| members.remove(name).unwrap_or_default();
        let id = take("id");
        // The pool numbers its own requests, so an id alone does not make a reply.
        if let Value::String(method) = take("method") {
            let params = match take("params") {
                Value::Array(params) => params,
                Value::Null => Vec::new(),
                other => vec![other],
            };
            return Some(Self::Call { id: is_name(&id).then_some(id), method, params });
        }
        let result = match (take("result"), take("error"), take("reject-reason")) {
            (Value::Bool(false), Value::Null, reason) => Err(Refusal::from_error(&reason)),
            (result, Value::Null, _) => Ok(result),
            (_, error, _) => Err(Refusal::from_error(&error)),
        };
        Some(Self::Reply { id: whole_number(&id), result })
    }
}

impl Refusal {
    fn from_error(error: &Value) -> Self {
        let (code, text) = match error {
            Value::Array(_) => (&error[0], &error[1]),
            Value::Object(_) => (&error["code"], &error["message"]),
            _ => (error, error),
        };
        let text = text.as_str().or(code.as_str()).filter(|text| !text.trim().is_empty());
        Self { code: code.as_i64(), text: text.map(str::to_owned) }
    }

    pub(super) fn reason(&self) -> String {
        match (&self.text, self.code) {
            (Some(text), _) => text.clone(),
            (None, Some(code)) => format!("error {code}"),
            (None, None) => "no reason given".into(),
        }
    }

    pub(super) fn means_stale(&self) -> bool {
        let text = self.reason().to_lowercase();
        self.code == Some(STALE_CODE)
            || ["stale", "job not found", "invalid jobid"].iter().any(|words| text.contains(words))
    }
}

/// Only a plain `true` is a yes.
pub(super) fn approval(result: Value) -> Result<(), Refusal> {
    if result == Value::Bool(true) { Ok(()) } else { Err(Refusal::default()) }
}

/// A number, or a string of a size that can be kept.
pub(super) fn is_name(value: &Value) -> bool {
    value.is_number() || value.as_str().is_some_and(|text| text.len() <= MAX_NAME_BYTES)
}

/// Pools send ports, waits and ids both as numbers and as strings.
pub(super) fn whole_number(value: &Value) -> Option<u64> {
    value.as_u64().or_else(|| value.as_str()?.trim().parse().ok())
}

/// One to sixteen hex digits, with or without zero padding.
pub(super) fn hex_number<T: TryFrom<u64>>(value: &Value) -> Option<T> {
    let plain = |text: &&str| text.len() <= 16 && text.bytes().all(|byte| byte.is_ascii_hexdigit());
    u64::from_str_radix(value.as_str().filter(plain)?, 16).ok()?.try_into().ok()
}

pub(super) fn hex_bytes(value: &Value) -> Option<Vec<u8>> {
    hex::decode(value.as_str()?).ok()
}

pub(super) fn request(id: u64, (method, params): (&str, Value)) -> String {
    json!({"id": id, "method": method, "params": params}).to_string()
}

pub(super) fn answer(id: Value, result: Value) -> String {
    json!({"id": id, "result": result, "error": null}).to_string()
}

pub(super) fn unknown_method(id: Value) -> String {
    json!({"id": id, "result": null, "error": [20, "unknown method", null]}).to_string()
}
