//! All that a connection acts on.

use ferrule_abi::verbs::{Access, EventType, Sge, Wc, WcStatus};

use crate::queue::Receive;
use crate::reason::Reason;

/// An RDMA read or write that the device does by itself.
#[derive(Clone, Copy, Debug)]
pub struct Transfer {
    /// Whether the bytes go to the peer.
    pub is_write: bool,
    /// The program's own memory.
    pub local: Sge,
    /// The peer's memory.
    pub remote: Sge,
}

/// What the device made of a message or a transfer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Delivery {
    /// The peer's device has all of it.
    Done,
    /// The peer's device refused it or did not answer. It may have arrived all the same.
    Failed,
    /// This end's SRD QP can't go on.
    Broken(WcStatus),
}

/// An SRD QP with one destination, and its buffers of [`SLOT_SIZE`](crate::SLOT_SIZE) bytes.
pub trait Link {
    /// A receive buffer that has been handed to the connection and not yet released.
    fn incoming(&self, slot: u8) -> &[u8];
    /// Gives a receive buffer back to the device.
    fn release(&mut self, slot: u8);
    /// A send buffer that the device does not have.
    fn outgoing(&mut self, slot: u8) -> &mut [u8];
    /// Sends the start of a send buffer. [`sent`](crate::Connection::sent) must follow.
    fn send(&mut self, slot: u8, length: usize, qkey: u32);
    /// Starts a transfer. [`transferred`](crate::Connection::transferred) must follow.
    fn transfer(&mut self, tag: u8, transfer: Transfer, qkey: u32);
    /// Stops the QP. Once this returns it touches no memory, and nothing more is reported of it.
    fn halt(&mut self);
}

/// One of a QP's two work queues.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    /// The send queue.
    Send,
    /// The receive queue.
    Receive,
}

/// The program's memory and queues.
///
/// A range is never empty. Its key is an rkey if `access` is a remote right, and otherwise an lkey.
/// Each call checks the key, the range and the right anew, since a region can go at any time.
pub trait Host {
    /// Where a range lies, in terms that show whether two ranges share memory.
    fn locate(&self, range: Sge, access: Access) -> Option<u64>;
    /// Copies out of a range.
    fn read(&mut self, range: Sge, access: Access, bytes: &mut [u8]) -> Option<()>;
    /// Copies into a range. The last bytes land after the rest, and after all earlier writes.
    fn write(&mut self, range: Sge, access: Access, bytes: &[u8]) -> Option<()>;
    /// [`write`](Self::write), for a receive's buffer. Its key may belong to the PD of an SRQ.
    fn fill_receive(&mut self, range: Sge, bytes: &[u8]) -> Option<()> {
        self.write(range, Access::LOCAL_WRITE, bytes)
    }
    /// Changes an aligned word atomically for the peer, and returns what it held.
    fn update(&mut self, range: Sge, change: impl Fn(u64) -> u64) -> Option<u64>;
    /// Takes the next receive of the QP's SRQ.
    fn take_shared(&mut self, receive: &mut Receive) -> Option<()>;
    /// Adds a completion, which lacks only its `qp_num`.
    fn complete(&mut self, side: Side, completion: Wc, solicited: bool);
    /// Raises an asynchronous event on the QP.
    fn raise(&mut self, event: EventType);
    /// Says why the connection fails.
    fn explain(&mut self, reason: Reason);
}
