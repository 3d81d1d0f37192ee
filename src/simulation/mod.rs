//! The whole daemon under seeded faults, on a virtual clock.
