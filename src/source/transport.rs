//! The transport part of a source.
