//! Two ends on a network that does its worst, judged by a model of RC.
//!
//! `network` is the devices, `model` the programs and what RC promises them, and `world` joins the
//! two through a pair of connections.

mod model;
mod network;
mod properties;
mod world;
