//! The daemon against other people's pools, nodes and proxies.
