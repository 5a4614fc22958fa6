//! What passes between a process and a file that it has open, of whatever kind.

use std::os::fd::OwnedFd;
use std::rc::Rc;

use crate::base::memory::{Memory, MemoryFault};
use crate::base::refusal::{Refusal, Result};
use crate::base::shared::SharedMemory;
use crate::refusal;

/// A process that sends commands.
pub trait Process {
    /// Its id.
    fn pid(&self) -> u32;
    /// Its address space.
    fn memory(&self) -> Rc<dyn Memory>;
    /// Checks that a range is mapped, and writable if that is asked for.
    fn check_mapped(&self, address: u64, len: u64, writable: bool) -> Result<()>;
    /// Its address space, with `pages` counted against its locked-memory limit until that is dropped.
    fn pin(&self, pages: u64) -> Result<Rc<dyn Memory>>;
    /// The inode behind one of its descriptors.
    fn inode(&self, fd: i32) -> Result<u64>;
    /// The contents and size of one of its descriptors that stands in for a dmabuf.
    fn dmabuf(&self, fd: i32) -> Result<(Rc<dyn Memory>, u64)>;
    /// Whether it may use controlled Q_Keys.
    fn may_use_controlled_qkeys(&self) -> bool;
    /// Whether it may bind to a port below 1024.
    fn may_bind_privileged_ports(&self) -> bool;
}

/// What a process asks of an open file.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs, reason = "the fields are the arguments of each call")]
pub enum Request<'a> {
    /// `write`. `start` holds as many of the first bytes as the client cared to send.
    Write { address: u64, len: usize, start: &'a [u8] },
    /// The verbs `ioctl`, with `start` as for a write.
    Ioctl { address: u64, start: &'a [u8] },
    /// `mmap`.
    Mmap { key: u64, len: usize, is_shared: bool },
    /// The provider has armed a CQ by its doorbell.
    Armed { cq_handle: u32 },
    /// Polls find a CQ empty, and have taken this many completions since the last such request.
    Drained { cq_handle: u32, taken: u32 },
    /// The provider has refused a call, or with no errno has warned of something.
    Observed { errno: i32, text: &'a [u8] },
    /// The process has dropped pages, which on-demand regions must find again.
    Invalidate { address: u64, len: u64 },
}

/// What a request leaves for its client to do, whether or not it succeeded.
#[derive(Debug, Default)]
pub struct Outcome {
    /// Bytes to store in the client's memory, by address.
    pub stores: Vec<(u64, Vec<u8>)>,
    /// A descriptor to take, and the address of the 32 bits that receive its number.
    pub descriptor: Option<(OwnedFd, u64)>,
    /// Memory to map.
    pub mapping: Option<SharedMemory>,
}

impl Outcome {
    /// Writes to the caller's memory, or fails as the kernel would at a bad address.
    ///
    /// The client then stores the same bytes itself, so that a memory checker sees them defined.
    pub(super) fn store(&mut self, memory: &dyn Memory, address: u64, bytes: &[u8]) -> Result<()> {
        memory.write(address, bytes).map_err(bad_address)?;
        self.stores.extend((!bytes.is_empty()).then(|| (address, bytes.to_vec())));
        Ok(())
    }
}

/// The refusal of a command that points at nothing.
pub(super) fn bad_address(fault: MemoryFault) -> Refusal {
    refusal!(EFAULT, "a command points outside the caller's memory: {fault}")
}
