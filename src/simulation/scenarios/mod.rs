//! One test for each way in which a pool has tripped up a miner.

mod accounting;
mod dialects;
mod earnings;
mod failover;
mod farm_tools;
mod jobs;
mod monitoring;
mod networks;
mod real_pools;
mod sessions;
mod transports;
