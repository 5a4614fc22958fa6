//! The rdmavt kernel library, which drives hfi1 and qib.
