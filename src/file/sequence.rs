//! The shared pointer, in the order of indices.

use bytemuck::Pod;

use super::File;
use crate::Result;
use crate::context::Call;
use crate::stage::Downstream;

impl File {
    /// Writes `data` at the shared pointer, after the results of all lower indices, whichever ranks or
    /// threads have them. Not collective.
    ///
    /// Indices count from 0, as those of [`line_chunks`](Self::line_chunks) do, and each must be
    /// written once, if only as an empty slice. A repeated index is refused. A missing one fails
    /// [`sync`](Self::sync) and [`close`](Self::close), unless no later one was written.
    ///
    /// The call does not wait for lower indices. A result that is early stays with its rank, which
    /// writes it [soon after](crate#bytes-that-wait-in-memory) those have come; other ranks' results don't
    /// wait for that. Past 8 MiB, results wait in a temporary file in `TMPDIR`. A result
    /// is also kept if writing fails, and later calls try again.
    ///
    /// A rank that is 262,144 results ahead waits for the others, for as long as they take. If they
    /// deliver none for 30 s, it says so once on standard error.
    ///
    /// [`write_ordered`](Self::write_ordered) puts a header before all results, or a trailer after them.
    ///
    /// ```
    /// # let dir = tempfile::tempdir()?;
    /// # let path = dir.path().join("words");
    /// # let universe = sharedfp::mpi::initialize().unwrap();
    /// # let world = universe.world();
    /// let file = sharedfp::File::create(&world, &path)?;
    /// file.write_in_sequence(1, b"second")?;
    /// file.write_in_sequence(0, b"first, ")?;
    /// file.close()?;
    /// assert_eq!(std::fs::read(path)?, b"first, second");
    /// # Ok::<(), std::io::Error>(())
    /// ```
    ///
    /// # Cost and limits
    ///
    /// A result costs one request to rank 0 if it is early, and otherwise two and a reservation, so
    /// give an index to each chunk and not to each short record. A rank that is over 32 + 2,048 / ranks
    /// results ahead holds back the lengths of the rest.
    /// A repeated index that was too far ahead to check fails `sync` and
    /// `close`.
    pub fn write_in_sequence<T: Pod>(&self, index: u64, data: &[T]) -> Result<()> {
        self.independent("write_in_sequence", || {
            let (engine, results) = (&self.engine, &self.engine.stages.results);
            if !results.is_resumable() {
                self.writable()?;
            } else if !engine.timer_can_append() {
                results.note_progress(engine);
            }
            engine.same_views()?;
            engine.join_timer();
            results.write(engine, index, bytemuck::cast_slice(data))
        })
    }

    /// Writes all ranks' results of [`write_in_sequence`](Self::write_in_sequence), and returns how many
    /// there were. Indices then count from 0 again, which they don't after a `sync`. Collective.
    ///
    /// If an index is missing, it fails and the sequence goes on.
    pub fn finish_sequence(&mut self) -> Result<u64> {
        self.collective(Call::FinishSequence, |Self { team, engine, .. }, call| {
            engine.stages.results.complete(engine, team, call)?;
            let len = team.max(call, &[engine.stages.results.sequence.next()])?[0];
            engine.stages.results.stop_noting();
            engine.stages.results.sequence.restart(len);
            Ok(len)
        })
    }
}
