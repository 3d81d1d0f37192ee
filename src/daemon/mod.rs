//! The long-running service: wires a source to the engine, and handles signals and reloads.
