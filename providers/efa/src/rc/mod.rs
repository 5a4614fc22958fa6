//! RC QPs over SRD, when `FERRULE_EFA_RC` asks for them. `docs/efa-rc.md` says what they promise.
//!
//! This is a layer over the native provider. It takes over entries of a context's table of
//! operations, so with the switch off none of it ever runs. The protocol itself is the crate
//! `ferrule_efa_rc`. Each module uses only those before it:
//!
//! - `os` and `native` are safe ways to the system and to the native provider;
//! - `events` has the descriptors on which we raise events, and `address` finds a peer;
//! - `link`, `regions` and `cq` are what a connection acts on, and `qp` joins them to it;
//! - `engine` is all of that for one context, and `state` adds what its thread is doing;
//! - `thread` runs the engine while the program does not, and `layer` shares it between the two;
//! - `provider` answers the verbs, and `entries` leads C's calls to that or to the native provider.

mod address;
mod copier;
mod cq;
mod engine;
mod entries;
mod events;
mod layer;
mod link;
mod native;
mod os;
mod provider;
mod qp;
mod regions;
mod state;
mod table;
mod thread;

use std::sync::OnceLock;

pub use entries::{install, open};

/// Whether the switch was on when this process first opened a device.
pub fn is_on() -> bool {
    static SWITCH: OnceLock<bool> = OnceLock::new();
    *SWITCH.get_or_init(|| {
        let value = std::env::var("FERRULE_EFA_RC").unwrap_or_default();
        ["1", "on", "yes", "true"].iter().any(|word| value.trim().eq_ignore_ascii_case(word))
    })
}
