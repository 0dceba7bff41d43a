//! A call's buffer, as the packed bytes that a file takes and gives.
//!
//! Unless those lie in one run, they are copied a *step* at a time. No slice ever spans a hole, since
//! that may be another thread's memory, or nobody's.

use std::convert::Infallible;
use std::ffi::{CStr, c_int};
use std::ops::{ControlFlow, Range};
use std::sync::Arc;
use std::{ptr, slice};

use crate::datatype::{self, Held, Translated};
use crate::failure::{Failure, Outcome, ask, check, ensure};
use crate::library::{self, Buffer, Comm, Count, Datatype, ERR_COUNT, ERR_NO_MEM, ERR_TYPE};

/// The most that is packed at a time, where that can be chosen.
pub const LONGEST_STEP: u64 = 4 << 20;

pub const EXTERNAL32: &CStr = c"external32";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Direction {
    Read,
    Write,
}

/// A call's data arguments.
#[derive(Debug, Clone, Copy)]
pub struct Data {
    pub direction: Direction,
    pub buffer: Buffer,
    pub count: Count,
    pub datatype: Datatype,
}

/// Who may touch the program's buffer.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Packing {
    /// We, if the type has a map.
    Own,
    /// Only the library, since it may be a device's.
    Library,
    /// Only the library, which converts it.
    External32,
}

/// One step's bytes.
#[derive(Debug)]
pub enum Bytes<'b> {
    Into(&'b mut [u8]),
    From(&'b [u8]),
}

impl Bytes<'_> {
    pub fn none(direction: Direction) -> Self {
        match direction {
            Direction::Read => Self::Into(&mut []),
            Direction::Write => Self::From(&[]),
        }
    }
}

/// Invariant: it exists only during the MPI call whose buffer it is.
#[derive(Debug)]
pub struct Memory {
    pub direction: Direction,
    /// The bytes in the file.
    pub len: u64,
    base: *mut u8,
    form: Form,
}

#[derive(Debug)]
enum Form {
    Run,
    /// By a type that has a map, within reach for `len` bytes.
    Mapped(Arc<Translated>),
    Packed(Box<Packer>),
}

impl Memory {
    /// Errors on `quiet` are returned.
    #[inline]
    pub unsafe fn new(data: Data, packing: Packing, quiet: Comm) -> Outcome<Self> {
        let Data { direction, buffer, count, datatype } = data;
        let count = u64::try_from(count).map_err(|_| Failure::Refused(ERR_COUNT))?;
        match datatype::plain_size(datatype).filter(|_| packing == Packing::Own) {
            Some(size) => {
                Self { direction, len: total(count, size)?, base: buffer.cast(), form: Form::Run }
                    .checked()
            }
            // SAFETY: the caller's contract.
            None => unsafe { Self::translated(data, count, packing, quiet) },
        }
    }

    unsafe fn translated(data: Data, count: u64, packing: Packing, quiet: Comm) -> Outcome<Self> {
        // SAFETY: the caller's contract.
        let item = unsafe { datatype::translate(data.datatype, quiet) }?;
        let (mut base, mut len) = (data.buffer.cast::<u8>(), total(count, item.size)?);
        let form = match item.map.as_ref().filter(|_| packing == Packing::Own) {
            _ if len == 0 => Form::Run,
            Some(map) if count == 1 || item.extent == item.size.cast_signed() => match map.as_run()
            {
                Some(first) => {
                    base = base.wrapping_offset(first as isize);
                    Form::Run
                }
                None => Form::Mapped(item),
            },
            Some(_) => Form::Mapped(item),
            None => {
                // SAFETY: the caller's contract.
                let packer = unsafe { Packer::new(data, &item, packing, quiet) }?;
                len = total(count, packer.packed)?;
                Form::Packed(packer.into())
            }
        };
        if let Form::Mapped(item) = &form {
            let reach = item.map.as_ref().and_then(|map| map.reach(item.extent, &(0..len)));
            ensure(reach.is_some(), ERR_COUNT)?;
        }
        Self { direction: data.direction, len, base, form }.checked()
    }

    #[inline]
    fn checked(self) -> Outcome<Self> {
        let is_nowhere = self.base.is_null() && self.is_run() && self.len > 0;
        ensure(!is_nowhere, library::ERR_BUFFER).map(|()| self)
    }

    /// Whether it can be moved in one step, which cannot fail by itself.
    #[inline]
    pub fn is_direct(&self) -> bool {
        self.is_run() || matches!(self.form, Form::Mapped(_)) && self.len <= LONGEST_STEP
    }

    /// Whether it needs no copy.
    #[inline]
    pub fn is_run(&self) -> bool {
        matches!(self.form, Form::Run)
    }

    /// The step that starts after `done` bytes. It has `most` or fewer, unless an item that only the
    /// library can pack is longer.
    #[inline]
    pub fn step(&self, done: u64, most: u64) -> Range<u64> {
        let len = match &self.form {
            Form::Packed(it) => (most.min(c_int::MAX as u64) / it.packed).max(1) * it.packed,
            _ => most,
        };
        done..done.saturating_add(len).min(self.len)
    }

    /// Has `transfer` move the bytes of one of its steps, and returns how many that did.
    #[inline]
    pub fn transfer(
        &self,
        step: Range<u64>,
        transfer: impl FnOnce(Bytes<'_>) -> Outcome<usize>,
    ) -> Outcome<u64> {
        let (start, len) =
            (self.base.wrapping_add(step.start as usize), (step.end - step.start) as usize);
        let moved = match self.direction {
            _ if len == 0 => transfer(Bytes::none(self.direction)),
            _ if !self.is_run() => self.stage(step, transfer),
            // SAFETY: the program lends these bytes to the call, and they are not at null.
            Direction::Read => unsafe {
                transfer(Bytes::Into(slice::from_raw_parts_mut(start, len)))
            },
            // SAFETY: the same.
            Direction::Write => transfer(Bytes::From(unsafe { slice::from_raw_parts(start, len) })),
        };
        moved.map(|moved| moved as u64)
    }

    /// The bytes in memory that so many of the file stand for.
    #[inline]
    pub fn in_memory(&self, bytes: u64) -> u64 {
        match &self.form {
            Form::Packed(it) => bytes / it.packed * it.size + (bytes % it.packed).min(it.size),
            _ => bytes,
        }
    }

    #[inline(never)]
    fn stage(
        &self,
        step: Range<u64>,
        transfer: impl FnOnce(Bytes<'_>) -> Outcome<usize>,
    ) -> Outcome<usize> {
        let mut packed = zeros(step.end - step.start)?;
        if self.direction == Direction::Write {
            self.copy(step.start, &mut packed)?;
            return transfer(Bytes::From(&packed));
        }
        let read = transfer(Bytes::Into(&mut packed))?;
        self.copy(step.start, &mut packed[..read]).map(|()| read)
    }

    /// Copies between the buffer and `packed`, its bytes from `position` on, in the call's direction.
    fn copy(&self, position: u64, packed: &mut [u8]) -> Outcome {
        match (&self.form, self.direction) {
            (Form::Packed(packer), Direction::Write) => packer.pack(position, packed),
            (Form::Packed(packer), Direction::Read) => packer.unpack(position, packed),
            (Form::Mapped(item), direction) => {
                let (positions, mut next) =
                    (position..position + packed.len() as u64, packed.as_mut_ptr());
                let copy = |offset, len| {
                    let (place, len) = (self.base.wrapping_offset(offset as isize), len as usize);
                    let (from, to) =
                        if direction == Direction::Write { (place, next) } else { (next, place) };
                    // SAFETY: the program lends the call the bytes that the type names, and the runs
                    // together are as long as `packed`.
                    unsafe {
                        // With a constant length a copy is one instruction, and not a call.
                        match len {
                            4 => ptr::copy_nonoverlapping(from, to, 4),
                            8 => ptr::copy_nonoverlapping(from, to, 8),
                            _ => ptr::copy_nonoverlapping(from, to, len),
                        }
                    }
                    next = next.wrapping_add(len);
                    ControlFlow::<Infallible>::Continue(())
                };
                let _ = item.map.as_ref().map(|map| map.walk(item.extent, positions, copy));
                Ok(())
            }
            (Form::Run, _) => Ok(()),
        }
    }
}

#[inline]
fn total(count: u64, size: u64) -> Outcome<u64> {
    count.checked_mul(size).filter(|&it| it <= isize::MAX as u64).ok_or(Failure::Refused(ERR_COUNT))
}

fn zeros(len: u64) -> Outcome<Vec<u8>> {
    if len <= LONGEST_STEP {
        return Ok(vec![0; len as usize]);
    }
    sharedfp::bytemuck::try_zeroed_vec(len as usize).map_err(|()| Failure::Refused(ERR_NO_MEM))
}

/// Has the library copy whole items.
#[derive(Debug)]
struct Packer {
    /// MPICH packs nothing from `MPI_BOTTOM`, so these name the items from one byte further on.
    base: Buffer,
    datatype: Held,
    extent: i64,
    /// The bytes of an item in memory and in the file, which are not 0.
    size: u64,
    packed: u64,
    /// `None` for `external32`.
    quiet: Option<Comm>,
}

impl Packer {
    unsafe fn new(data: Data, item: &Translated, packing: Packing, quiet: Comm) -> Outcome<Self> {
        let (mut datatype, is_at_bottom) = (data.datatype, data.buffer.is_null());
        let quiet = (packing != Packing::External32).then_some(quiet);
        // SAFETY: the caller's contract.
        unsafe {
            let datatype = if is_at_bottom {
                check(library::Type_create_hindexed_block(1, 1, &-1, datatype, &mut datatype))?;
                check(library::Type_commit(&mut datatype))?;
                Held::new(datatype)
            } else {
                Held::copy_of(datatype)?
            };
            let stored =
                |size| library::Pack_external_size(EXTERNAL32.as_ptr(), 1, data.datatype, size);
            let packed =
                if quiet.is_some() { item.size } else { ask(stored)?.unsigned_abs() as u64 };
            // `MPI_Pack` counts bytes in an `int`.
            ensure(packed > 0 && (quiet.is_none() || packed <= c_int::MAX as u64), ERR_TYPE)?;
            let base = data.buffer.wrapping_byte_add(is_at_bottom.into());
            let mut packer =
                Self { base, datatype, extent: item.extent, size: item.size, packed, quiet };
            // Open MPI 4 tells the size of a `long` in memory, and packs half of that.
            if quiet.is_none() && !item.is_same_in_external32 {
                packer.packed = packer.fill(0, &mut zeros(packed)?)?.max(1) as u64;
            }
            Ok(packer)
        }
    }

    /// Where the item at `position` is, and how many `packed` has.
    fn items(&self, position: u64, packed: &[u8]) -> (Buffer, c_int) {
        let offset = self.extent.wrapping_mul((position / self.packed).cast_signed());
        (
            self.base.wrapping_byte_offset(offset as isize),
            (packed.len() as u64 / self.packed) as c_int,
        )
    }

    fn pack(&self, position: u64, packed: &mut [u8]) -> Outcome {
        ensure(self.fill(position, packed)? == packed.len(), ERR_TYPE)
    }

    /// Gives the bytes that it has filled.
    fn fill(&self, position: u64, packed: &mut [u8]) -> Outcome<usize> {
        let ((items, count), datatype) = (self.items(position, packed), self.datatype.handle());
        let (len, into) = (packed.len().cast_signed(), packed.as_mut_ptr());
        // SAFETY: the program lends the call these items, which pack to `len` bytes at most.
        let filled = unsafe {
            match self.quiet {
                Some(quiet) => {
                    ask(|end| library::Pack(items, count, datatype, into, len as c_int, end, quiet))
                        .map(|end| end as isize)
                }
                None => ask(|end| {
                    library::Pack_external(
                        EXTERNAL32.as_ptr(),
                        items,
                        count,
                        datatype,
                        into,
                        len,
                        end,
                    )
                }),
            }
        };
        filled.map(isize::unsigned_abs).map_err(|_| Failure::Refused(ERR_TYPE))
    }

    fn unpack(&self, position: u64, packed: &[u8]) -> Outcome {
        let (whole, rest) = packed.split_at(packed.len() - packed.len() % self.packed as usize);
        self.unpack_whole(position, whole)?;
        if rest.is_empty() {
            return Ok(());
        }
        // The file ends within this item, whose remainder must stay as it is.
        let (position, mut last) = (position + whole.len() as u64, zeros(self.packed)?);
        self.pack(position, &mut last)?;
        last[..rest.len()].copy_from_slice(rest);
        self.unpack_whole(position, &last)
    }

    fn unpack_whole(&self, position: u64, packed: &[u8]) -> Outcome {
        let ((items, count), datatype) = (self.items(position, packed), self.datatype.handle());
        let (len, from) = (packed.len().cast_signed(), packed.as_ptr());
        // SAFETY: as for `pack`.
        let code = unsafe {
            match self.quiet {
                _ if count == 0 => return Ok(()),
                Some(quiet) => {
                    library::Unpack(from, len as c_int, &mut 0, items, count, datatype, quiet)
                }
                None => library::Unpack_external(
                    EXTERNAL32.as_ptr(),
                    from,
                    len,
                    &mut 0,
                    items,
                    count,
                    datatype,
                ),
            }
        };
        ensure(check(code).is_ok(), ERR_TYPE)
    }
}
