//! The preload library of `ferrule trace`: records posts and completions on any device.
//!
//! `verbs.h` calls the data path through function pointers in each context, extended CQ and
//! extended QP. This library intercepts the calls that hand those objects out, and puts its own
//! functions in the pointers. Each of them calls the provider's, and then writes a record to the
//! ring, so what the program sees doesn't change. It does not link libibverbs, since it is in
//! every child process, and it does nothing in a process that can't open the ring.

mod completions;
mod context;
mod entry;
mod recorder;
mod registry;
mod work_requests;
