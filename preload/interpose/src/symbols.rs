//! Finding the definition that a hook hides, in the dynamic loader's own tables.
//!
//! `dlsym` won't do. It is hooked itself, it frees the text that `dlerror` gave the program, and it
//! takes a lock. A hook may run in a signal handler, inside an allocator, or before a sanitizer has
//! found libc, so looking in the libraries that the program started with calls nothing at all.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::iter::successors;
use std::mem::{MaybeUninit, transmute_copy};
use std::ptr::{NonNull, null_mut};
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};

use libc::Elf64_Sym;

const DT_HASH: i64 = 4;
const DT_STRTAB: i64 = 5;
const DT_SYMTAB: i64 = 6;
const DT_GNU_HASH: i64 = 0x6fff_fef5;
const DT_VERSYM: i64 = 0x6fff_fff0;
const STT_GNU_IFUNC: u8 = 10;
/// In a symbol's version: it is kept only for programs that were linked long ago.
const OUTDATED: u16 = 0x8000;

#[repr(C)]
struct Dynamic {
    tag: i64,
    value: usize,
}

/// `struct link_map`, as far as `<link.h>` makes it public.
#[repr(C)]
struct Library {
    base: usize,
    name: *const c_char,
    dynamic: *const Dynamic,
    next: *const Library,
}

/// `struct r_debug`.
#[repr(C)]
struct Loader {
    version: c_int,
    first: *const Library,
    breakpoint: usize,
    state: c_int,
    base: usize,
}

unsafe extern "C" {
    static mut _r_debug: Loader;
    static _DYNAMIC: Dynamic;
}

impl Library {
    fn all() -> impl Iterator<Item = &'static Self> {
        // SAFETY: the libraries that a program starts with stay, and callers go beyond those only
        // while the loader's lock keeps the list still.
        unsafe { successors(_r_debug.first.as_ref(), |library| library.next.as_ref()) }
    }

    fn is_own(&self) -> bool {
        self.dynamic == &raw const _DYNAMIC
    }

    /// This library and those that were loaded after it.
    fn from_own() -> impl Iterator<Item = &'static Self> {
        Self::all().skip_while(|library| !library.is_own())
    }

    fn table<T>(&self, tag: i64) -> Option<*const T> {
        // SAFETY: a dynamic section ends with a tag of zero.
        let entries = (0..).map(|index| unsafe { &*self.dynamic.add(index) });
        let value =
            entries.take_while(|entry| entry.tag != 0).find(|entry| entry.tag == tag)?.value;
        // The loader relocates the section only if it is writable.
        Some(if value < self.base { value + self.base } else { value } as _)
    }

    /// The indices of the symbols that may have this name.
    fn candidates(&self, name: &CStr) -> Option<std::ops::Range<usize>> {
        // SAFETY: the tables are laid out as ELF says, and the loader relies on them likewise.
        unsafe {
            let Some(header) = self.table::<u32>(DT_GNU_HASH) else {
                return Some(0..*self.table::<u32>(DT_HASH)?.add(1) as usize);
            };
            let [buckets, first, filter_words] =
                header.cast::<[u32; 3]>().read().map(|n| n as usize);
            let mix = |hash: u32, &byte: &u8| hash.wrapping_mul(33).wrapping_add(byte.into());
            let hash = name.to_bytes().iter().fold(5381, mix) as usize;
            let starts = header.add(4 + 2 * filter_words);
            let start = *starts.add(hash.checked_rem(buckets)?) as usize;
            let chain = starts.add(buckets + start.checked_sub(first).filter(|_| start != 0)?);
            Some(start..start + 1 + (0..).find(|&link| *chain.add(link) & 1 != 0)?)
        }
    }

    fn definition(&self, name: &CStr) -> Option<*mut c_void> {
        let (symbols, names) =
            (self.table::<Elf64_Sym>(DT_SYMTAB)?, self.table::<c_char>(DT_STRTAB)?);
        let versions = self.table::<u16>(DT_VERSYM);
        // SAFETY: the indices are those of symbols, and their names are C strings.
        unsafe {
            let defines = |&index: &usize| {
                let symbol = &*symbols.add(index);
                symbol.st_shndx != 0
                    && symbol.st_info & 0xf != STT_GNU_IFUNC
                    && starts_with(names.add(symbol.st_name as usize), name.to_bytes_with_nul())
            };
            let is_outdated = |&index: &usize| versions.map(|all| *all.add(index) & OUTDATED);
            let index = self.candidates(name)?.filter(defines).min_by_key(is_outdated)?;
            Some(self.base.wrapping_add((*symbols.add(index)).st_value as usize) as _)
        }
    }
}

/// Whether the C string `text` starts with `prefix`, which has no zero but perhaps its last byte.
pub(crate) unsafe fn starts_with(text: *const c_char, prefix: &[u8]) -> bool {
    // SAFETY: the comparison stops at the first difference, and so at the string's end.
    prefix.iter().enumerate().all(|(index, &byte)| unsafe { *text.cast::<u8>().add(index) } == byte)
}

/// This library's own definition of `name`.
pub(crate) fn own(name: &CStr) -> Option<*mut c_void> {
    Library::from_own().next()?.definition(name)
}

/// Whether the program or an earlier preload library defines `name`, other than as a hook like ours.
pub(crate) fn is_defined_earlier(name: &CStr) -> bool {
    let mut earlier = Library::all().take_while(|library| !library.is_own());
    earlier.any(|it| it.definition(name).is_some() && it.definition(c"dlvsym").is_none())
}

/// The definitions after this library's. If libc has the function, the first is libc's or that of a
/// later preload library.
fn later(name: &CStr) -> impl Iterator<Item = *mut c_void> {
    Library::from_own().skip(1).filter_map(|library| library.definition(name))
}

/// libc's own definition, whichever libraries stand in front of it.
pub fn of_libc(name: &CStr) -> Option<*mut c_void> {
    Library::all().find(|it| it.definition(c"gnu_get_libc_version").is_some())?.definition(name)
}

/// Runs `search` while the loader's lock keeps its list still.
fn locked<T>(search: &dyn Fn() -> Option<T>) -> Option<T> {
    type Search<'a, T> = (&'a dyn Fn() -> Option<T>, Option<T>);
    unsafe extern "C" fn run<T>(_: *mut libc::dl_phdr_info, _: usize, data: *mut c_void) -> c_int {
        // SAFETY: this is the pair below.
        let (search, found) = unsafe { &mut *data.cast::<Search<T>>() };
        *found = search();
        1
    }
    let mut search: Search<T> = (search, None);
    // SAFETY: the pair outlives the call.
    unsafe { libc::dl_iterate_phdr(Some(run::<T>), (&raw mut search).cast()) };
    search.1
}

/// The next definition in any library, even one that was opened outside the global scope.
pub(crate) fn loaded(name: &CStr) -> Option<*mut c_void> {
    // SAFETY: the loader has set its address before any other code runs.
    let loader = unsafe { _r_debug.base };
    // Those before the loader in the list came with the program, and need no lock.
    let mut linked = Library::from_own().skip(1).take_while(|library| library.base != loader);
    linked.find_map(|library| library.definition(name)).or_else(|| locked(&|| later(name).next()))
}

/// What the loader would have bound for the code at `caller`: the definition in the global scope,
/// or else among the dependencies of that code's library. It clears `dlerror`.
fn in_scope_of(caller: *const c_void, name: &CStr) -> Option<*mut c_void> {
    let find = |handle| {
        // SAFETY: the name is a C string. A lookup that fails leaves a text, which is not the program's.
        let (found, _) = unsafe { (libc::dlsym(handle, name.as_ptr()), libc::dlerror()) };
        Some(found).filter(|found| !found.is_null())
    };
    find(libc::RTLD_NEXT).or_else(|| {
        let file = library_of(caller)?.dli_fname;
        // SAFETY: the library is running, so it outlasts this handle.
        unsafe {
            let handle = NonNull::new(libc::dlopen(file, libc::RTLD_LAZY | libc::RTLD_NOLOAD))?;
            let found = find(handle.as_ptr());
            libc::dlclose(handle.as_ptr());
            found.filter(|&found| Some(found) != own(name))
        }
    })
}

/// The library in which `address` lies.
pub(crate) fn library_of(address: *const c_void) -> Option<libc::Dl_info> {
    let mut info = MaybeUninit::uninit();
    // SAFETY: any address may be asked about, and success fills in the answer.
    unsafe { (libc::dladdr(address, info.as_mut_ptr()) != 0).then(|| info.assume_init()) }
}

/// A function that this library hides.
///
/// Each way of finding it is unsafe because `F` must be the type of a pointer to it.
pub struct Symbol(&'static CStr, AtomicPtr<c_void>);

#[allow(clippy::missing_safety_doc, reason = "stated once, above")]
impl Symbol {
    /// `name` ends with a zero.
    pub const fn new(name: &'static str) -> Self {
        let Ok(name) = CStr::from_bytes_with_nul(name.as_bytes()) else { panic!("no C string") };
        Self(name, AtomicPtr::new(null_mut()))
    }

    /// Finds a function of libc.
    #[inline]
    pub unsafe fn in_libc<F>(&self) -> Option<F> {
        if self.1.load(Relaxed).is_null() {
            self.remember();
        }
        // SAFETY: the caller vouches for the type, and null is a function pointer's `None`.
        unsafe { transmute_copy(&self.1.load(Relaxed)) }
    }

    /// Finds a function anew, since its library may have been closed and opened elsewhere.
    pub unsafe fn in_any_library<F>(&self) -> Option<F> {
        // SAFETY: the caller vouches for the type.
        loaded(self.0).map(|address| unsafe { transmute_copy(&address) })
    }

    /// The same, but if several libraries have the function, the one for the code at `caller`.
    pub unsafe fn for_caller<F>(&self, caller: *const c_void) -> Option<F> {
        let own_choice = locked(&|| later(self.0).nth(1)).and_then(|_| in_scope_of(caller, self.0));
        // SAFETY: the caller vouches for the type.
        own_choice.or_else(|| loaded(self.0)).map(|address| unsafe { transmute_copy(&address) })
    }

    #[cold]
    #[inline(never)]
    fn remember(&self) {
        self.1.store(later(self.0).next().unwrap_or(null_mut()), Relaxed);
    }
}
