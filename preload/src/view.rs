//! A file's view, as the program set it.
//!
//! One that only goes forward becomes the [`View`] of our file. Any other, such as one that shows a
//! byte twice, is *irregular* from there on, and each of its runs is a transfer of its own.
//! Under a *foreign* one, which only the library understands, we keep just the shared pointer.

use std::ffi::{CStr, c_char, c_int};
use std::mem;
use std::ops::{ControlFlow, Range};
use std::sync::Arc;

use sharedfp::drop_in::TypeMap;
use sharedfp::{File, View};

use crate::datatype::{self, Held, Translated};
use crate::failure::{Failure, Outcome, ensure};
use crate::library::{BYTE, Comm, Datatype, ERR_ARG, ERR_INTERN, ERR_TYPE, Offset};
use crate::memory::EXTERNAL32;

/// The arguments of `MPI_File_set_view`.
#[derive(Debug, Clone, Copy)]
pub struct Arguments {
    pub displacement: Offset,
    pub etype: Datatype,
    pub filetype: Datatype,
    pub form: *const c_char,
}

/// Why a view is not ours to serve.
#[derive(Debug, Clone, Copy)]
pub enum Unserved {
    /// The standard forbids it, with this class.
    Invalid(c_int),
    /// Only the library knows what it means.
    Foreign,
}

impl From<Failure> for Unserved {
    fn from(failure: Failure) -> Self {
        Self::Invalid(failure.class())
    }
}

const NATIVE: &CStr = c"native";

/// What a view needs of the library. All ranks go by the last that any of them has.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    /// Nothing, unless that moves data under it.
    Plain,
    /// To be kept out of it. A read-only view may show a byte twice, which Open MPI refuses.
    Overlapping,
    /// To accept it, since it is converted, or is forbidden although some libraries take it.
    Doubtful,
    /// To move all data. Our view is then the default one, with the size of the etype.
    Foreign,
}

impl Kind {
    pub const ALL: [Self; 4] = [Self::Plain, Self::Overlapping, Self::Doubtful, Self::Foreign];
}

/// Positions count the bytes that it shows.
#[derive(Debug)]
pub struct FileView {
    pub displacement: Offset,
    /// The etype and the filetype.
    pub types: [Held; 2],
    pub form: &'static CStr,
    /// In bytes, and not 0.
    etype: u64,
    /// It has a map.
    tile: Arc<Translated>,
    /// Up to this position, our file's view shows the same.
    regular_below: u64,
    pub kind: Kind,
}

impl FileView {
    /// Also gives the view for our file. Errors on `quiet` are returned.
    pub unsafe fn new(
        arguments: Arguments,
        is_read_only: bool,
        quiet: Comm,
    ) -> Result<(Self, View), Unserved> {
        let Arguments { displacement, etype, filetype, form } = arguments;
        ensure(displacement >= 0 && !form.is_null(), ERR_ARG)?;
        // SAFETY: the caller's contract.
        let (form, item, tile) = unsafe {
            (
                CStr::from_ptr(form),
                datatype::translate(etype, quiet)?,
                datatype::translate(filetype, quiet)?,
            )
        };
        let is_named = |it: &&CStr| it.to_bytes().eq_ignore_ascii_case(form.to_bytes());
        let form = [NATIVE, c"internal", EXTERNAL32]
            .into_iter()
            .find(is_named)
            .ok_or(Unserved::Foreign)?;
        let is_known =
            form != EXTERNAL32 || item.is_same_in_external32 && tile.is_same_in_external32;
        let is_whole = item.size > 0 && tile.size.is_multiple_of(item.size);
        let map = tile.map.as_ref().filter(|_| is_known && is_whole).ok_or(Unserved::Foreign)?;
        // HDF5 and PnetCDF use one tile of a type whose extent is less than its span.
        let span = map.bounds().end - map.bounds().start;
        let regular = map.to_view(displacement.cast_unsigned(), tile.extent.max(span));
        let regular_below = match regular {
            Some(_) if tile.extent >= span || tile.size == 0 => u64::MAX,
            Some(_) => tile.size,
            None => 0,
        };
        let is_legal = |map: &TypeMap| {
            map.bounds().start >= 0 && (map.goes_forward() || is_read_only && never_goes_back(map))
        };
        let kind = match item.map.as_ref().is_some_and(is_legal) && is_legal(map) && form == NATIVE
        {
            true if map.goes_forward() => Kind::Plain,
            true => Kind::Overlapping,
            false => Kind::Doubtful,
        };
        // SAFETY: the caller's contract.
        let types = unsafe { [Held::copy_of(etype)?, Held::copy_of(filetype)?] };
        let view = Self { displacement, types, form, etype: item.size, tile, regular_below, kind };
        Ok((view, regular.unwrap_or_default()))
    }

    /// That of a file that has just been opened.
    pub fn of_bytes(quiet: Comm) -> Outcome<Self> {
        let bytes =
            Arguments { displacement: 0, etype: BYTE, filetype: BYTE, form: NATIVE.as_ptr() };
        // SAFETY: these are valid arguments.
        let made = unsafe { Self::new(bytes, false, quiet) };
        made.map(|(view, _)| view).map_err(|_| Failure::Refused(ERR_INTERN))
    }

    /// For a view with this `etype` that the library has accepted.
    pub unsafe fn foreign(etype: Datatype, quiet: Comm) -> Outcome<Self> {
        // SAFETY: the caller's contract.
        let etype = unsafe { datatype::translate(etype, quiet) }.map_or(1, |it| it.size.max(1));
        Ok(Self { etype, kind: Kind::Foreign, ..Self::of_bytes(quiet)? })
    }

    #[inline]
    pub fn is_regular(&self) -> bool {
        self.regular_below == u64::MAX
    }

    /// Whether it is regular for `len` bytes at `position`.
    #[inline]
    pub fn is_regular_at(&self, position: u64, len: u64) -> bool {
        position.saturating_add(len) <= self.regular_below
    }

    #[inline]
    pub fn is_foreign(&self) -> bool {
        self.kind == Kind::Foreign
    }

    /// They are valid while this lasts.
    pub fn arguments(&self) -> Arguments {
        let [etype, filetype] = self.types.each_ref().map(Held::handle);
        Arguments { displacement: self.displacement, etype, filetype, form: self.form.as_ptr() }
    }

    /// Refuses a transfer of `bytes` that are not whole etypes.
    #[inline]
    pub fn check_len(&self, bytes: u64) -> Outcome {
        ensure(self.etype == 1 || bytes.is_multiple_of(self.etype), ERR_TYPE)
    }

    #[inline]
    pub fn has_holes(&self) -> bool {
        self.tile.extent != self.tile.size.cast_signed()
    }

    pub fn shows_nothing(&self) -> bool {
        self.tile.size == 0
    }

    /// The position of the etype that is `etypes` from `position`.
    #[inline]
    pub fn step(&self, position: u64, etypes: Offset) -> Outcome<u64> {
        let target = i128::from(position) + i128::from(etypes) * i128::from(self.etype);
        let target = Offset::try_from(target).ok().and_then(|it| u64::try_from(it).ok());
        target.ok_or(Failure::Refused(ERR_ARG))
    }

    pub fn etypes(&self, position: u64) -> Offset {
        (position / self.etype).cast_signed()
    }

    /// Where in the file the byte at `position` is.
    pub fn offset_of(&self, position: u64) -> Outcome<Offset> {
        if self.shows_nothing() {
            return Ok(self.displacement);
        }
        let first = self.walk(position..position + 1, |offset, _| ControlFlow::Break(offset))?;
        first.map(u64::cast_signed).ok_or(Failure::Refused(ERR_ARG))
    }

    /// The position of the first etype that starts after the last byte of `file`, given its `end`
    /// under its own view.
    pub fn end(&self, file: &File, end: u64) -> Outcome<u64> {
        if self.is_regular() {
            return Ok(end.next_multiple_of(self.etype));
        }
        let end = file.len()?;
        // The tiles before this one lie within the file.
        let room = end.cast_signed() - self.displacement - self.map().bounds().end;
        let tile = match self.tile.extent {
            extent @ 1.. => (room.div_euclid(extent) + 1).max(0).cast_unsigned(),
            _ => 0,
        };
        let mut position = tile.checked_mul(self.tile.size).ok_or(Failure::Refused(ERR_ARG))?;
        let found =
            self.walk(position..position.saturating_add(self.tile.size), |offset, len| {
                position += end.saturating_sub(offset).min(len);
                if offset + len > end { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
            })?;
        // Tiles that go no further never reach the end.
        ensure(found.is_some(), ERR_ARG).map(|()| position.next_multiple_of(self.etype))
    }

    /// Gives `visit` the offset and length of each run at `positions`, unless the file cannot have them.
    pub fn walk<B>(
        &self,
        positions: Range<u64>,
        mut visit: impl FnMut(u64, u64) -> ControlFlow<B>,
    ) -> Outcome<Option<B>> {
        let (map, extent, start) = (self.map(), self.tile.extent, self.displacement);
        let fits = |it: Range<i64>| {
            it.start.saturating_add(start) >= 0 && it.end.checked_add(start).is_some()
        };
        ensure(positions.is_empty() || map.reach(extent, &positions).is_some_and(fits), ERR_ARG)?;
        Ok(map
            .walk(extent, positions, |at, len| visit((start + at).cast_unsigned(), len))
            .break_value())
    }

    fn map(&self) -> &TypeMap {
        self.tile.map.as_ref().expect("a view is made only of a type that has a map")
    }
}

/// Whether no run starts before the one that it follows.
fn never_goes_back(map: &TypeMap) -> bool {
    let mut last = i64::MIN;
    let visit = |at, _| match mem::replace(&mut last, at) <= at {
        true => ControlFlow::Continue(()),
        false => ControlFlow::Break(()),
    };
    map.walk(0, 0..map.size(), visit).is_continue()
}
