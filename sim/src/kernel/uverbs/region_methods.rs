//! The methods of the verbs ioctl that make, describe and prefetch regions.

use ferrule_abi::uverbs::ioctl::{self, DRIVER_NAMESPACE};
use ferrule_abi::verbs::{Access, Advice, AdviseFlags, Sge};

use super::command::Command;
use super::ioctl::Arguments;
use super::regions::Buffer;
use crate::base::refusal::Result;
use crate::kernel::driver::read_padded;
use crate::require;

/// Takes the ids of the attributes that the two ways to register have in common.
fn register(
    command: &mut Command,
    arguments: &Arguments,
    buffer: Buffer,
    [pd, iova, access, lkey, rkey]: [u16; 5],
) -> Result<()> {
    arguments.expect_outputs::<u32>(&[lkey, rkey])?;
    let (pd, iova) = (arguments.handle(pd)?, arguments.value(iova)?);
    let access = Access(arguments.value(access)?);
    command.creating(arguments, |command| {
        let created =
            command.with_udata(arguments, |command| command.reg_mr(pd, buffer, iova, access))?;
        command.output(arguments, lkey, &created.lkey)?;
        command.output(arguments, rkey, &created.lkey).map(|()| created.mr_handle)
    })
}

pub(super) fn reg_mr(command: &mut Command, arguments: &Arguments) -> Result<()> {
    use ioctl::reg_mr as id;
    require!(
        arguments.find(id::DMA_HANDLE).is_none(),
        EOPNOTSUPP,
        "this device has no DMA handles"
    );
    let dmabuf = arguments.number(id::FD)?;
    let (start, other) =
        if dmabuf.is_some() { (id::FD_OFFSET, id::ADDR) } else { (id::ADDR, id::FD_OFFSET) };
    require!(
        arguments.find(other).is_none(),
        EINVAL,
        "a region has either an address or an offset in a dmabuf"
    );
    let buffer =
        Buffer { dmabuf, start: arguments.value(start)?, len: arguments.value(id::LENGTH)? };
    let ids = [id::PD_HANDLE, id::IOVA, id::ACCESS_FLAGS, id::RESP_LKEY, id::RESP_RKEY];
    register(command, arguments, buffer, ids)
}

pub(super) fn reg_dmabuf_mr(command: &mut Command, arguments: &Arguments) -> Result<()> {
    use ioctl::reg_dmabuf_mr as id;
    let fd = arguments.value::<u32>(id::FD)? as i32;
    let buffer = Buffer {
        dmabuf: Some(fd),
        start: arguments.value(id::OFFSET)?,
        len: arguments.value(id::LENGTH)?,
    };
    let ids = [id::PD_HANDLE, id::IOVA, id::ACCESS_FLAGS, id::RESP_LKEY, id::RESP_RKEY];
    register(command, arguments, buffer, ids)
}

pub(super) fn query_mr(command: &mut Command, arguments: &Arguments) -> Result<()> {
    use ioctl::query_mr as id;
    let key = command.file.handles.mr(arguments.handle(id::HANDLE)?)?;
    let (len, iova) =
        command.host.regions.get(key).map_or((0, 0), |region| (region.len, region.iova));
    command.output(arguments, id::RESP_LKEY, &key.0)?;
    command.output(arguments, id::RESP_RKEY, &key.0)?;
    command.output(arguments, id::RESP_LENGTH, &len)?;
    command.output(arguments, id::RESP_IOVA, &iova)
}

pub(super) fn advise_mr(command: &mut Command, arguments: &Arguments) -> Result<()> {
    use ioctl::advise_mr::{ADVICE, FLAGS, PD_HANDLE, SGE_LIST};
    let list = command.input(arguments.get(SGE_LIST)?)?;
    require!(
        !list.is_empty() && list.len() % size_of::<Sge>() == 0,
        EINVAL,
        "advice needs one or more whole SGEs"
    );
    let ranges: Vec<Sge> = list.chunks_exact(size_of::<Sge>()).map(read_padded).collect();
    command.advise_mr(
        arguments.handle(PD_HANDLE)?,
        Advice(arguments.value(ADVICE)?),
        AdviseFlags(arguments.value(FLAGS)?),
        &ranges,
    )
}

pub(super) fn driver_region_method(command: &mut Command, arguments: &Arguments) -> Result<()> {
    let key = command.file.handles.mr(arguments.handle(DRIVER_NAMESPACE)?)?;
    command.with_driver_attrs(arguments, |command, attrs| {
        command.drive(|driver, call| driver.region_method(call, arguments.method.id, key, attrs))
    })
}
