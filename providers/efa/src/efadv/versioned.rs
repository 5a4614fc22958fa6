//! Callers' structs, which are as long as the header that they were compiled with made them.

use std::mem::MaybeUninit;
use std::{ptr, slice};

use ferrule_core::boundary::required;
use ferrule_core::{Result, bail, refuse};
use zerocopy::FromZeros;

/// The offset just past a field.
macro_rules! end_of {
    ($type:ty, $field:ident) => {
        ::std::mem::offset_of!($type, $field)
            + $crate::efadv::versioned::size_of_field(|value: &$type| &value.$field)
    };
}
pub(super) use end_of;

pub fn size_of_field<T, F>(_: impl FnOnce(&T) -> &F) -> usize {
    size_of::<F>()
}

/// A caller's `T` and its `inlen`.
pub struct Versioned<T> {
    start: *mut u8,
    length: usize,
    oldest: usize,
    fields: std::marker::PhantomData<T>,
}

impl<T: FromZeros> Versioned<T> {
    /// Refuses a struct that is null, or shorter than the `oldest` version.
    ///
    /// # Safety
    /// `pointer` is null, or valid for `length` bytes while the result lives: for writing too, if
    /// it is written. Any bytes are a `T`, and `T` has no padding but at its end.
    pub unsafe fn new(
        name: &'static str,
        pointer: *mut T,
        length: u32,
        oldest: usize,
    ) -> Result<Self> {
        let (start, length) = (required(name, pointer)?.as_ptr().cast(), length as usize);
        if length < oldest {
            bail!(EINVAL, "inlen is {length}, and {name} needs at least {oldest}; pass its sizeof");
        }
        Ok(Self { start, length, oldest, fields: std::marker::PhantomData })
    }

    /// Whether the caller's struct goes as far as `end`.
    pub fn reaches(&self, end: usize) -> bool {
        self.length >= end
    }

    fn known(&self) -> usize {
        self.length.min(size_of::<T>())
    }

    /// The fields that we know, with zero for any that the caller doesn't.
    pub fn read_known(&self) -> T {
        let mut value = MaybeUninit::<T>::zeroed();
        // SAFETY: by the promise made to `new`.
        unsafe {
            ptr::copy_nonoverlapping(self.start, value.as_mut_ptr().cast(), self.known());
            value.assume_init()
        }
    }

    /// Like [`Self::read_known`], but refuses to ignore a field that is newer than we are.
    pub fn read(&self) -> Result<T> {
        let known = self.known();
        // SAFETY: by the promise made to `new`.
        let tail = unsafe { slice::from_raw_parts(self.start.add(known), self.length - known) };
        match tail.iter().position(|&byte| byte != 0) {
            None => Ok(self.read_known()),
            Some(at) => Err(refuse!(
                EINVAL,
                "byte {} is set, past the {known} that are known; zero the rest",
                known + at
            )),
        }
    }

    /// Writes as much of `value` as fits, and zeroes anything after it.
    pub fn write(&self, value: &T) {
        // SAFETY: by the promise made to `new`.
        unsafe {
            self.start.write_bytes(0, self.length);
            ptr::copy_nonoverlapping(ptr::from_ref(value).cast(), self.start, self.known());
        }
    }

    /// For a struct that has had two versions: writes the one that fits, and nothing after it.
    pub fn update(&self, value: &T) {
        let length = if self.reaches(size_of::<T>()) {
            size_of::<T>()
        } else {
            self.oldest.min(size_of::<T>())
        };
        // SAFETY: by the promise made to `new`, which refuses less than `oldest`.
        unsafe { ptr::copy_nonoverlapping(ptr::from_ref(value).cast(), self.start, length) };
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::queue::tests::config())]

        #[test]
        fn any_length_is_honoured_to_the_byte(
            bytes in prop::collection::vec(prop_oneof![3 => Just(0u8), 1 => any::<u8>()], 48),
            start in 0..8usize,
            length in 0..=40usize,
        ) {
            let mut memory = bytes.clone();
            let given = &bytes[start..start + length];
            // SAFETY: the memory is long enough, and any bytes are the array.
            let attr = unsafe { Versioned::<[u64; 3]>::new("attr", memory.as_mut_ptr().add(start).cast(), length as u32, 12) };
            prop_assert_eq!(attr.is_ok(), length >= 12);
            if let Ok(attr) = attr {
                let padded: Vec<_> = given.iter().copied().chain([0; 24]).take(24).collect();
                let is_understood = given.iter().skip(24).all(|&byte| byte == 0);
                let read = attr.read().ok().map(|words| words.map(u64::to_ne_bytes).concat());
                prop_assert_eq!(read, is_understood.then_some(padded));

                attr.write(&[u64::MAX; 3]);
                let mut expected = bytes.clone();
                (0..length).for_each(|at| expected[start + at] = if at < 24 { 0xff } else { 0 });
                prop_assert_eq!(memory, expected);
            }
        }
    }
}
