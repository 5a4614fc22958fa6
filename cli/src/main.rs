//! Run, watch and break RDMA programs.

fn main() {}
