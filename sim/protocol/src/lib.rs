//! Messages between the shim and the fabric daemon.
