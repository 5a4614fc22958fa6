//! The methods of the verbs ioctl.

use ferrule_abi::uverbs::ioctl::{
    self, CoreSupport, CounterChange, CounterEntry, DRIVER_NAMESPACE, Method, Object as Kind,
};
use ferrule_abi::uverbs::{DestroyCqResp, GidEntry, QpCap, QueryPortResp, QueryPortRespEx};
use ferrule_abi::verbs::{CountedOps, SrqAttr};
use zerocopy::IntoBytes;

use super::command::Command;
use super::events::{self, Audience};
use super::handles::Object;
use super::ioctl::{Arguments, Handler};
use super::qp::NewQp;
use super::region_methods::{advise_mr, driver_region_method, query_mr, reg_dmabuf_mr, reg_mr};
use super::regions::Buffer;
use crate::base::refusal::Result;
use crate::kernel::driver::CqInit;
use crate::{refusal, require};

/// A method's handler, and the number of its core attributes, whose ids count from 0.
pub(super) fn find(method: Method) -> Option<(Handler, u16)> {
    use ioctl as id;
    let (handler, last): (Handler, u16) = match method {
        id::invoke_write::METHOD => {
            (|command, arguments| command.invoke_write(arguments), id::invoke_write::WRITE_CMD)
        }
        id::get_context::METHOD => (get_context, id::get_context::CORE_SUPPORT),
        id::query_context::METHOD => (query_context, id::query_context::CORE_SUPPORT),
        id::alloc_async_event::METHOD => (alloc_async_event, id::alloc_async_event::FD_HANDLE),
        id::query_port::METHOD => (query_port, id::query_port::RESP),
        id::query_port_speed::METHOD => (query_port_speed, id::query_port_speed::RESP),
        id::query_gid_table::METHOD => (query_gid_table, id::query_gid_table::RESP_NUM_ENTRIES),
        id::query_gid_entry::METHOD => (query_gid_entry, id::query_gid_entry::RESP_ENTRY),
        id::create_cq::METHOD => (create_cq, id::create_cq::BUF_UMEM),
        id::create_qp::METHOD => (create_qp, id::create_qp::RESP_QP_NUM),
        id::create_srq::METHOD => (create_srq, id::create_srq::RESP_SRQ_NUM),
        id::reg_mr::METHOD => (reg_mr, id::reg_mr::RESP_RKEY),
        id::reg_dmabuf_mr::METHOD => (reg_dmabuf_mr, id::reg_dmabuf_mr::RESP_RKEY),
        id::query_mr::METHOD => (query_mr, id::query_mr::RESP_IOVA),
        id::advise_mr::METHOD => (advise_mr, id::advise_mr::SGE_LIST),
        id::query_comp_cntr_caps::METHOD => {
            (query_counter_caps, id::query_comp_cntr_caps::SUPPORTED_QP_ATTACH_OPS)
        }
        id::create_comp_cntr::METHOD => (create_counter, id::create_comp_cntr::HANDLE),
        id::modify_comp_cntr::METHOD => (modify_counter, id::modify_comp_cntr::VALUE),
        id::read_comp_cntr::METHOD => (read_counter, id::read_comp_cntr::RESP_VALUE),
        id::attach_comp_cntr::METHOD => (attach_counter, id::attach_comp_cntr::OP_MASK),
        id::destroy_cq::METHOD | id::destroy_qp::METHOD | id::destroy_srq::METHOD => {
            (destroy, id::destroy_cq::RESP)
        }
        id::destroy_pd::METHOD
        | id::destroy_mr::METHOD
        | id::destroy_mw::METHOD
        | id::destroy_ah::METHOD
        | id::destroy_comp_cntr::METHOD => (destroy, id::destroy_pd::HANDLE),
        Method { object: Kind::MR, id: DRIVER_NAMESPACE.. } => {
            return Some((driver_region_method, 0));
        }
        _ => return None,
    };
    Some((handler, last + 1))
}

/// No driver here can describe a context to a process that imports it.
fn query_context(_: &mut Command, _: &Arguments) -> Result<()> {
    Err(refusal!(EOPNOTSUPP, "this device's contexts cannot be imported"))
}

fn get_context(command: &mut Command, arguments: &Arguments) -> Result<()> {
    use ioctl::get_context::{CORE_SUPPORT, NUM_COMP_VECTORS};
    command.output(arguments, NUM_COMP_VECTORS, &{ command.device.identity.num_comp_vectors })?;
    command.output(arguments, CORE_SUPPORT, &CoreSupport::OPTIONAL_MR_ACCESS)?;
    command.with_udata(arguments, Command::alloc_context)
}

fn alloc_async_event(command: &mut Command, arguments: &Arguments) -> Result<()> {
    let number_at = arguments.get(ioctl::alloc_async_event::FD_HANDLE)?.data_address();
    command.store(number_at, 0u64.as_bytes())?;
    command.open_event_file(events::Kind::Async, number_at)
}

fn query_port(command: &mut Command, arguments: &Arguments) -> Result<()> {
    use ioctl::query_port::{PORT_NUM, RESP};
    arguments.expect_outputs::<QueryPortResp>(&[RESP])?;
    command.check_port(arguments.value::<u8>(PORT_NUM)?.into())?;
    let legacy_resp = command.driver.port_attr(command.node());
    let active_speed_ex = legacy_resp.active_speed.into();
    command.output(
        arguments,
        RESP,
        &QueryPortRespEx { legacy_resp, active_speed_ex, ..Default::default() },
    )
}

fn query_port_speed(command: &mut Command, arguments: &Arguments) -> Result<()> {
    use ioctl::query_port_speed::{PORT_NUM, RESP};
    arguments.expect_outputs::<u64>(&[RESP])?;
    command.check_port(arguments.value::<u32>(PORT_NUM)?.into())?;
    let speed = command.drive(|driver, call| driver.query_port_speed(call))?;
    command.output(arguments, RESP, &speed)
}

fn query_gid_table(command: &mut Command, arguments: &Arguments) -> Result<()> {
    use ioctl::query_gid_table::{ENTRY_SIZE, FLAGS, RESP_ENTRIES, RESP_NUM_ENTRIES};
    require!(arguments.value_or_zero::<u32>(FLAGS)? == 0, EINVAL, "the GID query has flags set");
    let (entry_size, room) =
        (arguments.value::<usize>(ENTRY_SIZE)?, arguments.get(RESP_ENTRIES)?.len());
    let indexes = 0..command.device.identity.gids.len() as u64;
    let entries: Vec<_> = indexes.filter_map(|index| command.gid(index).ok().flatten()).collect();
    let fits =
        entry_size != 0 && room % entry_size == 0 && room / entry_size >= entries.len().max(1);
    require!(
        fits,
        EINVAL,
        "{room} bytes cannot hold {} GID entries of {entry_size}",
        entries.len()
    );
    let mut table = Vec::new();
    for entry in &entries {
        table.extend(entry.as_bytes().iter().copied().chain(std::iter::repeat(0)).take(entry_size));
    }
    command.output(arguments, RESP_ENTRIES, &table[..])?;
    command.output(arguments, RESP_NUM_ENTRIES, &(entries.len() as u64))
}

fn query_gid_entry(command: &mut Command, arguments: &Arguments) -> Result<()> {
    use ioctl::query_gid_entry::{FLAGS, GID_INDEX, PORT, RESP_ENTRY};
    arguments.expect_outputs::<GidEntry>(&[RESP_ENTRY])?;
    require!(arguments.value::<u32>(FLAGS)? == 0, EINVAL, "the GID query has flags set");
    command.check_port(arguments.value(PORT)?)?;
    let index = arguments.value(GID_INDEX)?;
    let entry =
        command.gid(index)?.ok_or_else(|| refusal!(ENODATA, "GID {index} of the port is empty"))?;
    command.output(arguments, RESP_ENTRY, &entry)
}

/// The caller's own memory for a CQ's ring, which a create can name in three ways.
fn cq_buffer(command: &Command, arguments: &Arguments) -> Result<Option<Buffer>> {
    use ioctl::create_cq::{BUF_UMEM, BUFFER_FD, BUFFER_LENGTH, BUFFER_OFFSET, BUFFER_VA};
    let has = |id| arguments.find(id).is_some();
    match (arguments.find(BUF_UMEM), has(BUFFER_VA), arguments.number(BUFFER_FD)?) {
        (None, false, None) if !has(BUFFER_LENGTH) && !has(BUFFER_OFFSET) => Ok(None),
        (Some(described), false, None) => command.described_buffer(described).map(Some),
        (None, true, None) if !has(BUFFER_OFFSET) => Ok(Some(Buffer {
            dmabuf: None,
            start: arguments.value(BUFFER_VA)?,
            len: arguments.value(BUFFER_LENGTH)?,
        })),
        (None, false, dmabuf @ Some(_)) => Ok(Some(Buffer {
            dmabuf,
            start: arguments.value(BUFFER_OFFSET)?,
            len: arguments.value(BUFFER_LENGTH)?,
        })),
        _ => Err(refusal!(EINVAL, "the attributes of a CQ's buffer contradict each other")),
    }
}

fn create_cq(command: &mut Command, arguments: &Arguments) -> Result<()> {
    use ioctl::create_cq::{
        COMP_CHANNEL, COMP_VECTOR, CQE, EVENT_FD, FLAGS, RESP_CQE, USER_HANDLE,
    };
    arguments.expect_outputs::<u32>(&[RESP_CQE])?;
    let audience = Audience {
        user_handle: arguments.value(USER_HANDLE)?,
        channel: arguments.number(COMP_CHANNEL)?,
        event_fd: arguments.number(EVENT_FD)?,
    };
    let init = CqInit {
        cqe: arguments.value(CQE)?,
        comp_vector: arguments.value(COMP_VECTOR)?,
        flags: arguments.value_or_zero(FLAGS)?,
        buffer: cq_buffer(command, arguments)?
            .map(|buffer| command.pin(buffer, true))
            .transpose()?,
    };
    command.creating(arguments, |command| {
        let created =
            command.with_udata(arguments, |command| command.create_cq(&init, audience))?;
        command.output(arguments, RESP_CQE, &created.cqe).map(|()| created.cq_handle)
    })
}

/// Where a QP's or an SRQ's events go, by the attributes of these ids.
fn audience(arguments: &Arguments, user_handle: u16, event_fd: u16) -> Result<Audience> {
    let (user_handle, event_fd) = (arguments.value(user_handle)?, arguments.number(event_fd)?);
    Ok(Audience { user_handle, channel: None, event_fd })
}

fn create_qp(command: &mut Command, arguments: &Arguments) -> Result<()> {
    use ioctl::create_qp as id;
    arguments.expect_outputs::<QpCap>(&[id::RESP_CAP])?;
    arguments.expect_outputs::<u32>(&[id::RESP_QP_NUM])?;
    let is_plain =
        [id::XRCD_HANDLE, id::IND_TABLE_HANDLE].iter().all(|&id| arguments.find(id).is_none());
    require!(is_plain, EINVAL, "this device has no XRC domains or indirection tables");
    let flags: u32 = arguments.value_or_zero(id::FLAGS)?;
    let new = NewQp {
        pd: arguments.handle(id::PD_HANDLE)?,
        send_cq: arguments.handle(id::SEND_CQ_HANDLE)?,
        recv_cq: arguments.handle(id::RECV_CQ_HANDLE)?,
        srq: arguments.number(id::SRQ_HANDLE)?,
        qp_type: arguments.value(id::TYPE)?,
        cap: command.input_struct(arguments.get(id::CAP)?)?,
        sq_sig_all: flags & ioctl::QP_CREATE_SQ_SIG_ALL != 0,
        create_flags: flags & !ioctl::QP_CREATE_SQ_SIG_ALL,
        audience: audience(arguments, id::USER_HANDLE, id::EVENT_FD)?,
    };
    command.creating(arguments, |command| {
        let (handle, number, cap) =
            command.with_udata(arguments, |command| command.create_qp(&new))?;
        command.output(arguments, id::RESP_CAP, &cap)?;
        command.output(arguments, id::RESP_QP_NUM, &number.0).map(|()| handle)
    })
}

fn create_srq(command: &mut Command, arguments: &Arguments) -> Result<()> {
    use ioctl::create_srq as id;
    arguments.expect_outputs::<u32>(&[id::RESP_MAX_WR, id::RESP_MAX_SGE])?;
    require!(arguments.value::<u32>(id::TYPE)? == 0, EOPNOTSUPP, "this device has only basic SRQs");
    let attr = SrqAttr {
        max_wr: arguments.value(id::MAX_WR)?,
        max_sge: arguments.value(id::MAX_SGE)?,
        srq_limit: arguments.value(id::LIMIT)?,
    };
    let audience = audience(arguments, id::USER_HANDLE, id::EVENT_FD)?;
    let pd = arguments.handle(id::PD_HANDLE)?;
    command.creating(arguments, |command| {
        let created =
            command.with_udata(arguments, |command| command.create_srq(pd, &attr, audience))?;
        command.output(arguments, id::RESP_MAX_WR, &created.max_wr)?;
        command.output(arguments, id::RESP_MAX_SGE, &created.max_sge).map(|()| created.srq_handle)
    })
}

fn query_counter_caps(command: &mut Command, arguments: &Arguments) -> Result<()> {
    use ioctl::query_comp_cntr_caps::{MAX_COUNTERS, MAX_VALUE, SUPPORTED_QP_ATTACH_OPS};
    let caps = command.driver.completion_counters(command.node())?.caps();
    command.output(arguments, MAX_COUNTERS, &caps.max_counters)?;
    command.output(arguments, MAX_VALUE, &caps.max_value)?;
    command.output(arguments, SUPPORTED_QP_ATTACH_OPS, &caps.supported_qp_attach_ops)
}

fn create_counter(command: &mut Command, arguments: &Arguments) -> Result<()> {
    command.creating(arguments, |command| {
        let counter = command.with_driver_attrs(arguments, |command, attrs| {
            command.driver.completion_counters(command.node())?.create(attrs)
        })?;
        Ok(command.file.handles.insert(Object::Counter(counter), &[]))
    })
}

fn modify_counter(command: &mut Command, arguments: &Arguments) -> Result<()> {
    use ioctl::modify_comp_cntr::{ENTRY, HANDLE, OP, VALUE};
    let counter = command.file.handles.counter(arguments.handle(HANDLE)?)?;
    let (entry, change) =
        (CounterEntry(arguments.value(ENTRY)?), CounterChange(arguments.value(OP)?));
    let is_known = entry.name().is_some() && change.name().is_some();
    require!(is_known, EINVAL, "a counter has no entry {entry} or change {change}");
    let value = arguments.value(VALUE)?;
    command.driver.completion_counters(command.node())?.modify(counter, (entry, change), value)
}

fn read_counter(command: &mut Command, arguments: &Arguments) -> Result<()> {
    use ioctl::read_comp_cntr::{ENTRY, HANDLE};
    command.file.handles.counter(arguments.handle(HANDLE)?)?;
    let entry = CounterEntry(arguments.value(ENTRY)?);
    require!(entry.name().is_some(), EINVAL, "a counter has no entry {entry}");
    Err(refusal!(EOPNOTSUPP, "a completion counter is read from memory, not by command"))
}

fn attach_counter(command: &mut Command, arguments: &Arguments) -> Result<()> {
    use ioctl::attach_comp_cntr::{CNTR_HANDLE, HANDLE, OP_MASK};
    command.attach_counter(
        arguments.handle(HANDLE)?,
        arguments.handle(CNTR_HANDLE)?,
        CountedOps(arguments.value(OP_MASK)?),
    )
}

/// Every destroy has its handle first. Those of objects with events report them second.
fn destroy(command: &mut Command, arguments: &Arguments) -> Result<()> {
    use ioctl::destroy_cq::{HANDLE, RESP};
    let (handle, kind) = (arguments.handle(HANDLE)?, arguments.method.object);
    command.file.handles.get(kind, handle)?;
    match kind {
        Kind::CQ => arguments.expect_outputs::<DestroyCqResp>(&[RESP])?,
        Kind::QP | Kind::SRQ => arguments.expect_outputs::<u32>(&[RESP])?,
        _ => {}
    }
    let read = command.destroy(kind, handle)?;
    match kind {
        Kind::CQ => command.output(arguments, RESP, &read),
        _ => command.output(arguments, RESP, &read.async_events_reported),
    }
}
