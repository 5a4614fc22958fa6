//! The distribution's RDMA programs and rdma-core's test suite, as judges of both providers.

mod devices;
mod suite;
mod traffic;
