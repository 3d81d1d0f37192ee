//! The Nano work server.
