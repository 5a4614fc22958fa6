//! Admin commands: each is decoded, given to the adapter, and its answer encoded.

mod features;
mod layout;
mod page_list;
mod queues;

use std::rc::Rc;

use ferrule_abi::efa::command::query_mr;
use ferrule_abi::verbs::{Access, Gid};
use ferrule_sim::base::ids::{Ahn, CounterNumber, Cqn, Pdn, Qpn};
use ferrule_sim::base::refusal::Result;
use ferrule_sim::base::region::{Key, Region};
use ferrule_sim::kernel::driver::read_padded;
use ferrule_sim::models::efa::device::{CounterUpdate, QpEvents, Uar};
use ferrule_sim::models::efa::profile::{MAX_MR_PAGES, PAGE_SIZES};
use ferrule_sim::{refusal, require};
use zerocopy::{Immutable, IntoBytes};

use self::layout::{
    AttachCounter, CommandHeader, CompletionHeader, CreateAh, CreateCounter, DestroyAh,
    ModifyCounter, RegisterRegion, RegisterRegionReply, opcode, status,
};
use self::page_list::{PageList, Source};
use crate::function::registers::ENTRY_SIZE;
use crate::function::{Function, NODE};

/// The bytes that follow a completion's header.
type Reply = Vec<u8>;

fn reply(value: impl IntoBytes + Immutable) -> Reply {
    value.as_bytes().into()
}

impl Function {
    /// Runs a command and returns its completion, without the phase.
    pub fn execute(&mut self, command: &[u8; ENTRY_SIZE], consumed: u16) -> [u8; ENTRY_SIZE] {
        let header: CommandHeader = read_padded(command);
        let (status, body) = match self.dispatch(header, &command[size_of::<CommandHeader>()..]) {
            Ok(body) => (status::SUCCESS, body),
            Err(refusal) => {
                eprintln!("ferrule-vfio: refused admin opcode {}: {refusal}", header.opcode);
                let status = match refusal.errno {
                    libc::ENOMEM => status::OUT_OF_RESOURCES,
                    libc::EOPNOTSUPP => status::UNSUPPORTED,
                    _ => status::ILLEGAL_PARAMETER,
                };
                (status, Reply::new())
            }
        };
        let id = header.id & CommandHeader::ID_MASK;
        let header = CompletionHeader { id, status, consumed, ..Default::default() };
        read_padded(&[header.as_bytes(), &body].concat())
    }

    fn dispatch(&mut self, header: CommandHeader, body: &[u8]) -> Result<Reply> {
        // Many commands are only the number of an object, in 16 or in 32 bits.
        let (short, long) = (u32::from(read_padded::<u16>(body)), read_padded::<u32>(body));
        let adapter = self.network.adapter_mut(NODE);
        match header.opcode {
            opcode::ALLOC_UAR => adapter.alloc_uar().map(|uar| reply(uar.0)),
            opcode::DEALLOC_UAR => adapter.dealloc_uar(Uar(short)).map(reply),
            opcode::ALLOC_PD => adapter.alloc_pd().map(|pd| reply(pd.0)),
            opcode::DEALLOC_PD => adapter.dealloc_pd(Pdn(short)).map(reply),
            opcode::CREATE_AH => {
                let CreateAh { gid, pd } = read_padded(body);
                adapter.create_ah(Pdn(pd.into()), Gid(gid)).map(|ah| reply(ah.0))
            }
            opcode::DESTROY_AH => {
                let DestroyAh { ah, pd } = read_padded(body);
                adapter.destroy_ah(Pdn(pd.into()), Ahn(ah.into())).map(reply)
            }
            opcode::REGISTER_REGION => self.register_region(header, read_padded(body)).map(reply),
            opcode::DEREGISTER_REGION => {
                let region = self.host.regions.remove(Key(long));
                let region =
                    region.ok_or_else(|| refusal!(EINVAL, "no region has the key {long:#x}"))?;
                adapter.release_region(&region).map(reply)
            }
            opcode::CREATE_QP => self.create_qp(read_padded(body)).map(reply),
            opcode::MODIFY_QP => self.modify_qp(read_padded(body)).map(reply),
            opcode::QUERY_QP => self.query_qp(Qpn(long)).map(reply),
            opcode::DESTROY_QP => adapter.destroy_qp(Qpn(long)).map(reply),
            opcode::CREATE_CQ => self.create_cq(read_padded(body)).map(reply),
            opcode::DESTROY_CQ => self.destroy_cq(Cqn(short)).map(reply),
            opcode::CREATE_EQ => self.create_event_queue(read_padded(body)).map(reply),
            opcode::DESTROY_EQ => self.destroy_event_queue(short).map(reply),
            opcode::GET_FEATURE => self.get_feature(read_padded(body)),
            opcode::SET_FEATURE => self.set_feature(read_padded(body)).map(reply),
            opcode::GET_STATS => self.get_stats(read_padded(body)),
            opcode::CREATE_COUNTER => {
                let copy = self.guest.span(read_padded::<CreateCounter>(body).address, 8)?;
                adapter.create_counter(copy).map(|counter| reply(counter.0))
            }
            opcode::DESTROY_COUNTER => adapter.destroy_counter(CounterNumber(long)).map(reply),
            opcode::MODIFY_COUNTER => self.modify_counter(read_padded(body)).map(reply),
            opcode::ATTACH_COUNTER | opcode::DETACH_COUNTER => {
                self.attach_or_detach_counter(header.opcode, read_padded(body)).map(reply)
            }
            _ => Err(refusal!(EOPNOTSUPP, "the device has no such command")),
        }
    }

    fn register_region(
        &mut self,
        header: CommandHeader,
        command: RegisterRegion,
    ) -> Result<RegisterRegionReply> {
        let RegisterRegion { pd, pages, length, flags, permissions, iova, .. } = command;
        let page_size = 1u64 << (flags & RegisterRegion::PAGE_SHIFT_MASK);
        let is_offered = page_size & PAGE_SIZES != 0;
        require!(is_offered, EINVAL, "the device has no pages of {page_size:#x} bytes");
        // The driver leaves the command's own page count zero.
        let count = (iova % page_size).saturating_add(length).div_ceil(page_size);
        let fits = count <= MAX_MR_PAGES.into();
        require!(fits, EINVAL, "a region has at most {MAX_MR_PAGES} pages, not {count}");
        let source = if header.flags & CommandHeader::HAS_BUFFER == 0 {
            Source::Inline(&pages)
        } else if header.flags & CommandHeader::BUFFER_IS_INDIRECT == 0 {
            Source::Direct(read_padded(pages.as_bytes()))
        } else {
            Source::Indirect(read_padded(pages.as_bytes()))
        };
        let memory = Rc::new(PageList::copy(&self.guest, source, count as usize, page_size)?);
        let region = Region {
            node: NODE,
            pid: 0,
            pd: Pdn(pd.into()),
            iova,
            len: length,
            // The device's three permission bits are the first three of verbs.
            access: Access(permissions.into()),
            memory,
            address: iova % page_size,
        };
        self.adapter().admit_region(&region)?;
        let Key(key) = self.host.regions.insert(region);
        let validity = query_mr::VALID_RECV | query_mr::VALID_RDMA_READ | query_mr::VALID_RDMA_RECV;
        let validity = validity as u8;
        Ok(RegisterRegionReply { lkey: key, rkey: key, validity, interconnects: [0; 3] })
    }

    fn modify_counter(&mut self, command: ModifyCounter) -> Result<()> {
        let update = match command.operation {
            ModifyCounter::SET => CounterUpdate::Set(command.value),
            ModifyCounter::ADD => CounterUpdate::Add(command.value),
            other => return Err(refusal!(EINVAL, "counters have no operation {other}")),
        };
        self.adapter().update_counter(CounterNumber(command.counter), update)
    }

    fn attach_or_detach_counter(&mut self, opcode: u8, command: AttachCounter) -> Result<()> {
        let (counter, qp) = (CounterNumber(command.counter), Qpn(command.qp));
        let events = QpEvents::from_bits(command.events).filter(|_| command.kind == 0);
        let events =
            events.ok_or_else(|| refusal!(EOPNOTSUPP, "the device can't count these events"))?;
        match opcode {
            opcode::ATTACH_COUNTER => self.adapter().attach_counter(counter, qp, events),
            _ => self.adapter().detach_counter(counter, qp, events),
        }
    }
}
