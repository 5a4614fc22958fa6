//! Completion counters. They exist only as ioctl methods.

use ferrule_abi::uverbs::ioctl::{
    BufferDesc, CounterChange, CounterEntry, attach_comp_cntr, create_comp_cntr, modify_comp_cntr,
};
use ferrule_abi::verbs::driver::VerbsQp;
use ferrule_abi::verbs::{CompCntr, CountedOps};

use super::{New, Object};
use crate::kernel::{Call, Handle, Kernel, Kind};
use crate::{CompletionCounters, Errno, Result, explain};

/// A completion counter of provider `P`.
pub type Counter<P> = Object<CompCntr, <P as CompletionCounters>::Counter>;

impl<T> New<CompCntr, T> {
    /// Creates a counter. `buffers` are the driver's attributes: where the device is to write.
    pub fn create_counter(kernel: &'static Kernel, buffers: &[(u16, BufferDesc)]) -> Result<Self> {
        Self::with(|head, _| {
            let mut call = Call::new(create_comp_cntr::METHOD);
            call.new_handle(create_comp_cntr::HANDLE);
            for (id, buffer) in buffers {
                call.input(*id, buffer);
            }
            kernel.call(&mut call)?;
            *head = CompCntr { context: kernel.context(), handle: call.created() };
            Ok(Handle::new(kernel, Kind::Counter, head.handle))
        })
    }
}

impl<T> Object<CompCntr, T> {
    pub(crate) fn change(&self, entry: CounterEntry, how: CounterChange, value: u64) -> Result<()> {
        self.kernel().call(
            Call::new(modify_comp_cntr::METHOD)
                .handle(modify_comp_cntr::HANDLE, self.handle())
                .constant(modify_comp_cntr::ENTRY, entry.0)
                .constant(modify_comp_cntr::OP, how.0)
                .value(modify_comp_cntr::VALUE, value),
        )
    }

    pub(crate) fn attach<Q>(&self, qp: &Object<VerbsQp, Q>, ops: CountedOps) -> Result<()> {
        let ops = ops & CountedOps::all();
        let mut call = Call::new(attach_comp_cntr::METHOD);
        call.handle(attach_comp_cntr::HANDLE, qp.handle())
            .handle(attach_comp_cntr::CNTR_HANDLE, self.handle())
            .value(attach_comp_cntr::OP_MASK, ops);
        self.kernel().call(&mut call).map_err(|errno| match errno {
            Errno::EBUSY => explain!(errno, "the QP already has a counter for one of {ops}"),
            Errno::EINVAL => {
                explain!(errno, "op_mask {ops} must not be empty, nor the QP past INIT")
            }
            _ => errno,
        })
    }
}
