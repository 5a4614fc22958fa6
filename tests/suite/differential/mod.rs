//! Our providers beside the C providers, call for call. See docs/compatibility.md.

mod defects;
mod fixes;
mod inventory;
mod scenario;
mod transcripts;
