//! `make test-matrix`: the one build in `build/`, on each release of libibverbs that is packaged,
//! and beside rdma-core's own providers in one process.

mod coexistence;
mod releases;
