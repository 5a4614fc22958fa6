//! What every ferrule provider builds on.
