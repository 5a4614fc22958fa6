//! Wrapping the entries of contexts and extended CQs.
//!
//! `verbs.h` calls the data path through function pointers in those objects. [`interpose!`] hooks
//! the calls that hand them out, however the program finds those calls, and lets a [`Wrapper`] put
//! its own functions in the pointers. The [`Interposer`] remembers the ones that were there.

use std::ffi::{CStr, c_char, c_void};
use std::mem::MaybeUninit;

use ferrule_abi::verbs::{Context, ContextOps, CqEx, CqExOps, CqInitAttrEx, Qp, QpEx, WcFields};
use libc::{RTLD_DEFAULT, RTLD_NEXT};

use crate::registry::Registry;
use crate::symbols::{Symbol, is_defined_earlier, library_of, loaded, own, starts_with};

/// The entry of a `verbs_context` that creates an extended CQ.
pub type CreateCqEx = unsafe extern "C" fn(*mut Context, *mut CqInitAttrEx) -> *mut CqEx;

// How many words before the context an entry is. `verbs_context` grows at its front, so these are
// the same in every release.
const CREATE_QP_EX: usize = 7;
const CREATE_CQ_EX: usize = 15;

/// The place of an entry of the `verbs_context`, if one precedes the open `context`.
unsafe fn extended_entry<F>(context: *mut Context, words_before: usize) -> Option<*mut Option<F>> {
    const EXTENDED: usize = usize::MAX;
    // SAFETY: a context with this mark lies at the end of a `verbs_context`.
    unsafe {
        let is_extended = (*context).abi_compat.addr() == EXTENDED;
        is_extended.then(|| context.cast::<usize>().sub(words_before).cast())
    }
}

/// What `ibv_qp_to_qp_ex` would give, on any provider.
///
/// That call reads past the end of the QPs of a provider which has no extended ones, such as the C
/// provider of hfi1. Such a provider leaves libibverbs' own stand-in as its `create_qp_ex`.
///
/// # Safety
/// `qp` is alive.
pub unsafe fn extended_qp(qp: *mut Qp) -> Option<*mut QpEx> {
    static EXTEND: Symbol = Symbol::new("ibv_qp_to_qp_ex\0");
    // SAFETY: the function has this type, and is called only on a QP that has room for its answer.
    unsafe {
        let extend = EXTEND.in_any_library::<unsafe extern "C" fn(*mut Qp) -> *mut QpEx>()?;
        let create = (*extended_entry::<extern "C" fn()>((*qp).context, CREATE_QP_EX)?)?;
        let base_of = |function| library_of(function).map(|library| library.dli_fbase);
        let is_providers = base_of(create as _) != base_of(extend as _);
        is_providers.then(|| extend(qp)).filter(|extended| !extended.is_null())
    }
}

/// What a library keeps for each object that it wraps, and what it wraps there.
pub trait Wrapper: Sized + Send + Sync {
    /// The fields that it reads from an extended CQ, whether or not the program asks for them.
    const FIELDS: WcFields = WcFields::empty();

    /// The wrapper for a context's objects, unless they are to be left alone.
    ///
    /// # Safety
    /// `context` is open.
    unsafe fn of(context: *mut Context) -> Option<Self>;

    /// Replaces entries of a new context.
    fn wrap_context(&self, ops: &mut ContextOps);

    /// Replaces entries of a new extended CQ.
    fn wrap_cq(&self, ops: &mut CqExOps);
}

/// The objects that a library has wrapped, with the entries that they had before.
pub struct Interposer<W> {
    contexts: Registry<(W, ContextOps, Option<CreateCqEx>)>,
    cqs: Registry<(W, CqExOps)>,
}

impl<W: Wrapper> Interposer<W> {
    #[doc(hidden)]
    pub const fn empty() -> Self {
        Self { contexts: Registry::new(), cqs: Registry::new() }
    }

    /// A context's wrapper, and its original entries.
    ///
    /// # Safety
    /// `context` is open, and has been wrapped.
    #[inline]
    pub unsafe fn context(&self, context: *const Context) -> (&W, &ContextOps) {
        // SAFETY: as the caller says.
        let (wrapper, ops, _) = unsafe { self.contexts.get(context) };
        (wrapper, ops)
    }

    /// An extended CQ's wrapper, and its original entries.
    ///
    /// # Safety
    /// `cq` is alive, and has been wrapped.
    #[inline]
    pub unsafe fn cq(&self, cq: *const CqEx) -> &(W, CqExOps) {
        // SAFETY: as the caller says.
        unsafe { self.cqs.get(cq) }
    }

    #[doc(hidden)]
    pub unsafe fn opened(&self, context: *mut Context, create_cq_ex: CreateCqEx) -> *mut Context {
        // SAFETY: nobody else has the context yet. If it is extended, the fields before it are its own.
        unsafe {
            let Some(wrapper) = (!context.is_null()).then(|| W::of(context)).flatten() else {
                return context;
            };
            let slot = extended_entry::<CreateCqEx>(context, CREATE_CQ_EX);
            let create = slot.and_then(|slot| slot.replace((*slot).and(Some(create_cq_ex))));
            let ops = (*context).ops;
            wrapper.wrap_context(&mut (*context).ops);
            self.contexts.insert(context, (wrapper, ops, create));
        }
        context
    }

    #[doc(hidden)]
    pub unsafe fn create_cq_ex(&self, context: *mut Context, attr: *mut CqInitAttrEx) -> *mut CqEx {
        // SAFETY: called as the provider's entry would be, on a wrapped context.
        unsafe {
            let Some(create) = self.contexts.get(context).2 else { return std::ptr::null_mut() };
            self.create_cq(context, attr, |attr| create(context, attr))
        }
    }

    #[doc(hidden)]
    pub unsafe fn create_cq(
        &self,
        context: *mut Context,
        attr: *mut CqInitAttrEx,
        provider: impl FnOnce(*mut CqInitAttrEx) -> *mut CqEx,
    ) -> *mut CqEx {
        // SAFETY: the attributes have had this size since before release 39, and are copied because
        // they may be read-only. Nobody else has the new CQ yet.
        unsafe {
            let Some(wrapper) = W::of(context).filter(|_| !attr.is_null()) else {
                return provider(attr);
            };
            let mut widened = attr.cast::<MaybeUninit<CqInitAttrEx>>().read();
            (*widened.as_mut_ptr()).wc_flags |= W::FIELDS;
            let cq = provider(widened.as_mut_ptr());
            if !cq.is_null() {
                let ops = (*cq).ops;
                wrapper.wrap_cq(&mut (*cq).ops);
                self.cqs.insert(cq, (wrapper, ops));
            }
            cq
        }
    }
}

/// The answer to `dlsym` or `dlvsym`, which is `next`, if it concerns one of this library's hooks.
#[doc(hidden)]
#[inline(never)]
pub unsafe fn substitute(
    handle: *mut c_void,
    name: *const c_char,
    version: *const c_char,
    next: unsafe extern "C" fn(*mut c_void, *const c_char, *const c_char) -> *mut c_void,
) -> Option<*mut c_void> {
    // SAFETY: the arguments are those of a call of `next`.
    unsafe {
        let is_verb = [&b"ibv_"[..], b"efadv_", b"fi_", b"mlx5dv_", b"rdma_"]
            .iter()
            .any(|it| starts_with(name, it));
        let symbol = (is_verb && handle != RTLD_NEXT).then(|| CStr::from_ptr(name))?;
        match (own(symbol)?, loaded(symbol)) {
            // A program that asks whether it has libibverbs must not be told so by a hook.
            (_, None) if !is_defined_earlier(symbol) => Some(next(RTLD_NEXT, name, version)),
            _ if handle == RTLD_DEFAULT => None,
            // An older version of the function, or another library's, is left alone.
            (ours, theirs) => (Some(next(handle, name, version)) == theirs).then_some(ours),
        }
    }
}

/// Defines a static [`Interposer`], and exports the hooks that put it to work.
#[macro_export]
macro_rules! interpose {
    (static $interposer:ident: Interposer<$wrapper:ty>) => {
        static $interposer: $crate::Interposer<$wrapper> = $crate::Interposer::empty();

        const _: () = {
            use std::ffi::{c_char, c_void};

            use ferrule_abi::verbs::{Context, CqEx, CqInitAttrEx as Attr};

            unsafe extern "C" fn create_cq_ex(context: *mut Context, attr: *mut Attr) -> *mut CqEx {
                // SAFETY: called as the provider's entry would be, on a wrapped context.
                unsafe { $interposer.create_cq_ex(context, attr) }
            }

            $crate::hooks!(verbs ibv_open_device: fn(device: *mut c_void) -> *mut Context = |next| {
                $interposer.opened(next(device), create_cq_ex)
            });

            $crate::hooks!(verbs efadv_create_cq: fn(
                context: *mut Context, attr: *mut Attr, own_attr: *mut c_void, len: u32
            ) -> *mut CqEx = |next| {
                $interposer.create_cq(context, attr, |attr| next(context, attr, own_attr, len))
            });

            $crate::hooks!(verbs mlx5dv_create_cq: fn(
                context: *mut Context, attr: *mut Attr, own_attr: *mut c_void
            ) -> *mut CqEx = |next| {
                $interposer.create_cq(context, attr, |attr| next(context, attr, own_attr))
            });

            // What `RTLD_NEXT` and `RTLD_DEFAULT` mean depends on who calls, so the call of `next`
            // must compile to a jump. It does in an optimised build, and a test checks that.
            // `dlsym` has no third argument, and is passed whatever its register holds.
            $crate::hooks!(dlsym, dlvsym: fn(
                handle: *mut c_void, name: *const c_char, version: *const c_char
            ) -> *mut c_void = |next| {
                match $crate::substitute(handle, name, version, next) {
                    Some(answer) => answer,
                    None => next(handle, name, version),
                }
            });
        };
    };
}
