//! Work queues: rings of requests, with room beside each for its SGEs and inline data.

use std::collections::{TryReserveError, VecDeque};
use std::ops::Range;

use ferrule_abi::verbs::{QpCap, SendFlags, Sge, WrOpcode};

/// The most SGEs in a request.
pub const MAX_SGE: u32 = 16;
/// The most inline bytes in a request.
pub const MAX_INLINE: u32 = 1024;
/// The longest message.
pub const MAX_MESSAGE: u32 = 1 << 30;

pub(crate) fn filled<T: Clone + Default>(length: usize) -> Result<Vec<T>, TryReserveError> {
    let mut elements = Vec::new();
    elements.try_reserve_exact(length)?;
    elements.resize(length, T::default());
    Ok(elements)
}

/// The sum of the lengths.
#[inline(always)]
pub(crate) fn capacity(sges: &[Sge]) -> u64 {
    match sges {
        [only] => only.length.into(),
        _ => sges.iter().map(|sge| u64::from(sge.length)).sum(),
    }
}

/// The pieces of `sges` that hold `size` bytes from `offset` on, each with its place in those.
pub(crate) fn pieces(
    sges: &[Sge],
    mut offset: u32,
    size: u32,
) -> impl Iterator<Item = (Sge, Range<usize>)> {
    let mut done = 0;
    sges.iter().filter_map(move |sge| {
        let skipped = offset.min(sge.length);
        let (start, length) = (done, (sge.length - skipped).min(size - done));
        offset -= skipped;
        done += length;
        let piece = Sge { addr: sge.addr.wrapping_add(skipped.into()), length, lkey: sge.lkey };
        (length > 0).then_some((piece, start as usize..done as usize))
    })
}

/// The short cut for [`pieces`]: the one piece of a lone SGE, which has room for it.
#[inline(always)]
pub(crate) fn only_piece(sges: &[Sge], offset: u32, size: u32) -> Option<Sge> {
    let [Sge { addr, lkey, .. }] = *sges else { return None };
    (size > 0).then_some(Sge { addr: addr.wrapping_add(offset.into()), length: size, lkey })
}

/// A send request, without its data. Its opcode is one of the first seven.
#[derive(Clone, Copy, Debug, Default)]
#[allow(missing_docs, reason = "named as in ibv_send_wr")]
pub struct Request {
    pub wr_id: u64,
    pub opcode: WrOpcode,
    pub flags: SendFlags,
    pub imm_data: u32,
    pub rkey: u32,
    pub remote_addr: u64,
    pub compare_add: u64,
    pub swap: u64,
}

/// A request in a [`SendQueue`].
#[derive(Clone, Copy, Default)]
pub(crate) struct Entry {
    pub request: Request,
    /// Any length that is too long stays so.
    pub length: u32,
    sges: u8,
}

/// Send requests, by numbers that wrap.
pub struct SendQueue {
    entries: Vec<Entry>,
    sges: Vec<Sge>,
    inline: Vec<u8>,
    cap: QpCap,
    /// The number of the oldest.
    pub(crate) head: u32,
    /// The number that the next will get.
    pub(crate) tail: u32,
}

impl SendQueue {
    /// An empty queue.
    pub fn new(cap: QpCap) -> Result<Self, TryReserveError> {
        let places = cap.max_send_wr.next_power_of_two() as usize;
        Ok(Self {
            entries: filled(places)?,
            sges: filled(places * cap.max_send_sge as usize)?,
            inline: filled(places * cap.max_inline_data as usize)?,
            cap,
            head: 0,
            tail: 0,
        })
    }

    pub(crate) fn places(&self) -> usize {
        self.entries.len()
    }

    pub(crate) fn place(&self, number: u32) -> usize {
        number as usize & (self.entries.len() - 1)
    }

    pub(crate) fn entry(&self, number: u32) -> &Entry {
        &self.entries[self.place(number)]
    }

    fn entry_mut(&mut self, number: u32) -> &mut Entry {
        let place = self.place(number);
        &mut self.entries[place]
    }

    /// How many requests it holds.
    pub fn len(&self) -> u32 {
        self.tail.wrapping_sub(self.head)
    }

    /// Whether it holds none.
    pub fn is_empty(&self) -> bool {
        self.head == self.tail
    }

    /// How many more it can take.
    pub fn room(&self) -> u32 {
        self.cap.max_send_wr - self.len()
    }

    /// Forgets every request.
    pub fn clear(&mut self) {
        self.head = self.tail;
    }

    /// Forgets the newest request.
    pub fn retract(&mut self) {
        self.tail = self.tail.wrapping_sub((!self.is_empty()).into());
    }

    /// Adds a request with no data, unless the queue is full.
    pub fn push(&mut self, mut request: Request) -> Option<()> {
        let number = (self.room() > 0).then_some(self.tail)?;
        request.flags.remove(SendFlags::INLINE);
        *self.entry_mut(number) = Entry { request, length: 0, sges: 0 };
        self.tail = number.wrapping_add(1);
        Some(())
    }

    fn newest(&self) -> Option<u32> {
        (!self.is_empty()).then_some(self.tail.wrapping_sub(1))
    }

    /// Gives the newest request its buffers, unless they are too many.
    #[inline(always)]
    pub fn set_sges(&mut self, sges: &[Sge]) -> Option<()> {
        let (number, most) = (self.newest()?, self.cap.max_send_sge as usize);
        let start = self.place(number) * most;
        match (self.sges[start..][..most].get_mut(..sges.len())?, sges) {
            ([place], [sge]) => *place = *sge,
            (places, _) => places.copy_from_slice(sges),
        }
        let entry = self.entry_mut(number);
        entry.request.flags.remove(SendFlags::INLINE);
        entry.length = u32::try_from(capacity(sges)).unwrap_or(u32::MAX);
        entry.sges = sges.len() as u8;
        Some(())
    }

    /// Copies the newest request's data, unless it is too long or the request sends none.
    pub fn set_inline<'a>(&mut self, pieces: impl Iterator<Item = &'a [u8]>) -> Option<()> {
        let (number, most) = (self.newest()?, self.cap.max_inline_data as usize);
        if self.entry(number).request.opcode > WrOpcode::SEND_WITH_IMM {
            return None;
        }
        let (start, mut length) = (self.place(number) * most, 0);
        for piece in pieces {
            self.inline[start..][length..most].get_mut(..piece.len())?.copy_from_slice(piece);
            length += piece.len();
        }
        let entry = self.entry_mut(number);
        entry.request.flags.insert(SendFlags::INLINE);
        (entry.length, entry.sges) = (length as u32, 0);
        Some(())
    }

    /// Copies in all the requests of a queue of the same capacities, or none if they don't fit.
    pub fn append(&mut self, batch: &Self) -> Option<()> {
        if batch.len() > self.room() {
            return None;
        }
        (0..batch.len()).map(|index| batch.head.wrapping_add(index)).try_for_each(|number| {
            self.push(batch.entry(number).request)?;
            match batch.inline(number) {
                Some(bytes) => self.set_inline([bytes].into_iter()),
                None => self.set_sges(batch.sges(number)),
            }
        })
    }

    #[inline(always)]
    pub(crate) fn sges(&self, number: u32) -> &[Sge] {
        let start = self.place(number) * self.cap.max_send_sge as usize;
        &self.sges[start..][..self.entry(number).sges.into()]
    }

    pub(crate) fn inline(&self, number: u32) -> Option<&[u8]> {
        let Entry { request, length, .. } = self.entry(number);
        let start = self.place(number) * self.cap.max_inline_data as usize;
        request.flags.contains(SendFlags::INLINE).then(|| &self.inline[start..][..*length as usize])
    }
}

/// A receive request that has left its queue.
#[derive(Clone, Copy, Default)]
pub struct Receive {
    pub(crate) wr_id: u64,
    count: usize,
    sges: [Sge; MAX_SGE as usize],
}

impl Receive {
    pub(crate) fn sges(&self) -> &[Sge] {
        &self.sges[..self.count]
    }
}

/// A receive queue or an SRQ.
#[derive(Default)]
pub struct ReceiveQueue {
    /// Each one's id, how many SGEs it has, and the first of those. The rest are in `sges`.
    requests: VecDeque<(u64, usize, Sge)>,
    sges: VecDeque<Sge>,
    depth: u32,
    max_sge: u32,
}

impl ReceiveQueue {
    /// An empty queue. `max_sge` is at most [`MAX_SGE`].
    pub fn new(depth: u32, max_sge: u32) -> Result<Self, TryReserveError> {
        let mut queue = Self { max_sge, ..Self::default() };
        queue.resize(depth).map(|()| queue)
    }

    /// Changes the depth, to no less than the queue holds.
    pub fn resize(&mut self, depth: u32) -> Result<(), TryReserveError> {
        self.requests.try_reserve_exact(depth as usize - self.requests.len())?;
        self.sges.try_reserve_exact(
            (depth * self.max_sge.saturating_sub(1)) as usize - self.sges.len(),
        )?;
        self.depth = depth;
        Ok(())
    }

    /// The most requests, and the most SGEs in each.
    pub fn limits(&self) -> (u32, u32) {
        (self.depth, self.max_sge)
    }

    /// How many requests it holds.
    pub fn posted(&self) -> u32 {
        self.requests.len() as u32
    }

    /// Adds a request, unless it is over either limit.
    #[inline(always)]
    pub fn push(&mut self, wr_id: u64, sges: &[Sge]) -> Option<()> {
        if self.posted() >= self.depth || sges.len() > self.max_sge as usize {
            return None;
        }
        self.requests.push_back((wr_id, sges.len(), sges.first().copied().unwrap_or_default()));
        if sges.len() > 1 {
            self.sges.extend(&sges[1..]);
        }
        Some(())
    }

    /// Moves the oldest request into `receive`.
    #[inline(always)]
    pub fn take(&mut self, receive: &mut Receive) -> Option<()> {
        (receive.wr_id, receive.count, receive.sges[0]) = self.requests.pop_front()?;
        for sge in &mut receive.sges[1..receive.count.max(1)] {
            *sge = self.sges.pop_front()?;
        }
        Some(())
    }
}
