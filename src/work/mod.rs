//! The plain types that pass between sources, the engine and devices.

mod algorithm;
mod job;
mod space;
mod target;

#[cfg(test)]
pub(crate) use algorithm::algorithm;
pub(crate) use algorithm::{Algorithm, AlgorithmError, AlgorithmSpec, Catalog};
pub(crate) use job::{Hit, Job, JobId};
pub(crate) use space::{IndexRange, Lease, Space};
pub(crate) use target::Target;
