//! `hashloom search --stdin`: a JSON line in, and a JSON line out.

use std::collections::BTreeMap;
use std::io::{self, BufRead, Read};
use std::sync::Arc;

use serde::Serialize;
use serde_json::value::RawValue;

use super::{Found, parse_bits, parse_number, parse_target};
use crate::failure::Failure;
use crate::input;
use crate::standalone::{Error, Query, Searcher};
use crate::tools::{Context, print_json};
use crate::work::Algorithm;

const MAX_LINE_BYTES: usize = 64 << 10;
const MEMBERS: [&str; 6] = ["id", "header", "target", "bits", "start", "count"];

/// A request's members, each as it was written.
type Request<'a> = BTreeMap<String, &'a RawValue>;

#[derive(Serialize)]
struct Reply<'a> {
    id: Option<&'a RawValue>,
    #[serde(flatten)]
    answer: Answer,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Answer {
    Hit(Found),
    NoHit { nonce: () },
    Error { error: String },
}

/// Answers each line until the input ends, or no device is left.
pub(super) fn serve(algorithm: &Arc<Algorithm>, context: &Context) -> Result<(), Failure> {
    let searcher = Searcher::start(context.open_devices()?);
    let (mut input, mut line) = (io::stdin().lock(), Vec::new());
    let unreadable = |error| Failure::Usage(format!("cannot read standard input: {error}"));
    while read_line(&mut input, &mut line).map_err(unreadable)? {
        let line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&line);
        if line.trim_ascii().is_empty() {
            continue;
        }
        let request = parse(line);
        let id = request.as_ref().ok().and_then(|request| request.get("id").copied());
        let query = request.and_then(|request| query(&request, algorithm)).map_err(Error::Input);
        let outcome = query.and_then(|query| searcher.collect(query));
        let answer = match &outcome {
            Ok(hits) => {
                hits.first().map_or(Answer::NoHit { nonce: () }, |hit| Answer::Hit(hit.into()))
            }
            Err(error) => Answer::Error { error: error.to_string() },
        };
        print_json(&Reply { id, answer })?;
        if let Err(Error::Device(fault)) = outcome {
            return Err(Failure::Device(fault));
        }
    }
    Ok(())
}

/// Whether there was another line. Of one that is over the limit, just enough is kept to show that.
fn read_line(input: &mut impl BufRead, line: &mut Vec<u8>) -> io::Result<bool> {
    line.clear();
    let most = MAX_LINE_BYTES + "\u{feff}".len() + 1;
    if input.take(most as u64).read_until(b'\n', line)? == most && !line.ends_with(b"\n") {
        input.skip_until(b'\n')?;
    }
    Ok(!line.is_empty())
}

fn parse(line: &[u8]) -> Result<Request<'_>, String> {
    if line.len() > MAX_LINE_BYTES {
        return Err(format!("the line is over the limit of {} KiB", MAX_LINE_BYTES >> 10));
    }
    serde_json::from_slice(line).map_err(|error| format!("expected a JSON object: {error}"))
}

fn query(request: &Request, algorithm: &Arc<Algorithm>) -> Result<Query, String> {
    // A mistyped `count` would otherwise be a search of every nonce.
    if let Some(name) = request.keys().find(|name| !MEMBERS.contains(&name.as_str())) {
        return Err(format!("unknown member {name:?}; they are {}", MEMBERS.join(", ")));
    }
    let header = hex(request, "header", input::hex::bytes)?.ok_or("header is missing")?;
    let target = match (hex(request, "target", parse_target)?, hex(request, "bits", parse_bits)?) {
        (Some(target), None) => target,
        (None, Some(bits)) => bits.target.top_bytes(algorithm.rule()),
        _ => return Err("give exactly one of target and bits".into()),
    };
    let (start, count) = (number(request, "start")?.unwrap_or(0), number(request, "count")?);
    Ok(Query { start, count, ..Query::new(algorithm.clone(), header, target) })
}

/// A member's JSON text, unless it is missing or `null`.
fn member<'a>(request: &Request<'a>, name: &str) -> Option<&'a str> {
    request.get(name).map(|value| value.get()).filter(|json| *json != "null")
}

/// A member that has to be a string: as a JSON number, its digits would not be hex.
fn hex<T, E: ToString>(
    request: &Request,
    name: &str,
    parse: impl Fn(&str) -> Result<T, E>,
) -> Result<Option<T>, String> {
    let read = |json| match serde_json::from_str::<String>(json) {
        Ok(text) => parse(&text).map_err(|error| error.to_string()),
        Err(_) => Err("expected hex in quotes".into()),
    };
    member(request, name).map(read).transpose().map_err(|problem| format!("{name}: {problem}"))
}

/// A JSON number, or a string as the flag takes it.
fn number<T: TryFrom<u128>>(request: &Request, name: &str) -> Result<Option<T>, String> {
    let read = |json: &str| parse_number(&serde_json::from_str(json).unwrap_or(json.to_owned()));
    member(request, name).map(read).transpose().map_err(|problem| format!("{name}: {problem}"))
}
