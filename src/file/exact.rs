//! Reads that fill their buffer or fail.

use std::io::ErrorKind;

use bytemuck::Pod;

use super::{File, Transfer};
use crate::context::Call;
use crate::{Error, Result};

impl File {
    /// [`read_at`](Self::read_at), but it fails with [`UnexpectedEof`](ErrorKind::UnexpectedEof)
    /// unless it fills `buffer`. Not collective.
    ///
    /// The error says how many bytes were wanted and found. Those found are in `buffer`.
    ///
    /// ```
    /// # let dir = tempfile::tempdir()?;
    /// # let path = dir.path().join("state");
    /// # let universe = sharedfp::mpi::initialize().unwrap();
    /// # let world = universe.world();
    /// std::fs::write(&path, [0; 20])?;
    /// let file = sharedfp::File::open(&world, &path)?;
    /// let error = file.read_exact_at(0, &mut [0u64; 4]).unwrap_err();
    /// assert_eq!(error.kind(), std::io::ErrorKind::UnexpectedEof);
    /// # Ok::<(), std::io::Error>(())
    /// ```
    pub fn read_exact_at<T: Pod>(&self, offset: u64, buffer: &mut [T]) -> Result<Transfer> {
        let buffer: &mut [u8] = bytemuck::cast_slice_mut(buffer);
        self.team.handle.note_poll();
        self.independent("read_exact_at", || filled(self.checked_load(offset, buffer)?, buffer))
    }

    /// [`read_shared`](Self::read_shared), but it fails as [`read_exact_at`](Self::read_exact_at)
    /// does. Not collective. The pointer moves by the size of `buffer` in that case too.
    #[inline]
    pub fn read_exact_shared<T: Pod>(&self, buffer: &mut [T]) -> Result<Transfer> {
        let buffer: &mut [u8] = bytemuck::cast_slice_mut(buffer);
        self.independent("read_exact_shared", || {
            self.readable()?;
            let (offset, bytes) = self.engine.read_next(buffer)?;
            filled(Transfer { offset, bytes }, buffer)
        })
    }

    /// [`read_ordered`](Self::read_ordered), but it fails with
    /// [`UnexpectedEof`](ErrorKind::UnexpectedEof) on all ranks unless it fills every rank's
    /// `buffer`. Collective. The pointer moves by the size of all the buffers in that case too.
    pub fn read_exact_ordered<T: Pod>(&mut self, buffer: &mut [T]) -> Result<Transfer> {
        let buffer: &mut [u8] = bytemuck::cast_slice_mut(buffer);
        self.collective(Call::ReadExactOrdered, |file, call| {
            let read = file.read_in_order(call, buffer)?;
            file.team.agree(call, read.and_then(|transfer| filled(transfer, buffer)))
        })
    }

    /// [`read_at_all`](Self::read_at_all), but it fails with
    /// [`UnexpectedEof`](ErrorKind::UnexpectedEof) on all ranks unless it fills every rank's
    /// `buffer`. Collective.
    pub fn read_exact_at_all<T: Pod>(&mut self, offset: u64, buffer: &mut [T]) -> Result<Transfer> {
        let buffer: &mut [u8] = bytemuck::cast_slice_mut(buffer);
        self.collective(Call::ReadExactAtAll, |file, call| {
            // A rank that is in `read_at_all` would not come to the last round.
            file.team.agree(call, Ok(()))?;
            let read = file.read_at_all(offset, buffer);
            let read = read.map_err(|error| error.into_part_of(call, &file.engine.path))?;
            file.team.agree(call, filled(read, buffer))
        })
    }
}

#[inline]
fn filled(read: Transfer, buffer: &[u8]) -> Result<Transfer> {
    if read.bytes == buffer.len() { Ok(read) } else { Err(too_short(read, buffer.len())) }
}

#[cold]
fn too_short(Transfer { offset, bytes }: Transfer, wanted: usize) -> Error {
    let cause = format!("the file ends too soon: wanted {wanted} bytes at {offset}, found {bytes}");
    Error::new(ErrorKind::UnexpectedEof, cause)
}
