//! Where work comes from. Each source turns its protocol into jobs and takes hits back.

mod acceptance;
mod backoff;
mod disconnect;
pub(crate) mod earnings;
pub(crate) mod failover;
mod link;
pub(crate) mod nano;
pub(crate) mod settings;
pub(crate) mod solo;
pub(crate) mod status;
pub(crate) mod stratum;
pub(crate) mod throttle;

/// A handle to whichever source drives the engine.
#[derive(Clone)]
pub(crate) enum Source {
    Pools(failover::Failover),
    Nano(nano::NanoServer),
}
