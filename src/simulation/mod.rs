//! The daemon from pool to device and back, against mock pools and simulated devices. All but the
//! transports' tests run on a virtual clock.

mod dashboard;
mod earnings;
mod faults;
mod judge;
mod losses;
mod mock_jobs;
mod mock_pool;
pub(crate) mod rig;
mod scenarios;
mod seeds;
mod slow_log;
