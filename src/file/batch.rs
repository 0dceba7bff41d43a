//! Many records for one reservation.

use std::borrow::Borrow;
use std::fmt;
use std::io::{self, IoSlice, Write};
use std::mem;
use std::sync::Arc;

use bytemuck::Pod;
use spin::mutex::SpinMutex;

use super::File;
use super::record::Record;
use crate::Result;
use crate::stage::{Batch, Downstream, lock_spinning};
use crate::tunables::{BATCH, LOCAL_BATCH};

const UNFINISHED: &str = "`finish` consumes the writer";

/// Collects a rank's records, and writes each batch at the shared pointer with one reservation.
///
/// Records stay whole and in the rank's own order, and the file has no gaps. Only the order between
/// ranks is given up. Unlike [`Buffering::Node`](crate::Buffering::Node), it is as fast across
/// nodes as on one.
///
/// A record is one [`append`](Self::append), `write`, `write_all`, `write_vectored`, `write!` or
/// `writeln!`, so give a serializer, which makes several for one line, a [`LogSink`](crate::LogSink).
/// A batch goes out when it is full, [within a second](crate#bytes-that-wait-in-memory), on
/// [`flush`](Self::flush), and on drop, which leaves it to the file if the pointer stays held for 2 s.
/// `F` is `&File`, `Arc<File>` or the like. No call is collective.
///
/// ```
/// use std::io::Write;
/// # let dir = tempfile::tempdir()?;
/// # let path = dir.path().join("run.log");
/// # let universe = sharedfp::mpi::initialize().unwrap();
/// # let world = universe.world();
///
/// let file = sharedfp::File::create(&world, path)?;
/// let mut log = sharedfp::BatchWriter::new(&file);
/// for step in 0..1000 {
///     writeln!(log, "rank {} did step {step}", file.rank())?;
/// }
/// log.finish()?;
/// file.close()?;
/// # Ok::<(), std::io::Error>(())
/// ```
pub struct BatchWriter<F: Borrow<File>> {
    /// `None` only in the drop after `finish`, when the batch is empty.
    file: Option<F>,
    capacity: usize,
    batch: Arc<SpinMutex<Batch>>,
}

impl<F: Borrow<File>> BatchWriter<F> {
    /// Writes to `file` in batches of 64 KiB, or of 1 MiB if its ranks are on several nodes. Both are
    /// [tunable](crate::tunables).
    pub fn new(file: F) -> Self {
        let capacity = if file.borrow().team.nodes() > 1 { BATCH } else { LOCAL_BATCH }.get();
        Self::with_capacity(capacity, file)
    }

    /// Writes to `file` in batches of `capacity` bytes. A longer record is a batch of its own.
    pub fn with_capacity(capacity: usize, file: F) -> Self {
        file.borrow().engine.join_timer();
        let batch = file.borrow().engine.stages.batches.add();
        Self { batch, file: Some(file), capacity }
    }

    /// The file that it writes to.
    pub fn file(&self) -> &File {
        self.file.as_ref().expect(UNFINISHED).borrow()
    }

    /// Adds one record. After an error the record has not been taken, and earlier ones are kept.
    #[inline]
    pub fn append<T: Pod>(&mut self, record: &[T]) -> Result<()> {
        let record: &[u8] = bytemuck::cast_slice(record);
        let batch = &mut *lock_spinning(&self.batch);
        let len = batch.bytes.len();
        if len == 0 || len + record.len() > self.capacity || batch.gap.is_some() {
            self.write_out("append", batch)?;
        }
        batch.bytes.extend_from_slice(record);
        Ok(())
    }

    /// Hands all records to the operating system. A batch that fails is kept, and the
    /// next try puts it in the same place.
    pub fn flush(&mut self) -> Result<()> {
        self.write_batch()?;
        self.file().flush()
    }

    /// Flushes, reports what dropping the writer would hide, and gives the file back.
    pub fn finish(mut self) -> Result<F> {
        self.write_batch().map_err(|error| {
            lock_spinning(&self.batch).bytes.clear();
            self.file().engine.store.note_loss(error)
        })?;
        self.file().flush()?;
        Ok(self.file.take().expect(UNFINISHED))
    }

    #[cold]
    fn write_out(&self, call: &'static str, batch: &mut Batch) -> Result<()> {
        let file = self.file();
        file.independent(call, || {
            file.writable()
                .and_then(|()| batch.write_to(&file.engine, |len| file.engine.reserve(len)))
        })
    }

    fn write_batch(&self) -> Result<()> {
        let batch = &mut *lock_spinning(&self.batch);
        if batch.bytes.is_empty() { Ok(()) } else { self.write_out("flush", batch) }
    }
}

impl<F: Borrow<File>> Write for BatchWriter<F> {
    fn write(&mut self, record: &[u8]) -> io::Result<usize> {
        self.append(record)?;
        Ok(record.len())
    }

    fn write_vectored(&mut self, pieces: &[IoSlice<'_>]) -> io::Result<usize> {
        self.write(&Record::join(pieces))
    }

    fn write_fmt(&mut self, text: fmt::Arguments<'_>) -> io::Result<()> {
        Ok(self.append(&Record::format(text)?)?)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(Self::flush(self)?)
    }
}

impl<F: Borrow<File>> Drop for BatchWriter<F> {
    fn drop(&mut self) {
        let Some(file) = self.file.as_ref().map(Borrow::borrow) else { return };
        let (engine, batch) = (&file.engine, mem::take(&mut *lock_spinning(&self.batch)));
        let is_empty = batch.bytes.is_empty();
        let adopt = || file.writable().map(|()| engine.stages.batches.adopt(engine, batch));
        if !is_empty && let Err(error) = file.independent("flush", adopt) {
            engine.store.note_loss(error).report_from_drop();
        }
    }
}

impl<F: Borrow<File>> fmt::Debug for BatchWriter<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BatchWriter")
            .field("file", self.file())
            .field(
                "batch",
                &format_args!("{}/{}", lock_spinning(&self.batch).bytes.len(), self.capacity),
            )
            .finish_non_exhaustive()
    }
}
