//! The daemon against the built-in pool.
