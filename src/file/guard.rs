//! Holding the shared pointer over several steps.

use std::io::{self, Read, Seek, SeekFrom, Write};

use sharedfp_rma::Backoff;

use super::File;
use crate::Result;
use crate::fabric::Home;
use crate::pointer::Held;

impl File {
    /// Waits for the shared pointer, and keeps it from all other ranks and threads until the guard
    /// is dropped. Not collective. It needs [`Strategy::QueueLock`](crate::Strategy::QueueLock).
    ///
    /// While a thread holds the guard, its other calls on the shared pointer are errors.
    ///
    /// ```
    /// use std::io::Read;
    /// use sharedfp::{File, Strategy};
    /// # let dir = tempfile::tempdir()?;
    /// # let path = dir.path().join("records");
    /// # std::fs::write(&path, b"\x05hello")?;
    /// # let universe = sharedfp::mpi::initialize().unwrap();
    /// # let world = universe.world();
    ///
    /// let file = File::options().read(true).strategy(Strategy::QueueLock).open(&world, path)?;
    /// let mut pointer = file.hold_pointer()?;
    /// let mut len = [0];
    /// pointer.read_exact(&mut len)?;
    /// let mut record = vec![0; len[0].into()];
    /// pointer.read_exact(&mut record)?;
    /// pointer.release()?;
    /// # assert_eq!(record, b"hello");
    /// # Ok::<(), std::io::Error>(())
    /// ```
    pub fn hold_pointer(&self) -> Result<PointerGuard<'_>> {
        self.independent("hold_pointer", || {
            self.same_views()?;
            let held = Backoff::report_waits_of("hold_pointer", || self.pointer.hold())?;
            Ok(PointerGuard { file: self, held })
        })
    }
}

/// The shared pointer, held by one thread. See [`File::hold_pointer`].
///
/// It reads, writes and seeks as a [`std::fs::File`] does, so a short read moves the pointer only
/// by the bytes read. Dropping it, also in a panic, releases the pointer where it then is. No call
/// is collective.
#[derive(Debug)]
#[must_use = "the pointer is released when this is dropped"]
pub struct PointerGuard<'f> {
    file: &'f File,
    held: Held<'f, Home>,
}

impl PointerGuard<'_> {
    /// Where the pointer is.
    pub fn position(&self) -> u64 {
        self.held.offset
    }

    /// Appends bytes to `buffer` up to and including `delimiter`, or to the end of the file, and
    /// returns how many. After an error, `buffer` and the pointer are as they were.
    pub fn read_until(&mut self, delimiter: u8, buffer: &mut Vec<u8>) -> Result<usize> {
        const FIRST_STEP: usize = 256;
        const LONGEST_STEP: usize = 1 << 20;

        let start = buffer.len();
        loop {
            let filled = buffer.len();
            let step = (filled - start).clamp(FIRST_STEP, LONGEST_STEP);
            buffer.resize(filled + step, 0);
            let offset = self.held.offset + (filled - start) as u64;
            let read = self.file.read_from(offset, &mut buffer[filled..]);
            let read = read.inspect_err(|_| buffer.truncate(start))?;
            let found = memchr::memchr(delimiter, &buffer[filled..filled + read]);
            if found.is_some() || read < step {
                buffer.truncate(filled + found.map_or(read, |at| at + 1));
                self.held.offset += (buffer.len() - start) as u64;
                return Ok(buffer.len() - start);
            }
        }
    }

    /// Releases the pointer, and reports what dropping the guard would hide.
    pub fn release(mut self) -> Result<()> {
        self.file.independent("release", || self.held.release())
    }
}

impl Read for PointerGuard<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let read = self.file.read_from(self.held.offset, buffer)?;
        self.held.offset += read as u64;
        Ok(read)
    }
}

impl Write for PointerGuard<'_> {
    fn write(&mut self, data: &[u8]) -> io::Result<usize> {
        let written = self.file.write_from(self.held.offset, data)?;
        self.held.offset += written as u64;
        Ok(written)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(self.file.flush()?)
    }
}

impl Seek for PointerGuard<'_> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        // Bytes that are still buffered must not meet newer ones for the same place.
        self.file.flush()?;
        self.held.offset = self.file.seek_from(self.held.offset, to)?;
        Ok(self.held.offset)
    }
}
