//! The datatypes of strided transfers.

use std::cell::RefCell;
use std::sync::{Mutex, PoisonError};

use crate::error::count;
use crate::runtime::Permit;
use crate::{Result, ffi};

/// The number of blocks, the words in a block, and the bytes in a stride.
type Vector = [usize; 3];

/// The datatypes that a window has used, since making one costs more than a transfer.
#[derive(Debug, Default)]
pub(super) struct Datatypes {
    known: Vec<(Vector, Datatype)>,
    /// The index of the one that was given out last.
    latest: usize,
}

impl Datatypes {
    const MOST: usize = 64;

    /// The result stays live through the next call too, since a transfer has two sides. A window's
    /// `word` is always the same.
    #[inline]
    pub(super) fn vector(
        &mut self,
        permit: &Permit,
        shape: Vector,
        word: ffi::MPI_Datatype,
    ) -> Result<ffi::MPI_Datatype> {
        self.latest = match self.known.iter().position(|(known, _)| known.iter().eq(&shape)) {
            Some(index) => index,
            None => self.add(permit, shape, word)?,
        };
        Ok(self.known[self.latest].1.0)
    }

    #[cold]
    fn add(&mut self, permit: &Permit, shape: Vector, word: ffi::MPI_Datatype) -> Result<usize> {
        let (blocks, len) = (count(shape[0])?, count(shape[1])?);
        // It fits, since two blocks lie that far apart in one piece of memory.
        let (stride, mut raw) = (shape[2].cast_signed() as ffi::MPI_Aint, word);
        // SAFETY: `word` is predefined, and the new datatype has a place.
        permit.call("MPI_Type_create_hvector", || unsafe {
            ffi::MPI_Type_create_hvector(blocks, len, stride, word, &mut raw)
        })?;
        let mut datatype = Datatype(raw);
        // SAFETY: see `Datatype`.
        permit.call("MPI_Type_commit", || unsafe { ffi::MPI_Type_commit(&mut datatype.0) })?;
        if self.known.len() == Self::MOST {
            // MPI keeps a freed datatype for the transfers that use it.
            self.known.swap(0, self.latest);
            self.known.truncate(1);
        }
        self.known.push((shape, datatype));
        Ok(self.known.len() - 1)
    }
}

/// Keeps [`Datatypes`] between epochs. The mutex is never locked; it only lets a window be `Sync`.
#[derive(Debug, Default)]
pub(super) struct DatatypeCache(Mutex<RefCell<Datatypes>>);

impl DatatypeCache {
    #[inline]
    pub(super) fn get(&mut self) -> &RefCell<Datatypes> {
        self.0.get_mut().unwrap_or_else(PoisonError::into_inner)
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
