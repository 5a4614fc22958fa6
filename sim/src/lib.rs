//! Device models and the fabric daemon.
//!
//! The layers are [`base`], [`transport`], [`kernel`], [`models`] and [`daemon`], and each imports
//! only those before it. A model implements [`kernel::driver::Driver`] and sees the world only
//! through [`base::host::Host`], so tests can drive it with no process behind it.

pub mod base;
pub mod daemon;
pub mod kernel;
#[cfg(test)]
mod layers;
pub mod models;
pub mod transport;
