//! The commands and snippets in the docs.
