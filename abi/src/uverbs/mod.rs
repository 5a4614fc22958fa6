//! The kernel uverbs interface.
