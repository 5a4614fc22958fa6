//! A device's QPs by number, so that an error completion can be traced to its QP.

use std::collections::HashMap;
use std::hash::{BuildHasherDefault, DefaultHasher};

use ferrule_core::Result;
use ferrule_core::heap::out_of_memory;
use ferrule_core::lock::Lock;
use ferrule_core::objects::Hold;

use crate::queue_pair::Qp;

/// The kernel picks the keys, so the hash needs no seed, nor the system call that would fetch one.
pub struct QpTable(Lock<HashMap<u32, Hold<Qp>, BuildHasherDefault<DefaultHasher>>>);

impl QpTable {
    pub fn new() -> Self {
        Self(Lock::new(HashMap::default()))
    }

    pub fn insert(&self, qp: &Qp) -> Result<()> {
        let mut qps = self.0.lock();
        qps.try_reserve(1).map_err(out_of_memory)?;
        qps.insert(qp.number(), qp.hold());
        Ok(())
    }

    /// Another thread may already have been given the number for a new QP, which must stay.
    pub fn remove(&self, qp: &Qp) {
        let mut qps = self.0.lock();
        if qps.get(&qp.number()).is_some_and(|listed| core::ptr::eq(&**listed, qp)) {
            qps.remove(&qp.number());
        }
    }

    pub fn find(&self, number: u32) -> Option<Hold<Qp>> {
        self.0.lock().get(&number).map(|qp| qp.hold())
    }
}
