//! Our providers beside the C providers, call for call. See docs/compatibility.md.

#![cfg(test)]

mod defects;
mod fixes;
mod inventory;
mod scenario;
mod transcripts;
