//! The providers under failing calls, device removal and threads, driven from C.

mod providers;
