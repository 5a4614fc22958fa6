//! Shared receive queues.

use ferrule_abi::uverbs::ioctl::create_srq;
use ferrule_abi::uverbs::{CreateSrq, ModifySrq, QuerySrq};
use ferrule_abi::verbs::driver::VerbsSrq;
use ferrule_abi::verbs::{SrqAttr, SrqAttrMask};

use super::{New, Object, Pd, diagnosis};
use crate::kernel::{Call, DriverData, Handle, Kernel, Kind};
use crate::log::diagnose;
use crate::{Errno, Result, SharedReceiveQueues, explain};

/// A shared receive queue of provider `P`. libibverbs fills in its owners.
pub type Srq<P> = Object<VerbsSrq, <P as SharedReceiveQueues>::Srq>;

/// The kernel's number for an SRQ that is neither XRC nor tag matching.
const BASIC: u32 = 0;

impl<T> New<VerbsSrq, T> {
    /// Creates an SRQ, and leaves what the kernel granted in `attr`.
    pub fn create_srq(pd: &Pd, attr: &mut SrqAttr, data: DriverData<'_>) -> Result<Self> {
        let kernel = pd.kernel();
        let SrqAttr { max_wr, max_sge, srq_limit } = *attr;
        Self::with(|head, user_handle| {
            let pd_handle = pd.handle();
            let command =
                CreateSrq { response: 0, user_handle, pd_handle, max_wr, max_sge, srq_limit };
            head.srq.handle =
                send_create(kernel, command, attr, data).map_err(|errno| match errno {
                    Errno::EINVAL => {
                        diagnose(errno, |out| diagnosis::create_srq(out, kernel, max_wr, max_sge))
                    }
                    Errno::ENOMEM => {
                        explain!(errno, "no room for another SRQ (max_srq); destroy some")
                    }
                    _ => errno,
                })?;
            head.srq.context = kernel.context();
            Ok(Handle::new(kernel, Kind::Srq, head.srq.handle))
        })
    }

    /// Creates an SRQ that the kernel does not know.
    pub fn software_srq(pd: &Pd, handle: u32) -> Result<Self> {
        Self::with(|head, _| {
            (head.srq.context, head.srq.handle) = (pd.kernel().context(), handle);
            Ok(Handle::none(pd.kernel()))
        })
    }
}

fn send_create(
    kernel: &Kernel,
    command: CreateSrq,
    granted: &mut SrqAttr,
    mut data: DriverData<'_>,
) -> Result<u32> {
    let mut call = Call::new(create_srq::METHOD);
    call.new_handle(create_srq::HANDLE)
        .handle(create_srq::PD_HANDLE, command.pd_handle)
        .constant(create_srq::TYPE, BASIC)
        .value(create_srq::USER_HANDLE, command.user_handle)
        .value(create_srq::MAX_WR, command.max_wr)
        .value(create_srq::MAX_SGE, command.max_sge)
        .value(create_srq::LIMIT, command.srq_limit)
        .fd(create_srq::EVENT_FD, kernel.async_fd())
        .output(create_srq::RESP_MAX_WR, &mut granted.max_wr)
        .output(create_srq::RESP_MAX_SGE, &mut granted.max_sge)
        .driver(data.lend());
    if let Some(outcome) = kernel.prefer(&mut call) {
        return outcome.map(|()| call.created());
    }
    let reply = kernel.execute(command, data)?;
    (granted.max_wr, granted.max_sge) = (reply.max_wr, reply.max_sge);
    Ok(reply.srq_handle)
}

impl<T> Object<VerbsSrq, T> {
    /// Has the kernel resize the SRQ or arm its limit.
    pub fn modify(
        &self,
        attr: SrqAttr,
        attr_mask: SrqAttrMask,
        data: DriverData<'_>,
    ) -> Result<()> {
        let (kernel, SrqAttr { max_wr, srq_limit, .. }) = (self.kernel(), attr);
        let command = ModifySrq { srq_handle: self.handle(), attr_mask, max_wr, srq_limit };
        kernel.execute(command, data).map_err(|errno| {
            explain!(
                errno,
                "the kernel refused {attr_mask} with max_wr {max_wr} and srq_limit {srq_limit}; \
                 the depth must hold the limit and what is posted, and be at most max_srq_wr ({})",
                kernel.limits().max_srq_wr
            )
        })
    }

    pub(crate) fn query(&self) -> Result<SrqAttr> {
        let command = QuerySrq { srq_handle: self.handle(), ..Default::default() };
        let reply = self.kernel().execute(command, DriverData::none())?;
        Ok(SrqAttr { max_wr: reply.max_wr, max_sge: reply.max_sge, srq_limit: reply.srq_limit })
    }
}
