//! A CQ's QP table, which leads from a CQE's QP number to its [`WorkQueue`].
//!
//! Any thread may add or remove a [`Row`] at any time, and never waits. The poller may be using a
//! row as it goes, so a removed row is only *retired*. Whoever next has the table's one [`Reader`]
//! to itself frees it.

#![allow(unsafe_code)]

use std::ops::Deref;
use std::ptr::{NonNull, null_mut};

use ferrule_core::heap::{self, Shared};
use ferrule_core::{Result, rare};

use super::PAGE;
use super::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use super::atomic::{AtomicPtr, AtomicU32};
use super::cqe::{Cqe, Queue};
use super::ids::Request;
use super::work_queue::WorkQueue;

struct Node {
    queue: WorkQueue,
    /// Once it is retired, the one that was retired before it.
    older: AtomicPtr<Node>,
}

/// The work queues of consecutive QP numbers, by [`Queue`]. It lasts as long as the table.
struct Page {
    nodes: [[AtomicPtr<Node>; PAGE]; 2],
    /// Where the ids of each one's last work queue ended.
    next_ids: [[AtomicU32; PAGE]; 2],
}

struct Table {
    pages: [AtomicPtr<Page>; PAGE],
    retired: AtomicPtr<Node>,
    /// A queue that never begins, and so has no requests.
    nothing: Node,
}

fn filled<T: Default>() -> [T; PAGE] {
    std::array::from_fn(|_| T::default())
}

impl Table {
    fn page_pointer(&self, qp_num: u16) -> &AtomicPtr<Page> {
        &self.pages[usize::from(qp_num) / PAGE % PAGE]
    }

    fn page(&self, qp_num: u16) -> Option<&Page> {
        // SAFETY: a page lasts as long as the table. Acquire pairs with the exchange in `new_row`.
        unsafe { self.page_pointer(qp_num).load(Acquire).as_ref() }
    }

    fn slot(&self, qp_num: u16, queue: Queue) -> Option<&AtomicPtr<Node>> {
        Some(&self.page(qp_num)?.nodes[queue as usize][usize::from(qp_num) % PAGE])
    }

    /// # Safety
    /// No reference that the reader has given out is live.
    unsafe fn free_retired(&self) {
        // Pairs with the exchange in `Row::drop`, so that no later lookup finds one of these.
        let mut node = self.retired.swap(null_mut(), Acquire);
        while !node.is_null() {
            // SAFETY: its row is gone, it is in no slot, and the reader is not using it.
            node = unsafe { Box::from_raw(node) }.older.load(Relaxed);
        }
    }
}

impl Drop for Table {
    fn drop(&mut self) {
        let pages = self.pages.iter().filter_map(|page| NonNull::new(page.load(Relaxed)));
        // SAFETY: the reader and every row are gone, and each page came from a box.
        unsafe {
            self.free_retired();
            pages.for_each(|page| drop(Box::from_raw(page.as_ptr())));
        }
    }
}

/// See the module's description.
pub struct QpTable(Shared<Table>);

impl QpTable {
    /// An empty table, and its reader.
    pub fn new() -> Result<(Self, Reader)> {
        let (_, queue) = WorkQueue::new((0, Queue::Send), 0, &AtomicU32::new(0), 0, false)?;
        let nothing = Node { queue, older: AtomicPtr::default() };
        let table = Table { pages: filled(), retired: AtomicPtr::default(), nothing };
        let table = Shared::new(heap::boxed(table)?)?;
        Ok((Self(table.clone()), Reader { recent: [NonNull::from(&table.nothing); 2], table }))
    }

    /// A row that is not in the table yet. `make` is told where its predecessor's ids ended.
    pub fn new_row<T>(
        &self,
        qp_num: u16,
        queue: Queue,
        make: impl FnOnce(&AtomicU32) -> Result<(T, WorkQueue)>,
    ) -> Result<(T, Row)> {
        let page = loop {
            if let Some(page) = self.0.page(qp_num) {
                break page;
            }
            let page = Page { nodes: [filled(), filled()], next_ids: [filled(), filled()] };
            let (page, pointer) = (Box::into_raw(heap::boxed(page)?), self.0.page_pointer(qp_num));
            if pointer.compare_exchange(null_mut(), page, AcqRel, Acquire).is_err() {
                // SAFETY: nobody else has seen it.
                drop(unsafe { Box::from_raw(page) });
            }
        };
        let (made, work_queue) = make(&page.next_ids[queue as usize][usize::from(qp_num) % PAGE])?;
        let node = Box::leak(heap::boxed(Node { queue: work_queue, older: AtomicPtr::default() })?);
        Ok((made, Row { table: self.0.clone(), node: node.into(), qp_num, queue }))
    }

    /// Whether any row is waiting for [`Reader::free_retired`].
    pub fn has_retired(&self) -> bool {
        !self.0.retired.load(Relaxed).is_null()
    }
}

/// A work queue's place in the table. Dropping it cuts the poller off from the queue.
pub struct Row {
    table: Shared<Table>,
    node: NonNull<Node>,
    qp_num: u16,
    queue: Queue,
}

// SAFETY: a node is only ever used through shared references, and all that changes in it is atomic.
unsafe impl Send for Row {}

impl Row {
    /// Puts it in the table, in place of any other with its number. The kernel may give a number
    /// out again before the thread that destroyed its last QP has dropped that one's rows.
    pub fn insert(&self) {
        if let Some(slot) = self.table.slot(self.qp_num, self.queue) {
            // Pairs with the load in `node`, and with the exchange in its predecessor's `drop`.
            slot.swap(self.node.as_ptr(), AcqRel);
        }
    }

    fn node(&self) -> &Node {
        // SAFETY: the node is not retired until the row is dropped.
        unsafe { self.node.as_ref() }
    }
}

impl Deref for Row {
    type Target = WorkQueue;

    fn deref(&self) -> &WorkQueue {
        &self.node().queue
    }
}

impl Drop for Row {
    fn drop(&mut self) {
        self.end();
        let (node, retired) = (self.node.as_ptr(), &self.table.retired);
        if let Some(slot) = self.table.slot(self.qp_num, self.queue) {
            // It fails if a successor is there already.
            let _ = slot.compare_exchange(node, null_mut(), AcqRel, Acquire);
        }
        let _ = retired.fetch_update(Release, Relaxed, |older| {
            self.node().older.store(older, Relaxed);
            Some(node)
        });
    }
}

/// The poller's view of the table. It lives under the CQ's lock.
pub struct Reader {
    table: Shared<Table>,
    /// By [`Queue`], the last one that a request was found in. Most CQs serve one QP.
    recent: [NonNull<Node>; 2],
}

// SAFETY: as for a row.
unsafe impl Send for Reader {}

impl Reader {
    fn node(&self, qp_num: u16, queue: Queue) -> Option<NonNull<Node>> {
        NonNull::new(self.table.slot(qp_num, queue)?.load(Acquire))
    }

    /// A work queue, if it exists and completes on this CQ.
    pub fn work_queue(&self, qp_num: u16, queue: Queue) -> Option<&WorkQueue> {
        // SAFETY: only `free_retired` frees a node, and it can't run while `self` is borrowed.
        self.node(qp_num, queue).map(|node| &unsafe { node.as_ref() }.queue)
    }

    /// The request that `cqe` names, if it is a success and nothing calls for a closer look.
    #[inline(always)]
    pub fn find(&mut self, queue: Queue, cqe: &Cqe) -> Option<Request<'_>> {
        // SAFETY: as above, and `free_retired` forgets the recent ones.
        let find_in = |node: NonNull<Node>| unsafe { node.as_ref() }.queue.find(cqe.tag());
        if let found @ Some(_) = find_in(self.recent[queue as usize]) {
            return found;
        }
        rare();
        self.recent[queue as usize] = self.node(cqe.qp_num(), queue)?;
        find_in(self.recent[queue as usize])
    }

    /// Frees the rows that have been dropped.
    #[cold]
    pub fn free_retired(&mut self) {
        self.recent = [NonNull::from(&self.table.nothing); 2];
        // SAFETY: whatever the reader has returned borrowed it.
        unsafe { self.table.free_retired() }
    }
}
