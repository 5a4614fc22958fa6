//! Replacing functions in the table through which a libfabric object is called.

use std::mem::transmute_copy;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicUsize};

use ferrule_interpose::Registry;

/// How every `struct fid_*` starts. A table holds its size in bytes, and then its functions.
#[repr(C)]
pub struct Object {
    pub class: usize,
    context: usize,
    /// The table that every class has, with `close`, `bind` and `control`.
    pub common: AtomicPtr<usize>,
    pub own: AtomicPtr<usize>,
}

/// A place in a table, and a function of that place's type.
pub struct Wrapper(pub usize, pub *const ());

// SAFETY: code does not change.
unsafe impl Sync for Wrapper {}

/// The wrapped objects of one class, each with an `S`.
pub struct Class<S> {
    table_of: fn(&Object) -> &AtomicPtr<usize>,
    wrappers: &'static [Wrapper],
    objects: Registry<Wrapped<S>>,
}

struct Wrapped<S> {
    copy: Box<[AtomicUsize]>,
    original: AtomicPtr<usize>,
    state: S,
}

/// # Safety
/// `start` is a table's, which outlives the slice.
unsafe fn entries<'a>(start: *const usize) -> &'a [AtomicUsize] {
    // SAFETY: as the caller says. Nothing is stored through the slice.
    unsafe { std::slice::from_raw_parts(start.cast(), *start / size_of::<usize>()) }
}

impl<S: Send + Sync> Class<S> {
    pub const fn new(
        table_of: fn(&Object) -> &AtomicPtr<usize>,
        wrappers: &'static [Wrapper],
    ) -> Self {
        Self { table_of, wrappers, objects: Registry::new() }
    }

    /// # Safety
    /// `object` is alive and of this class.
    pub unsafe fn has_wrapped(&self, object: *mut Object) -> bool {
        // SAFETY: as the caller says.
        let table = unsafe { entries((self.table_of)(&*object).load(Acquire)) };
        self.wrappers.iter().any(|&Wrapper(place, function)| {
            table.get(place).is_some_and(|entry| entry.load(Relaxed) == function.addr())
        })
    }

    /// Does nothing to an object that is handed out a second time.
    ///
    /// # Safety
    /// `object` is of this class, and has just been opened.
    pub unsafe fn wrap(&self, object: *mut Object, state: S) {
        // SAFETY: as the caller says. The copy lasts until another object has this address.
        unsafe {
            if !self.has_wrapped(object) {
                let table = (self.table_of)(&*object).load(Relaxed);
                let copy = entries(table).iter().map(|_| AtomicUsize::new(0)).collect();
                self.objects.insert(object, Wrapped { copy, original: table.into(), state });
                self.install(object);
            }
        }
    }

    /// Puts the wrappers in front of whichever table libfabric has last given the object. Other
    /// threads may be calling it meanwhile.
    ///
    /// # Safety
    /// `object` is alive, and has been through [`Self::wrap`].
    pub unsafe fn install(&self, object: *mut Object) {
        // SAFETY: as the caller says.
        let (slot, wrapped) = unsafe { ((self.table_of)(&*object), self.objects.get(object)) };
        let (table, copy) = (slot.load(Acquire), wrapped.copy.as_ptr().cast_mut().cast());
        if table != copy {
            wrapped.original.store(table, Relaxed);
            // SAFETY: libfabric's tables are statics.
            let originals = unsafe { entries(table) };
            for (place, (entry, original)) in wrapped.copy.iter().zip(originals).enumerate() {
                let wrapper = self.wrappers.iter().find(|wrapper| wrapper.0 == place);
                let function = wrapper.map(|wrapper| wrapper.1.expose_provenance());
                entry.store(function.unwrap_or(original.load(Relaxed)), Relaxed);
            }
            slot.store(copy, Release);
        }
    }

    /// libfabric's function at `place`, and the object's state.
    ///
    /// # Safety
    /// As for [`Self::install`], and the table has a function of type `F` there.
    pub unsafe fn original<F>(&self, object: *mut Object, place: usize) -> (F, &S) {
        // SAFETY: as the caller says.
        unsafe {
            let wrapped = self.objects.get(object);
            (transmute_copy(&*wrapped.original.load(Relaxed).add(place)), &wrapped.state)
        }
    }
}
