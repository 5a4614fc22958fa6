//! Our providers beside the C providers, call for call. See docs/compatibility.md.

mod inventory;
mod stepping;
mod transcripts;
