//! The framing of the verbs ioctl: its header, and typed access to its attributes.

use std::mem::offset_of;

use ferrule_abi::uverbs::Cmd;
use ferrule_abi::uverbs::ioctl::{
    self, Attr, AttrFlags, BufferDesc, BufferType, Header, Method, invoke_write,
};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::command::Command;
use super::handles::Handle;
use super::regions::Buffer;
use super::write::Frame;
use crate::base::refusal::{Refusal, Result};
use crate::base::settings::COMMANDS;
use crate::base::shared::page_size;
use crate::kernel::driver::{AttrKind, DriverAttr, Udata, read_padded};
use crate::{refusal, require};

pub(super) type Handler = fn(&mut Command, &Arguments) -> Result<()>;

/// One attribute, and where it is in the caller's memory.
#[derive(Clone, Copy)]
pub(super) struct Argument {
    attr: Attr,
    address: u64,
}

impl Argument {
    pub fn len(&self) -> usize {
        self.attr.len.into()
    }

    /// The address of the word that receives a new handle or descriptor.
    pub fn data_address(&self) -> u64 {
        self.address.wrapping_add(offset_of!(Attr, data) as u64)
    }

    fn malformed(&self) -> Refusal {
        refusal!(
            EINVAL,
            "ioctl attribute {:#x} has a bad length ({}) or value",
            self.attr.attr_id,
            self.attr.len
        )
    }

    /// A handle or descriptor.
    fn number<T: TryFrom<i64>>(&self) -> Result<T> {
        T::try_from(self.attr.data as i64)
            .ok()
            .filter(|_| self.attr.len == 0)
            .ok_or_else(|| self.malformed())
    }
}

/// A method's attributes.
pub(super) struct Arguments {
    pub method: Method,
    list: Vec<Argument>,
}

impl Arguments {
    pub fn find(&self, id: u16) -> Option<Argument> {
        self.list.iter().find(|argument| argument.attr.attr_id == id).copied()
    }

    pub fn get(&self, id: u16) -> Result<Argument> {
        self.find(id).ok_or_else(|| refusal!(EINVAL, "{} lacks attribute {id:#x}", self.method))
    }

    pub fn handle(&self, id: u16) -> Result<Handle> {
        self.get(id)?.number()
    }

    /// An optional handle or descriptor.
    pub fn number<T: TryFrom<i64>>(&self, id: u16) -> Result<Option<T>> {
        self.find(id).map(|argument| argument.number()).transpose()
    }

    /// An integer, a constant or a word of flags. Each may travel in 4 or 8 bytes.
    pub fn value<T: TryFrom<u64>>(&self, id: u16) -> Result<T> {
        let argument = self.get(id)?;
        let bytes = argument
            .attr
            .data
            .as_bytes()
            .get(..argument.len())
            .filter(|bytes| bytes.len() >= size_of::<T>());
        bytes
            .and_then(|bytes| T::try_from(read_padded(bytes)).ok())
            .ok_or_else(|| argument.malformed())
    }

    pub fn value_or_zero<T: TryFrom<u64> + Default>(&self, id: u16) -> Result<T> {
        self.find(id).map_or_else(|| Ok(T::default()), |_| self.value(id))
    }

    /// Checks, before anything is created or destroyed, that outputs have room for a `T` each.
    pub fn expect_outputs<T>(&self, ids: &[u16]) -> Result<()> {
        ids.iter().try_for_each(|&id| {
            let output = self.get(id)?;
            if output.len() >= size_of::<T>() { Ok(()) } else { Err(output.malformed()) }
        })
    }
}

impl Command<'_> {
    pub fn ioctl(
        &mut self,
        address: u64,
        start: &[u8],
        find: fn(Method) -> Option<(Handler, u16)>,
    ) -> Result<()> {
        require!(
            self.settings.text(&COMMANDS) != Some("write"),
            ENOTTY,
            "this kernel has no verbs ioctl"
        );
        let header: Header = read_padded(&self.fetch(address, size_of::<Header>(), start)?);
        let len = size_of::<Header>() + usize::from(header.num_attrs) * size_of::<Attr>();
        require!(
            usize::from(header.length) == len && len <= page_size(),
            EINVAL,
            "an ioctl of {} bytes cannot hold {} attributes",
            header.length,
            header.num_attrs
        );
        require!(
            header.reserved1 == 0 && header.reserved2 == 0,
            EPROTONOSUPPORT,
            "an ioctl has reserved fields set"
        );
        let driver = self.device.identity.driver_id;
        require!(
            header.driver_id == driver,
            EINVAL,
            "an ioctl for driver {} came to driver {driver}",
            header.driver_id
        );

        let method = Method { object: header.object_id, id: header.method_id };
        let (handler, core_attrs) = find(method).ok_or_else(|| {
            refusal!(EPROTONOSUPPORT, "{} has no method {:#x}", method.object, method.id)
        })?;
        let mut arguments = Arguments { method, list: Vec::new() };
        let bytes = self.fetch(address, len, start)?;
        for offset in (size_of::<Header>()..len).step_by(size_of::<Attr>()) {
            let argument = Argument {
                attr: read_padded(&bytes[offset..]),
                address: address.wrapping_add(offset as u64),
            };
            let id = argument.attr.attr_id;
            if id < core_attrs
                || id == ioctl::UHW_IN
                || id == ioctl::UHW_OUT
                || self.driver.attribute_kind(method, id).is_some()
            {
                require!(
                    arguments.find(id).is_none() && argument.attr.attr_data == 0,
                    EINVAL,
                    "ioctl attribute {id:#x} is repeated or has reserved bits set"
                );
                arguments.list.push(argument);
            } else {
                let is_optional = !argument.attr.flags.contains(AttrFlags::MANDATORY);
                require!(is_optional, EPROTONOSUPPORT, "{method} has no attribute {id:#x}");
            }
        }
        if method != invoke_write::METHOD && method != ioctl::get_context::METHOD {
            self.require_context()?;
        }
        handler(self, &arguments)
    }

    pub fn input(&self, argument: Argument) -> Result<Vec<u8>> {
        let inline =
            if argument.len() <= size_of::<u64>() { argument.attr.data.as_bytes() } else { &[] };
        self.fetch(argument.attr.data, argument.len(), inline)
    }

    fn input_or_nothing(&self, arguments: &Arguments, id: u16) -> Result<Vec<u8>> {
        arguments.find(id).map_or(Ok(Vec::new()), |input| self.input(input))
    }

    /// An input struct, which may be followed by zeros.
    pub fn input_struct<T: FromBytes + IntoBytes>(&self, argument: Argument) -> Result<T> {
        let bytes = self.input(argument)?;
        let (value, rest) = T::read_from_prefix(&bytes).map_err(|_| argument.malformed())?;
        require!(
            rest.iter().all(|&byte| byte == 0),
            EOPNOTSUPP,
            "ioctl attribute {:#x} ends with unknown bytes",
            argument.attr.attr_id
        );
        Ok(value)
    }

    /// Writes an output, if the caller asked for it, cut or padded with zeros to fit.
    pub fn output<T: IntoBytes + Immutable + ?Sized>(
        &mut self,
        arguments: &Arguments,
        id: u16,
        value: &T,
    ) -> Result<()> {
        let Some(output) = arguments.find(id) else { return Ok(()) };
        let mut bytes = value.as_bytes().to_vec();
        bytes.resize(output.len(), 0);
        self.store(output.attr.data, &bytes)?;
        self.mark_valid(output);
        Ok(())
    }

    fn mark_valid(&mut self, output: Argument) {
        let flags = output.attr.flags | AttrFlags::VALID_OUTPUT;
        self.store_unchecked(
            output.address.wrapping_add(offset_of!(Attr, flags) as u64),
            flags.as_bytes(),
        );
    }

    /// Runs `create`, and reports the handle that it returns in attribute 0.
    pub fn creating(
        &mut self,
        arguments: &Arguments,
        create: impl FnOnce(&mut Self) -> Result<Handle>,
    ) -> Result<()> {
        let slot = arguments.get(0)?;
        let handle = create(self)?;
        self.store_unchecked(slot.data_address(), u64::from(handle).as_bytes());
        Ok(())
    }

    /// Runs `verb` with the driver's input and output that the ioctl carries.
    pub fn with_udata<T>(
        &mut self,
        arguments: &Arguments,
        verb: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        let input = self.input_or_nothing(arguments, ioctl::UHW_IN)?;
        let output = arguments.find(ioctl::UHW_OUT);
        self.udata = Udata {
            input,
            output_len: output.map_or(0, |output| output.len()),
            output: Vec::new(),
        };
        let result = verb(self)?;
        if let Some(output) = output {
            let bytes = std::mem::take(&mut self.udata.output);
            self.store(output.attr.data, &bytes)?;
            self.mark_valid(output);
        }
        Ok(result)
    }

    /// Runs `verb` with the attributes that the driver has declared for this method.
    pub fn with_driver_attrs<T>(
        &mut self,
        arguments: &Arguments,
        verb: impl FnOnce(&mut Self, &mut [DriverAttr]) -> Result<T>,
    ) -> Result<T> {
        let mut attrs = Vec::new();
        for &argument in &arguments.list {
            let mut attr = DriverAttr { id: argument.attr.attr_id, ..Default::default() };
            match self.driver.attribute_kind(arguments.method, attr.id) {
                Some(AttrKind::Input) => attr.input = self.input(argument)?,
                Some(AttrKind::Output) => attr.output_len = argument.len(),
                Some(AttrKind::Buffer) => {
                    attr.buffer = Some(self.pin(self.described_buffer(argument)?, true)?)
                }
                None => continue,
            }
            attrs.push(attr);
        }
        let result = verb(self, &mut attrs)?;
        for attr in attrs.iter().filter(|attr| !attr.output.is_empty()) {
            self.output(arguments, attr.id, &attr.output[..])?;
        }
        Ok(result)
    }

    pub fn described_buffer(&self, argument: Argument) -> Result<Buffer> {
        let desc: BufferDesc = self.input_struct(argument)?;
        require!(
            desc.flags == 0 && desc.r#type.name().is_some(),
            EINVAL,
            "a buffer has unknown flags {:#x} or type {}",
            desc.flags,
            desc.r#type
        );
        Ok(Buffer {
            dmabuf: (desc.r#type == BufferType::DMABUF).then_some(desc.fd),
            start: desc.addr,
            len: desc.length,
        })
    }

    pub fn invoke_write(&mut self, arguments: &Arguments) -> Result<()> {
        let cmd = Cmd(arguments.value(invoke_write::WRITE_CMD)?);
        let shape = self.shape(cmd)?;
        let body = self.input_or_nothing(arguments, invoke_write::CORE_IN)?;
        let reply = arguments.find(invoke_write::CORE_OUT);
        let (reply_at, reply_room) = reply.map_or((0, 0), |reply| (reply.attr.data, reply.len()));
        require!(
            body.len() >= shape.body && reply_room >= shape.reply,
            ENOSPC,
            "{cmd} or its reply is too short"
        );
        self.with_udata(arguments, |command| {
            command.run(&Frame { cmd, body: &body, reply_at, reply_room })
        })?;
        reply.into_iter().for_each(|reply| self.mark_valid(reply));
        Ok(())
    }
}
