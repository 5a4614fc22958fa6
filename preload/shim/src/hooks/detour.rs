//! Putting a jump at the start of one of libc's functions, which catches even libc's own calls.
//!
//! The jump ends before the function's system call, so a thread that is inside that returns to
//! intact code. It is written as a debugger would write it, and no page's rights change.

use std::ffi::{CStr, OsStr};
use std::fs::File;
use std::mem::MaybeUninit;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;

#[cfg(target_arch = "x86_64")]
fn jump(distance: isize) -> Option<[u8; 5]> {
    const JMP: u8 = 0xe9;
    let [a, b, c, d] = i32::try_from(distance - 5).ok()?.to_le_bytes();
    Some([JMP, a, b, c, d])
}

#[cfg(target_arch = "aarch64")]
fn jump(distance: isize) -> Option<[u8; 8]> {
    const BTI_C: u64 = 0xd503_245f;
    const B: u64 = 0x1400_0000;
    let words = Some(distance / 4 - 1).filter(|words| words.abs() < 1 << 25)?;
    Some((BTI_C | (B | words as u64 & 0x3ff_ffff) << 32).to_le_bytes())
}

/// Sends the calls of libc's `name` to `target`, unless somebody else has diverted them already.
///
/// # Safety
///
/// `target` is a function that can stand in for that one.
pub unsafe fn divert(name: &CStr, target: *const ()) -> Option<()> {
    let function = ferrule_interpose::of_libc(name)?;
    let mut library = MaybeUninit::uninit();
    // SAFETY: `dladdr` fills in the struct if it succeeds, and the name lasts as long as libc.
    let (path, base) = unsafe {
        let library =
            (libc::dladdr(function, library.as_mut_ptr()) != 0).then(|| library.assume_init())?;
        (OsStr::from_bytes(CStr::from_ptr(library.dli_fname).to_bytes()), library.dli_fbase.addr())
    };
    let (address, jump) =
        (function.addr(), jump(target.addr().wrapping_sub(function.addr()) as isize)?);
    let memory = File::options().read(true).write(true).open("/proc/thread-self/mem").ok()?;
    let (mut loaded, mut original) = (jump, jump);
    memory.read_exact_at(&mut loaded, address as u64).ok()?;
    File::open(path).ok()?.read_exact_at(&mut original, (address - base) as u64).ok()?;
    (loaded == original).then(|| memory.write_all_at(&jump, address as u64).ok())?
}
