//! Many ordered writes for one scan.

use bytemuck::Pod;

use super::File;
use crate::context::Call;
use crate::stage::WriteOut;
use crate::{Error, Result};

/// Writes the file that one [`write_ordered`](File::write_ordered) for each
/// [`append`](Self::append) would give, without waiting for the other ranks at each.
///
/// A *step* is one record from each rank. The ranks keep their records, and after the same step all
/// *write out*: a few of them join many steps into large writes. The shared pointer ends where it
/// would. No offset is returned, since it is not known at the time.
///
/// All ranks make a writer, and make the same calls on it in the same order. An error is the same on
/// all of them, and ends the writer: its later calls repeat the error, and the file is usable again.
/// If the ranks append unequally often, the steps that all have are written, and the error names
/// two ranks and their counts.
///
/// ```
/// # let dir = tempfile::tempdir()?;
/// # let path = dir.path().join("samples");
/// # let universe = sharedfp::mpi::initialize().unwrap();
/// # let world = universe.world();
/// let mut file = sharedfp::File::create(&world, &path)?;
/// let rank = file.rank() as f64;
/// let mut steps = sharedfp::OrderedWriter::new(&mut file);
/// for step in 0..1000 {
///     let sample = [rank, f64::from(step)];
///     steps.append(&sample[..])?;
/// }
/// steps.finish()?;
/// file.close()?;
/// # assert_eq!(std::fs::metadata(path)?.len(), 16_000);
/// # Ok::<(), std::io::Error>(())
/// ```
///
/// # Memory
///
/// Each write-out sets the number of steps until the next, so that a rank holds about 1 MiB if
/// records stay as long as they were. That number starts at 1, grows at most eightfold each time,
/// and never passes 8,192. So records of over 512 KiB go out at each step, with no copy.
///
/// A rank cannot write out alone. If its records suddenly grow past 8 MiB in all, they wait in a file
/// in [`std::env::temp_dir`] until that number is reached, or until a [`flush`](Self::flush). If that
/// file fails, so does the write-out, and the error tells how many steps were written before. A write-out
/// copies the records once. An [aggregator](crate::OpenOptions::aggregators) takes up to 8 MiB more, and a
/// rank that passes on its node's records up to 4 MiB for each aggregator that it serves.
///
/// # Without `finish`
///
/// Dropping or forgetting a writer waits for nobody. The file keeps its steps: another writer carries
/// on from them, and otherwise the file's next collective call, or its close, writes them first.
/// Until then the file's independent calls fail, unless nothing was appended since the last
/// [`flush`](Self::flush). So a struct can own just the file, and make a writer for each step.
///
/// A write-out needs all ranks. So dropping a file that has such steps waits for them: 2 s at most, or
/// for as long as they take where MPI was started below `MPI_THREAD_MULTIPLE`. And the steps since the
/// last one are lost in a panic or an abort, and if ranks close in different orders. The close then
/// fails, and says so.
#[derive(Debug)]
#[must_use = "call `finish` to write the steps"]
pub struct OrderedWriter<'f> {
    file: &'f mut File,
    /// The ranks may be at different steps after an error, so they must not meet again.
    failure: Option<Error>,
}

impl<'f> OrderedWriter<'f> {
    /// Starts at the shared pointer of `file`. All ranks call this, but it waits only for pending
    /// [requests](crate::Request).
    pub fn new(file: &'f mut File) -> Self {
        file.end_twin();
        file.engine.stages.steps.start(file.two_phase.aggregators(), file.writable());
        Self { file, failure: None }
    }

    /// Adds this rank's record of the next step. Collective; lengths may differ, or be 0.
    ///
    /// Most calls only copy the record. Those that write out, such as the first, wait for the other
    /// ranks, and report what has failed in any of their steps.
    #[inline]
    pub fn append<T: Pod>(&mut self, record: &[T]) -> Result<()> {
        let record: &[u8] = bytemuck::cast_slice(record);
        self.check()?;
        if self.file.engine.stages.steps.keep(record) {
            return Ok(());
        }
        self.write_out(WriteOut::Append, Some(record))
    }

    /// Hands all steps to the operating system. Collective. It does not [`sync`](File::sync).
    pub fn flush(&mut self) -> Result<()> {
        self.check().and_then(|()| self.write_out(WriteOut::Flush, None))
    }

    /// Flushes, and ends the writer. Collective.
    pub fn finish(mut self) -> Result<()> {
        self.check().and_then(|()| self.write_out(WriteOut::Finish, None))
    }

    /// The thread is checked at every step, so that a wrong one fails at once and changes nothing.
    #[inline]
    fn check(&self) -> Result<()> {
        let File { team, engine, .. } = &*self.file;
        let earlier = || self.failure.clone().map_or(Ok(()), Err);
        team.independent(Call::WriteSteps.name(), Some(&engine.path), || Ok(()))
            .and_then(|()| earlier())
    }

    #[cold]
    fn write_out(&mut self, reason: WriteOut, last: Option<&[u8]>) -> Result<()> {
        let File { team, engine, .. } = self.file;
        engine
            .stages
            .steps
            .write_out(engine, team, reason, last)
            .inspect_err(|it| self.failure = Some(it.clone()))
    }
}
