use std::cell::Cell;

use loom::cell::UnsafeCell;

/// Data that only a lock protects.
///
/// Loom reports a causality violation unless each update happens before the next. That catches two
/// holders at once, and also a hand-over whose memory ordering is too weak.
#[derive(Debug, Default)]
pub struct Guarded<T: Copy> {
    accesses: UnsafeCell<()>,
    value: Cell<T>,
}

impl<T: Copy> Guarded<T> {
    /// Reads, which other readers may do at the same time.
    pub fn get(&self) -> T {
        self.accesses.with(|_| self.value.get())
    }

    /// Stores `value`, and returns what the previous holder stored.
    pub fn replace(&self, value: T) -> T {
        self.accesses.with_mut(|_| self.value.replace(value))
    }
}
