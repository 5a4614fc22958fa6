//! Programs that others wrote, and what each must do. The simulator and the guests run the same.

pub mod pyverbs;
pub mod traffic;
