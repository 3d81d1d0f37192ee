//! The built-in pool, for the demo, for tests and for trying a new chain.
