//! The shared memory through which one process sends commands for one open device.
//!
//! The client fills in a [`Request`] and raises the word at [`REQUEST_NUMBER`]. The daemon fills in
//! a [`Reply`] and copies that number to [`REPLY_NUMBER`]. Neither makes a system call unless the
//! other has said that it sleeps; each says so first and then looks once more. A client sleeps
//! on [`NEWS`], whether it waits for a reply or for a completion.

use zerocopy::{FromBytes, Immutable, IntoBytes};

/// Where the client numbers its latest request.
pub const REQUEST_NUMBER: usize = 0;
/// Set by a thread that is about to sleep, and cleared by the daemon as it wakes them all.
pub const CLIENT_SLEEPS: usize = 4;
/// Where the [`Request`] is.
pub const REQUEST: usize = 8;
/// Where the daemon numbers its latest reply.
pub const REPLY_NUMBER: usize = 64;
/// A futex that changes after each reply and each step that did something, alike in all mailboxes.
pub const NEWS: usize = 68;
/// Where the [`Reply`] is.
pub const REPLY: usize = 72;
/// Where one of [`daemon`] is. A byte on the socket wakes it, unless it is [`daemon::LISTENING`].
pub const DAEMON_STATE: usize = 128;
/// The processor on which it went to sleep.
pub const DAEMON_PROCESSOR: usize = 132;
/// Where the start of the command is, and afterwards the reply's [`Store`]s.
pub const PAYLOAD: usize = 192;
/// The size of the whole.
pub const LEN: usize = 16 << 10;
/// The size of the payload.
pub const PAYLOAD_LEN: usize = LEN - PAYLOAD;

/// What the daemon is doing.
pub mod daemon {
    /// Watching the mailboxes.
    pub const AWAKE: u32 = 0;
    /// Asleep, but to be woken by an empty poll: a doorbell or another client may be waiting.
    pub const NAPPING: u32 = 1;
    /// Asleep, and only a request can give it work.
    pub const ASLEEP: u32 = 2;
    /// Napping on this very word, as a futex, which is much cheaper than the socket.
    pub const LISTENING: u32 = 3;
}

/// What a request stands for.
pub mod kind {
    /// `write` of `len` bytes at `address`.
    pub const WRITE: u32 = 1;
    /// The verbs `ioctl`, with its header at `address`.
    pub const IOCTL: u32 = 2;
    /// A shared `mmap` of `len` bytes with the key `address`.
    pub const MMAP_SHARED: u32 = 3;
    /// The same, but private.
    pub const MMAP_PRIVATE: u32 = 4;
    /// The CQ with the handle `address` has been armed.
    pub const ARMED: u32 = 5;
    /// The pages of `len` bytes at `address` are about to be dropped, unless they are pinned.
    pub const INVALIDATE: u32 = 6;
    /// They are about to be dropped. A `len` of 0 reaches to the end of the mapping.
    pub const UNMAP: u32 = 7;
    /// They are about to be dropped, unless they are shared.
    pub const DISCARD: u32 = 8;
    /// The process has been told that each aligned block of 128 bytes is written in order.
    pub const POLLS_BLOCKS: u32 = 9;
    /// Nothing, but for the [`stale`](super::Reply::stale) of the reply.
    pub const SETTLE: u32 = 10;
    /// The provider has said the payload of a call that returns the errno `len`, or 0.
    pub const OBSERVED: u32 = 11;
    /// The CQ with the handle `address` stays empty, and has given `len` more completions.
    pub const DRAINED: u32 = 12;
}

/// One request.
#[repr(C)]
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable)]
pub struct Request {
    /// One of [`kind`].
    pub kind: u32,
    /// How many of the bytes at `address` are in the payload too.
    pub payload_len: u32,
    /// See [`kind`].
    pub address: u64,
    /// See [`kind`].
    pub len: u64,
}

/// The answer to a request.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable)]
pub struct Reply {
    /// Why it failed, or 0.
    pub errno: i32,
    /// How many bytes of [`Store`]s are in the payload.
    pub payload_len: u32,
    /// Non-zero if a descriptor waits on the socket.
    pub has_file: u32,
    /// How many bytes the client must take from the socket. They stood for events that have gone.
    pub stale: u32,
    /// For an `mmap`, the offset to map in that descriptor; otherwise where to store its number.
    pub place: u64,
}

/// Starts `len` bytes that the client is to store at `address`.
#[repr(C)]
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable)]
pub struct Store {
    /// Where they go.
    pub address: u64,
    /// How many follow.
    pub len: u64,
}
