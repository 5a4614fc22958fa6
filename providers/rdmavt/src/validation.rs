//! The checks that the kernel makes of each send request as it takes it, made ahead of time.

use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicU8, AtomicU64};

use ferrule_abi::uverbs::SendWr;
use ferrule_abi::verbs::driver::VerbsQp;
use ferrule_abi::verbs::{Access, QpAttrMask, QpType, Sge, WrOpcode};
use ferrule_core::objects::{Object, QpChange, Region};
use ferrule_core::table::Table;
use ferrule_core::{Result, bail};

/// A device's regions by local key.
pub type RegionTable = Table<Region>;

const MAX_MESSAGE: u64 = 1 << 31;

/// What a QP's requests are checked against.
pub struct Validator {
    regions: &'static RegionTable,
    max_rd_atomic: AtomicU8,
    port_num: AtomicU8,
    /// The port's MTU when it was last asked.
    mtu: AtomicU64,
}

impl Validator {
    pub fn new(regions: &'static RegionTable) -> Self {
        let (max_rd_atomic, port_num, mtu) = Default::default();
        Self { regions, max_rd_atomic, port_num, mtu }
    }

    /// Follows a change that the kernel has made.
    pub fn note(&self, QpChange(change): &QpChange) {
        if change.attr_mask.contains(QpAttrMask::MAX_QP_RD_ATOMIC) {
            self.max_rd_atomic.store(change.max_rd_atomic, Relaxed);
        }
        if change.attr_mask.contains(QpAttrMask::PORT) {
            self.port_num.store(change.port_num, Relaxed);
            self.mtu.store(0, Relaxed);
        }
    }

    /// Refuses the first of `requests` that the kernel would. `own_lkey` is the bounce ring's.
    pub fn check<'a, T>(
        &self,
        qp: &Object<VerbsQp, T>,
        requests: impl Iterator<Item = (&'a SendWr, &'a [Sge])>,
        own_lkey: Option<u32>,
    ) -> Result<()> {
        // Neighbours mostly share a region.
        let mut last = None;
        for (request, sges) in requests {
            self.check_operation(qp, request, sges)?;
            for sge in sges.iter().filter(|sge| sge.length > 0 && Some(sge.lkey) != own_lkey) {
                if last.is_none_or(|(lkey, _)| lkey != sge.lkey) {
                    last = self.regions.get(sge.lkey, |region| (sge.lkey, *region));
                }
                let region = last.map(|(_, region)| region);
                check_buffer(request, sge, region.filter(|it| it.pd_handle == qp.pd_handle()))?;
            }
        }
        Ok(())
    }

    fn check_operation<T>(
        &self,
        qp: &Object<VerbsQp, T>,
        &SendWr { wr_id, opcode, .. }: &SendWr,
        sges: &[Sge],
    ) -> Result<()> {
        let is_atomic =
            matches!(opcode, WrOpcode::ATOMIC_CMP_AND_SWP | WrOpcode::ATOMIC_FETCH_AND_ADD);
        if is_atomic && sges.first().is_none_or(|sge| sge.length < 8 || sge.addr % 8 != 0) {
            bail!(EINVAL, "atomic {wr_id} needs a first SGE of 8 aligned bytes");
        }
        if (is_atomic || opcode == WrOpcode::RDMA_READ) && self.max_rd_atomic.load(Relaxed) == 0 {
            bail!(EINVAL, "{opcode} {wr_id} needs max_rd_atomic above 0, set at RTS");
        }
        let length = sges.iter().map(|sge| u64::from(sge.length)).sum();
        let limit = if qp.qp_type() == QpType::UD { self.mtu(qp, length)? } else { MAX_MESSAGE };
        if length > limit {
            bail!(EINVAL, "request {wr_id} has {length} bytes; send at most {limit}");
        }
        Ok(())
    }

    /// Asks the kernel only if the known MTU is less than `wanted`.
    fn mtu<T>(&self, qp: &Object<VerbsQp, T>, wanted: u64) -> Result<u64> {
        if self.mtu.load(Relaxed) < wanted {
            let port = qp.kernel().query_port(self.port_num.load(Relaxed))?;
            self.mtu.store(128u64.wrapping_shl(port.active_mtu), Relaxed);
        }
        Ok(self.mtu.load(Relaxed))
    }
}

/// rdmavt takes a local address as a virtual one, whatever the region's iova. It asks for write
/// access by the opcode's number, and so of `SEND_WITH_INV` too.
fn check_buffer(request: &SendWr, sge: &Sge, region: Option<Region>) -> Result<()> {
    let (&SendWr { wr_id, opcode, .. }, &Sge { addr, length, lkey }) = (request, sge);
    let Some(Region { start, length: size, access, .. }) = region else {
        bail!(EINVAL, "lkey {lkey:#x} of request {wr_id} is no region of the QP's PD");
    };
    let end = addr.checked_sub(start).and_then(|offset| offset.checked_add(length.into()));
    if end.is_none_or(|end| end > size) {
        bail!(
            EINVAL,
            "request {wr_id} has {length} bytes at {addr:#x}, outside the {size} at {start:#x} \
             that lkey {lkey:#x} names"
        );
    }
    if opcode >= WrOpcode::RDMA_READ && !access.contains(Access::LOCAL_WRITE) {
        bail!(EINVAL, "{opcode} {wr_id} needs LOCAL_WRITE, which lkey {lkey:#x} lacks");
    }
    Ok(())
}
