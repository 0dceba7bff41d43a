//! Moving data at a reserved offset, by the library's explicit-offset calls.

use std::ffi::c_int;

use crate::failure::{Failure, Outcome, ask, check};
use crate::library::{
    self, BYTE, Buffer, CHAR, COMM_SELF, Count, DATATYPE_NULL, DOUBLE, Datatype, ERR_COUNT,
    ERR_TYPE, FLOAT, File, INT, Request, Status,
};
use crate::status::Finished;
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

    /// Whether an item may have another size in such a file than in memory, as a `long` does.
    pub unsafe fn may_resize_in_external32(self) -> Outcome<bool> {
        if cfg!(open_mpi) {
            // It would answer with the size in memory.
            return Ok(![BYTE, CHAR, INT, FLOAT, DOUBLE].contains(&self.datatype));
        }
        let form = c"external32".as_ptr();
        // SAFETY: the caller's contract.
        unsafe {
            let stored = ask(|size| library::Pack_external_size(form, 1, self.datatype, size))?;
            Ok(stored.unsigned_abs() as u64 != view::size_of(self.datatype)?)
        }
    }

    /// Has the library judge the datatype, which alone knows whether it is committed.
    #[cold]
    pub unsafe fn rehearse(self, file: File) -> Outcome {
        // SAFETY: the caller's contract, for no items.
        Finished::by(|status| unsafe { Self { count: 0, ..self }.run(file, 0, status) }).map(drop)
    }

    /// Reads the first `present` of its `bytes`, and leaves the rest of the buffer as it was.
    #[cold]
    pub unsafe fn read_start(self, file: File, offset: u64, bytes: u64, present: u64) -> Outcome {
        let item = bytes / self.count.unsigned_abs();
        let cut = Self { count: present.div_ceil(item).cast_signed(), ..self };
        // SAFETY: the caller's contract, for fewer items.
        let read = || Finished::by(|status| unsafe { cut.run(file, offset, status) }).map(drop);
        let (Ok(size), valid @ 1..) = (c_int::try_from(item), (present % item) as usize) else {
            return read();
        };
        // The file ends within the last item, whose remainder MPICH fills with stale bytes.
        // SAFETY: the caller's contract. `last` is an item of the buffer, and packs to `size` bytes.
        unsafe {
            let extent = ask(|extent| library::Type_get_extent_x(self.datatype, &mut 0, extent))?;
            let last = self.buffer.wrapping_byte_offset(((cut.count - 1) * extent) as isize);
            // MPICH packs nothing from `MPI_BOTTOM`, so name the item from one byte further on.
            let (base, mut shifted) = (last.wrapping_byte_add(1), DATATYPE_NULL);
            check(library::Type_create_hindexed_block(1, 1, &-1, self.datatype, &mut shifted))?;
            let mended = check(library::Type_commit(&mut shifted)).and_then(|()| {
                let pack = || {
                    let mut packed = vec![0; item as usize];
                    let into = packed.as_mut_ptr();
                    check(library::Pack(base, 1, shifted, into, size, &mut 0, COMM_SELF))
                        .map(|()| packed)
                };
                let mut packed = pack()?;
                read()?;
                packed[..valid].copy_from_slice(&pack()?[..valid]);
                check(library::Unpack(packed.as_ptr(), size, &mut 0, base, 1, shifted, COMM_SELF))
            });
            mended.and(check(library::Type_free(&mut shifted)))
        }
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
