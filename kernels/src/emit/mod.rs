//! Prints a program into the holes of a frame from `frames/`.

pub(crate) mod opencl;
mod portable_c;
pub(crate) mod ptx;
mod statements;

use crate::batch::BatchKernel;
use crate::passes::Pass;
use crate::search::SearchKernel;
use crate::stages::TWEAK_WORDS;

/// Replaces each `{{name}}`. A line that starts with `{{each name}}` is first repeated that many
/// times, with `{{i}}` counting from zero. One with `{{if name}}` is kept if that [`flag`] is set.
fn fill(frame: &str, holes: &[(&str, String)]) -> String {
    let hole = |name: &str| holes.iter().find(|(hole, _)| *hole == name).map(|(_, text)| text);
    let mut text = String::new();
    for line in frame.split_inclusive('\n') {
        let repeat =
            line.split_once("{{each ").or(line.split_once("{{if ")).and_then(|(indent, rest)| {
                let (name, body) = rest.split_once("}} ")?;
                Some((indent, hole(name)?.parse().ok()?, body))
            });
        match repeat {
            Some((indent, times, body)) => text.extend(
                (0..times)
                    .map(|i: usize| indent.to_owned() + &body.replace("{{i}}", &i.to_string())),
            ),
            None => text += line,
        }
    }
    holes.iter().fold(text, |text, (name, filling)| {
        text.replace(&format!("{{{{{name}}}}}"), filling.trim())
    })
}

fn flag(name: &'static str, is_set: bool) -> (&'static str, String) {
    (name, u8::from(is_set).to_string())
}

/// The lines of an initialiser.
fn list<T>(items: &[T], per_line: usize, indent: &str, print: impl Fn(&T) -> String) -> String {
    let line = |items: &[T]| items.iter().map(&print).collect::<Vec<_>>().join(", ");
    let lines = items.chunks(per_line).map(|items| format!("{indent}{},", line(items)));
    lines.collect::<Vec<_>>().join("\n")
}

/// What both search frames are told of a pass.
fn search_holes(pass: &Pass) -> Vec<(&'static str, String)> {
    let [read, written] = pass.digest_words();
    vec![
        ("name", pass.name()),
        ("max_candidates", SearchKernel::MAX_CANDIDATES.to_string()),
        ("read_words", read.to_string()),
        ("written_words", written.to_string()),
        flag("has_digests", read + written > 0),
        flag("writes_digests", written > 0),
        flag("ranks", written == 0),
    ]
}

/// The variables that the search frames keep a pass's inputs in, each after `sigil`.
fn search_inputs(pass: &Pass, sigil: &str) -> Vec<String> {
    match pass.digest_words() {
        [0, _] => vec![format!("{sigil}offset")],
        [read, _] => (0..read).map(|i| format!("{sigil}in{i}")).collect(),
    }
}

/// The sizes that both batch frames are written in terms of.
fn batch_sizes(kernel: &BatchKernel) -> Vec<(&'static str, String)> {
    let sizes = [
        ("state_words", kernel.state_words),
        ("block_words", kernel.block_words),
        ("read_words", kernel.block_words + 1),
        ("row_words", kernel.block_words + TWEAK_WORDS),
        ("digest_words", kernel.digest_words()),
    ];
    sizes.map(|(name, size)| (name, size.to_string())).into()
}

/// The variables that the batch frames keep the first stage's inputs in, each after `sigil`.
fn batch_inputs(kernel: &BatchKernel, sigil: &str) -> Vec<String> {
    let group = |name, count| (0..count).map(move |i| format!("{sigil}{name}{i}"));
    let state = group("state", kernel.state_words);
    let row = group("known", kernel.block_words + TWEAK_WORDS);
    state.chain(group("word", kernel.block_words + 1)).chain(row).collect()
}
