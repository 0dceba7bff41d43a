//! What the pointer needs to know of a file's view.

use crate::failure::{Failure, Outcome, ask};
use crate::library::{self, Count, Datatype, ERR_TYPE, File, Offset};

/// The pointer counts etypes.
#[derive(Debug, Clone, Copy)]
pub struct View {
    /// In bytes.
    etype: u64,
    /// How many etypes it shows below the largest byte offset. `None` if it shows nothing.
    pub limit: Option<u64>,
}

impl View {
    pub const BYTES: Self = Self { etype: 1, limit: Some(Offset::MAX.cast_unsigned()) };

    /// The view that the library has just accepted.
    pub unsafe fn new(start: Offset, etype: Datatype, filetype: Datatype) -> Outcome<Self> {
        let (mut first, mut span, mut unused) = (0, 0, 0);
        // SAFETY: the caller's contract.
        let (etype, shown, extent) = unsafe {
            ask::<()>(|_| library::Type_get_true_extent_x(filetype, &mut first, &mut span))?;
            let extent = ask(|extent| library::Type_get_extent_x(filetype, &mut unused, extent))?;
            (size_of(etype)?, size_of(filetype)?, extent)
        };
        let per_tile = shown.checked_div(etype).filter(|&etypes| etypes > 0);
        let limit = per_tile.map(|per_tile| {
            let room = i128::from(Offset::MAX) - i128::from(start) - i128::from(first + span);
            let tiles = room.div_euclid(extent.max(1).into()) + 1;
            (tiles * i128::from(per_tile)).clamp(0, Offset::MAX.into()).unsigned_abs() as u64
        });
        Ok(Self { etype, limit })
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
        let start_of = |etype| unsafe { byte_offset(file, etype) };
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

pub unsafe fn byte_offset(file: File, etypes: u64) -> Outcome<Offset> {
    // SAFETY: the caller's contract.
    ask(|bytes| unsafe { library::File_get_byte_offset(file, etypes.cast_signed(), bytes) })
}
