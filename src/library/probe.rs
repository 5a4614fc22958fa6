//! Measures a libibverbs by watching what it does to scratch objects.
//!
//! Version numbers can't be trusted for this: layouts change under one private ABI number, and
//! distributions patch. A swap among slots that have no public copy can't be seen, so a table is
//! accepted only if every visible slot is where a known table has it.

use core::ffi::c_void;
use core::mem::offset_of;

use ferrule_abi::uverbs::DriverId;
use ferrule_abi::verbs::driver::{VerbsDevice, VerbsQp};
use ferrule_abi::verbs::{Context, PortAttr};
use zerocopy::FromZeros;

use super::layout::{Layout, MAX_SLOTS, TABLES, Table};
use super::{Functions, Unsupported};
use crate::objects::CONTEXT_HEADROOM;

const WORD: usize = size_of::<usize>();
const SCRATCH_WORDS: usize = 1024;

type QpToQpEx = unsafe extern "C" fn(*mut c_void) -> *mut c_void;

pub(super) fn measure(
    functions: &Functions,
    qp_to_qp_ex: QpToQpEx,
    long_port_attr: bool,
) -> Result<Layout, Unsupported> {
    let (context_offset, table) = measure_context(functions)?;
    let short_port_attr = offset_of!(PortAttr, active_speed_ex);
    Ok(Layout {
        table,
        context_offset,
        qp_mask_word: find_qp_mask(qp_to_qp_ex).ok_or(Unsupported::Qp)?,
        port_attr_size: if long_port_attr { size_of::<PortAttr>() } else { short_port_attr },
    })
}

/// What slot `index` of the scratch table holds. It is never called.
const fn marker(index: usize) -> usize {
    0x5107_0000 + index
}

fn measure_context(functions: &Functions) -> Result<(usize, &'static Table), Unsupported> {
    // No byte is zero, so wherever the reference count is, the library never frees the device.
    let mut device = [usize::from_ne_bytes([0x11; WORD]); 2 * size_of::<VerbsDevice>() / WORD];
    let device = device.as_mut_ptr();
    let markers: [usize; MAX_SLOTS] = core::array::from_fn(marker);
    let size = SCRATCH_WORDS * WORD;

    // SAFETY: the library allocates `size` zeroed bytes, far more than any context, and writes
    // only to those and to the scratch device. Its one system call goes to descriptor -1.
    unsafe {
        let scratch = (functions.alloc_context)(device.cast(), -1, size, 0, DriverId::UNKNOWN);
        if scratch.is_null() {
            return Err(Unsupported::Context);
        }
        (functions.set_ops)(scratch, markers.as_ptr());
        let found = recognise(&*scratch.cast::<[usize; SCRATCH_WORDS]>(), device.addr());
        (functions.uninit_context)(scratch);
        libc::free(scratch.cast());
        found
    }
}

/// Finds `ibv_context` in a marked `verbs_context`, and the table that explains the markers.
fn recognise(words: &[usize], device: usize) -> Result<(usize, &'static Table), Unsupported> {
    // `ibv_context` starts with the device, and the word before it is the size of the whole.
    let start = words.iter().position(|word| *word == device).ok_or(Unsupported::Context)?;
    let at = |index: isize| words.get(start.checked_add_signed(index)?).copied();
    let offset = start * WORD;
    if offset > CONTEXT_HEADROOM || at(-1) != Some(offset + size_of::<Context>()) {
        return Err(Unsupported::Context);
    }
    let explains = |table: &&Table| {
        let mut slots = table.slots.iter().enumerate();
        slots.all(|(index, slot)| slot.visible.is_none_or(|word| at(word) == Some(marker(index))))
    };
    Ok((offset, TABLES.iter().find(explains).ok_or(Unsupported::OpTable)?))
}

/// Sets the "extended" bit in one word after another until the library sees it.
fn find_qp_mask(qp_to_qp_ex: QpToQpEx) -> Option<usize> {
    // The last word of the tail is `xrcd`. The second QP is room for an unknown release's reads.
    (0..3).find(|&word| {
        let mut qps = <[VerbsQp; 2]>::new_zeroed();
        qps[0].tail[word] = VerbsQp::EXTENDED;
        // SAFETY: the function reads one field of the QP and follows no pointer.
        !unsafe { qp_to_qp_ex(qps.as_mut_ptr().cast()) }.is_null()
    })
}

#[cfg(test)]
mod tests {
    use ferrule_abi::verbs::QpEx;

    use super::*;
    use crate::library::{Library, Op};

    const DEVICE: usize = 0xde71ce;

    /// A `verbs_context` as a release would leave it whose table is `ops`.
    fn marked(offset: usize, table: &Table, shift_from: usize) -> Vec<usize> {
        let start = offset / WORD;
        let mut words = vec![0; SCRATCH_WORDS];
        words[start] = DEVICE;
        words[start - 1] = offset + size_of::<Context>();
        for (index, slot) in table.slots.iter().enumerate() {
            if let Some(word) = slot.visible {
                let shifted = index + usize::from(index >= shift_from);
                words[start.checked_add_signed(word).unwrap()] = marker(shifted);
            }
        }
        words
    }

    /// Release, slots, offset of `ibv_context`, and the slots of `free_context`, `poll_cq` and
    /// `reg_mr`, as measured on the real libraries.
    const RELEASES: [(u32, usize, usize, [usize; 3]); 5] = [
        (36, 76, 320, [39, 53, 68]),
        (59, 79, 344, [41, 55, 70]),
        (62, 81, 352, [42, 56, 72]),
        (64, 83, 368, [44, 58, 74]),
        (65, 93, 368, [46, 62, 82]),
    ];

    #[test]
    fn each_release_is_told_from_the_others() {
        assert_eq!(TABLES.len(), RELEASES.len());
        for (table, (since, slots, offset, indexes)) in TABLES.iter().zip(RELEASES) {
            let found = [Op::FreeContext, Op::PollCq, Op::RegMr].map(|op| table.index(op).unwrap());
            assert_eq!((table.since, table.slots.len(), found), (since, slots, indexes));
            assert_eq!(recognise(&marked(offset, table, MAX_SLOTS), DEVICE), Ok((offset, table)));
        }
    }

    #[test]
    fn a_slot_inserted_before_any_visible_one_is_declined() {
        let newest = TABLES.last().unwrap();
        for inserted in 0..=newest.index(Op::ResizeCq).unwrap() {
            let words = marked(368, newest, inserted);
            assert_eq!(recognise(&words, DEVICE), Err(Unsupported::OpTable), "{inserted}");
        }
    }

    #[test]
    fn an_unknown_context_is_declined() {
        let mut longer = marked(320, &TABLES[0], MAX_SLOTS);
        longer[320 / WORD - 1] += WORD;
        let roomy = marked(CONTEXT_HEADROOM + WORD, &TABLES[0], MAX_SLOTS);
        for words in [longer, roomy, vec![0; SCRATCH_WORDS]] {
            assert_eq!(recognise(&words, DEVICE), Err(Unsupported::Context));
        }
    }

    /// `ibv_qp_to_qp_ex` of a release whose `ibv_qp_ex` has `ADDED` more functions than 39's.
    unsafe extern "C" fn qp_to_qp_ex<const ADDED: usize>(qp: *mut c_void) -> *mut c_void {
        // SAFETY: the probe passes room for two QPs.
        let mask = unsafe { qp.byte_add(size_of::<QpEx>() + ADDED * WORD).cast::<u32>().read() };
        if mask & 2 != 0 { qp } else { core::ptr::null_mut() }
    }

    #[test]
    fn the_qp_mask_is_found_in_39_44_and_45_but_not_beyond() {
        assert_eq!(find_qp_mask(qp_to_qp_ex::<0>), Some(0));
        assert_eq!(find_qp_mask(qp_to_qp_ex::<1>), Some(1));
        assert_eq!(find_qp_mask(qp_to_qp_ex::<2>), Some(2));
        assert_eq!(find_qp_mask(qp_to_qp_ex::<3>), None);
    }

    #[test]
    fn the_installed_library_is_recognised() {
        let layout = Library::get().unwrap().layout;
        let known = RELEASES.iter().find(|release| release.0 == layout.table.since).unwrap();
        assert_eq!(layout.context_offset, known.2);
    }
}
