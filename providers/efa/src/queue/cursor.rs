//! A slice with a current element. Moving is checked, so using the element need not be.

#![allow(unsafe_code)]

use std::ptr::NonNull;

use ferrule_core::heap::Shared;
use ferrule_core::{Errno, Result, rare};

/// See the module's description. It can change its elements if it is their `SOLE` owner.
pub struct Cursor<T, const SOLE: bool> {
    elements: Shared<[T]>,
    /// One of the elements, as `last` is.
    current: NonNull<T>,
    last: NonNull<T>,
}

// SAFETY: the pointers lead into `elements`.
unsafe impl<T: Send + Sync, const SOLE: bool> Send for Cursor<T, SOLE> {}

impl<T, const SOLE: bool> Cursor<T, SOLE> {
    fn over(elements: Shared<[T]>) -> Result<Self> {
        let (first, index) = (elements.as_ptr().cast::<T>(), elements.len().checked_sub(1));
        // SAFETY: that is the last element's index.
        Ok(Self {
            current: first,
            last: unsafe { first.add(index.ok_or(Errno::EINVAL)?) },
            elements,
        })
    }

    /// The whole slice.
    pub fn elements(&self) -> &[T] {
        &self.elements
    }

    /// The current element.
    pub fn current(&self) -> &T {
        // SAFETY: it is one of the elements.
        unsafe { self.current.as_ref() }
    }

    /// The current element's index.
    pub fn index(&self) -> usize {
        (self.current.addr().get() - self.elements.as_ptr().addr().get()) / size_of::<T>()
    }

    /// Whether that is the current element's index.
    pub fn is_at(&self, index: usize) -> bool {
        std::ptr::eq(self.current.as_ptr(), self.elements().as_ptr().wrapping_add(index))
    }

    /// Moves to the index that `link` finds in the current element, if there is an element there.
    /// Returns the one that it has left.
    #[inline]
    pub fn follow(&mut self, link: impl FnOnce(&T) -> usize) -> Option<&T> {
        // SAFETY: it is one of the elements, and only `&mut self` could change it.
        let left = unsafe { self.current.as_ref() };
        let index = link(left);
        if index >= self.elements.len() {
            rare();
            return None;
        }
        // SAFETY: the index has just been checked.
        self.current = unsafe { self.elements.as_ptr().cast::<T>().add(index) };
        Some(left)
    }
}

impl<T> Cursor<T, false> {
    /// At the first of `elements`, which are not empty.
    pub fn shared(elements: Shared<[T]>) -> Result<Self> {
        Self::over(elements)
    }
}

impl<T> Cursor<T, true> {
    /// At the first of `elements`, which are not empty.
    pub fn sole(elements: Box<[T]>) -> Result<Self> {
        Self::over(Shared::new(elements)?)
    }

    /// The current element.
    pub fn current_mut(&mut self) -> &mut T {
        // SAFETY: it is one of the elements, which have no other owner.
        unsafe { self.current.as_mut() }
    }

    /// Moves to the next element, if there is one.
    #[inline]
    pub fn advance(&mut self) -> Option<&mut T> {
        if self.current == self.last {
            rare();
            return None;
        }
        // SAFETY: the current element is not the last.
        self.current = unsafe { self.current.add(1) };
        Some(self.current_mut())
    }

    /// Moves to the first element.
    pub fn rewind(&mut self) {
        self.current = self.elements.as_ptr().cast();
    }
}
