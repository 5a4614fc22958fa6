//! The tools, run as users run them.

mod counters;
mod doctor;
mod explain;
mod faults;
mod manuals;
mod mistakes;
mod paging;
mod posting;
mod probes;
mod reasons;
mod stat;
mod trace;

// Completion statuses, from verbs.h.
const SUCCESS: u64 = 0;
const WR_FLUSH_ERR: u64 = 5;
const RETRY_EXC_ERR: u64 = 12;

// From errno.h.
const ENOMEM: u64 = 12;
const EINVAL: u64 = 22;
