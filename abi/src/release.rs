//! What differs between the releases of libibverbs.
