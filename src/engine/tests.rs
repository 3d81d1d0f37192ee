//! The engine on simulated devices and a virtual clock.
