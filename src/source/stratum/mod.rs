//! The Stratum client, in its three dialects.
