//! The iterator over any source.

use std::fmt;
use std::iter::FusedIterator;
use std::sync::atomic::Ordering::Relaxed;

use sharedfp_rma::sync::lock;

use super::Chunk;
use super::cutting::{Cutting, next_line};
use super::files::Files;
use super::pointer::AtPointer;
use super::streams::Streams;
use crate::context::Team;
use crate::file::File;
use crate::stage::Digests;
use crate::{Error, Result};

impl File {
    /// Hands out the lines from the shared pointer on, about `size` bytes at a time, to whichever
    /// rank or thread asks next. Not collective, but all must give the same `size`: those that differ
    /// from the first get an error.
    ///
    /// A chunk costs two requests to rank 0 and, unless a long line crosses its end, one read. Every byte is in
    /// exactly one chunk. A line ends with LF, and so with CRLF too, or with the file. One that is
    /// [too long](Chunks::longest_record) is an error.
    ///
    /// To skip a header or to read again, first call [`seek_shared`](Self::seek_shared). Another call
    /// that moves the pointer meanwhile takes nothing from the chunks, or is an error. The pointer ends
    /// up past the end of the file. If the file grows once its end was read, an error tells where to
    /// seek to for the rest. For several files, or for a stream, there is [`Input`](crate::Input).
    ///
    /// ```
    /// use sharedfp::File;
    /// # let dir = tempfile::tempdir()?;
    /// # std::env::set_current_dir(&dir)?;
    /// # std::fs::write("in.txt", "one\ntwo")?;
    /// # let universe = sharedfp::mpi::initialize().unwrap();
    /// # let world = &universe.world();
    ///
    /// let (input, output) = (File::open(world, "in.txt")?, File::create(world, "out.txt")?);
    /// for chunk in input.line_chunks(1 << 20) {
    ///     let chunk = chunk?;
    ///     output.write_in_sequence(chunk.index, &chunk.bytes.to_ascii_uppercase())?;
    /// }
    /// output.close()?;
    /// # assert_eq!(std::fs::read("out.txt")?, b"ONE\nTWO");
    /// # Ok::<(), std::io::Error>(())
    /// ```
    pub fn line_chunks(&self, size: usize) -> Chunks<'_> {
        Chunks::at_pointer(self, "line_chunks", Cutting::new(size, false, next_line))
    }

    /// Like [`line_chunks`](Self::line_chunks), for records whose starts can be recognised, such as
    /// those of FASTQ. Not collective.
    ///
    /// `next_start` is shown bytes from **anywhere** in the file. It gives the position among them of
    /// the first record that starts after their first byte, or `None` if it needs more bytes to be
    /// sure. It is then shown more, until the file ends. If the bytes begin within a separator, it
    /// may miss the record after that, which then goes to the chunk before.
    ///
    /// ```
    /// # let dir = tempfile::tempdir()?;
    /// # let path = dir.path().join("genes.fasta");
    /// # std::fs::write(&path, ">a\nAC\nGT\n>b\nTT\n")?;
    /// # let universe = sharedfp::mpi::initialize().unwrap();
    /// # let input = sharedfp::File::open(&universe.world(), path)?;
    /// // A FASTA record starts with `>` at the start of a line.
    /// let next_start = |bytes: &[u8]| bytes.windows(2).position(|it| it == b"\n>").map(|at| at + 1);
    /// let first = input.record_chunks(4, next_start).next().unwrap()?;
    /// assert_eq!(first.bytes, b">a\nAC\nGT\n");
    /// # Ok::<(), std::io::Error>(())
    /// ```
    pub fn record_chunks<F>(&self, size: usize, next_start: F) -> Chunks<'_, F>
    where
        F: FnMut(&[u8]) -> Option<usize>,
    {
        Chunks::at_pointer(self, "record_chunks", Cutting::new(size, false, next_start))
    }

    /// Like [`line_chunks`](Self::line_chunks), for records that can only be found from the one
    /// before, such as those of CSV with quoted line breaks. Not collective.
    ///
    /// `record_len` is shown bytes **from the start of a record**. It gives that record's length, or
    /// `None` if it needs more bytes. It is then shown more, and what is left at the end of the file is
    /// the last record.
    ///
    /// Ranks read at once, but run `record_len` one chunk after another, so it should do little. If one
    /// chunk fails, so do all later ones.
    ///
    /// ```
    /// # let dir = tempfile::tempdir()?;
    /// # let path = dir.path().join("notes.csv");
    /// # std::fs::write(&path, "1,\"two\nlines\"\n2,one\n")?;
    /// # let universe = sharedfp::mpi::initialize().unwrap();
    /// # let input = sharedfp::File::open(&universe.world(), path)?;
    /// fn csv_record(bytes: &[u8]) -> Option<usize> {
    ///     let mut is_quoted = false;
    ///     let ends = |&byte: &u8| {
    ///         is_quoted ^= byte == b'"';
    ///         byte == b'\n' && !is_quoted
    ///     };
    ///     bytes.iter().position(ends).map(|at| at + 1)
    /// }
    /// let first = input.parsed_chunks(4, csv_record).next().unwrap()?;
    /// assert_eq!(first.bytes, b"1,\"two\nlines\"\n");
    /// # Ok::<(), std::io::Error>(())
    /// ```
    pub fn parsed_chunks<F>(&self, size: usize, record_len: F) -> Chunks<'_, F>
    where
        F: FnMut(&[u8]) -> Option<usize>,
    {
        Chunks::at_pointer(self, "parsed_chunks", Cutting::new(size, true, record_len))
    }
}

/// The chunks that this iterator takes of a file or an [`Input`](crate::Input). See [`File::line_chunks`]. It
/// ends after an error. No call is collective.
#[must_use = "no chunk is taken until it is iterated"]
pub struct Chunks<'f, F = fn(&[u8]) -> Option<usize>> {
    source: Source<'f, F>,
    is_over: bool,
}

pub(super) enum Source<'f, F> {
    Pointer(AtPointer<'f, F>),
    Files(Box<Files<F>>, Owned),
    Streams(Streams, Owned),
}

/// A handle that is dropped as a file is.
pub(super) struct Owned(pub Team);

impl Drop for Owned {
    fn drop(&mut self) {
        self.0.leave();
    }
}

impl<'f, F: FnMut(&[u8]) -> Option<usize>> Chunks<'f, F> {
    pub(super) fn of(source: Source<'f, F>) -> Self {
        Self { source, is_over: false }
    }

    fn at_pointer(file: &'f File, call: &'static str, cutting: Cutting<F>) -> Self {
        Self::of(Source::Pointer(AtPointer { file, call, cutting, origin: None }))
    }

    /// Sets the most bytes in a line or record, with its end. The default is 64 MiB. A longer one
    /// fails with [`InvalidData`](std::io::ErrorKind::InvalidData), and at most four times this is
    /// read to find that out.
    pub fn longest_record(mut self, bytes: usize) -> Self {
        *match &mut self.source {
            Source::Pointer(it) => &mut it.cutting.cutter.longest,
            Source::Files(it, _) => &mut it.cutting.cutter.longest,
            Source::Streams(it, _) => &mut it.longest,
        } = bytes as u64;
        self
    }

    /// Passes over the first `count` chunks for all ranks, if the input has the `digest` of the run that did them.
    pub(in crate::file) fn skip_to(&mut self, count: u64, digest: u64) -> Result<Digests> {
        let is_second = match &self.source {
            Source::Pointer(it) => it.file.engine.passes.is_resumed.swap(true, Relaxed),
            Source::Files(it, _) => it.passes.is_resumed.swap(true, Relaxed),
            Source::Streams(it, _) => it.feed.as_ref().is_some_and(|it| lock(it).is_resumed()),
        };
        if is_second {
            return Err(Error::invalid("these chunks have been given to `resume` before")
                .hint("a pipeline that resumes has one output"));
        }
        let constant = |digest| -> Digests { Box::new(move |_| Some(digest)) };
        let (mut digests, has_turns) = match &mut self.source {
            Source::Pointer(it) => (constant(it.digest()?), it.cutting.has_turns),
            Source::Files(it, _) => (constant(it.digest()?), it.cutting.has_turns),
            Source::Streams(Streams { feed: None, .. }, _) => {
                return Err(Error::invalid("the input and the output must have the same rank 0"));
            }
            Source::Streams(Streams { feed: Some(feed), longest, .. }, _) => {
                let mut feed = lock(feed);
                feed.cutting.cutter.longest = *longest;
                let digests = (feed.count == 0).then(|| feed.digests()).ok_or_else(begun)?;
                while feed.count < count && feed.take()?.is_some() {}
                (digests, false)
            }
        };
        if count > 0 && digests(count) != Some(digest) {
            let cause =
                "it is from an unfinished run on another input, or with another size of chunk";
            return Err(Error::invalid(cause).hint("to start from the beginning, remove it"));
        }
        // Records that are found from the one before must be read to be passed over.
        let jumped = if has_turns { 0 } else { count };
        let first = match &mut self.source {
            Source::Pointer(it) => it.jump(jumped)?,
            Source::Files(it, _) => it.jump(jumped)?,
            Source::Streams(..) => 0,
        };
        if first > 0 {
            return Err(begun());
        }
        self.take((count - jumped) as usize).try_for_each(|it| it.map(drop)).map(|()| digests)
    }
}

fn begun() -> Error {
    Error::invalid("some chunks have been taken already").hint("resume before that")
}

impl<F: FnMut(&[u8]) -> Option<usize>> Iterator for Chunks<'_, F> {
    type Item = Result<Chunk>;

    fn next(&mut self) -> Option<Result<Chunk>> {
        const CALL: &str = "taking a chunk";
        let taken = match &mut self.source {
            _ if self.is_over => return None,
            Source::Pointer(it) => it.file.independent(it.call, || it.take()),
            Source::Files(it, Owned(team)) => team.independent(CALL, None, || it.take()),
            Source::Streams(it, Owned(team)) => team.independent(CALL, None, || it.take(team)),
        };
        self.is_over = !matches!(taken, Ok(Some(_)));
        taken.transpose()
    }
}

impl<F: FnMut(&[u8]) -> Option<usize>> FusedIterator for Chunks<'_, F> {}

impl<F> fmt::Debug for Chunks<'_, F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Chunks").field("is_over", &self.is_over).finish_non_exhaustive()
    }
}
