//! The EFA kernel driver and device.
