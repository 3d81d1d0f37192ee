//! The config file as text: parsing it, and pointing at a place in it.

use std::path::Path;

use toml::de::DeTable;

use crate::input::keys::BACKSLASH_HINT;
use crate::input::locate;

/// What is wrong and the way out. It never quotes a line, which may hold a password.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub(super) struct Problem {
    /// A byte offset in the file; none if a flag is at fault.
    pub at: Option<usize>,
    pub message: String,
}

impl serde::de::Error for Problem {
    fn custom<T: ToString>(message: T) -> Self {
        Self { at: None, message: message.to_string() }
    }
}

impl Problem {
    pub(super) fn in_flag(flag: &str, message: impl std::fmt::Display) -> Self {
        Self { at: None, message: format!("{flag}: {message}") }
    }

    pub(super) fn locate(self, path: &Path, text: &str) -> String {
        let Some(before) = self.at.and_then(|at| text.get(..at)) else { return self.message };
        format!("{}: {}", locate(path, before), self.message)
    }
}

pub(super) fn parse(text: &str) -> Result<DeTable<'_>, Problem> {
    DeTable::parse(text).map(toml::Spanned::into_inner).map_err(|error| {
        let at = text.floor_char_boundary(error.span().map_or(0, |span| span.start));
        let start = text[..at].rfind('\n').map_or(0, |newline| newline + 1);
        let hint = hint(text[start..].lines().next().unwrap_or(""), error.message());
        Problem { at: Some(at), message: format!("{}; {hint}", error.message()) }
    })
}

fn hint(line: &str, complaint: &str) -> &'static str {
    if line.contains('\r') {
        "save the file with LF or CRLF line endings"
    } else if line.starts_with("```") {
        "remove the ``` lines that were copied with the text"
    } else if line.contains('\\') {
        BACKSLASH_HINT
    } else if line.contains(['“', '”', '‘', '’']) {
        "use straight quotes, not curly ones"
    } else if line.contains(|letter: char| letter.is_whitespace() && !letter.is_ascii()) {
        "the line has a no-break or other unusual space; type a plain one"
    } else if line.trim_start().starts_with('{') {
        "the file is TOML, not JSON"
    } else if complaint.contains("duplicate") {
        "give each key and [table] once, and start each pool with [[pool]]"
    } else {
        r#"a line is a [table], a # comment, or key = value with text in quotes: user = "rig1""#
    }
}
