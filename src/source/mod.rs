//! Where work comes from. Each source turns its protocol into jobs and takes hits back.

pub(crate) mod failover;
pub(crate) mod nano;
pub(crate) mod settings;
mod solo;
mod stratum;
mod transport;
pub(crate) mod upstream;
