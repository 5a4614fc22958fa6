//! Slices with a current element. Moving is checked, so using the element need not be.

#![allow(unsafe_code)]

use std::ptr::{self, NonNull};

use ferrule_core::heap::Shared;
use ferrule_core::{Errno, Result, rare};

use super::atomic::AtomicPtr;
use super::atomic::Ordering::Relaxed;

/// A place in a slice that has other owners. Its users take turns, under a lock.
pub struct Cursor<T> {
    elements: Shared<[T]>,
    /// One of the elements.
    current: AtomicPtr<T>,
}

impl<T> Cursor<T> {
    /// At the element at `index`.
    pub fn new(elements: Shared<[T]>, index: usize) -> Result<Self> {
        let current = ptr::from_ref(elements.get(index).ok_or(Errno::EINVAL)?).cast_mut();
        Ok(Self { current: AtomicPtr::new(current), elements })
    }

    /// How many elements there are.
    pub fn length(&self) -> usize {
        self.elements.len()
    }

    /// The current element.
    pub fn current(&self) -> Element<'_, T> {
        // SAFETY: it is one of the elements.
        Element { cursor: self, value: unsafe { &*self.current.load(Relaxed) } }
    }

    /// The element at `index`, if there is one.
    pub fn get(&self, index: usize) -> Option<Element<'_, T>> {
        Some(Element { cursor: self, value: self.elements.get(index)? })
    }
}

/// One of a cursor's own elements.
pub struct Element<'a, T> {
    cursor: &'a Cursor<T>,
    value: &'a T,
}

impl<'a, T> Element<'a, T> {
    /// What it holds.
    pub fn value(&self) -> &'a T {
        self.value
    }

    /// The cursor that it belongs to.
    pub fn cursor(&self) -> &'a Cursor<T> {
        self.cursor
    }

    /// Moves the cursor here.
    pub fn make_current(&self) {
        self.cursor.current.store(ptr::from_ref(self.value).cast_mut(), Relaxed);
    }
}

/// A stack of fixed depth whose first element is never popped, so that there is always a top.
pub struct Stack<T> {
    /// It has no other owner. Unlike a box, it may be moved while there are pointers into it.
    elements: Shared<[T]>,
    /// One of the elements, as `last` is.
    top: NonNull<T>,
    last: NonNull<T>,
}

// SAFETY: the pointers lead into `elements`.
unsafe impl<T: Send> Send for Stack<T> {}

impl<T> Stack<T> {
    /// A stack in the room of `elements`, with the first as its top.
    pub fn new(elements: Box<[T]>) -> Result<Self> {
        let last = elements.len().checked_sub(1).ok_or(Errno::EINVAL)?;
        let elements = Shared::new(elements)?;
        let top = elements.as_ptr().cast::<T>();
        // SAFETY: that is the last element's index.
        Ok(Self { top, last: unsafe { top.add(last) }, elements })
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
