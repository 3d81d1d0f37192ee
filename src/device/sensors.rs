//! Temperature, power, fan and clocks, read through NVML.
