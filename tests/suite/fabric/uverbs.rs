//! What the kernel's RDMA core does for every driver. The checks are in `c/uverbs.c`.

use super::held::scenario;
use ferrule_harness::{Device, Provider, Run, Sim};

use super::sim;

/// Runs a scenario on both models.
#[track_caller]
fn passes(name: &str, configure: impl Fn(Sim) -> Sim) {
    for device in [Device::Efa, Device::Hfi1] {
        scenario(&configure(sim(device)), "uverbs", name).succeeds();
    }
}

#[test]
fn an_object_in_use_is_busy_and_stays_usable() {
    // The C libefa unmaps a CQ before it asks, so it cannot judge this.
    passes("use_counts", |sim| sim.provider(Provider::Ferrule));
    passes("use_counts", |sim| sim.provider(Provider::Ferrule).set("commands", "write"));
}

#[test]
fn destroying_a_cq_discards_its_unread_events_and_no_others() {
    // EFA raises no second event for a CQ until the first has been read.
    for commands in ["both", "write"] {
        scenario(&sim(Device::Hfi1).set("commands", commands), "uverbs", "unread_events")
            .succeeds();
    }
}

#[test]
fn no_event_is_lost_while_a_client_is_not_reading() {
    scenario(&sim(Device::Hfi1), "uverbs", "many_events").succeeds();
}

#[test]
fn memory_that_the_kernel_could_not_pin_is_refused() {
    passes("pinning", |sim| sim);
}

#[test]
fn regions_count_against_the_locked_memory_limit_unless_that_is_off() {
    passes("memlock", Sim::unprivileged);
    passes("no_memlock", |sim| sim.unprivileged().set("memlock", "off"));
}

#[test]
fn a_memfd_stands_in_for_a_dmabuf() {
    scenario(&sim(Device::Efa), "uverbs", "dmabuf").succeeds();
}

#[test]
fn no_byte_outside_a_region_its_rights_or_its_pd_is_touched() {
    scenario(&sim(Device::Hfi1), "uverbs", "protection").succeeds();
}

#[test]
fn a_forked_child_is_refused_write_but_shares_the_context_by_ioctl() {
    passes("forking", |sim| sim);
}

#[test]
fn write_is_refused_after_a_change_of_user() {
    passes("changed_credentials", |sim| sim);
}

#[test]
fn the_kernel_can_be_cut_down_to_one_way_of_taking_commands() {
    passes("only_write", |sim| sim.set("commands", "write"));
    passes("only_ioctl", |sim| sim.set("commands", "ioctl"));
    passes("only_ioctl_cq", |sim| sim.set("ioctl_only_cq", "on"));
}

#[test]
fn a_malformed_command_gets_the_kernels_errno() {
    passes("bad_commands", |sim| sim);
}
