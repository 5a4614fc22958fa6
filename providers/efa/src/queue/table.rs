//! The table that leads from a completion's QP number to its work queue's request ids.
//!
//! Pollers read it with no lock but their own CQ's. A route names the CQ and the full QP number
//! that may follow it, and is removed only under that CQ's lock. So a completion left behind by a
//! destroyed QP, or one that names another CQ's QP, leads nowhere, and is found out before any
//! pointer is followed.

#![allow(unsafe_code)]

use std::collections::TryReserveError;
use std::ptr;

use super::atomic::Ordering::{Acquire, Relaxed, Release};
use super::atomic::{AtomicPtr, AtomicU8, AtomicU32, AtomicU64};
use super::cqe::Queue;
use super::ids::RequestIds;
use super::ring::Ring;

/// QP numbers have 16 bits.
const QP_NUMBERS: u32 = 1 << 16;

#[derive(Default)]
struct Route {
    /// A [`CqKey`] plus the QP number, or 0.
    key: AtomicU64,
    ids: AtomicPtr<RequestIds>,
}

/// Who may write a pair of routes.
#[derive(Default)]
struct Tenancy {
    state: AtomicU8,
    generation: AtomicU32,
}

const VACANT: u8 = 0;
const OCCUPIED: u8 = 1;
const LEAVING: u8 = 2;

/// Identifies a CQ in routes. No two CQs of a context ever have the same.
#[derive(Clone, Copy)]
pub struct CqKey(u64);

/// See the module's description.
pub struct QpTable {
    routes: Ring<Box<[[Route; 2]]>>,
    tenancies: Ring<Box<[Tenancy]>>,
    cqs: AtomicU64,
}

/// Why a QP can't have its place in the table.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Occupied {
    /// The kernel has already reused the number of a QP that another thread is destroying.
    Briefly,
    /// A live QP has the same number, modulo the table's size.
    ByLiveQp,
}

impl QpTable {
    /// A table for a device with at most `max_qp` QPs.
    pub fn new(max_qp: u32) -> Result<Self, TryReserveError> {
        let length = max_qp.min(QP_NUMBERS);
        Ok(Self {
            routes: Ring::at_least(length)?,
            tenancies: Ring::at_least(length)?,
            cqs: AtomicU64::new(1),
        })
    }

    /// Makes the means for one CQ to follow its routes.
    pub fn reader(&self) -> Reader<'_> {
        let key = CqKey(self.cqs.fetch_add(1, Relaxed) * u64::from(QP_NUMBERS));
        Reader { routes: self.routes.borrow(), key }
    }

    /// Takes the place of this QP number.
    pub fn claim(&self, qp_num: u16) -> Result<Place<'_>, Occupied> {
        let tenancy = self.tenancies.at(qp_num.into());
        // Acquire pairs with the store in `drop`.
        match tenancy.state.compare_exchange(VACANT, OCCUPIED, Acquire, Relaxed) {
            Ok(_) => Ok(Place { routes: self.routes.at(qp_num.into()), tenancy, qp_num }),
            Err(LEAVING) => Err(Occupied::Briefly),
            Err(_) => Err(Occupied::ByLiveQp),
        }
    }
}

/// One QP's place in the table, given up on drop.
pub struct Place<'t> {
    routes: &'t [Route; 2],
    tenancy: &'t Tenancy,
    qp_num: u16,
}

impl Place<'_> {
    /// A generation that differs from the last one used in this place.
    pub fn next_generation(&self) -> u32 {
        self.tenancy.generation.fetch_add(1, Relaxed).wrapping_add(1)
    }

    /// Leads `cq`'s completions for this queue to `ids`.
    ///
    /// # Safety
    ///
    /// The route must not be open. `ids` must stay where it is, and this place must not be dropped,
    /// until [`Self::close`] has been called for `queue`.
    pub unsafe fn open(&self, queue: Queue, cq: CqKey, ids: &RequestIds) {
        let route = &self.routes[queue as usize];
        route.ids.store(ptr::from_ref(ids).cast_mut(), Relaxed);
        // Pairs with the load in `follow`.
        route.key.store(cq.0 | u64::from(self.qp_num), Release);
    }

    /// Removes a route. Having its CQ's reader to oneself shows that nobody is following it.
    pub fn close(&self, queue: Queue, reader: &mut Reader<'_>) {
        let key = &self.routes[queue as usize].key;
        if key.load(Relaxed) == reader.key.0 | u64::from(self.qp_num) {
            key.store(0, Relaxed);
        }
    }

    /// Says whether the kernel may be about to hand this QP's number to another.
    pub fn set_leaving(&self, leaving: bool) {
        self.tenancy.state.store(if leaving { LEAVING } else { OCCUPIED }, Relaxed);
    }
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        self.tenancy.state.store(VACANT, Release);
    }
}

/// One CQ's view of the table, which lives under its lock.
pub struct Reader<'t> {
    routes: Ring<&'t [[Route; 2]]>,
    key: CqKey,
}

impl Reader<'_> {
    /// The key of this CQ.
    pub fn key(&self) -> CqKey {
        self.key
    }

    /// The ids of a work queue, if it exists and completes on this CQ.
    #[inline(always)]
    pub fn follow(&self, qp_num: u16, queue: Queue) -> Option<&RequestIds> {
        let route = &self.routes.at(qp_num.into())[queue as usize];
        if route.key.load(Acquire) != self.key.0 | u64::from(qp_num) {
            return None;
        }
        // SAFETY: the route is open for this reader, so the ids are alive. Closing it needs
        // `&mut self`, which nobody can have while the result is borrowed.
        Some(unsafe { &*route.ids.load(Relaxed) })
    }
}
