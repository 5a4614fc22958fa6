//! Memory regions and address handles.

use ferrule_abi::uverbs::ioctl::{advise_mr, reg_dmabuf_mr};
use ferrule_abi::uverbs::{self, CreateAh, QpDest, RegMr};
use ferrule_abi::verbs::driver::{MrType, VerbsMr};
use ferrule_abi::verbs::{self, Access, Advice, AdviseFlags, AhAttr, Sge};
use zerocopy::FromZeros;

use super::qp_attr::destination;
use super::{Hold, New, Object, Pd, diagnosis};
use crate::kernel::{Call, DriverData, Handle, Kernel, Kind};
use crate::log::diagnose;
use crate::{Errno, Provider, Result, bail, copy_fields, explain};

/// A memory region. libibverbs fills in its domain, address and length.
pub type Mr = Object<VerbsMr, ()>;

/// What a region's key gives access to.
#[derive(Clone, Copy, Debug)]
pub struct Region {
    /// Its first address in this process.
    pub start: u64,
    /// Its size in bytes.
    pub length: u64,
    /// Its rights.
    pub access: Access,
    /// The handle of its protection domain.
    pub pd_handle: u32,
}

/// An address handle, with what the driver said about it.
pub type Ah<P> = Object<verbs::Ah, <P as Provider>::AhReply>;

impl Pd {
    /// Registers `length` bytes at `start`.
    pub fn register(&self, start: u64, length: u64, iova: u64, access: Access) -> Result<Hold<Mr>> {
        if access.contains(Access::ON_DEMAND) && length == u64::MAX && start != 0 {
            bail!(EINVAL, "an implicit on-demand region starts at 0, not {start:#x}");
        }
        let pd_handle = self.handle();
        let command =
            RegMr { response: 0, start, length, hca_va: iova, pd_handle, access_flags: access };
        self.new_region(MrType::MEMORY, access, || {
            let reply = self.kernel().execute(command, DriverData::none());
            let reply =
                reply.map_err(|errno| explain_registration(errno, self.kernel(), command))?;
            Ok([reply.mr_handle, reply.lkey, reply.rkey])
        })
    }

    pub(crate) fn register_dmabuf(
        &self,
        fd: i32,
        offset: u64,
        length: u64,
        iova: u64,
        access: Access,
    ) -> Result<Hold<Mr>> {
        use reg_dmabuf_mr as attr;
        self.new_region(MrType::DMABUF, access, || {
            let (mut lkey, mut rkey) = (0, 0);
            let mut call = Call::new(attr::METHOD);
            call.new_handle(attr::HANDLE)
                .output(attr::RESP_LKEY, &mut lkey)
                .output(attr::RESP_RKEY, &mut rkey)
                .handle(attr::PD_HANDLE, self.handle())
                .value(attr::OFFSET, offset)
                .value(attr::LENGTH, length)
                .value(attr::IOVA, iova)
                .value(attr::FD, fd)
                .value(attr::ACCESS_FLAGS, access);
            self.kernel().call(&mut call).map_err(|errno| {
                explain!(
                    errno,
                    "the kernel refused {length} bytes at {offset:#x} of descriptor {fd} with \
                     access {access}; it must be a dmabuf that long, on a driver that takes them"
                )
            })?;
            Ok([call.created(), lkey, rkey])
        })
    }

    /// `register` returns the handle, the local key and the remote key.
    fn new_region(
        &self,
        mr_type: MrType,
        access: Access,
        register: impl FnOnce() -> Result<[u32; 3]>,
    ) -> Result<Hold<Mr>> {
        let region = New::with(|head: &mut VerbsMr, _| {
            [head.mr.handle, head.mr.lkey, head.mr.rkey] = register()?;
            // `ibv_dereg_mr` reads these two, to undo its fork protection.
            (head.mr_type, head.access) = (mr_type, access);
            head.mr.context = self.kernel().context();
            Ok(Handle::new(self.kernel(), Kind::Mr, head.mr.handle))
        })?;
        Ok(region.finish(()))
    }

    pub(crate) fn advise(&self, advice: Advice, flags: AdviseFlags, ranges: &[Sge]) -> Result<()> {
        let mut call = Call::new(advise_mr::METHOD);
        call.handle(advise_mr::PD_HANDLE, self.handle())
            .constant(advise_mr::ADVICE, advice.0)
            .value(advise_mr::FLAGS, flags)
            .input(advise_mr::SGE_LIST, ranges);
        self.kernel().call(&mut call).map_err(|errno| {
            let cause = match errno {
                Errno::EOPNOTSUPP => "the device has no on-demand paging",
                Errno::ENOENT => "an lkey names no region",
                Errno::EPERM => "a region is in another PD, or is read-only under write advice",
                Errno::EFAULT => "a range is outside its region, or is not mapped",
                _ => "pass on-demand regions, known advice and no flag but FLUSH",
            };
            explain!(errno, "advice {advice} with flags {flags} was refused: {cause}")
        })
    }

    /// Creates an address handle.
    pub fn create_ah<P: Provider>(&self, attr: &AhAttr) -> Result<Hold<Ah<P>>> {
        let (mut driver_reply, to) = (P::AhReply::new_zeroed(), destination(attr));
        let mut ah = New::with(|head: &mut verbs::Ah, user_handle| {
            let (pd_handle, wire) = (self.handle(), wire_address(attr));
            let command = CreateAh { user_handle, pd_handle, attr: wire, ..Default::default() };
            let reply = self.kernel().execute(command, DriverData::new(&(), &mut driver_reply));
            head.handle =
                reply.map_err(|errno| explain_address(errno, self.kernel(), &to))?.ah_handle;
            Ok(Handle::new(self.kernel(), Kind::Ah, head.handle))
        })?;
        P::address_created(self.kernel(), attr, &mut driver_reply)?;
        ah.pd_handle = self.handle();
        diagnosis::check_is_somebodys(self.kernel(), "ibv_create_ah", &to);
        Ok(ah.finish(driver_reply))
    }
}

fn wire_address(attr: &AhAttr) -> uverbs::AhAttr {
    let mut wire = uverbs::AhAttr::default();
    let route = attr.grh;
    wire.grh.dgid = route.dgid.0;
    copy_fields!(wire.grh, route: flow_label sgid_index hop_limit traffic_class);
    copy_fields!(wire, attr: dlid sl src_path_bits static_rate is_global port_num);
    wire
}

fn explain_address(errno: Errno, kernel: &Kernel, to: &QpDest) -> Errno {
    match errno {
        Errno::ENOMEM => {
            explain!(
                errno,
                "no room for another (max_ah is {}); destroy some",
                kernel.limits().max_ah
            )
        }
        _ => diagnose(errno, |out| {
            let gid = core::net::Ipv6Addr::from(to.dgid);
            diagnosis::address(out, kernel, to).unwrap_or_else(|| {
                write!(
                    out,
                    "the driver refused LID {}, GID {gid} or static_rate {}",
                    to.dlid, to.static_rate
                )
            })
        }),
    }
}

fn explain_registration(errno: Errno, kernel: &Kernel, command: RegMr) -> Errno {
    let RegMr { start, length, hca_va, access_flags: access, .. } = command;
    diagnose(errno, |out| {
        write!(out, "{length} bytes at {start:#x} with access {access}: ")?;
        diagnosis::region(out, kernel, errno, (start, length, hca_va), access)
    })
}
