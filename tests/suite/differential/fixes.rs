//! Every fault that rdma-core has fixed in libefa, by its commit.
//!
//! Each scenario must pass on the newest C provider, which shows that it asks for the right thing.
//! Where a release is given, an older C provider must fail it, which shows that it can fail.

use ferrule_harness::Device::Efa;
use ferrule_harness::rig::Subject;

use super::scenario::Symptom::{self, Says};
use super::scenario::{assert_right, assert_wrong};

fn check(name: &str, before: Option<(u32, Symptom)>) {
    assert_right(Subject::C_NEWEST, Efa, name);
    assert_right(Subject::OURS_NEWEST, Efa, name);
    let old = Subject::C_SYSTEM;
    if let Some((_, symptom)) = before.filter(|&(release, _)| old.release.number() < release) {
        assert_wrong(old, Efa, name, symptom);
    }
}

macro_rules! fixes {
    ($($name:ident $(before $release:literal $symptom:expr)?;)*) => {
        pub const NAMES: &[&str] = &[$(stringify!($name)),*];
        $(#[test]
        fn $name() {
            check(stringify!($name), None$(.or(Some(($release, $symptom))))?);
        })*
    };
}

fixes! {
    // 039586a61
    entry_of_an_earlier_qp_with_the_same_number_is_rejected before 63 Says("ibv_poll_cq");
    // f4176cd71
    receive_depth_limit_counts_sges before 63 Says("efa_try_create_qp");
    // d9ae1f9c0
    inline_size_above_the_device_limit_is_refused before 63 Says("commands");
    // ac0df8f3f
    entry_of_another_qp_in_the_same_table_slot_is_rejected before 61 Says("ibv_poll_cq");
    // ee776cc48
    first_wqe_follows_a_barrier_even_without_a_lock;
    // fb109cd13
    iterator_under_a_thread_domain_takes_no_lock;
    // 696ed925a
    create_cq_takes_an_older_struct;
    // 3f02277ef
    entries_are_consumed_after_the_last_qp_is_destroyed before 59 Says("ibv_poll_cq");
    // 050b7879c
    stale_entry_frees_no_id_of_another_queue before 58 Says("fill_send_queue");
    // bfdc01529
    receive_of_64_kib_is_clamped before 57 Says("length is 0");
    // 515a35175
    cq_doorbell_is_unmapped before 56 Says("leaked");
    // 18e88e819, b16324937, e66777905, d1c38b0cc
    every_status_is_translated before 62 Says("wc.status");
    // 884716f17
    failed_destroy_leaves_the_objects_whole before 48 Symptom::Segfault;
    // df6ad86df
    capabilities_are_reported_when_their_own_field_fits;
    // e91a6ca48
    reply_is_zeroed_for_a_kernel_that_fills_less;
    // 58a0888e9
    every_byte_of_a_longer_struct_must_be_zero;
    // 46728d44f
    descriptor_keeps_no_bits_of_an_earlier_one;
    // 9a0d3830d
    wqes_do_not_overtake_a_doorbell_in_mid_batch;
    // 7aad28d11
    doorbell_rings_at_the_batch_limit;
    // 0e6660cfa
    send_queue_is_raised_to_the_device_minimum;
    // b9ffd6e99
    wqes_are_stored_in_ascending_order_and_never_read;
    // adfff4188
    create_qp_ex_of_another_type_is_eopnotsupp;
    // 635cc8234
    qp_without_a_receive_queue_is_torn_down;
    // cd88ca8cb
    inline_limit_comes_from_the_request;
    // 45be55534
    wqes_are_flushed_before_their_doorbell;
    // 017a3f71e
    kernel_without_ah_numbers_is_refused;
    // be808de2a
    reserved_input_must_be_zero;
    // 9190f0bc6
    output_is_zeroed_to_the_callers_length;
    // 8899dcdbf
    qp_number_above_max_qp_works;
    // 5435ea9f2
    whole_wqe_is_written;
    // 66f5f45d3
    null_comes_with_an_errno;
    // 66f7f4614
    operation_type_is_filled_in;
    // 07d58198f
    polling_beside_a_posting_thread_loses_nothing;
    // 39d82a36a
    command_has_no_uninitialised_bytes;
    // c2958ccb0, 63df0c4b1
    refused_context_leaks_nothing;
    // 547d8e59f
    small_send_is_not_inlined_unasked;
    // These were always right.
    entry_is_read_only_after_its_phase_and_a_barrier;
    doorbells_ring_inside_the_lock;
    bad_send_gets_its_errno_and_an_exact_bad_wr;
    bad_receive_gets_its_errno_and_an_exact_bad_wr;
}
