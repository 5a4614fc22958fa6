//! Completions as a kernel driver leaves them in a ring.

use ferrule_abi::rdmavt::WC_WITH_INVALIDATE;
use ferrule_abi::verbs::{Wc, WcFlags};

/// Whether none reports an error or an invalidated key.
#[inline]
pub fn are_plain(completions: &[Wc]) -> bool {
    let merge = |(status, flags), wc: &Wc| (status | wc.status.0, flags | wc.wc_flags.0);
    let (status, flags) = completions.iter().fold((0, 0), merge);
    oddities(status, flags) == 0
}

/// Zero if completions whose statuses and flags have been merged into these are all plain.
#[inline]
pub fn oddities(statuses: u32, flags: u32) -> u32 {
    statuses | flags & WC_WITH_INVALIDATE.0
}

/// The kernel marks an invalidated key with its own bit, which means "checksum is good" to a program.
pub fn translate_flags(wc: &mut Wc) {
    if wc.wc_flags.contains(WC_WITH_INVALIDATE) {
        wc.wc_flags = wc.wc_flags.difference(WC_WITH_INVALIDATE) | WcFlags::WITH_INV;
    }
}
