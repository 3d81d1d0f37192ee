//! The commands that need no work source.
