//! The daemon against misbehaving pools.
