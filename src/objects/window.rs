//! Memory windows.

use ferrule_abi::uverbs::AllocMw;
use ferrule_abi::verbs::{self, MwType};

use super::{Hold, New, Object, Pd};
use crate::kernel::{DriverData, Handle, Kind};
use crate::{Errno, Result, explain};

/// A memory window.
pub type Mw = Object<verbs::Mw, ()>;

impl Pd {
    pub(crate) fn alloc_window(&self, window_type: u32) -> Result<Hold<Mw>> {
        let kernel = self.kernel();
        // A value that doesn't fit the command's byte must stay invalid.
        let mw_type = MwType(u8::try_from(window_type).unwrap_or(u8::MAX));
        let window = New::with(|head: &mut verbs::Mw, _| {
            let command = AllocMw { pd_handle: self.handle(), mw_type, ..Default::default() };
            let reply =
                kernel.execute(command, DriverData::none()).map_err(|errno| match errno {
                    Errno::EINVAL if mw_type.name().is_none() => {
                        explain!(errno, "type is {window_type}; use IBV_MW_TYPE_1 or IBV_MW_TYPE_2")
                    }
                    Errno::ENOMEM => explain!(
                        errno,
                        "no room for another window (max_mw is {}); free some",
                        kernel.limits().max_mw
                    ),
                    _ => errno,
                })?;
            (head.context, head.pd, head.r#type) = (kernel.context(), self.head(), window_type);
            (head.handle, head.rkey) = (reply.mw_handle, reply.rkey);
            Ok(Handle::new(kernel, Kind::Mw, reply.mw_handle))
        })?;
        Ok(window.finish(()))
    }
}
