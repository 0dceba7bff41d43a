//! Going on with an output after the job that wrote it was killed.

use std::cell::Cell;
use std::io::ErrorKind;
use std::path::Path;

use mpi::traits::Communicator;

use super::{Chunks, File, OpenOptions};
use crate::context::Call;
use crate::stage::Progress;
use crate::store::{Bookmark, Store};
use crate::{Error, Result};

impl File {
    /// [Syncs](Self::sync), and gives all ranks the file's length. Collective.
    ///
    /// Keep that with a checkpoint, and give it to [`resume_at`](OpenOptions::resume_at) after a restart.
    pub fn sync_point(&mut self) -> Result<u64> {
        self.sync()?;
        self.collective(Call::Sync, |file, call| {
            file.team.decide(call, Ok(()), || file.engine.store.len())
        })
    }
}

impl OpenOptions {
    /// Cuts the file back to a [`sync_point`](File::sync_point), and opens it to [`append`](Self::append) from
    /// there, on any number of ranks. Collective, with the same `point` on all.
    ///
    /// What a killed job wrote after the point goes, with its holes and torn records. The point 0 makes or
    /// empties the file, and writes its [`header`](Self::header). It fails, and changes nothing, if the file
    /// is shorter than the point, or if another opening appends or logs to it. What other jobs have logged
    /// since the point goes too, so give such a file to one job.
    ///
    /// ```
    /// # let dir = tempfile::tempdir()?;
    /// # let path = dir.path().join("events");
    /// # let universe = sharedfp::mpi::initialize().unwrap();
    /// # let world = &universe.world();
    /// let mut file = sharedfp::File::options().resume_at(world, &path, 0)?;
    /// file.write_shared(b"kept, ")?;
    /// let point = file.sync_point()?;
    /// file.write_shared(b"to be done again")?;
    /// file.close()?;
    ///
    /// let file = sharedfp::File::options().resume_at(world, &path, point)?;
    /// file.write_shared(b"done")?;
    /// file.close()?;
    /// assert_eq!(std::fs::read(path)?, b"kept, done");
    /// # Ok::<(), std::io::Error>(())
    /// ```
    pub fn resume_at<C: Communicator + ?Sized>(
        &self,
        comm: &C,
        path: impl AsRef<Path>,
        point: u64,
    ) -> Result<File> {
        let keep = |store: &Store| match store.len()? {
            len if len >= point => Ok(point),
            len => {
                let cause = format!("the file has {len} bytes, and had {point} at that point");
                Err(Error::new(ErrorKind::UnexpectedEof, cause)
                    .hint("start again from the point 0"))
            }
        };
        self.resuming().open_and_cut(comm, path.as_ref(), Some((Some(point), &keep)))
    }

    /// Opens the output of a pipeline, which has a [result](File::write_in_sequence) for each of the `chunks`.
    /// Collective, before any rank takes a chunk.
    ///
    /// This is [`File::create`], unless an earlier run ended without [`close`](File::close). Then it keeps
    /// that run's results up to its last *bookmark*, and the chunks go on from there, on any number of ranks.
    /// If each result depends only on its chunk, the bytes are those of a run that was never stopped.
    ///
    /// Every 3 s the ranks sync the output, without waiting for each other, and rank 0 notes a bookmark in a hidden file
    /// beside it. Only `close` removes that. Until [`finish_sequence`](File::finish_sequence) the file refuses
    /// other writes, which a restart would repeat; begin it with a [`header`](Self::header).
    ///
    /// | A restart finds | Result |
    /// |---|---|
    /// | The output removed, shorter, or different just before the bookmark | It starts from the first chunk. |
    /// | Another input or size of chunk | An error, and the output is as it was. A file is known by its length and first MiB, and if longer by its modification time. A stream is known by a checksum of what is passed over. |
    /// | Another program or other arguments | That goes unnoticed, so remove the output. |
    ///
    /// To pass over [streams](crate::Input::streams) or [parsed chunks](File::parsed_chunks), rank 0 reads them again up
    /// to the bookmark. Neither the input nor the output may be subfiled, and a second output for the same chunks is refused.
    ///
    /// ```
    /// use sharedfp::File;
    /// # let dir = tempfile::tempdir()?;
    /// # std::env::set_current_dir(&dir)?;
    /// # std::fs::write("in.txt", "one\ntwo")?;
    /// # let universe = sharedfp::mpi::initialize().unwrap();
    /// # let world = &universe.world();
    ///
    /// let input = File::open(world, "in.txt")?;
    /// let mut chunks = input.line_chunks(1 << 20);
    /// let output = File::options().resume(world, "out.txt", &mut chunks)?;
    /// for chunk in chunks {
    ///     let chunk = chunk?;
    ///     output.write_in_sequence(chunk.index, &chunk.bytes.to_ascii_uppercase())?;
    /// }
    /// output.close()?;
    /// # assert_eq!(std::fs::read("out.txt")?, b"ONE\nTWO");
    /// # Ok::<(), std::io::Error>(())
    /// ```
    pub fn resume<C, F>(
        &self,
        comm: &C,
        path: impl AsRef<Path>,
        chunks: &mut Chunks<'_, F>,
    ) -> Result<File>
    where
        C: Communicator + ?Sized,
        F: FnMut(&[u8]) -> Option<usize>,
    {
        let (chunks, found) = (Cell::new(Some(chunks)), Cell::new(None));
        let keep = |store: &Store| {
            let refusal = || Error::unsupported("only a plain file that stays can be resumed");
            let output = store.plain().filter(|it| it.is_regular() && !self.delete_on_close);
            let (output, chunks) = output.zip(chunks.take()).ok_or_else(refusal)?;
            let path = Bookmark::path(output);
            let last = Bookmark::read(&path, output)?.unwrap_or_default();
            let digests = chunks.skip_to(last.index, last.input)?;
            // An old one must not outlive the bytes that it speaks of.
            last.write(&path, output)?;
            found.set(Some((last.index, (path, digests))));
            Ok(last.end)
        };
        let mut file = self.resuming().open_and_cut(comm, path.as_ref(), Some((None, &keep)))?;
        let (first, recorder) = found.take().unzip();
        file.collective(Call::Open, |File { team, engine, .. }, call| {
            let first = team.decide(call, Ok(()), || Ok(first.unwrap_or(0)))?;
            engine.stages.results.resume(first, Progress::new(recorder));
            engine.join_timer();
            Ok(())
        })?;
        Ok(file)
    }

    fn resuming(&self) -> Self {
        self.clone().append(true).create(true).truncate(false).clone()
    }
}
