//! Where Linux 6.12 and 7.3 differ in what they show of a device and accept from a caller.

use ferrule_abi::efa::command::DeviceCaps;
use ferrule_abi::efa::io::{MAX_INLINE, WIDE_MAX_INLINE};
use zerocopy::{FromBytes, IntoBytes};

use crate::base::refusal::{Refusal, Result};
use crate::kernel::driver::Udata;
use crate::models::efa::profile::{Kernel, Profile};
use crate::require;

impl Profile {
    pub(super) fn is_modern(&self) -> bool {
        self.kernel == Kernel::V7_3
    }

    /// The device's features that the driver knows, and the driver's own.
    pub(super) fn visible_caps(&self) -> DeviceCaps {
        let all = self.caps | DeviceCaps::CQ_WITH_SGID | DeviceCaps::CQ_WITH_EXT_MEM;
        let recent =
            DeviceCaps::CQ_WITH_EXT_MEM | DeviceCaps::COMP_CNTR | DeviceCaps::SQ_64_BIT_REQ_ID;
        if self.is_modern() { all } else { all - recent }
    }

    pub(super) fn max_inline(&self) -> u16 {
        (if self.is_modern() && self.wide_wqes { WIDE_MAX_INLINE } else { MAX_INLINE }) as u16
    }

    /// Refuses input that a newer provider gives and this driver does not understand.
    pub(super) fn refuse_unknown(&self, is_unknown: bool, what: &str) -> Result<()> {
        let errno = if self.is_modern() { libc::EOPNOTSUPP } else { libc::EINVAL };
        let reason = || format!("the command has {what} that the driver does not know");
        if is_unknown { Err(Refusal { errno, reason: reason() }) } else { Ok(()) }
    }

    /// Checks the input of a command that takes none.
    pub(super) fn expect_no_input(&self, udata: &Udata) -> Result<()> {
        self.refuse_unknown(!udata.is_cleared_after(0), "driver input")
    }

    /// Reads input of which the first `needed` bytes are mandatory.
    pub(super) fn input<T: FromBytes + IntoBytes>(
        &self,
        udata: &Udata,
        needed: usize,
    ) -> Result<T> {
        let given = udata.input.len();
        require!(given >= needed, EINVAL, "the driver needs {needed} bytes of input, not {given}");
        self.refuse_unknown(!udata.is_cleared_after(size_of::<T>()), "trailing input")?;
        Ok(udata.read())
    }

    /// The width and speed, as `ibv_port_attr` encodes them, that stand for the link's rate.
    pub(super) fn port_width_and_speed(&self) -> (u8, u16) {
        const X1: u8 = 1;
        const X4: u8 = 2;
        const X8: u8 = 4;
        const X12: u8 = 8;
        const SDR: u16 = 1;
        const DDR: u16 = 2;
        const FDR10: u16 = 8;
        const EDR: u16 = 32;
        const HDR: u16 = 64;
        const NDR: u16 = 128;
        const XDR: u16 = 256;
        match if self.is_modern() { self.link_gbps } else { 100 } {
            1600.. => (X8, XDR),
            800.. => (X8, NDR),
            400.. => (X8, HDR),
            200.. => (X4, HDR),
            120.. => (X12, FDR10),
            100.. => (X4, EDR),
            60.. => (X12, DDR),
            50.. => (X1, HDR),
            40.. => (X4, FDR10),
            30.. => (X12, SDR),
            _ => (X1, EDR),
        }
    }
}
