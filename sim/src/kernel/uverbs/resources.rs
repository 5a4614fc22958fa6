//! Lists what has been made through an open device.

use std::collections::HashMap;

use super::command::File;
use super::handles::{Entry, Object};
use crate::kernel::resource::{Details, Resource};

impl File {
    pub fn resources(&self) -> impl Iterator<Item = Resource<'_>> {
        let (handles, caller, context) = (&self.handles, &self.caller, self.caller.context);
        let mut qps_of_srq = HashMap::<_, Vec<_>>::new();
        for Entry { object, uses, .. } in handles.iter() {
            let Object::Qp(qp) = object else { continue };
            if let Some(srq) = uses.iter().find_map(|&used| handles.srq(used).ok()) {
                qps_of_srq.entry(srq).or_default().push(qp.number);
            }
        }
        let objects = handles.iter().filter_map(move |&Entry { ref object, ref uses, users }| {
            let pd = uses.first().and_then(|&used| handles.pd(used).ok());
            Some(match *object {
                Object::Pd(pd) => (pd.0, Details::Pd { context, users }),
                Object::Cq(cq, cqe) => (cq.0, Details::Cq { context, users, cqe }),
                Object::Qp(ref qp) => {
                    (qp.number.0, Details::Qp { caller, pd: pd?, qp_type: qp.kind })
                }
                Object::Srq(srq) => {
                    let qps = qps_of_srq.remove(&srq).unwrap_or_default();
                    (srq.0, Details::Srq { pd: pd?, qps })
                }
                Object::Mr(key) => (key.0, Details::Mr),
                _ => return None,
            })
        });
        let own = self.has_context.then_some((context.0 as u32, Details::Context));
        objects.chain(own).map(|(number, details)| Resource { number, pid: self.opener, details })
    }
}
