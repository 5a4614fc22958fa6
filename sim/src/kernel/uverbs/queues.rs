//! Verbs on completion queues and shared receive queues.

use ferrule_abi::uverbs::{CreateCqResp, CreateSrqResp};
use ferrule_abi::verbs::SrqAttr;

use super::command::Command;
use super::events::Audience;
use super::handles::{Handle, Object};
use crate::base::fault;
use crate::base::host::Subject;
use crate::base::refusal::Result;
use crate::kernel::driver::CqInit;
use crate::require;

impl Command<'_> {
    pub fn create_cq(&mut self, init: &CqInit, audience: Audience) -> Result<CreateCqResp> {
        let vectors = self.device.identity.num_comp_vectors;
        require!(
            init.comp_vector < vectors,
            EINVAL,
            "completion vector {} is past the device's {vectors}",
            init.comp_vector
        );
        let what = (fault::Call::Cq, Subject::Cq as _);
        let (cq, cqe) = self.create(what, audience, |driver, call| driver.create_cq(call, init))?;
        Ok(CreateCqResp { cq_handle: self.file.handles.insert(Object::Cq(cq, cqe), &[]), cqe })
    }

    pub fn cq_doorbell_rung(&mut self, cq_handle: Handle) -> Result<()> {
        let cq = self.file.handles.cq(cq_handle)?;
        self.drive(|driver, call| driver.cq_doorbell_rung(call, cq));
        Ok(())
    }

    pub fn cq_drained(&mut self, cq_handle: Handle, taken: u32) -> Result<()> {
        let cq = self.file.handles.cq(cq_handle)?;
        self.drive(|driver, call| driver.cq_drained(call, cq, taken));
        Ok(())
    }

    pub fn create_srq(
        &mut self,
        pd_handle: Handle,
        attr: &SrqAttr,
        audience: Audience,
    ) -> Result<CreateSrqResp> {
        let pd = self.file.handles.pd(pd_handle)?;
        let what = (fault::Call::Srq, Subject::Srq as _);
        let (srq, granted) =
            self.create(what, audience, |driver, call| driver.create_srq(call, pd, attr))?;
        let srq_handle = self.file.handles.insert(Object::Srq(srq), &[pd_handle]);
        Ok(CreateSrqResp { srq_handle, max_wr: granted.max_wr, max_sge: granted.max_sge, srqn: 0 })
    }
}
