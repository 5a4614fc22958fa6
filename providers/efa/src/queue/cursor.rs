//! Slices with a current element. Moving is checked, so using the element need not be.

#![allow(unsafe_code)]

use std::ptr::NonNull;

use ferrule_core::heap::Shared;
use ferrule_core::{Errno, Result, rare};

use super::atomic::AtomicUsize;
use super::atomic::Ordering::Relaxed;

/// A place in two slices of one length, which have other owners. Its users take turns, under a lock.
pub struct Cursor<A, B> {
    /// An index of both.
    current: AtomicUsize,
    slices: (Shared<[A]>, Shared<[B]>),
}

impl<A, B> Cursor<A, B> {
    /// At `index`.
    pub fn new(slices: (Shared<[A]>, Shared<[B]>), index: usize) -> Result<Self> {
        let is_valid = index < slices.0.len() && slices.0.len() == slices.1.len();
        is_valid.then_some(Self { current: AtomicUsize::new(index), slices }).ok_or(Errno::EINVAL)
    }

    /// The first place.
    pub fn start(&self) -> Place<'_, A, B> {
        Place { cursor: self, first: &self.slices.0, index: 0 }
    }

    /// The current place.
    pub fn current(&self) -> Place<'_, A, B> {
        self.start().current()
    }

    /// The place at `index`, if there is one.
    pub fn get(&self, index: usize) -> Option<Place<'_, A, B>> {
        self.start().at(index)
    }
}

/// An index that has been checked.
pub struct Place<'a, A, B> {
    cursor: &'a Cursor<A, B>,
    first: &'a [A],
    index: usize,
}

impl<'a, A, B> Place<'a, A, B> {
    /// The index.
    pub fn index(&self) -> usize {
        self.index
    }

    /// Its element of the first slice.
    pub fn first(&self) -> &'a A {
        // SAFETY: the index has been checked.
        unsafe { self.first.get_unchecked(self.index) }
    }

    /// Its element of the second.
    pub fn second(&self) -> &'a B {
        // SAFETY: as above, and the slices have one length.
        unsafe { self.cursor.slices.1.get_unchecked(self.index) }
    }

    /// Another place of the same cursor, if there is one at `index`.
    pub fn at(&self, index: usize) -> Option<Self> {
        (index < self.first.len()).then_some(Self { index, ..*self })
    }

    /// Where the cursor is.
    pub fn current(&self) -> Self {
        Self { index: self.cursor.current.load(Relaxed), ..*self }
    }

    /// Moves the cursor here.
    pub fn make_current(&self) {
        self.cursor.current.store(self.index, Relaxed);
    }
}

/// A stack of fixed depth whose first element is never popped, so that there is always a top.
pub struct Stack<T> {
    /// It has no other owner. Unlike a box, it may be moved while there are pointers into it.
    elements: Shared<[T]>,
    /// One of the elements, as `last` is.
    top: NonNull<T>,
    last: NonNull<T>,
    /// Where the top is after one push.
    second: NonNull<T>,
}

// SAFETY: the pointers lead into `elements`.
unsafe impl<T: Send> Send for Stack<T> {}

impl<T> Stack<T> {
    /// A stack in the room of `elements`, with the first as its top.
    pub fn new(elements: Box<[T]>) -> Result<Self> {
        let last = elements.len().checked_sub(1).ok_or(Errno::EINVAL)?;
        let elements = Shared::new(elements)?;
        let top = elements.as_ptr().cast::<T>();
        // SAFETY: that is the last element's index, and there is at least one.
        let (last, second) = unsafe { (top.add(last), top.add(1)) };
        Ok(Self { top, last, second, elements })
    }

    /// What has been pushed, in order.
    pub fn pushed(&self) -> &[T] {
        let first = self.elements.as_ptr().cast::<T>();
        // SAFETY: these are the elements after the first, up to the top.
        unsafe {
            NonNull::slice_from_raw_parts(first.add(1), self.top.offset_from(first) as usize)
                .as_ref()
        }
    }

    /// The same, if it is one element.
    pub fn only(&self) -> Option<&T> {
        // SAFETY: the top is one of the elements.
        (self.top == self.second).then_some(unsafe { self.top.as_ref() })
    }

    /// The top element.
    pub fn top(&mut self) -> &mut T {
        // SAFETY: it is one of the elements.
        unsafe { self.top.as_mut() }
    }

    /// Makes the next element the top, as it is, if there is one.
    #[inline]
    pub fn push(&mut self) -> Option<&mut T> {
        if self.top == self.last {
            rare();
            return None;
        }
        // SAFETY: the top is not the last element.
        self.top = unsafe { self.top.add(1) };
        Some(self.top())
    }

    /// Pops all that has been pushed.
    pub fn clear(&mut self) {
        self.top = self.elements.as_ptr().cast();
    }
}
