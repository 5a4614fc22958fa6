//! Creating and destroying CQs: the driver's checks, the rings' memory and the mmap entries.

use std::mem::offset_of;
use std::rc::Rc;

use ferrule_abi::efa::command::{CreateCq, CreateCqResponse};
use ferrule_abi::efa::io::{CQE_SIZE, WIDE_CQE_SIZE};

use super::doorbells::publish;
use super::node::{CqRecord, Node};
use crate::base::ids::Cqn;
use crate::base::memory::Span;
use crate::base::refusal::Result;
use crate::base::shared::{SharedMemory, page_size};
use crate::kernel::driver::{Call, CqInit};
use crate::models::efa::device::CqSpec;
use crate::require;

impl Node<'_> {
    pub fn create_cq(&mut self, call: &mut Call, init: &CqInit) -> Result<(Cqn, u32)> {
        let command = self.check_cq(call, init)?;
        let bytes =
            command.cq_entry_size as usize * init.cqe as usize * usize::from(command.num_sub_cqs);
        let (rings, own) = self.cq_memory(call, init, bytes.next_multiple_of(page_size()))?;
        let mappings = &call.caller.mappings;
        let [doorbell] = self.doorbells(call).take(mappings)?;
        let raises_events = command.flags & CreateCq::WITH_COMPLETION_CHANNEL != 0;
        let spec = CqSpec {
            rings,
            depth: init.cqe,
            entry_size: command.cq_entry_size,
            sub_cqs: command.num_sub_cqs,
            doorbell: raises_events.then(|| doorbell.register()),
            with_sgid: command.flags & CreateCq::WITH_SGID != 0,
            long_ids: self.profile.is_modern()
                && command.flags & CreateCq::WITH_SQ_COMP_64_BIT_REQ_ID != 0,
        };
        let cq = match self.admin(|adapter| adapter.create_cq(spec)) {
            Ok(cq) => cq,
            Err(refusal) => {
                self.doorbells(call).give_back([doorbell]);
                return Err(refusal);
            }
        };

        let mut reply = CreateCqResponse { cq_idx: cq.0 as u16, ..Default::default() };
        let mut entries = Vec::new();
        // A CQ in the caller's memory gets no keys at all, not even one for its doorbell.
        if let Some(own) = own {
            (reply.q_mmap_key, reply.q_mmap_size) =
                (publish(mappings, &mut entries, &own), own.len() as u64);
            if raises_events {
                (reply.db_mmap_key, reply.db_off) = doorbell.publish(mappings, &mut entries);
                reply.comp_mask = CreateCqResponse::HAS_DOORBELL;
            }
        }
        self.state.cqs.insert(cq, CqRecord { doorbell, _entries: entries });
        call.udata.reply(&reply);
        Ok((cq, init.cqe))
    }

    fn check_cq(&self, call: &Call, init: &CqInit) -> Result<CreateCq> {
        let (profile, entries) = (self.profile, init.cqe);
        let (limit, sub_cqs) = (profile.max_cq_depth, profile.sub_cqs);
        let fits = (1..=limit).contains(&entries);
        require!(fits, EINVAL, "a CQ has 1 to {limit} entries, not {entries}");
        let command: CreateCq = profile.input(&call.udata, offset_of!(CreateCq, flags))?;
        profile.refuse_unknown(command.comp_mask != 0, "a comp_mask")?;
        require!(command.reserved == [0; 5], EINVAL, "the command's reserved bytes are not zero");
        let (size, with_sgid) =
            (command.cq_entry_size as usize, command.flags & CreateCq::WITH_SGID != 0);
        require!(
            size == WIDE_CQE_SIZE || size == CQE_SIZE && !with_sgid,
            EINVAL,
            "CQ entries have {WIDE_CQE_SIZE} bytes, or {CQE_SIZE} without source GIDs, not {size}"
        );
        let asked = command.num_sub_cqs;
        let agrees = asked == sub_cqs;
        require!(agrees, EINVAL, "a CQ has {sub_cqs} sub-CQs on this device, not {asked}");
        Ok(command)
    }

    /// The memory for the rings; and the same to map, unless it is the caller's.
    fn cq_memory(
        &self,
        call: &Call,
        init: &CqInit,
        bytes: usize,
    ) -> Result<(Span, Option<SharedMemory>)> {
        let len = bytes as u64;
        let Some(buffer) = &init.buffer else {
            let own = call.caller.mappings.allocate(bytes)?;
            return Ok((Span { memory: Rc::new(own.clone()), address: 0, len }, Some(own)));
        };
        require!(self.profile.is_modern(), EPROTONOSUPPORT, "Linux 6.12 takes no memory for a CQ");
        let given = buffer.len;
        require!(given >= len, EINVAL, "this CQ needs {len} bytes of memory, not {given}");
        Ok((buffer.clone(), None))
    }

    pub fn destroy_cq(&mut self, call: &Call, cq: Cqn) {
        self.free(|adapter| adapter.destroy_cq(cq));
        let record = self.state.cqs.remove(&cq);
        self.doorbells(call).give_back(record.map(|record| record.doorbell));
    }
}
