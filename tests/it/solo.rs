//! Solo mining.
