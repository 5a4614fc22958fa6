//! Device models and the fabric daemon.
