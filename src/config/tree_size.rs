//! What a TOML text will take in memory, found before its tree is built. Two bytes of text can
//! open a table, which takes hundreds.

use toml::Spanned;
use toml::de::{DeString, DeValue};
use toml_parser::Source;
use toml_parser::lexer::Token;
use toml_parser::parser::{Event, EventKind, RecursionGuard, parse_document};

/// More than any valid config file needs.
pub(super) const MAX_TREE_BYTES: usize = 128 << 20;
const VALUE_BYTES: usize = size_of::<Spanned<DeValue>>();
/// A table and an array each begin with room for about four items.
const TABLE_BYTES: usize = 4 * (size_of::<Spanned<DeString>>() + VALUE_BYTES);
const ARRAY_BYTES: usize = 4 * VALUE_BYTES;
/// Past the depth at which `toml` gives up, and well within the stack.
const MAX_DEPTH: u32 = 100;

/// An estimate. Mistakes in the text are left for `toml` to name.
pub(super) fn tree_bytes(text: &str) -> usize {
    let tokens = Source::new(text).lex().into_vec();
    let mut bytes = tokens.len() * (size_of::<Token>() + size_of::<Event>());
    let mut count = |event: Event| {
        bytes += match event.kind() {
            EventKind::StdTableOpen
            | EventKind::ArrayTableOpen
            | EventKind::InlineTableOpen
            | EventKind::KeySep => TABLE_BYTES,
            EventKind::ArrayOpen => ARRAY_BYTES,
            EventKind::Scalar => VALUE_BYTES,
            _ => 0,
        }
    };
    parse_document(&tokens, &mut RecursionGuard::new(&mut count, MAX_DEPTH), &mut ());
    bytes
}
