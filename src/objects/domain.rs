//! Protection, thread and parent domains.
//!
//! A thread domain is the application's promise that one thread at a time uses the objects made
//! under it. A parent domain is a protection domain with such a promise attached. The kernel knows
//! of neither, so keeping them from being freed while in use is up to us.

use ferrule_abi::uverbs::AllocPd;
use ferrule_abi::verbs;
use zerocopy::FromZeros;

use super::{Hold, New, Object};
use crate::kernel::{DriverData, Handle, Kernel, Kind};
use crate::lock::Sharing;
use crate::{Provider, Result, bail, refuse};

/// A protection domain or a parent domain.
pub type Pd = Object<verbs::Pd, Domain>;

/// A thread domain.
pub type Td = Object<verbs::Td, ()>;

/// What a parent domain is made of. Empty for a protection domain.
#[derive(Default)]
pub struct Domain {
    protection: Option<Hold<Pd>>,
    thread: Option<Hold<Td>>,
}

impl Pd {
    /// Allocates a protection domain.
    pub fn alloc<P: Provider>(kernel: &'static Kernel) -> Result<Hold<Self>> {
        let pd = New::with(|head: &mut verbs::Pd, _| {
            let mut unused = P::PdReply::new_zeroed();
            let reply = kernel.execute(AllocPd::default(), DriverData::new(&(), &mut unused))?;
            *head = verbs::Pd { context: kernel.context(), handle: reply.pd_handle };
            Ok(Handle::new(kernel, Kind::Pd, reply.pd_handle))
        })?;
        Ok(pd.finish(Domain::default()))
    }

    pub(crate) fn alloc_parent(&self, thread: Option<&Td>) -> Result<Hold<Self>> {
        if self.is_parent() {
            bail!(EINVAL, "parent domains don't nest; pass a PD from ibv_alloc_pd");
        }
        let parent = Self::with_handle(self.kernel(), self.handle())?;
        Ok(parent.finish(Domain { protection: Some(self.hold()), thread: thread.map(Td::hold) }))
    }

    /// The protection domain of `object`, for objects of the provider's own to be made in.
    pub fn of<H, T>(object: &Object<H, T>) -> Result<Hold<Self>> {
        Ok(Self::with_handle(object.kernel(), object.pd_handle())?.finish(Domain::default()))
    }

    /// The same protection domain, without a parent domain's promise or a hold on it.
    pub fn alias(&self) -> Result<Hold<Self>> {
        Ok(Self::with_handle(self.kernel(), self.handle())?.finish(Domain::default()))
    }

    fn with_handle(kernel: &'static Kernel, handle: u32) -> Result<New<verbs::Pd, Domain>> {
        New::with(|head, _| {
            *head = verbs::Pd { context: kernel.context(), handle };
            Ok(Handle::none(kernel))
        })
    }

    /// Whether this is a parent domain.
    pub fn is_parent(&self) -> bool {
        self.protection.is_some()
    }

    /// What a QP, CQ or SRQ made under this domain keeps, so that a parent domain can't be freed
    /// before it. The kernel does the same for a protection domain.
    pub fn hold_parent(&self) -> Option<Hold<Self>> {
        self.is_parent().then(|| self.hold())
    }

    /// Whether objects under this domain need their locks.
    pub fn sharing(&self) -> Sharing {
        if self.thread.is_some() { Sharing::Exclusive } else { Sharing::Shared }
    }

    pub(crate) fn destroy(&self) -> Result<()> {
        let users = if self.is_parent() { "QPs, CQs or SRQs" } else { "parent domains or SRQs" };
        match self.users() {
            0 => self.destroy_in_kernel().map(drop),
            count => Err(refuse!(EBUSY, "{count} {users} still use the domain; free them first")),
        }
    }
}

impl Td {
    pub(crate) fn alloc(kernel: &'static Kernel) -> Result<Hold<Self>> {
        let td = New::with(|head, _| {
            *head = verbs::Td { context: kernel.context() };
            Ok(Handle::none(kernel))
        })?;
        Ok(td.finish(()))
    }

    pub(crate) fn destroy(&self) -> Result<()> {
        match self.users() {
            0 => Ok(()),
            count => Err(refuse!(EBUSY, "{count} parent domains still use it; free them first")),
        }
    }
}
