//! Running down the kernel's stale count of a QP's receives.
//!
//! Since Linux 5.3 rdmavt counts the pending receives as it takes one, and does not look at the
//! ring's head again while that count is [`TRUSTED`] or more. The count outlives both a flush and
//! RESET, so in the QP's next life the kernel would take slots that hold no receive.
//!
//! Only taking a receive lowers it. So before such a QP goes to RTR, a QP of our own on the same
//! port sends it empty messages. Their completions are removed from the CQ, under its lock.

use std::thread;
use std::time::{Duration, Instant};

use ferrule_abi::uverbs::{self, ModifyQp, QpDest, SendTarget};
use ferrule_abi::verbs::driver::VerbsQp;
use ferrule_abi::verbs::{
    Access, AhAttr, QpAttr, QpAttrMask, QpCap, QpState, QpType, Sge, WcStatus, WrOpcode,
};
use ferrule_core::kernel::DriverData;
use ferrule_core::objects::{New, Object, Pd, QpChange, QpRequest};
use ferrule_core::{Errno, Provider, Result, heap, refuse};

use crate::completion_queue::{self, CompletionQueue, Cq};
use crate::ring::{CompletionRing, ReceiveRing};
use crate::submission;

const TRUSTED: u32 = 16;
/// Messages at a time. Twice as many receives are shown, in case an old peer on this port sends too.
const BURST: u32 = TRUSTED / 2;
/// Every message and receive of a burst could complete with an error.
const SPARE_CQES: u32 = BURST + TRUSTED;
/// An old peer on this port can break a try, and fails as it does so.
const TRIES: u32 = 4;
const PATIENCE: Duration = Duration::from_secs(5);

/// Any key that keeps other senders' datagrams out.
const QKEY: u32 = 0x5ca1_ec07;
const GRH_BYTES: usize = 40;
const MTU_256: u8 = 1;

/// The most slots that the kernel may take without looking, if `posted` were ever pending at once.
pub fn blind_slots(posted: u32) -> u32 {
    posted.saturating_sub(TRUSTED - 1)
}

/// Makes the kernel take `count` receives that nobody sees. `qp` is left as it was found: in INIT,
/// with fewer than `count` receives at the start of its ring.
pub fn run_down<P: Provider<Cq = CompletionQueue>, T>(
    qp: &Object<VerbsQp, T>,
    cq: &Cq,
    ring: &mut ReceiveRing,
    mut count: u32,
) -> Result<()> {
    let (kernel, qp_type, pd) = (qp.kernel(), qp.qp_type(), Pd::of(qp)?);
    let (attr, _) = qp.query(QpAttrMask::STATE)?;
    let (port_num, dlid) = (attr.port_num, kernel.query_port(attr.port_num)?.lid);

    // A datagram needs an address handle, and its receive room for a GRH, though none is written.
    let (mut target, mut sge, mut _datagram_needs) = (SendTarget::default(), None, None);
    if qp_type == QpType::UD {
        let buffer = heap::boxed([0u8; GRH_BYTES])?;
        let (addr, length) = (buffer.as_ptr().addr() as u64, GRH_BYTES as u32);
        let mr = pd.register(addr, length.into(), addr, Access::LOCAL_WRITE)?;
        let ah = pd.create_ah::<P>(&AhAttr { dlid, port_num, ..AhAttr::default() })?;
        target = SendTarget::ud(ah.handle(), qp.number(), QKEY);
        sge = Some(Sge { addr, length, lkey: mr.lkey() });
        _datagram_needs = Some((ah, mr, buffer));
    }
    let message = uverbs::SendWr { opcode: WrOpcode::SEND, wr: target, ..Default::default() };

    let cap = QpCap { max_send_wr: 8 * BURST, max_send_sge: 1, ..QpCap::default() };
    let request = QpRequest::<P>::internal(&pd, cq, qp_type, cap);
    let sender = New::create_qp(&request, DriverData::new(&(), &mut 0u64))?.0.finish(());

    let mut locked = completion_queue::lock_with_room(cq, SPARE_CQES)?;
    let completions = locked.current(kernel)?;
    let others = completions.waiting()?;
    let mut ours = OwnCompletions { completions, others, qp_nums: [qp.number(), sender.number()] };
    let to_init = to_init(qp_type, &attr);
    let to_rtr = |peer| to_rtr(qp_type, QpDest { dlid, port_num, ..QpDest::default() }, peer);

    for _ in 0..TRIES {
        let outcome = ring.with_spares(TRUSTED, sge.as_slice(), |show_spares| {
            show_spares();
            let mut exchange = || {
                qp.modify(&to_rtr(sender.number()))?;
                for change in [&to_init, &to_rtr(qp.number()), &to_rts(qp_type)] {
                    sender.modify(change)?;
                }
                while count > 0 {
                    show_spares();
                    submission::repeat(&sender, message, BURST)?;
                    ours.await_burst()?;
                    count = count.saturating_sub(BURST);
                }
                Ok(())
            };
            let outcome = exchange();
            let reset = QpChange::to(QpState::RESET);
            sender.modify(&reset).and(qp.modify(&reset)).and(outcome)
        });
        ours.remove()?;
        qp.modify(&to_init)?;
        if outcome != Err(Errno::EAGAIN) {
            return outcome;
        }
    }
    Err(unreachable_from_own_port(qp.number()))
}

fn unreachable_from_own_port(number: u32) -> Errno {
    refuse!(
        EIO,
        "QP {number} gets no messages from its own port, so the kernel still counts the receives \
         that RESET discarded; bring the port up and try again, or create another QP"
    )
}

/// The completions of the two QPs, among those of the application.
struct OwnCompletions<'a> {
    completions: &'a mut CompletionRing,
    /// How many of the oldest are known to be the application's. They may have the same numbers.
    others: u32,
    qp_nums: [u32; 2],
}

impl OwnCompletions<'_> {
    /// Returns how many it removed, and whether any was an error.
    fn remove(&mut self) -> Result<(u32, bool)> {
        let (mut count, mut failed) = (0, false);
        self.others = self.completions.remove(self.others, |wc| {
            let is_ours = self.qp_nums.contains(&wc.qp_num);
            count += u32::from(is_ours);
            failed |= is_ours && wc.status != WcStatus::SUCCESS;
            is_ours
        })?;
        Ok((count, failed))
    }

    /// `EAGAIN` if either QP has failed.
    fn await_burst(&mut self) -> Result<()> {
        let (start, mut arrived) = (Instant::now(), 0);
        while arrived < BURST {
            match self.remove()? {
                (_, true) => return Err(Errno::EAGAIN),
                (0, _) if start.elapsed() > PATIENCE => {
                    return Err(unreachable_from_own_port(self.qp_nums[0]));
                }
                (0, _) => thread::sleep(Duration::from_micros(10)),
                (count, _) => arrived += count,
            }
        }
        Ok(())
    }
}

/// A move to `state`, with the attributes of `common` that `mask` names.
fn change(state: QpState, mask: QpAttrMask, common: ModifyQp) -> QpChange {
    QpChange(ModifyQp { attr_mask: QpAttrMask::STATE | mask, qp_state: state.0 as u8, ..common })
}

/// The change that the application made.
fn to_init(qp_type: QpType, attr: &QpAttr) -> QpChange {
    let QpAttr { pkey_index, port_num, qkey, qp_access_flags, .. } = *attr;
    let key = if qp_type == QpType::UD { QpAttrMask::QKEY } else { QpAttrMask::ACCESS_FLAGS };
    let values = ModifyQp { pkey_index, port_num, qkey, qp_access_flags, ..ModifyQp::default() };
    change(QpState::INIT, QpAttrMask::PKEY_INDEX | QpAttrMask::PORT | key, values)
}

/// Grants no remote access, whatever the application's QP is to have.
fn to_rtr(qp_type: QpType, dest: QpDest, dest_qp_num: u32) -> QpChange {
    use QpAttrMask as M;
    let path = M::AV | M::PATH_MTU | M::DEST_QPN | M::RQ_PSN | M::ACCESS_FLAGS;
    let mask = match qp_type {
        QpType::UD => M::QKEY,
        QpType::UC => path,
        _ => path | M::MAX_DEST_RD_ATOMIC | M::MIN_RNR_TIMER,
    };
    let values =
        ModifyQp { dest, dest_qp_num, path_mtu: MTU_256, qkey: QKEY, ..Default::default() };
    change(QpState::RTR, mask, values)
}

fn to_rts(qp_type: QpType) -> QpChange {
    use QpAttrMask as M;
    let retries = M::TIMEOUT | M::RETRY_CNT | M::RNR_RETRY | M::MAX_QP_RD_ATOMIC;
    let mask = if qp_type == QpType::RC { M::SQ_PSN | retries } else { M::SQ_PSN };
    change(QpState::RTS, mask, ModifyQp { timeout: 14, retry_cnt: 7, ..ModifyQp::default() })
}
