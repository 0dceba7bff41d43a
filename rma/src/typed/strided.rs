//! Transfers of evenly spaced blocks, and the datatypes that describe them.

use std::ops::Range;

use bytemuck::Pod;

use super::active::Active;
use super::epoch::{Epoch, check_same_len};
use crate::error::count;
use crate::runtime::Permit;
use crate::window::raw::{Layout, Place};
use crate::{Error, Result, ffi};

/// Evenly spaced blocks of elements, such as a column of a matrix. A range converts to one block.
///
/// ```
/// # use sharedfp_rma::typed::Strided;
/// let (rows, columns) = (100, 50);
/// let last_column = Strided { start: columns - 1, blocks: rows, block_len: 1, stride: columns };
/// ```
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Strided {
    /// The index of the first element.
    pub start: usize,
    /// The number of blocks.
    pub blocks: usize,
    /// The elements in each.
    pub block_len: usize,
    /// The elements from one block's start to the next one's. Blocks may not overlap.
    pub stride: usize,
}

impl From<Range<usize>> for Strided {
    #[inline]
    fn from(range: Range<usize>) -> Self {
        Self { start: range.start, blocks: 1, block_len: range.len(), stride: range.len() }
    }
}

impl Strided {
    /// The number of elements, and the distance from the first to past the last.
    #[inline]
    fn measure(self) -> Result<(usize, usize)> {
        let Self { blocks, block_len, stride, .. } = self;
        if blocks == 0 || block_len == 0 {
            return Ok((0, 0));
        }
        match (blocks - 1).checked_mul(stride).and_then(|last| last.checked_add(block_len)) {
            Some(span) if blocks == 1 || block_len <= stride => Ok((blocks * block_len, span)),
            _ => Err(self.refuse("overlap, or end beyond any memory")),
        }
    }

    #[cold]
    fn refuse(self, reason: &str) -> Error {
        Error::Invalid(format!("the blocks of {self:?} {reason}"))
    }
}

impl<'buf, T: Pod, M> Epoch<'_, 'buf, T, M> {
    /// Starts to copy the elements `from` of `data` to the elements `to` of `target`. The two sides
    /// have as many elements, in any shapes. By one `MPI_Put`.
    #[inline]
    pub fn put_strided(
        &self,
        target: usize,
        to: impl Into<Strided>,
        data: &'buf [T],
        from: impl Into<Strided>,
    ) -> Result<()> {
        let from = from.into();
        let (place, layout) = self.locate_strided(target, to.into(), from, data.len())?;
        let data = data.as_ptr().wrapping_add(from.start);
        // SAFETY: see `Epoch::new`; the layout lies in `data`, and has as many bytes as the place.
        unsafe { self.window.raw.put(self.permit, place, data.cast(), layout) }
    }

    /// Starts to copy the elements `from` of `target` to the elements `to` of `buffer`. The two
    /// sides have as many elements, in any shapes. By one `MPI_Get`.
    #[inline]
    pub fn get_strided(
        &self,
        target: usize,
        from: impl Into<Strided>,
        buffer: &'buf mut [T],
        to: impl Into<Strided>,
    ) -> Result<()> {
        let to = to.into();
        let (place, layout) = self.locate_strided(target, from.into(), to, buffer.len())?;
        let buffer = buffer.as_mut_ptr().wrapping_add(to.start);
        // SAFETY: see `Epoch::new`; the layout lies in `buffer`, and has as many bytes as the place.
        unsafe { self.window.raw.get(self.permit, place, buffer.cast(), layout) }
    }

    /// Describes the elements `there` of `target`, and the elements `here` of `len` on this rank.
    #[inline]
    fn locate_strided(
        &self,
        target: usize,
        there: Strided,
        here: Strided,
        len: usize,
    ) -> Result<(Place, Layout)> {
        let ((elements, span_there), (elements_here, span)) = (there.measure()?, here.measure()?);
        check_same_len(elements, elements_here)?;
        if span > len || here.start > len - span {
            return Err(here.refuse(&format!("lie outside the {len} elements on this rank")));
        }
        let bytes = Layout::bytes(elements * size_of::<T>())?;
        self.check_target(target)?;
        let displacement = self.window.raw.check_bounds(target, there.start, span_there)?;

        let mut datatypes = self.datatypes.take();
        datatypes.make_room();
        let mut layout = |side: Strided, span| {
            if span == elements {
                return Ok(bytes);
            }
            let shape =
                [side.blocks, side.block_len * size_of::<T>(), side.stride * size_of::<T>()];
            Ok(Layout { count: 1, datatype: datatypes.vector(self.permit, shape)? })
        };
        let layouts: Result<_> =
            layout(there, span_there).and_then(|it| Ok((it, layout(here, span)?)));
        self.datatypes.set(datatypes);
        layouts.map(|(there, here)| (Place::new(target, displacement, there), here))
    }
}

impl<T: Pod, M: Active> Epoch<'_, '_, T, M> {
    /// Like [`put_strided`](Self::put_strided) from this rank's own part, with no copy in between.
    /// This is how a halo goes from one grid to the next.
    #[inline]
    pub fn put_local(
        &self,
        target: usize,
        to: impl Into<Strided>,
        from: impl Into<Strided>,
    ) -> Result<()> {
        let (own, from) = (self.window.raw.own(), from.into());
        let (place, layout) = self.locate_strided(target, to.into(), from, own.len())?;
        let data = own.cast::<T>().wrapping_add(from.start);
        // SAFETY: see `Epoch::new`; the layout lies in the window, to which there is no reference
        // in an active epoch, and has as many bytes as the place.
        unsafe { self.window.raw.put(self.permit, place, data.cast(), layout) }
    }
}

/// The number of blocks, and the bytes in a block and in a stride.
type Shape = [usize; 3];

/// The datatypes that a window has used, since making one costs more than a transfer.
#[derive(Debug, Default)]
pub(super) struct Datatypes(Vec<(Shape, Datatype)>);

impl Datatypes {
    const MOST: usize = 64;

    /// Makes room for a transfer's two. MPI keeps a freed datatype for the transfers that use it.
    #[inline]
    fn make_room(&mut self) {
        if self.0.len() + 2 > Self::MOST {
            self.0.clear();
        }
    }

    #[inline]
    fn vector(&mut self, permit: &Permit, shape: Shape) -> Result<ffi::MPI_Datatype> {
        match self.0.iter().find(|(known, _)| *known == shape) {
            Some((_, datatype)) => Ok(datatype.0),
            None => self.add(permit, shape),
        }
    }

    #[cold]
    fn add(&mut self, permit: &Permit, shape: Shape) -> Result<ffi::MPI_Datatype> {
        let (blocks, len) = (count(shape[0])?, count(shape[1])?);
        // It fits, since two blocks lie that far apart in one piece of memory.
        let stride = shape[2].cast_signed() as ffi::MPI_Aint;
        let mut raw = ffi::SHAREDFP_BYTE;
        // SAFETY: the new datatype has a place.
        permit.call("MPI_Type_create_hvector", || unsafe {
            ffi::MPI_Type_create_hvector(blocks, len, stride, ffi::SHAREDFP_BYTE, &mut raw)
        })?;
        let mut datatype = Datatype(raw);
        // SAFETY: see `Datatype`.
        permit.call("MPI_Type_commit", || unsafe { ffi::MPI_Type_commit(&mut datatype.0) })?;
        let committed = datatype.0;
        self.0.push((shape, datatype));
        Ok(committed)
    }
}

/// Invariant: a live datatype that only this value frees.
#[derive(Debug)]
struct Datatype(ffi::MPI_Datatype);

// SAFETY: a handle is valid in the whole process, and each use holds a `Permit`.
unsafe impl Send for Datatype {}
// SAFETY: as for `Send`.
unsafe impl Sync for Datatype {}

impl Drop for Datatype {
    fn drop(&mut self) {
        if let Ok(permit) = Permit::get() {
            // SAFETY: see the invariant. A failure only leaks the handle.
            let _ = permit.call("MPI_Type_free", || unsafe { ffi::MPI_Type_free(&mut self.0) });
        }
    }
}
