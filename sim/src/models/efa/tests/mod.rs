//! The device driven with no process behind it: WQEs are written by hand and the clock is ours.

mod completions;
mod errors;
mod faults;
mod limits;
mod rig;
mod scribbling;
mod traffic;
