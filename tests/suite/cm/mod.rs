//! The connection manager, under the distribution's librdmacm.

mod programs;
mod survival;
mod tools;
mod transcript;
