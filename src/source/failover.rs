//! The failover part of a source.
