//! The providers under failing calls, device removal and threads, driven from C.

#![cfg(test)]

mod providers;
