//! The objects behind the application's pointers.
//!
//! Each is an [`Object`]: the public C struct, the kernel's handle, then the provider's state. A
//! provider makes one in two steps. `create` allocates it and runs the kernel's command, and
//! [`New::finish`] adds the state. Dropping it in between undoes everything.

mod context;
mod counter;
mod cq;
mod diagnosis;
mod domain;
mod head;
mod memory;
mod object;
mod qp;
mod qp_attr;
mod srq;
mod window;

pub(crate) use context::CONTEXT_HEADROOM;
pub use context::Context;
pub use counter::Counter;
pub use cq::{Cq, CqBuffer, CqRequest};
pub use domain::{Domain, Pd, Td};
pub use head::Head;
pub use memory::{Ah, Mr, Region};
pub use object::{Hold, New, Object};
pub use qp::{Datagrams, Qp, QpRequest};
pub use qp_attr::QpChange;
pub(crate) use qp_attr::destination;
pub use srq::Srq;
pub use window::Mw;
