//! Each stated limit.
