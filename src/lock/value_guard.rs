//! The guards of locks that hold a value.

use std::fmt;
use std::ops::{Deref, DerefMut};

use bytemuck::Pod;

use super::guard::{Fenced, Grant};
use crate::Result;
use crate::context::Home;
use crate::protocol::cohort::Held;
use crate::protocol::condition::Condition;

pub(super) struct Turn<'l, T: Pod> {
    held: Held<'l, T, Home>,
    /// Where ranks may wait for a change.
    condition: Option<&'l Condition<Home>>,
}

impl<'l, T: Pod> Turn<'l, T> {
    #[inline]
    pub fn fenced(held: Held<'l, T, Home>, condition: Option<&'l Condition<Home>>) -> Fenced<Self> {
        Fenced::new(Self { held, condition })
    }
}

impl<T: Pod> Grant for Turn<'_, T> {
    #[inline]
    fn release(&mut self) -> Result<()> {
        match self.condition {
            Some(condition) => condition.release(&mut self.held),
            None => self.held.release(),
        }
    }
}

/// Lets its thread read an [`RwGuarded`](super::RwGuarded) value until it is dropped.
#[must_use = "the lock is released when this is dropped"]
pub struct ReadGuard<'l, T: Pod>(pub(super) Fenced<Turn<'l, T>>);

/// Lets its thread change a [`Guarded`](super::Guarded) or [`RwGuarded`](super::RwGuarded) value until it is dropped. The next holder
/// finds all changes, also after a panic.
#[must_use = "the lock is released when this is dropped"]
pub struct WriteGuard<'l, T: Pod>(pub(super) Fenced<Turn<'l, T>>);

macro_rules! guard {
    ($guard:ident) => {
        impl<T: Pod> $guard<'_, T> {
            /// Releases the lock, and reports what dropping the guard would hide. Not collective.
            pub fn release(mut self) -> Result<()> {
                self.0.release()
            }
        }

        impl<T: Pod> Deref for $guard<'_, T> {
            type Target = T;

            #[inline]
            fn deref(&self) -> &T {
                &self.0.grant.held
            }
        }

        impl<T: Pod + fmt::Debug> fmt::Debug for $guard<'_, T> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                T::fmt(self, f)
            }
        }

        impl<T: Pod + fmt::Display> fmt::Display for $guard<'_, T> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                T::fmt(self, f)
            }
        }
    };
}

guard!(ReadGuard);
guard!(WriteGuard);

impl<T: Pod> DerefMut for WriteGuard<'_, T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut T {
        self.0.grant.held.change()
    }
}
