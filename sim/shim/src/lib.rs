//! The preload library that gives a process simulated devices.
