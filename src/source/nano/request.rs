//! Reads the requests of the work RPC. Error texts are nano-work-server's, since clients match them.

use serde::Serialize;
use serde_json::Value;

use super::proof::{Difficulty, Root};

const MALFORMED: &str = "Failed to deserialize JSON";
const COMMANDS: &str =
    "Supported commands: work_generate, work_cancel, work_validate, benchmark, status";

#[derive(Debug, PartialEq)]
pub(super) enum Request {
    Generate { root: Root, difficulty: Difficulty },
    Cancel { root: Root },
    Validate { root: Root, work: u64, difficulty: Option<Difficulty> },
    Benchmark { count: u64, difficulty: Difficulty },
    Status,
}

/// The body of a reply with status 400.
#[derive(Debug, PartialEq, Serialize)]
pub(super) struct BadRequest {
    error: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    hint: Option<&'static str>,
}

fn malformed(hint: &'static str) -> BadRequest {
    BadRequest { error: MALFORMED, hint: Some(hint) }
}

impl Request {
    pub(super) fn parse(body: &[u8]) -> Result<Self, BadRequest> {
        let fields: &Value = &serde_json::from_slice(body)
            .map_err(|_| BadRequest { error: MALFORMED, hint: None })?;
        match fields.get("action").ok_or(malformed("Action field missing"))?.as_str() {
            Some("work_generate") => {
                Ok(Self::Generate { root: root(fields)?, difficulty: difficulty(fields)? })
            }
            Some("work_cancel") => Ok(Self::Cancel { root: root(fields)? }),
            Some("work_validate") => Ok(Self::Validate {
                root: root(fields)?,
                work: work(fields)?,
                // A multiplier alone gets no verdict from nano-work-server either.
                difficulty: fields.get("difficulty").and(Some(difficulty(fields)?)),
            }),
            Some("benchmark") => {
                Ok(Self::Benchmark { difficulty: difficulty(fields)?, count: count(fields)? })
            }
            Some("status") => Ok(Self::Status),
            _ => Err(BadRequest { error: "Unknown command", hint: Some(COMMANDS) }),
        }
    }
}

fn hex_bytes(field: &Value) -> Option<Vec<u8>> {
    hex::decode(field.as_str()?).ok()
}

fn root(fields: &Value) -> Result<Root, BadRequest> {
    let bad = |hint| BadRequest { error: "Bad block hash", hint: Some(hint) };
    let field = fields.get("hash").ok_or(malformed("Hash field missing"))?;
    let bytes = hex_bytes(field).ok_or(bad("Expecting a hex string"))?;
    bytes.try_into().map_err(|bytes: Vec<u8>| match bytes.len() {
        0 => bad("Hash is empty. Expecting a hex string"),
        1..32 => bad("Hash is too short (should be 32 bytes)"),
        _ => bad("Hash is too long (should be 32 bytes)"),
    })
}

fn work(fields: &Value) -> Result<u64, BadRequest> {
    let field = fields.get("work").ok_or(malformed("Work field missing"))?;
    let bytes = hex_bytes(field).ok_or(malformed("Expecting a hex string for work"))?;
    match bytes.len() {
        0 => Err(malformed("Work is empty. Expecting a hex string")),
        1..=8 => Ok(bytes.into_iter().fold(0, |work, byte| work << 8 | u64::from(byte))),
        _ => Err(malformed("Work is too long (should be 8 bytes)")),
    }
}

/// From `multiplier`, or else `difficulty`, or else the base.
fn difficulty(fields: &Value) -> Result<Difficulty, BadRequest> {
    let mut difficulty = Difficulty::BASE;
    if let Some(field) = fields.get("difficulty") {
        let digits = field.as_str().ok_or(malformed("Expecting a hex string for difficulty"))?;
        difficulty = u64::from_str_radix(digits, 16).map(Difficulty).map_err(|_| {
            malformed("Threshold not a valid unsigned long (u64). Example: 'ffffffc000000000'")
        })?;
    }
    if let Some(field) = fields.get("multiplier") {
        let multiplier = field.as_str().and_then(|text| text.parse().ok()).filter(|&x| x > 0.0);
        let multiplier = multiplier.ok_or(malformed("Expecting a positive number for multiplier"));
        difficulty = Difficulty::from_multiplier(multiplier?);
    }
    Ok(difficulty)
}

fn count(fields: &Value) -> Result<u64, BadRequest> {
    let field = fields.get("count").ok_or(malformed("count field missing"))?;
    let count = field.as_u64().or_else(|| field.as_str()?.parse().ok());
    count.filter(|&count| count > 0).ok_or(malformed("Expecting a positive number for count"))
}
