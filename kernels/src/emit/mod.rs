//! Prints a program into the holes of a frame from `frames/`.

mod c;
pub(crate) mod opencl;
pub(crate) mod ptx;

use crate::batch::BatchKernel;
use crate::stages::TWEAK_WORDS;

/// Replaces each `{{name}}`. A line that starts with `{{each name}}` is first repeated that many
/// times, with `{{i}}` counting from zero.
fn fill(frame: &str, holes: &[(&str, String)]) -> String {
    let hole = |name: &str| holes.iter().find(|(hole, _)| *hole == name).map(|(_, text)| text);
    let mut text = String::new();
    for line in frame.split_inclusive('\n') {
        let repeat = line.split_once("{{each ").and_then(|(indent, rest)| {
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
