//! Reads the requests of the work RPC. Error texts are nano-work-server's, since clients match them.

use std::fmt;
use std::str::FromStr;

use serde::Serialize;

use super::proof::{Difficulty, Root};
use crate::net::json::Json;

const MALFORMED: &str = "Failed to deserialize JSON";
const COMMANDS: &str = "Supported commands: work_generate, work_cancel, work_validate, benchmark, status, work_precache";

#[derive(Debug, PartialEq)]
pub(super) enum Request {
    Generate { root: Root, difficulty: Difficulty },
    Precache { root: Root, difficulty: Difficulty },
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

impl fmt::Display for BadRequest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.error)?;
        self.hint.map_or(Ok(()), |hint| write!(f, " ({hint})"))
    }
}

fn malformed(hint: &'static str) -> BadRequest {
    BadRequest { error: MALFORMED, hint: Some(hint) }
}

/// The fields that any action reads, each still as text, so that its error can be its own.
struct Fields<'a> {
    hash: Option<Json<'a>>,
    work: Option<Json<'a>>,
    difficulty: Option<Json<'a>>,
    multiplier: Option<Json<'a>>,
    count: Option<Json<'a>>,
}

impl<'a> Fields<'a> {
    /// Also gives the action.
    fn of(request: Json<'a>) -> (Option<Json<'a>>, Self) {
        let [action, hash, work, difficulty, multiplier, count] = request.members_if_present([
            "action",
            "hash",
            "work",
            "difficulty",
            "multiplier",
            "count",
        ]);
        (action, Self { hash, work, difficulty, multiplier, count })
    }
}

/// With or without quotes: a node's JSON reader cannot tell the two apart.
fn number<T: FromStr>(field: Json) -> Option<T> {
    field.text().as_deref().unwrap_or(field.raw()).parse().ok()
}

impl Request {
    /// `base` is what a multiplier multiplies, and the difficulty of a request that names none.
    pub(super) fn parse(body: &[u8], base: Difficulty) -> Result<Self, BadRequest> {
        let json = str::from_utf8(body).ok().and_then(Json::parse);
        let (action, fields) =
            &Fields::of(json.ok_or(BadRequest { error: MALFORMED, hint: None })?);
        match action.ok_or(malformed("Action field missing"))?.text().as_deref() {
            Some("work_generate") => {
                Ok(Self::Generate { root: root(fields)?, difficulty: difficulty(fields, base)? })
            }
            Some("work_precache") => {
                Ok(Self::Precache { root: root(fields)?, difficulty: difficulty(fields, base)? })
            }
            Some("work_cancel") => Ok(Self::Cancel { root: root(fields)? }),
            Some("work_validate") => Ok(Self::Validate {
                root: root(fields)?,
                work: work(fields)?,
                // A multiplier alone gets no verdict from nano-work-server either.
                difficulty: fields.difficulty.and(Some(difficulty(fields, base)?)),
            }),
            Some("benchmark") => {
                Ok(Self::Benchmark { difficulty: difficulty(fields, base)?, count: count(fields)? })
            }
            Some("status") => Ok(Self::Status),
            _ => Err(BadRequest { error: "Unknown command", hint: Some(COMMANDS) }),
        }
    }
}

fn hex_bytes(field: Json) -> Option<Vec<u8>> {
    hex::decode(field.text()?).ok()
}

fn root(fields: &Fields) -> Result<Root, BadRequest> {
    let bad = |hint| BadRequest { error: "Bad block hash", hint: Some(hint) };
    let field = fields.hash.ok_or(malformed("Hash field missing"))?;
    let bytes = hex_bytes(field).ok_or(bad("Expecting a hex string"))?;
    bytes.try_into().map_err(|bytes: Vec<u8>| match bytes.len() {
        0 => bad("Hash is empty. Expecting a hex string"),
        1..32 => bad("Hash is too short (should be 32 bytes)"),
        _ => bad("Hash is too long (should be 32 bytes)"),
    })
}

fn work(fields: &Fields) -> Result<u64, BadRequest> {
    let field = fields.work.ok_or(malformed("Work field missing"))?;
    let bytes = hex_bytes(field).ok_or(malformed("Expecting a hex string for work"))?;
    match bytes.len() {
        0 => Err(malformed("Work is empty. Expecting a hex string")),
        1..=8 => Ok(bytes.into_iter().fold(0, |work, byte| work << 8 | u64::from(byte))),
        _ => Err(malformed("Work is too long (should be 8 bytes)")),
    }
}

/// From `multiplier`, or else `difficulty`, or else the base.
fn difficulty(fields: &Fields, base: Difficulty) -> Result<Difficulty, BadRequest> {
    let mut difficulty = base;
    if let Some(field) = fields.difficulty {
        let digits = field.text().ok_or(malformed("Expecting a hex string for difficulty"))?;
        difficulty = u64::from_str_radix(&digits, 16).map(Difficulty).map_err(|_| {
            malformed("Threshold not a valid unsigned long (u64). Example: 'ffffffc000000000'")
        })?;
    }
    if let Some(field) = fields.multiplier {
        let multiplier = number(field).filter(|&x: &f64| x > 0.0);
        let multiplier = multiplier.ok_or(malformed("Expecting a positive number for multiplier"));
        difficulty = base.times(multiplier?);
    }
    Ok(difficulty)
}

fn count(fields: &Fields) -> Result<u64, BadRequest> {
    let field = fields.count.ok_or(malformed("count field missing"))?;
    number(field)
        .filter(|&count: &u64| count > 0)
        .ok_or(malformed("Expecting a positive number for count"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn json_of_any_other_shape_is_read_as_nano_work_server_reads_it() {
        let hint =
            |body: &str| Request::parse(body.as_bytes(), Difficulty::NANO).map_err(|bad| bad.hint);
        assert_eq!(hint(r#" {"action":1,"x":[[{}]],"action":"st\u0061tus"}"#), Ok(Request::Status));
        assert_eq!(hint(r#"["status"]"#), Err(Some("Action field missing")));
        assert_eq!(hint(r#"{"action":null}"#), Err(Some(COMMANDS)));
        assert_eq!(hint(r#"{"action":"status"} x"#), Err(None));
    }
}
