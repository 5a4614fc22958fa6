//! `libefa.so.1`: the libibverbs provider for AWS Elastic Fabric Adapter.
//!
//! - `queue` is the data path, in safe code over a few small types;
//! - `ports` maps the device's rings and doorbells for it;
//! - `device`, `cq`, `qp` and `counter` are the verbs objects, on `ferrule_core`;
//! - `efadv` is the exported API, and `probes` the USDT probes;
//! - `rc` is a layer over all of that, which adds RC QPs when it is switched on.

#![cfg_attr(not(test), deny(clippy::unwrap_used, clippy::expect_used, clippy::panic))]

mod counter;
mod cq;
mod device;
mod efadv;
mod extension;
mod ports;
mod probes;
mod provider;
mod qp;
mod queue;
mod rc;

use device::Efa;

ferrule_core::register!(Efa);
