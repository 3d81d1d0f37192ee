mod chains;
mod forks;
mod many_blocks;
mod mock;
mod scenarios;
mod store;
mod templates;
mod verdicts;
