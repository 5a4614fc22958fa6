//! Settings, and admin commands that the device refuses.

use ferrule_abi::verbs::{Access, Gid};

use super::rig::{Rig, connected, profile};
use crate::models::efa::device::QpSpec;
use crate::models::efa::device::Transport::Srd;

#[test]
fn a_device_that_no_provider_could_use_is_refused_by_name() {
    for bad in [
        "max_sq_depth=100",
        "max_cq_depth=3",
        "min_sq_depth=8192",
        "min_sq_depth=1",
        "max_tx_batch=1",
    ] {
        assert!(profile(&[bad]).unwrap_err().contains(bad));
    }
    assert!(profile(&["max_tx_batch=1", "wide_wqes=off"]).is_ok());
}

#[test]
fn a_full_table_refuses_and_takes_more_once_there_is_room() {
    let (mut rig, a, b) =
        connected(Srd, &["max_qp=1", "max_pd=1", "max_mr=1", "max_ah=1", "max_cq=1"]);
    let peer = rig.adapter(&b).gid();
    let adapter = rig.adapter(&a);
    let refusals = [
        adapter.alloc_pd().unwrap_err(),
        adapter.next_cq().unwrap_err(),
        adapter.admit_region(&a.region(Access::empty())).unwrap_err(),
        adapter.create_ah(a.pd, Gid([1; 16])).unwrap_err(),
        adapter.create_qp(a.qp_spec(Srd)).unwrap_err(),
    ];
    assert!(refusals.iter().all(|refusal| refusal.errno == libc::ENOMEM), "{refusals:?}");

    // A second handle for one peer takes no room, and everything can still be freed.
    let ah = adapter.create_ah(a.pd, peer).unwrap();
    adapter.destroy_ah(a.pd, ah).unwrap();
    adapter.destroy_ah(a.pd, ah).unwrap();
    adapter.release_region(&a.region(Access::empty())).unwrap();
    assert!(adapter.dealloc_pd(a.pd).is_err() && adapter.destroy_cq(a.cq).is_err());
    adapter.destroy_qp(a.qpn).unwrap();
    adapter.destroy_cq(a.cq).unwrap();
    adapter.dealloc_pd(a.pd).unwrap();
    assert_eq!(adapter.alloc_pd(), Ok(a.pd));
}

#[test]
fn rings_must_fit_their_depths() {
    let mut rig = Rig::new(&["wide_wqes=off", "min_sq_depth=8"]);
    let a = rig.client(0, Srd);
    let specs = [
        QpSpec { send_depth: 0, ..a.qp_spec(Srd) },
        QpSpec { send_depth: 8, ..a.qp_spec(Srd) },
        QpSpec { send_depth: 4, send_ring: a.send_ring.slice(0, 256).unwrap(), ..a.qp_spec(Srd) },
        QpSpec { send_depth: 32, ..a.qp_spec(Srd) },
        QpSpec { recv_depth: 17, ..a.qp_spec(Srd) },
        QpSpec { recv_depth: 1, recv_ring: a.recv_ring.slice(0, 48).unwrap(), ..a.qp_spec(Srd) },
    ];
    for spec in specs {
        assert_eq!(rig.adapter(&a).create_qp(spec).unwrap_err().errno, libc::EINVAL);
    }
}

#[test]
fn qp_numbers_are_reused_or_vary_only_above_the_index() {
    for (setting, is_reused) in [("qp_numbers=reuse", true), ("qp_numbers=rotate", false)] {
        let mut rig = Rig::new(&[setting, "max_qp=256"]);
        let a = rig.client(0, Srd);
        rig.adapter(&a).destroy_qp(a.qpn).unwrap();
        let next = rig.adapter(&a).create_qp(a.qp_spec(Srd)).unwrap().qpn;
        assert_eq!((next == a.qpn, next.0 % 256), (is_reused, 0));
        assert_eq!(rig.adapter(&a).query_qp(a.qpn).is_ok(), is_reused);
    }
}
