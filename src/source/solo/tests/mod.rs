mod forks;
mod mock;
mod scenarios;
mod store;
mod templates;
