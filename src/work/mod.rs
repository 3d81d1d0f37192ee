//! The plain types that pass between sources, the engine and devices.

mod algorithm;
mod coinbase;
mod job;
mod ledger;
mod queue;
mod space;
mod target;

#[cfg(test)]
pub(crate) use algorithm::algorithm;
pub(crate) use algorithm::{Algorithm, AlgorithmError, AlgorithmSpec, Catalog, parse_chain};
pub(crate) use coinbase::{BlockId, CoinbaseHash, display_order, merkle_join};
pub(crate) use job::{Hashed, Hit, Job, JobId, Origin, Report, UpstreamId};
pub(crate) use ledger::{IndexRange, Ledger};
pub(crate) use queue::{JobQueue, Switch};
pub(crate) use space::{Lease, Space};
pub(crate) use target::Target;
