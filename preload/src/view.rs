//! What the pointer needs to know of a file's view.

use std::ffi::{CStr, c_char};

use crate::failure::{Failure, Outcome, ask};
use crate::library::{self, Count, Datatype, ERR_TYPE, ERR_UNSUPPORTED_OPERATION, File, Offset};

/// The pointer counts etypes.
#[derive(Debug, Clone, Copy)]
pub struct View {
    /// In bytes.
    etype: u64,
    /// How many etypes it shows below the largest byte offset. `None` if it shows nothing.
    pub limit: Option<u64>,
    layout: Layout,
    pub is_external32: bool,
}

#[derive(Debug, Clone, Copy)]
enum Layout {
    /// With no holes, from this byte on.
    Solid(Offset),
    /// With holes, and so many bytes shown in each tile.
    Tiled(u64),
}

impl View {
    pub const BYTES: Self = Self {
        etype: 1,
        limit: Some(Offset::MAX.cast_unsigned()),
        layout: Layout::Solid(0),
        is_external32: false,
    };

    /// The view that the library has just accepted.
    pub unsafe fn new(
        start: Offset,
        etype: Datatype,
        filetype: Datatype,
        form: *const c_char,
    ) -> Outcome<Self> {
        let (mut first, mut span, mut unused) = (0, 0, 0);
        // SAFETY: the caller's contract.
        let (etype, shown, extent) = unsafe {
            ask::<()>(|_| library::Type_get_true_extent_x(filetype, &mut first, &mut span))?;
            let extent = ask(|extent| library::Type_get_extent_x(filetype, &mut unused, extent))?;
            (size_of(etype)?, size_of(filetype)?, extent)
        };
        // SAFETY: the caller's contract.
        let is_external32 = !form.is_null()
            && unsafe { CStr::from_ptr(form) }.to_bytes().eq_ignore_ascii_case(b"external32");
        let is_solid = shown.cast_signed() == span && span == extent && first == 0;
        let layout = if is_solid { Layout::Solid(start) } else { Layout::Tiled(shown) };
        let per_tile = shown.checked_div(etype).filter(|&etypes| etypes > 0);
        let limit = per_tile.map(|per_tile| {
            let room =
                i128::from(Offset::MAX) - i128::from(start) - i128::from(first) - i128::from(span);
            let tiles = room.div_euclid(extent.max(1).into()) + 1;
            (tiles * i128::from(per_tile)).clamp(0, Offset::MAX.into()).unsigned_abs() as u64
        });
        Ok(Self { etype, limit, layout, is_external32 })
    }

    /// How many etypes `bytes` are.
    #[inline]
    pub fn etypes(self, bytes: u64) -> Outcome<u64> {
        match self.limit {
            _ if bytes == 0 => Ok(0),
            Some(_) if bytes.is_multiple_of(self.etype) => Ok(bytes / self.etype),
            _ => Err(Failure::Refused(ERR_TYPE)),
        }
    }

    /// Where `file`, which has this view, ends now.
    ///
    /// Open MPI's own `MPI_SEEK_END` is wrong under a view, so this searches the byte offsets.
    pub unsafe fn end(self, file: File) -> Outcome<End> {
        // SAFETY: the caller's contract.
        let size = ask(|size| unsafe { library::File_get_size(file, size) })?;
        // SAFETY: the same.
        let start_of = |etype| unsafe { self.byte_offset(file, etype) };
        // Those below `low` start in the file. Doubling keeps the probes near its size.
        let (mut low, mut high) = (0, self.limit.unwrap_or(0));
        while low < high {
            let probe = low.midpoint(high).min(low.saturating_mul(2));
            (low, high) = if start_of(probe)? < size { (probe + 1, high) } else { (low, probe) };
        }
        let Some(last) = low.checked_sub(1) else { return Ok(End { etypes: 0, bytes: 0 }) };
        let of_last = size.abs_diff(start_of(last)?).min(self.etype);
        Ok(End { etypes: low, bytes: last.saturating_mul(self.etype).saturating_add(of_last) })
    }

    /// Whether the library can say where each etype is. Open MPI counts within a tile in an `int`.
    pub fn is_searchable(self) -> bool {
        !matches!(self.layout, Layout::Tiled(shown) if cfg!(open_mpi) && shown > i32::MAX as u64)
    }

    /// Where in `file`, which has this view, the etype of this number starts.
    pub unsafe fn byte_offset(self, file: File, etypes: u64) -> Outcome<Offset> {
        let bytes = self.bytes(etypes);
        match self.layout {
            Layout::Solid(start) => Ok(start.saturating_add_unsigned(bytes)),
            Layout::Tiled(_) if self.is_searchable() || bytes <= i32::MAX as u64 => {
                // SAFETY: the caller's contract.
                ask(|at| unsafe { library::File_get_byte_offset(file, etypes.cast_signed(), at) })
            }
            Layout::Tiled(_) => Err(Failure::Refused(ERR_UNSUPPORTED_OPERATION)),
        }
    }

    /// How many bytes `etypes` are.
    #[inline]
    pub fn bytes(self, etypes: u64) -> u64 {
        etypes.saturating_mul(self.etype)
    }
}

/// The end of a file under a view.
#[derive(Debug, Clone, Copy)]
pub struct End {
    /// The first etype that starts after the file's last byte.
    pub etypes: u64,
    /// The bytes that the view shows, where the last etype may be cut short.
    pub bytes: u64,
}

#[inline]
pub unsafe fn size_of(datatype: Datatype) -> Outcome<u64> {
    // SAFETY: the caller's contract.
    let size: Count = ask(|size| unsafe { library::Type_size_x(datatype, size) })?;
    // A size that does not fit is `MPI_UNDEFINED`.
    u64::try_from(size).map_err(|_| Failure::Refused(ERR_TYPE))
}
