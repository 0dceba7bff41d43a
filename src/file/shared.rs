//! The shared pointer, first come first served.

use std::fmt;
use std::io::{self, IoSlice, SeekFrom, Write};
use std::ops::Range;

use bytemuck::Pod;

use super::record::Record;
use super::{File, Transfer};
use crate::Result;
use crate::context::{Call, Contribution};
use crate::stage::{Downstream, Occasion};

impl File {
    /// Writes `data` in one piece at the shared pointer, and moves that past it. Not collective.
    ///
    /// Unless the file is [buffered](crate::Buffering) or [gathers](crate::OpenOptions::gather_writes), when this
    /// returns the bytes are with the operating system and survive the death of the job. If it fails after the pointer moved,
    /// [`Error::unfilled`](crate::Error::unfilled) has the gap.
    #[inline]
    pub fn write_shared<T: Pod>(&self, data: &[T]) -> Result<Transfer> {
        let data: &[u8] = bytemuck::cast_slice(data);
        self.independent("write_shared", || {
            self.writable()?;
            self.engine.same_views()?;
            Ok(Transfer { offset: self.engine.write_next(data)?, bytes: data.len() })
        })
    }

    /// An [`io::Write`] whose every `write`, `write_all`, `write_vectored` or `write!` is one
    /// [`write_shared`](Self::write_shared). Not collective.
    ///
    /// A serializer makes several for one line, so give that a [`LogSink`](crate::LogSink).
    ///
    /// ```
    /// use std::io::Write;
    /// # let dir = tempfile::tempdir()?;
    /// # let path = dir.path().join("run.log");
    /// # let universe = sharedfp::mpi::initialize().unwrap();
    /// # let world = universe.world();
    ///
    /// let file = sharedfp::File::create(&world, &path)?;
    /// writeln!(file.shared(), "rank {} is up", file.rank())?;
    /// file.close()?;
    /// # assert_eq!(std::fs::read(path)?, b"rank 0 is up\n");
    /// # Ok::<(), std::io::Error>(())
    /// ```
    pub fn shared(&self) -> SharedWriter<'_> {
        SharedWriter { file: self }
    }

    /// Reads at the shared pointer. Not collective.
    ///
    /// The pointer moves by the size of `buffer`, even where the file ends before that.
    #[inline]
    pub fn read_shared<T: Pod>(&self, buffer: &mut [T]) -> Result<Transfer> {
        let buffer: &mut [u8] = bytemuck::cast_slice_mut(buffer);
        self.independent("read_shared", || {
            self.readable()?;
            self.engine.read_next(buffer).map(|(offset, bytes)| Transfer { offset, bytes })
        })
    }

    /// Moves the shared pointer past `len` bytes, at most 1 TiB, and returns them for a later
    /// [`write_at`](Self::write_at) or [`read_at`](Self::read_at). Not collective.
    pub fn reserve_shared(&self, len: u64) -> Result<Range<u64>> {
        self.independent("reserve_shared", || {
            self.engine.reserve(len).map(|start| start..start + len)
        })
    }

    /// Where the shared pointer is. Not collective.
    pub fn position_shared(&self) -> Result<u64> {
        self.team.handle.note_poll();
        self.independent("position_shared", || self.engine.pointer.position())
    }

    /// Moves the shared pointer, and returns where it now is. Collective, with the same argument on
    /// all ranks.
    ///
    /// It takes effect after every call that any rank made before it. A target past the end of
    /// the file is fine; one before its start is an error.
    pub fn seek_shared(&mut self, to: SeekFrom) -> Result<u64> {
        let argument = match to {
            SeekFrom::Start(offset) => [0, offset],
            SeekFrom::Current(step) => [1, step.cast_unsigned()],
            SeekFrom::End(step) => [2, step.cast_unsigned()],
        };
        self.collective(Call::SeekShared, |file, call| {
            let mut ready = file.engine.same_views().and(file.engine.release(Occasion::Sync));
            if let SeekFrom::End(_) = to {
                ready = ready.and(file.engine.release(Occasion::Collective));
            }
            let Self { team, engine, .. } = file;
            let seek = |_| engine.pointer.set_alone(|current| engine.seek_target(to, current));
            let target =
                team.round(call, ready.map(|()| Contribution::argument(argument)), seek)?.value;
            file.engine.passes.end();
            file.note_shared_move(call, |pointer, end, _| pointer == end)?;
            Ok(target)
        })
    }
}

/// Writes whole records at the shared pointer. See [`File::shared`].
///
/// It keeps nothing back. A text whose formatting fails or panics is not written at all. For speed,
/// use a [`BatchWriter`](crate::BatchWriter): a [`BufWriter`](io::BufWriter) cuts lines where its
/// buffer is full. No call is collective.
#[derive(Debug, Clone, Copy)]
pub struct SharedWriter<'f> {
    file: &'f File,
}

impl Write for SharedWriter<'_> {
    #[inline]
    fn write(&mut self, record: &[u8]) -> io::Result<usize> {
        Ok(self.file.write_shared(record)?.bytes)
    }

    fn write_vectored(&mut self, pieces: &[IoSlice<'_>]) -> io::Result<usize> {
        self.write(&Record::join(pieces))
    }

    fn write_fmt(&mut self, text: fmt::Arguments<'_>) -> io::Result<()> {
        self.write_all(&Record::format(text)?)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(self.file.flush()?)
    }
}
