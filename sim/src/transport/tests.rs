//! A model that routes by GID and has no quirks. The models' own tests cover the rest.

use std::rc::Rc;

use ferrule_abi::uverbs::{ModifyQp, QpCap, QpDest, QueryDeviceResp};
use ferrule_abi::verbs::{
    Access, Gid, QpState, QpType, SendFlags, Sge, Wc, WcOpcode, WcStatus, WrOpcode,
};

use super::device::Device;
use super::network::Network;
use super::packet::{MTU_4096, SendWr, Target};
use super::port::{Entered, Port, Quirks, Receive, Receives, WorkQueues};
use super::qp_state::QpInit;
use crate::base::host::Host;
use crate::base::ids::{Cqn, NodeId, Pdn, Qpn};
use crate::base::region::Region;
use crate::base::shared::SharedMemory;

const NODE: NodeId = NodeId(0);
const GID: Gid = Gid([7; 16]);
const IOVA: u64 = 0x7000;

/// One receive that is always posted, and every completion's status.
struct Queues(Sge, Vec<WcStatus>);

impl WorkQueues for Queues {
    fn take_receive(&mut self, _: Receives) -> Option<Receive> {
        Some(Receive { wr_id: 0, pd: Pdn(0), sges: Some(vec![self.0]) })
    }
    fn use_receive(&mut self, _: Receives) -> bool {
        false
    }
    fn flush_receives(&mut self, _: Qpn) -> Vec<u64> {
        Vec::new()
    }
    fn complete(&mut self, _: Cqn, entry: &Wc, _: bool) -> Option<Entered> {
        self.1.push(entry.status);
        Some(Entered { slot: 0, notifies: false })
    }
}

/// Has an RC QP send `length` bytes to its own receive of 8, posting in SQD. `change` has the last
/// word on its attributes. Returns the statuses once nothing more can happen.
fn send_to_self(length: u32, change: impl Fn(&mut ModifyQp)) -> Vec<WcStatus> {
    let (host, memory) = (&mut Host::default(), Rc::new(SharedMemory::new(64).unwrap()));
    let (pd, access) = (Pdn(0), Access::LOCAL_WRITE);
    let region = Region { node: NODE, pid: 0, pd, iova: IOVA, len: 64, access, memory, address: 0 };
    let sge = Sge { addr: IOVA, length: 8, lkey: host.regions.insert(region).0 };
    let port = Port::new(NODE, None, vec![GID], Quirks::NONE, Default::default());
    let limits = QueryDeviceResp { max_qp: 1, max_pkeys: 1, ..Default::default() };
    let mut device = Device::new(port, Queues(sge, Vec::new()), limits);
    let (send_cq, recv_cq, qp_type) = (Cqn(0), Cqn(0), QpType::RC);
    let (cap, sq_sig_all) = (QpCap { max_send_wr: 1, ..Default::default() }, true);
    let init =
        QpInit { pd, send_cq, recv_cq, srq: None, qp_type, cap, sq_sig_all, create_flags: 0 };
    let number = device.create_qp(&init, 0, |_, _| Ok(())).unwrap();

    let dest = QpDest { dgid: GID.0, is_global: 1, ..Default::default() };
    let mut attr = ModifyQp {
        dest,
        dest_qp_num: number.0,
        path_mtu: MTU_4096,
        timeout: 1,
        ..Default::default()
    };
    change(&mut attr);
    let mut network = Network::new(vec![device], true);
    for to in [QpState::INIT, QpState::RTR, QpState::RTS, QpState::SQD, QpState::RTS] {
        let mut qp = network[NODE].qp(host, number);
        let (needed, _) =
            ferrule_abi::verbs::transition_attributes(qp_type, qp.scope.qp.state, to).unwrap();
        let attr_mask = needed | ferrule_abi::verbs::QpAttrMask::STATE;
        qp.modify(&ModifyQp { attr_mask, qp_state: to.0 as u8, ..attr }).unwrap();
        if to == QpState::SQD {
            let (opcode, send_flags, target) = (WrOpcode::SEND, SendFlags::empty(), Target::Peer);
            let sg_list = &[Sge { length, ..sge }];
            let request =
                SendWr { wr_id: 0, opcode, send_flags, imm_data: 0, target, sg_list, inline: None };
            qp.requester.sq.post(&mut qp.scope, &request, None, Some(WcOpcode::SEND));
            network.start_sends(host, (NODE, number), true);
        }
    }
    while let Some(deadline) = network.step(host).deadline {
        host.now = deadline;
    }
    network[NODE].queues.1.clone()
}

#[test]
fn a_send_finds_its_port_by_gid_and_resumes_with_the_qp() {
    assert_eq!(send_to_self(8, |_| {}), [WcStatus::SUCCESS; 2]);
    assert_eq!(send_to_self(8, |attr| attr.dest.dgid[15] += 1), [WcStatus::RETRY_EXC_ERR]);
}

#[test]
fn a_short_receive_has_the_length_error() {
    assert_eq!(send_to_self(9, |_| {}), [WcStatus::LOC_LEN_ERR, WcStatus::REM_INV_REQ_ERR]);
}

#[test]
fn psns_must_match_within_a_port_and_a_timeout_of_zero_waits_for_ever() {
    assert_eq!(send_to_self(8, |attr| attr.sq_psn = 5), [WcStatus::RETRY_EXC_ERR]);
    assert_eq!(send_to_self(8, |attr| (attr.dest.dgid[0], attr.timeout) = (0, 0)), []);
}
