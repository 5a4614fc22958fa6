//! The libibverbs interface: what applications pass, and what the library expects of a provider.
//!
//! Names follow C's without the `ibv_` prefix. Structs have their newest layout. Where an older
//! release's is shorter, [`crate::release`] says by how much.

mod attributes;
mod constants;
mod device;
pub mod driver;
mod objects;
mod requests;
mod transitions;

pub use attributes::*;
pub use constants::*;
pub use device::*;
pub use objects::*;
pub use requests::*;
pub use transitions::*;
