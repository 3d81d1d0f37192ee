//! Observes the daemon: statistics, the HTTP API, metrics and the dashboard.
