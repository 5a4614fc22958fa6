//! Entries for domains, regions and address handles.

use core::ffi::{c_int, c_void};

use ferrule_abi::verbs::{
    self, Access, Advice, AdviseFlags, AhAttr, ParentDomainInitAttr, Sge, TdInitAttr,
};

use super::{destroy, given, pointer, related, status};
use crate::objects::{Ah, Context, Mr, Pd, Region, Td};
use crate::{Errno, Provider, bail, refuse};

/// The one optional field of a parent domain that is accepted. It is only for allocators to see.
const PD_CONTEXT: u32 = 1 << 1;

pub(super) extern "C" fn alloc_pd<P: Provider>(context: &'static Context<P>) -> *mut verbs::Pd {
    pointer(context.kernel(), "ibv_alloc_pd", Pd::alloc::<P>(context.kernel()))
}

pub(super) unsafe extern "C" fn alloc_parent_domain<P: Provider>(
    context: &'static Context<P>,
    attr: Option<&ParentDomainInitAttr>,
) -> *mut verbs::Pd {
    let kernel = context.kernel();
    // SAFETY: by the verbs contract.
    let outcome = given("attr", attr).and_then(|attr| unsafe {
        let ParentDomainInitAttr { pd, td, comp_mask } = *attr;
        let pd: &Pd = related(kernel, "pd", pd)?;
        if comp_mask & !PD_CONTEXT != 0 {
            bail!(EOPNOTSUPP, "comp_mask is {comp_mask:#x}; only PD_CONTEXT may be set");
        }
        pd.alloc_parent(if td.is_null() { None } else { Some(related(kernel, "td", td)?) })
    });
    pointer(kernel, "ibv_alloc_parent_domain", outcome)
}

pub(super) unsafe extern "C" fn dealloc_pd(pd: *mut verbs::Pd) -> c_int {
    // SAFETY: by the verbs contract.
    unsafe { destroy("ibv_dealloc_pd", pd, Pd::destroy) }
}

pub(super) extern "C" fn alloc_td<P: Provider>(
    context: &'static Context<P>,
    attr: Option<&TdInitAttr>,
) -> *mut verbs::Td {
    let outcome = given("init_attr", attr).and_then(|attr| match attr.comp_mask {
        0 => Td::alloc(context.kernel()),
        mask => Err(refuse!(EOPNOTSUPP, "comp_mask is {mask:#x}; it must be 0")),
    });
    pointer(context.kernel(), "ibv_alloc_td", outcome)
}

pub(super) unsafe extern "C" fn dealloc_td(td: *mut verbs::Td) -> c_int {
    // SAFETY: by the verbs contract.
    unsafe { destroy("ibv_dealloc_td", td, Td::destroy) }
}

pub(super) unsafe extern "C" fn reg_mr<P: Provider>(
    pd: *mut verbs::Pd,
    address: *mut c_void,
    length: usize,
    iova: u64,
    access: Access,
) -> *mut verbs::Mr {
    // SAFETY: by the verbs contract.
    let (context, pd) = unsafe { (Context::<P>::from_raw((*pd).context), Pd::from_raw(pd)) };
    let (start, length, pd_handle) = (address.addr() as u64, length as u64, pd.handle());
    let register = || pd.register(start, length, iova, access);
    let registered = match register() {
        Err(Errno::ENOMEM) if P::release_pinned_memory() => register(),
        outcome => outcome,
    };
    let outcome = registered.and_then(|mr| {
        context.region_registered(mr.lkey(), Region { start, length, access, pd_handle })?;
        Ok(mr)
    });
    pointer(pd.kernel(), "ibv_reg_mr", outcome)
}

pub(super) extern "C" fn reg_dmabuf_mr(
    pd: &Pd,
    offset: u64,
    length: usize,
    iova: u64,
    fd: c_int,
    access: Access,
) -> *mut verbs::Mr {
    let outcome = pd.register_dmabuf(fd, offset, length as u64, iova, access);
    pointer(pd.kernel(), "ibv_reg_dmabuf_mr", outcome)
}

pub(super) unsafe extern "C" fn dereg_mr<P: Provider>(mr: *mut verbs::Mr) -> c_int {
    // SAFETY: by the verbs contract.
    unsafe {
        let context = Context::<P>::from_raw((*mr).context);
        destroy("ibv_dereg_mr", mr, |mr: &Mr| {
            mr.destroy_in_kernel().map(|_| context.region_deregistered(mr.lkey()))
        })
    }
}

pub(super) unsafe extern "C" fn advise_mr(
    pd: &Pd,
    advice: Advice,
    flags: AdviseFlags,
    ranges: *const Sge,
    count: u32,
) -> c_int {
    // SAFETY: by the verbs contract.
    let ranges = unsafe { super::request::list(ranges, count as usize) };
    let ranges = ranges.ok_or_else(|| refuse!(EINVAL, "sg_list is NULL but num_sge is {count}"));
    status(pd.kernel(), "ibv_advise_mr", ranges.and_then(|ranges| pd.advise(advice, flags, ranges)))
}

pub(super) extern "C" fn alloc_mw(pd: &Pd) -> *mut c_void {
    let errno = refuse!(EOPNOTSUPP, "the device has no memory windows; register a second region");
    pointer::<Mr, _>(pd.kernel(), "ibv_alloc_mw", Err(errno))
}

pub(super) extern "C" fn create_ah<P: Provider>(pd: &Pd, attr: Option<&AhAttr>) -> *mut verbs::Ah {
    let outcome = given("attr", attr).and_then(|attr| pd.create_ah::<P>(attr));
    pointer(pd.kernel(), "ibv_create_ah", outcome)
}

pub(super) unsafe extern "C" fn destroy_ah<P: Provider>(ah: *mut verbs::Ah) -> c_int {
    // SAFETY: by the verbs contract.
    unsafe { destroy("ibv_destroy_ah", ah, |ah: &Ah<P>| ah.destroy_in_kernel().map(drop)) }
}
