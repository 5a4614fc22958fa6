//! Queue pairs: creation and multicast.

use core::ffi::c_void;

use ferrule_abi::uverbs::ioctl::{QP_CREATE_SQ_SIG_ALL, create_qp};
use ferrule_abi::uverbs::{AttachMcast, CreateQp, CreateQpResp, DetachMcast};
use ferrule_abi::verbs::driver::VerbsQp;
use ferrule_abi::verbs::{self, Gid, QpCap, QpInitMask, QpType, SendOps};

use super::{Cq, New, Object, Pd, diagnosis};
use crate::kernel::{Call, DriverData, Handle, Kernel, Kind};
use crate::log::diagnose;
use crate::{Errno, Provider, Result, copy_fields, explain};

/// A queue pair of provider `P`.
pub type Qp<P> = Object<VerbsQp, <P as Provider>::Qp>;

/// Proof that a QP's requests carry address handles, which is what makes one safe to follow.
#[derive(Clone, Copy, Debug)]
pub struct Datagrams(());

/// What the application asked of a QP. Its domain and CQs are known to be on this device.
pub struct QpRequest<'a, P: Provider> {
    /// The protection or parent domain.
    pub pd: &'a Pd,
    /// Where sends complete.
    pub send_cq: &'a Cq<P>,
    /// Where receives complete.
    pub recv_cq: &'a Cq<P>,
    /// The least depths and sizes.
    pub cap: QpCap,
    /// Whether every send completes, signalled or not.
    pub signal_all: bool,
    /// The optional fields that were set. No creation flag is.
    pub mask: QpInitMask,
    /// The `ibv_wr_*` calls that are wanted, if that API is.
    pub send_ops: Option<SendOps>,
    pub(crate) qp_type: QpType,
    /// The shared receive queue and its handle.
    pub(crate) srq: Option<(*mut verbs::Srq, u32)>,
    pub(crate) qp_context: *mut c_void,
}

impl<'a, P: Provider> QpRequest<'a, P> {
    /// For a QP of the provider's own, which the application never sees.
    pub fn internal(pd: &'a Pd, cq: &'a Cq<P>, qp_type: QpType, cap: QpCap) -> Self {
        Self {
            pd,
            send_cq: cq,
            recv_cq: cq,
            cap,
            signal_all: false,
            mask: QpInitMask::PD,
            send_ops: None,
            qp_type,
            srq: None,
            qp_context: core::ptr::null_mut(),
        }
    }

    /// The transport.
    pub fn qp_type(&self) -> QpType {
        self.qp_type
    }

    /// The SRQ that receives come from.
    pub fn srq(&self) -> Option<*mut verbs::Srq> {
        self.srq.map(|(srq, _)| srq)
    }

    /// Whether receives come from an SRQ.
    pub fn has_srq(&self) -> bool {
        self.srq.is_some()
    }

    /// For UD, and for a driver's own datagram transport.
    pub fn datagrams(&self) -> Option<Datagrams> {
        matches!(self.qp_type, QpType::UD | QpType::DRIVER).then_some(Datagrams(()))
    }

    fn command(&self, user_handle: u64) -> CreateQp {
        let mut command = CreateQp {
            user_handle,
            pd_handle: self.pd.handle(),
            send_cq_handle: self.send_cq.handle(),
            recv_cq_handle: self.recv_cq.handle(),
            srq_handle: self.srq.map_or(0, |(_, handle)| handle),
            is_srq: self.has_srq().into(),
            sq_sig_all: self.signal_all.into(),
            qp_type: self.qp_type.0 as u8,
            ..Default::default()
        };
        let cap = self.cap;
        copy_fields!(command, cap: max_send_wr max_recv_wr max_send_sge max_recv_sge max_inline_data);
        command
    }
}

impl<T> New<VerbsQp, T> {
    /// Creates a QP. Also returns the capacities that the kernel granted.
    pub fn create_qp<P: Provider>(
        request: &QpRequest<'_, P>,
        data: DriverData<'_>,
    ) -> Result<(Self, QpCap)> {
        let kernel = request.pd.kernel();
        let mut granted = request.cap;
        let qp = Self::for_request(request, |user_handle| {
            let (handle, number) =
                send_create(kernel, request.command(user_handle), &mut granted, data).map_err(
                    |errno| explain_create(errno, kernel, request.cap, request.has_srq()),
                )?;
            Ok((Handle::new(kernel, Kind::Qp, handle), handle, number))
        })?;
        Ok((qp, granted))
    }

    /// Creates a QP that the kernel does not know. `create` is given the address by which events
    /// name it, and returns its handle and its number.
    pub fn software_qp<P: Provider>(
        request: &QpRequest<'_, P>,
        create: impl FnOnce(u64) -> Result<(u32, u32)>,
    ) -> Result<Self> {
        let none = Handle::none(request.pd.kernel());
        Self::for_request(request, |at| create(at).map(|(handle, number)| (none, handle, number)))
    }

    fn for_request<P: Provider>(
        request: &QpRequest<'_, P>,
        create: impl FnOnce(u64) -> Result<(Handle, u32, u32)>,
    ) -> Result<Self> {
        let mut qp = Self::with(|head, user_handle| {
            let (owner, handle, number) = create(user_handle)?;
            let qp = &mut head.ex.qp_base;
            (qp.context, qp.qp_context) = (owner.kernel.context(), request.qp_context);
            (qp.handle, qp.qp_num, qp.qp_type) = (handle, number, request.qp_type);
            qp.pd = request.pd.head();
            qp.send_cq = request.send_cq.head().cast();
            qp.recv_cq = request.recv_cq.head().cast();
            qp.srq = request.srq().unwrap_or(core::ptr::null_mut());
            Ok(owner)
        })?;
        qp.pd_handle = request.pd.handle();
        Ok(qp)
    }

    /// The QP's number.
    pub fn number(&self) -> u32 {
        self.head.ex.qp_base.qp_num
    }
}

/// Returns the handle and the number. `cap` goes in as asked and comes out as granted.
fn send_create(
    kernel: &Kernel,
    command: CreateQp,
    cap: &mut QpCap,
    mut data: DriverData<'_>,
) -> Result<(u32, u32)> {
    let (asked, mut number) = (*cap, 0);
    let mut call = Call::new(create_qp::METHOD);
    call.new_handle(create_qp::HANDLE)
        .handle(create_qp::PD_HANDLE, command.pd_handle)
        .handle(create_qp::SEND_CQ_HANDLE, command.send_cq_handle)
        .handle(create_qp::RECV_CQ_HANDLE, command.recv_cq_handle)
        .constant(create_qp::TYPE, command.qp_type)
        .value(create_qp::USER_HANDLE, command.user_handle)
        .input(create_qp::CAP, &asked)
        .fd(create_qp::EVENT_FD, kernel.async_fd())
        .output(create_qp::RESP_CAP, cap)
        .output(create_qp::RESP_QP_NUM, &mut number)
        .driver(data.lend());
    if command.sq_sig_all != 0 {
        call.value(create_qp::FLAGS, QP_CREATE_SQ_SIG_ALL);
    }
    if command.is_srq != 0 {
        call.handle(create_qp::SRQ_HANDLE, command.srq_handle);
    }
    if let Some(outcome) = kernel.prefer(&mut call) {
        let handle = call.created();
        return outcome.map(|()| (handle, number));
    }
    let reply: CreateQpResp = kernel.execute(command, data)?;
    copy_fields!(cap, reply: max_send_wr max_recv_wr max_send_sge max_recv_sge max_inline_data);
    Ok((reply.qp_handle, reply.qpn))
}

fn explain_create(errno: Errno, kernel: &Kernel, cap: QpCap, has_srq: bool) -> Errno {
    match errno {
        Errno::EINVAL => diagnose(errno, |out| diagnosis::create_qp(out, kernel, cap, has_srq)),
        Errno::ENOMEM => {
            explain!(
                errno,
                "no room for another QP (max_qp is {}); destroy some",
                kernel.limits().max_qp
            )
        }
        _ => errno,
    }
}

impl<T> Object<VerbsQp, T> {
    /// Joins or leaves a multicast group.
    pub(crate) fn set_membership(&self, gid: Gid, mlid: u16, member: bool) -> Result<()> {
        let (kernel, qp_handle, gid, none) =
            (self.kernel(), self.handle(), gid.0, DriverData::none());
        let (outcome, rule) = if member {
            let command = AttachMcast { gid, qp_handle, mlid, reserved: 0 };
            (
                kernel.execute(command, none),
                "it takes a UD QP, a GID in ff00::/8 and a LID from 0xc000",
            )
        } else {
            let command = DetachMcast { gid, qp_handle, mlid, reserved: 0 };
            (kernel.execute(command, none), "the QP must be in that group, under that LID")
        };
        let group = core::net::Ipv6Addr::from(gid);
        outcome.map_err(|errno| match errno {
            Errno::ENOMEM => {
                explain!(errno, "group {group} is over max_mcast_grp or max_mcast_qp_attach")
            }
            _ => explain!(errno, "group {group} with LID {mlid:#x} was refused: {rule}"),
        })
    }
}
