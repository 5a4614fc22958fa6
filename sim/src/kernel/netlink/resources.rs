//! What netlink says of the objects on a device, and of their counters.

use ferrule_abi::netlink::{Attr, Body, Cmd};
use ferrule_abi::verbs::{QpAttrMask, QpType};
use rustix::io::{Errno, Result};

use super::devices::with_counters;
use super::query::Query;
use crate::base::ids::{NodeId, Pdn, Qpn};
use crate::base::page_table::Paging;
use crate::base::region::Key;
use crate::kernel::driver::{Call, Caller, PORT, read_padded};
use crate::kernel::resource::{CmId, Details, Resource};

type SockaddrStorage = [u8; 128];

/// How netlink names one kind of resource.
#[derive(Clone, Copy, PartialEq)]
pub struct Kind {
    name: &'static str,
    command: Cmd,
    table: (Attr, Attr),
    number: Attr,
}

const fn kind(name: &'static str, command: Cmd, [table, entry, number]: [Attr; 3]) -> Kind {
    Kind { name, command, table: (table, entry), number }
}

const PD: Kind = kind("pd", Cmd::RES_PD_GET, [Attr::RES_PD, Attr::RES_PD_ENTRY, Attr::RES_PDN]);
const CQ: Kind = kind("cq", Cmd::RES_CQ_GET, [Attr::RES_CQ, Attr::RES_CQ_ENTRY, Attr::RES_CQN]);
const QP: Kind = kind("qp", Cmd::RES_QP_GET, [Attr::RES_QP, Attr::RES_QP_ENTRY, Attr::RES_LQPN]);
const CM_ID: Kind =
    kind("cm_id", Cmd::RES_CM_ID_GET, [Attr::RES_CM_ID, Attr::RES_CM_ID_ENTRY, Attr::RES_CM_IDN]);
const MR: Kind = kind("mr", Cmd::RES_MR_GET, [Attr::RES_MR, Attr::RES_MR_ENTRY, Attr::RES_MRN]);
const CTX: Kind =
    kind("ctx", Cmd::RES_CTX_GET, [Attr::RES_CTX, Attr::RES_CTX_ENTRY, Attr::RES_CTXN]);
const SRQ: Kind =
    kind("srq", Cmd::RES_SRQ_GET, [Attr::RES_SRQ, Attr::RES_SRQ_ENTRY, Attr::RES_SRQN]);
const KINDS: [Kind; 7] = [PD, CQ, QP, CM_ID, MR, CTX, SRQ];

/// The regions again, with their counters in place of their attributes.
const MR_COUNTERS: Kind = Kind { command: Cmd::STAT_GET, ..MR };

impl Kind {
    /// The kind that a command lists.
    pub fn of(command: Cmd) -> Option<Self> {
        KINDS.into_iter().find(|kind| kind.command == command)
    }

    fn has(self, resource: &Resource) -> bool {
        let own = match resource.details {
            Details::Pd { .. } => PD,
            Details::Cq { .. } => CQ,
            Details::Qp { .. } => QP,
            Details::CmId(_) => CM_ID,
            Details::Mr => MR,
            Details::Context => CTX,
            Details::Srq { .. } => SRQ,
        };
        own.table == self.table
    }
}

fn with_cm_id(body: Body, id: &CmId) -> Body {
    let storage =
        |address: &Option<Vec<u8>>| address.as_deref().map(read_padded::<SockaddrStorage>);
    body.with_some(Attr::PORT_INDEX, id.has_port.then_some(u32::from(PORT)))
        .with_some(Attr::RES_LQPN, id.qp.map(|(qpn, _)| qpn.0))
        .with_some(Attr::RES_TYPE, id.qp.map(|(_, qp_type)| qp_type.0 as u8))
        .with(Attr::RES_PS, u32::from(id.space.0))
        .with(Attr::RES_STATE, id.state)
        .with_some(Attr::RES_SRC_ADDR, storage(&id.source))
        .with_some(Attr::RES_DST_ADDR, storage(&id.destination))
}

/// A basic SRQ, whose QPs are given as ranges of numbers.
fn with_srq(body: Body, pd: Pdn, mut qps: Vec<Qpn>) -> Body {
    qps.sort();
    let row = |range: &[Qpn]| match *range {
        [first, .., last] => {
            Body::default().with(Attr::MIN_RANGE, first.0).with(Attr::MAX_RANGE, last.0)
        }
        _ => Body::default().with(Attr::RES_LQPN, range[0].0),
    };
    let ranges = qps.chunk_by(|qp, next| qp.0 + 1 == next.0).map(row);
    body.with(Attr::RES_TYPE, 0u8).with(Attr::RES_PDN, pd.0).with_table(QP.table, ranges)
}

impl<'a> Query<'_, 'a> {
    pub fn summary(&self, node: NodeId) -> Body {
        let resources = (self.resources)(node);
        let row = |kind: Kind| {
            let count = resources.iter().filter(|resource| kind.has(resource)).count() as u64;
            let name = Body::default().with_text(Attr::RES_SUMMARY_ENTRY_NAME, kind.name);
            name.with(Attr::RES_SUMMARY_ENTRY_CURR, count)
        };
        self.about(node).with_table((Attr::RES_SUMMARY, Attr::RES_SUMMARY_ENTRY), KINDS.map(row))
    }

    /// The one that the request names by its number.
    pub fn resource(&mut self, kind: Kind) -> Result<Body> {
        let (node, number) = (self.node()?, self.required(kind.number)?);
        if self.has_port()? != [QP, CM_ID].contains(&kind) {
            return Err(Errno::INVAL);
        }
        let found = self.list(node, kind).into_iter().find(|it| it.number == number);
        self.describe(self.about(node), kind, found.ok_or(Errno::NOENT)?)?.ok_or(Errno::AGAIN)
    }

    pub fn resources(&mut self, kind: Kind) -> Result<Vec<Body>> {
        let (node, mut bodies) = (self.node()?, Vec::new());
        self.has_port()?;
        for resource in self.list(node, kind) {
            let row = self.describe(Body::default(), kind, resource)?;
            bodies.extend(row.map(|row| self.about(node).with_table(kind.table, [row])));
        }
        Ok(bodies)
    }

    /// The kind whose counters the request is for, unless it is for a port's.
    fn counted(&self) -> Result<Option<Kind>> {
        let named =
            |table| [QP, MR_COUNTERS].into_iter().find(|it| u32::from(it.table.0.0) == table);
        self.optional(Attr::STAT_RES)?.map(|table| named(table).ok_or(Errno::INVAL)).transpose()
    }

    /// The counters of a port or of a region, or how QPs get counters, which here they never do.
    pub fn statistics(&mut self) -> Result<Body> {
        const NO_COUNTERS: u32 = 0;
        match self.counted()? {
            None => self.counter_values(),
            Some(QP) => {
                self.required(Attr::STAT_MODE)?;
                Ok(self.about_port(self.node_with_port()?).with(Attr::STAT_MODE, NO_COUNTERS))
            }
            Some(kind) => self.resource(kind),
        }
    }

    pub fn all_statistics(&mut self) -> Result<Vec<Body>> {
        match self.counted()?.ok_or(Errno::INVAL)? {
            QP => self.node().and(self.has_port()).map(|_| Vec::new()),
            kind => self.resources(kind),
        }
    }

    fn list(&self, node: NodeId, kind: Kind) -> Vec<Resource<'a>> {
        let mut resources = (self.resources)(node);
        resources.retain(|resource| kind.has(resource));
        resources.sort_by_key(|resource| resource.number);
        resources
    }

    /// Adds a resource's attributes, unless the request names a port and the resource has none yet.
    fn describe(&mut self, body: Body, kind: Kind, resource: Resource) -> Result<Option<Body>> {
        let Resource { number, pid, details } = resource;
        let body = body.with(kind.number, number);
        let body = match details {
            Details::Context => body,
            Details::Pd { context, users } => {
                body.with(Attr::RES_USECNT, u64::from(users)).with(Attr::RES_CTXN, context.0 as u32)
            }
            Details::Cq { context, users, cqe } => body
                .with(Attr::RES_CQE, cqe)
                .with(Attr::RES_USECNT, u64::from(users))
                .with(Attr::DEV_DIM, 0u8)
                .with(Attr::RES_CTXN, context.0 as u32),
            Details::Qp { caller, pd, qp_type } => {
                let Some(body) = self.with_qp(body, caller, Qpn(number), qp_type)? else {
                    return Ok(None);
                };
                body.with(Attr::RES_PDN, pd.0)
            }
            Details::CmId(id) if !id.has_port && self.has_port()? => return Ok(None),
            Details::CmId(id) => with_cm_id(body, &id),
            Details::Srq { pd, qps } => with_srq(body, pd, qps),
            Details::Mr => return self.with_region(body, kind, Key(number)).map(Some),
        };
        Ok(Some(body.with(Attr::RES_PID, pid)))
    }

    fn with_region(&self, body: Body, kind: Kind, key: Key) -> Result<Body> {
        let region = self.devices.host.regions.get(key).ok_or(Errno::NOENT)?;
        Ok(match region.paging() {
            _ if kind == MR => body
                .with(Attr::RES_MRLEN, region.len)
                .with(Attr::RES_PDN, region.pd.0)
                .with(Attr::RES_PID, region.pid),
            Some(Paging { page_faults, page_invalidations, page_prefetch }) => {
                let names = ["page_faults", "page_invalidations", "page_prefetch"];
                let values = [page_faults, page_invalidations, page_prefetch];
                with_counters(body, names.into_iter().zip(values))
            }
            None => body,
        })
    }

    fn with_qp(
        &mut self,
        body: Body,
        caller: &Caller,
        qpn: Qpn,
        qp_type: QpType,
    ) -> Result<Option<Body>> {
        let mut call = Call { host: self.devices.host, caller, udata: Default::default() };
        let attr = (self.devices.driver.query_qp(&mut call, qpn, QpAttrMask::empty()))
            .map_err(|refusal| Errno::from_raw_os_error(refusal.errno))?;
        let port = (attr.port_num != 0).then_some(u32::from(attr.port_num));
        let connected = matches!(qp_type, QpType::RC | QpType::UC).then_some(attr);
        let body = body
            .with_some(Attr::PORT_INDEX, port)
            .with_some(Attr::RES_RQPN, connected.map(|it| it.dest_qp_num))
            .with_some(Attr::RES_RQ_PSN, connected.map(|it| it.rq_psn))
            .with(Attr::RES_SQ_PSN, attr.sq_psn)
            .with_some(Attr::RES_PATH_MIG_STATE, connected.map(|it| it.path_mig_state))
            .with(Attr::RES_TYPE, qp_type.0 as u8)
            .with(Attr::RES_STATE, attr.qp_state);
        Ok((port.is_some() || !self.has_port()?).then_some(body))
    }
}
