//! One command as a driver sees it: who asks, with which driver-specific input, and room for a reply.

use std::rc::Rc;

use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::base::host::Host;
use crate::base::ids::{FileId, NodeId};
use crate::base::memory::Memory;
use crate::base::refusal::Result;
use crate::kernel::mmap::Mappings;
use crate::kernel::request::bad_address;

/// The open device that a command came through.
#[derive(Debug)]
pub struct Caller {
    /// The device.
    pub node: NodeId,
    /// The context, unique in the fabric.
    pub context: FileId,
    /// The process that opened it.
    pub pid: u32,
    /// That process's address space, for commands that carry pointers.
    pub memory: Rc<dyn Memory>,
    /// Where its queues are allocated and given mmap keys.
    pub mappings: Mappings,
}

/// The bytes that follow a command's core part and its reply's: the kernel's `ib_udata`.
#[derive(Debug, Default)]
pub struct Udata {
    /// The driver's part of the command.
    pub input: Vec<u8>,
    /// How many bytes the caller has room for.
    pub output_len: usize,
    /// The driver's part of the reply. It reaches the caller only if the command succeeds.
    pub output: Vec<u8>,
}

impl Udata {
    /// The input as a `T`, cut or padded with zeros to fit.
    pub fn read<T: FromBytes + IntoBytes>(&self) -> T {
        read_padded(&self.input)
    }

    /// Whether the caller has given no input, and no room for a reply.
    pub fn is_absent(&self) -> bool {
        self.input.is_empty() && self.output_len == 0
    }

    /// Whether every input byte from `known` on is zero.
    pub fn is_cleared_after(&self, known: usize) -> bool {
        self.input.iter().skip(known).all(|&byte| byte == 0)
    }

    /// Sets the reply, cut to the caller's length.
    pub fn reply<T: IntoBytes + Immutable + ?Sized>(&mut self, reply: &T) {
        self.output = reply.as_bytes().iter().copied().take(self.output_len).collect();
    }
}

/// `bytes` as a `T`, cut or padded with zeros to fit.
pub fn read_padded<T: FromBytes + IntoBytes>(bytes: &[u8]) -> T {
    let mut value = T::new_zeroed();
    let len = bytes.len().min(size_of::<T>());
    value.as_mut_bytes()[..len].copy_from_slice(&bytes[..len]);
    value
}

/// The argument that every verb shares.
#[derive(Debug)]
pub struct Call<'a> {
    /// The model's surroundings.
    pub host: &'a mut Host,
    /// Who asks.
    pub caller: &'a Caller,
    /// Driver-specific input and output.
    pub udata: Udata,
}

impl Call<'_> {
    /// The device that the command is for.
    pub fn node(&self) -> NodeId {
        self.caller.node
    }

    /// Stores a reply at an address that the driver's own input gave.
    pub fn store<T: IntoBytes + Immutable>(&self, address: u64, reply: &T) -> Result<()> {
        self.caller.memory.write(address, reply.as_bytes()).map_err(bad_address)
    }
}
