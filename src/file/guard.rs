//! Holding the shared pointer over several steps.

use std::io::{self, BufRead, Read, Seek, SeekFrom, Write};
use std::sync::MutexGuard;

use sharedfp_rma::Backoff;
use sharedfp_rma::sync::lock;

use super::File;
use crate::Result;
use crate::context::Home;
use crate::layout::MAX_OFFSET;
use crate::lock::Fenced;
use crate::protocol::pointer::Held;
use crate::protocol::waiting::Timeout;
use crate::stage::{Downstream, ReadAhead};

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
            self.engine.same_views()?;
            let engine = &self.engine;
            engine.stages.batches.write_orphans(engine, Timeout::Never);
            let held = Backoff::report_waits_of("hold_pointer", || engine.pointer.hold())?;
            // Those who share out an input would lose what they have read ahead at every turn.
            let held =
                if engine.access.write { Fenced::new(held) } else { Fenced::without_fence(held) };
            let mut guard = PointerGuard { file: self, block: lock(&engine.read_ahead), held };
            guard.catch_up();
            Ok(guard)
        })
    }
}

/// The shared pointer, held by one thread. See [`File::hold_pointer`].
///
/// It reads, writes and seeks as a [`std::fs::File`] does, so a short read moves the pointer only
/// by the bytes read. Dropping it, also in a panic, releases the pointer where it then is. No call
/// is collective.
///
/// It is a [`BufRead`] that moves the pointer only by what is consumed. Never put a
/// [`BufReader`](io::BufReader) around it: that takes bytes ahead, and no rank would get them.
///
/// ```
/// use std::io::BufRead;
/// use sharedfp::{File, Strategy};
/// # let dir = tempfile::tempdir()?;
/// # let path = dir.path().join("tasks");
/// # std::fs::write(&path, "one\ntwo\n")?;
/// # let universe = sharedfp::mpi::initialize().unwrap();
/// # let world = universe.world();
///
/// let file = File::options().read(true).strategy(Strategy::QueueLock).open(&world, path)?;
/// let mut line = String::new();
/// while file.hold_pointer()?.read_line(&mut line)? > 0 {
///     print!("rank {} got {line}", file.rank());
///     line.clear();
/// }
/// # assert_eq!(file.position_shared()?, 8);
/// # Ok::<(), std::io::Error>(())
/// ```
///
/// In a file that is open to write, it [orders file data](crate::lock#locks-and-files) as any lock does.
/// In others, the block that it reads ahead, of 4 to 128 KiB, serves the rank's next guard too. The rank's own writes, a seek, and whatever
/// [flushes](File::flush) discard it. In atomic mode it is never used twice.
#[derive(Debug)]
#[must_use = "the pointer is released when this is dropped"]
pub struct PointerGuard<'f> {
    file: &'f File,
    /// Only the pointer's holder borrows this, so nobody waits long for it.
    block: MutexGuard<'f, ReadAhead>,
    held: Fenced<Held<'f, Home>>,
}

impl PointerGuard<'_> {
    /// Where the pointer is.
    pub fn position(&self) -> u64 {
        self.held.grant.offset
    }

    /// Releases the pointer, and reports what dropping the guard would hide.
    pub fn release(mut self) -> Result<()> {
        self.file.independent("release", || self.held.release())
    }

    /// Empties the block if another rank may have written bytes that this one is due to see.
    fn catch_up(&mut self) {
        let file = self.file;
        if file.is_atomic() || file.engine.access.write && file.size() > 1 && !file.needs_sync() {
            self.block.forget();
        }
    }

    /// The bytes at the pointer. That there are none is never remembered, as the file may grow.
    fn ahead(&mut self) -> Result<&[u8]> {
        let Self { file, block, held, .. } = self;
        block.validate(file.engine.generation());
        if file.is_atomic() {
            block.forget();
        }
        file.independent("read", || {
            if !block.at(held.grant.offset).is_empty() {
                return Ok(());
            }
            block.fetch(held.grant.offset, 1, |offset, block| {
                let len = (MAX_OFFSET - offset).min(block.len() as u64) as usize;
                Ok(file.checked_load(offset, &mut block[..len])?.bytes)
            })
        })?;
        Ok(block.at(held.grant.offset))
    }
}

impl BufRead for PointerGuard<'_> {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        Ok(self.ahead()?)
    }

    /// Like `read`, this sees the writes that other ranks make while the guard is held, where those
    /// [need no sync](File::needs_sync). The trait's other calls may have read ahead of them.
    fn read_until(&mut self, delimiter: u8, buffer: &mut Vec<u8>) -> io::Result<usize> {
        self.catch_up();
        self.take(u64::MAX).read_until(delimiter, buffer)
    }

    fn consume(&mut self, amount: usize) {
        self.held.grant.offset += amount.min(self.block.at(self.held.grant.offset).len()) as u64;
    }
}

impl Read for PointerGuard<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let read = self.file.read_from(self.held.grant.offset, buffer)?;
        self.held.grant.offset += read as u64;
        Ok(read)
    }
}

impl Write for PointerGuard<'_> {
    fn write(&mut self, data: &[u8]) -> io::Result<usize> {
        let written = self.file.write_from(self.held.grant.offset, data)?;
        self.held.grant.offset += written as u64;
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
        self.held.grant.offset = self.file.seek_from(self.held.grant.offset, to)?;
        Ok(self.held.grant.offset)
    }
}
