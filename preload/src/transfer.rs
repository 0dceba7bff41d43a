//! Moving data at a reserved offset, by the library's explicit-offset calls.

use std::ffi::c_int;

use crate::failure::{Failure, Outcome, check};
use crate::library::{
    self, Buffer, Count, DATATYPE_NULL, Datatype, ERR_COUNT, ERR_TYPE, File, Request, Status,
};
use crate::view;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Direction {
    Read,
    Write,
}

/// A call's data arguments.
#[derive(Debug, Clone, Copy)]
pub struct Transfer {
    pub direction: Direction,
    pub buffer: Buffer,
    pub count: Count,
    pub datatype: Datatype,
}

/// Calls the form of an explicit-offset call that the count needs.
macro_rules! call_at {
    ($transfer:expr, $file:expr, $offset:expr, $end:expr, $small:ident, $large:ident) => {{
        let Transfer { buffer, count, datatype, .. } = $transfer;
        let offset = $offset.cast_signed();
        match c_int::try_from(count) {
            Ok(count) => check(library::$small($file, offset, buffer, count, datatype, $end)),
            #[cfg(large_counts)]
            Err(_) => check(library::$large($file, offset, buffer, count, datatype, $end)),
            #[cfg(not(large_counts))]
            Err(_) => Err(Failure::Refused(ERR_COUNT)),
        }
    }};
}

impl Transfer {
    /// How many bytes it asks for.
    #[inline]
    pub unsafe fn bytes(self) -> Outcome<u64> {
        let count = u64::try_from(self.count).map_err(|_| Failure::Refused(ERR_COUNT))?;
        if self.datatype == DATATYPE_NULL {
            return Err(Failure::Refused(ERR_TYPE));
        }
        // SAFETY: the caller's contract.
        count
            .checked_mul(unsafe { view::size_of(self.datatype) }?)
            .ok_or(Failure::Refused(ERR_COUNT))
    }

    /// The fewest of its items that hold `present` of its `bytes`.
    pub fn cut(self, bytes: u64, present: u64) -> Self {
        let item = bytes / self.count.unsigned_abs();
        Self { count: present.div_ceil(item).cast_signed(), ..self }
    }

    #[inline]
    pub unsafe fn run(self, file: File, offset: u64, status: *mut Status) -> Outcome {
        // SAFETY: the caller's contract.
        unsafe {
            match self.direction {
                Direction::Read => {
                    call_at!(self, file, offset, status, File_read_at, File_read_at_c)
                }
                Direction::Write => {
                    call_at!(self, file, offset, status, File_write_at, File_write_at_c)
                }
            }
        }
    }

    pub unsafe fn start(self, file: File, offset: u64, request: *mut Request) -> Outcome {
        // SAFETY: the caller's contract.
        unsafe {
            match self.direction {
                Direction::Read => {
                    call_at!(self, file, offset, request, File_iread_at, File_iread_at_c)
                }
                Direction::Write => {
                    call_at!(self, file, offset, request, File_iwrite_at, File_iwrite_at_c)
                }
            }
        }
    }
}
