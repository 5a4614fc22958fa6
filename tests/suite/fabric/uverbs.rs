//! What the kernel's RDMA core does for a user with no privileges.

use ferrule_harness::{Device, Run};

use super::held::scenario;
use super::sim;

#[test]
fn regions_count_against_the_locked_memory_limit_unless_that_is_off() {
    for device in [Device::Efa, Device::Hfi1] {
        scenario(&sim(device).unprivileged(), "memlock").succeeds();
        scenario(&sim(device).unprivileged().set("memlock", "off"), "no_memlock").succeeds();
    }
}
