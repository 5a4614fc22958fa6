//! Every defect of the newest C providers that docs/compatibility.md lists: they show it, and
//! ours don't.

use ferrule_harness::Device;
use ferrule_harness::rig::Subject;

use super::scenario::Symptom::{self, DivisionByZero, Says, Segfault};
use super::scenario::{assert_right, assert_wrong};

const EFA: &[Device] = &[Device::Efa];
const RDMAVT: &[Device] = &Device::RDMAVT;

fn check(name: &str, devices: &[Device], symptom: Symptom) {
    for &device in devices {
        assert_wrong(Subject::C_NEWEST, device, name, symptom);
        assert_right(Subject::OURS_NEWEST, device, name);
    }
}

macro_rules! defects {
    ($($name:ident on $devices:ident $symptom:expr;)*) => {
        pub const NAMES: &[&str] = &[$(stringify!($name)),*];
        $(#[test]
        fn $name() {
            check(stringify!($name), $devices, $symptom);
        })*
    };
}

defects! {
    qp_without_receive_sges_can_be_asked_for on EFA DivisionByZero;
    receive_depth_without_sges_can_be_asked_for on EFA DivisionByZero;
    next_poll_after_enoent_is_enoent on EFA Segfault;
    receive_without_sges_reaches_the_device on EFA Says("descriptor &&");
    receive_on_a_qp_without_a_receive_queue_is_refused on EFA Segfault;
    ids_are_distinct_after_a_reset on EFA Says("wr_id");
    stale_entry_of_a_deeper_qp_is_rejected on EFA Says("ibv_poll_cq");
 query_writes_nothing_past_the_callers_length on EFA Says("output.bytes");
    cq_from_efadv_knows_its_context_and_channel on EFA Says("cq_context");
    repeated_entry_frees_no_id on EFA Says("ibv_poll_cq");
    stale_entry_with_a_64_bit_id_is_rejected on EFA Says("ibv_poll_cq");
    single_threaded_flag_needs_its_mask_bit on EFA Says("ATOMIC");
    cq_without_a_doorbell_unmaps_only_its_ring on EFA Says("address && length");
    arming_a_cq_without_a_doorbell_is_refused on EFA Segfault;
    send_with_a_negative_sge_count_is_refused on EFA Segfault;
    receive_with_a_negative_sge_count_is_refused on EFA Segfault;
    send_without_an_address_handle_is_refused on EFA Segfault;
    setter_before_any_request_posts_nothing on EFA Segfault;

    list_of_64_is_one_system_call on RDMAVT Says("send_commands is 19");
    list_may_be_read_only on RDMAVT Segfault;
    send_with_a_wild_sge_count_is_refused on RDMAVT Segfault;
    list_for_a_qp_in_init_blames_its_first_request on RDMAVT Says("bad ==");
    receive_on_a_qp_with_an_srq_is_refused on RDMAVT Segfault;
    receive_in_the_error_state_is_flushed on RDMAVT Says("ibv_poll_cq");
    receive_in_reset_is_refused on RDMAVT Says("EINVAL");
    invalidation_is_reported_with_its_own_flag on RDMAVT Says("wc_flags is 4");
    cq_is_usable_after_a_failed_remap on RDMAVT Segfault;
    srq_is_usable_after_a_failed_remap on RDMAVT Segfault;
}
