//! The JSON-RPC envelope, in all the shapes that pools give it.

use serde_json::{Value, json};

use crate::net::json::Json;

/// Ids and job names are echoed and remembered, so they have to stay small.
pub(super) const MAX_NAME_BYTES: usize = 1024;
/// Far more than is ever shown, so that the cut splits no secret there.
const MAX_REASON_CHARS: usize = 2000;
/// "Unknown or stale job": the one code that pools agree on.
const STALE_CODE: i64 = 21;
/// How pools say that a job is gone, less case and all but letters.
const STALE_WORDINGS: [&str; 9] = [
    "stale",
    "jobnotfound",
    "nojobfound",
    "invalidjob",
    "unknownjob",
    "unknownwork",
    "jobexpired",
    "blockexpired",
    "oldjob",
];

#[derive(Debug, PartialEq)]
pub(super) enum Message<'a> {
    /// `id` is absent if the pool wants no answer.
    Call { id: Option<Value>, method: String, params: Json<'a> },
    /// `id` is absent unless it could be one of ours.
    Reply { id: Option<u64>, result: Result<Json<'a>, Refusal> },
}

/// An error, or a result of `false`.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct Refusal {
    code: Option<i64>,
    text: Option<String>,
}

impl<'a> Message<'a> {
    /// `None` unless the line is a JSON object.
    pub(super) fn parse(line: &'a str) -> Option<Self> {
        let object = Json::parse(line).filter(|json| json.is_object())?;
        let [id, method, params, result, error, reason] =
            object.members(["id", "method", "params", "result", "error", "reject-reason"]);
        // The pool numbers its own requests, so an id alone does not make a reply.
        if let Some(method) = method.text() {
            return Some(Self::Call { id: id.name(MAX_NAME_BYTES), method, params });
        }
        let result = match (result.raw(), error.raw()) {
            ("false", "null" | "false" | "\"\"" | "[]" | "{}" | "0") => Err(Refusal::read(reason)),
            (_, "null" | "false" | "\"\"" | "[]" | "{}" | "0") => Ok(result),
            _ => Err(Refusal::read(error)),
        };
        Some(Self::Reply { id: whole_number(id), result })
    }
}

impl Refusal {
    /// From a code and a text, in an array or an object, or from either alone.
    pub(super) fn read(error: Json) -> Self {
        let [code, text] =
            if error.is_object() { error.members(["code", "message"]) } else { error.items() };
        let text = text.text().or_else(|| code.text()).filter(|text| !text.trim().is_empty());
        let text = text.map(|text| text.chars().take(MAX_REASON_CHARS).collect());
        Self { code: code.read(), text }
    }

    pub(super) fn reason(&self) -> String {
        match (&self.text, self.code) {
            (Some(text), _) => text.clone(),
            (None, Some(code)) => format!("error {code}"),
            (None, None) => "no reason given".into(),
        }
    }

    pub(super) fn means_stale(&self) -> bool {
        let letters = self.reason().to_lowercase().replace(|c: char| !c.is_alphabetic(), "");
        self.code == Some(STALE_CODE) || STALE_WORDINGS.iter().any(|words| letters.contains(words))
    }
}

/// Only a plain `true` accepts a share.
pub(super) fn approval(result: Json) -> Result<(), Refusal> {
    if result.raw() == "true" { Ok(()) } else { Err(Refusal::default()) }
}

/// Pools send ports, waits and ids both as numbers and as strings.
pub(super) fn whole_number(value: Json) -> Option<u64> {
    value.text().map_or_else(|| value.read(), |text| text.trim().parse().ok())
}

/// One to sixteen hex digits, with or without zero padding.
pub(super) fn hex_number<T: TryFrom<u64>>(value: Json) -> Option<T> {
    let plain = |text: &String| text.len() <= 16 && text.bytes().all(|b| b.is_ascii_hexdigit());
    u64::from_str_radix(&value.text().filter(plain)?, 16).ok()?.try_into().ok()
}

pub(super) fn hex_bytes(value: Json) -> Option<Vec<u8>> {
    hex::decode(value.text()?).ok()
}

pub(super) fn hex_array<const N: usize>(value: Json) -> Option<[u8; N]> {
    hex_bytes(value)?.try_into().ok()
}

pub(super) fn request(id: u64, (method, params): (&str, Value), names_json_rpc: bool) -> String {
    let mut request = json!({"id": id, "method": method, "params": params});
    if names_json_rpc {
        request["jsonrpc"] = "2.0".into();
    }
    request.to_string()
}

pub(super) fn answer(id: Value, result: Value) -> String {
    json!({"id": id, "result": result, "error": null}).to_string()
}

pub(super) fn unknown_method(id: Value) -> String {
    json!({"id": id, "result": null, "error": [20, "unknown method", null]}).to_string()
}
