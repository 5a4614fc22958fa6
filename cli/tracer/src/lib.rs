//! The preload library that records posts and completions.
