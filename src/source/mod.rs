//! Where work comes from. Each source turns its protocol into jobs and takes hits back.

mod backoff;
pub(crate) mod failover;
pub(crate) mod nano;
pub(crate) mod settings;
pub(crate) mod solo;
pub(crate) mod stratum;
pub(crate) mod transport;
pub(crate) mod upstream;
mod url;
