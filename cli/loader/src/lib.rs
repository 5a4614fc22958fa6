//! An `LD_AUDIT` library that substitutes one file for another when the dynamic loader looks for it.
//!
//! A program that links `libefa.so.1` must get the chosen provider's. `LD_LIBRARY_PATH` loses to the
//! program's `DT_RPATH`, and `LD_PRELOAD` would pull a libibverbs into every process at start, which
//! may not be the one that it later opens for itself. Auditing has neither fault.
//!
//! `FERRULE_SUBSTITUTE` holds a name or path that the loader may try, then the path to use for it,
//! and so on, all separated by colons. The library needs no other, not even libc, which the loader
//! would otherwise load a second time for every process.

#![cfg_attr(panic = "abort", no_std)]
#![no_builtins]
#![allow(unsafe_code)]

use core::ffi::{c_int, c_uint};

const CAPACITY: usize = 16 << 10;

/// The variable's words as C strings, then an empty one. A program may overwrite its environment.
static mut WORDS: [u8; CAPACITY] = [0; CAPACITY];

/// What follows `prefix` in the C string `text`, if it starts so.
unsafe fn after(prefix: &[u8], text: *const u8) -> Option<*const u8> {
    // SAFETY: the comparison stops at the string's end, since the prefix has no zero before its own.
    let matches =
        prefix.iter().enumerate().all(|(index, &byte)| unsafe { *text.add(index) } == byte);
    matches.then(|| text.wrapping_add(prefix.len()))
}

/// The bytes of a C string.
unsafe fn bytes(text: *const u8) -> impl Iterator<Item = (usize, u8)> {
    // SAFETY: the caller gives a C string, and nothing is read past its end.
    (0..).map(move |index| (index, unsafe { *text.add(index) })).take_while(|&(_, byte)| byte != 0)
}

/// The value of the variable that `prefix` names.
unsafe fn variable(prefix: &[u8], environment: *const *const u8) -> Option<*const u8> {
    // SAFETY: the caller gives an environment: C strings, then null.
    unsafe {
        let entries = (0..).map(|index| *environment.add(index));
        entries.take_while(|entry| !entry.is_null()).find_map(|entry| after(prefix, entry))
    }
}

type Constructor = unsafe extern "C" fn(c_int, *const *const u8, *const *const u8);

unsafe extern "C" fn start(
    count: c_int,
    arguments: *const *const u8,
    environment: *const *const u8,
) {
    // SAFETY: glibc calls constructors once, on one thread, with `main`'s arguments, which are writable.
    unsafe {
        if let Some(value) = variable(b"FERRULE_SUBSTITUTE=", environment) {
            for (index, byte) in bytes(value).take(CAPACITY - 2) {
                *(&raw mut WORDS).cast::<u8>().add(index) = if byte == b':' { 0 } else { byte };
            }
        }
        // Under valgrind, an audited glibc frees at exit what it never allocated, which would look
        // like the user's bug. So valgrind's programs go unaudited, with LD_LIBRARY_PATH alone.
        if count > 0 {
            let name = bytes(*arguments)
                .filter(|&(_, byte)| byte == b'/')
                .last()
                .map_or(0, |(slash, _)| slash + 1);
            let is_valgrind = after(b"valgrind", (*arguments).add(name)).is_some();
            if let Some(audit) = variable(b"LD_AUDIT=", environment).filter(|_| is_valgrind) {
                *audit.cast_mut() = 0;
            }
        }
    }
}

#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: Constructor = start;

#[unsafe(no_mangle)]
extern "C" fn la_version(version: c_uint) -> c_uint {
    version
}

#[unsafe(no_mangle)]
unsafe extern "C" fn la_objsearch(
    name: *const u8,
    _cookie: *mut usize,
    _stage: c_uint,
) -> *const u8 {
    let table: *const [u8; CAPACITY] = &raw const WORDS;
    // SAFETY: nothing writes the table after the constructor.
    let mut words =
        unsafe { &*table }.split_inclusive(|&byte| byte == 0).take_while(|word| word.len() > 1);
    while let (Some(wanted), Some(substitute)) = (words.next(), words.next()) {
        // SAFETY: the loader passes a C string.
        if unsafe { after(wanted, name) }.is_some() {
            return substitute.as_ptr();
        }
    }
    name
}

/// Never runs: nothing above can panic.
#[cfg(panic = "abort")]
#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    loop {
        core::hint::spin_loop();
    }
}
