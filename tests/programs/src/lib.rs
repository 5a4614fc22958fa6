//! Programs that others wrote, and what each must do. The simulator and the guests run the same.

pub mod no_rc;
pub mod pyverbs;
pub mod traffic;
