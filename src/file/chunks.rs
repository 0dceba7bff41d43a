//! Whole lines or records from the shared pointer, a chunk at a time.

use std::cell::Cell;
use std::fmt;
use std::io::ErrorKind;
use std::iter::FusedIterator;
use std::ops::Range;

use super::File;
use crate::layout::cutter::{Cutter, Records, Window};
use crate::layout::end_of;
use crate::protocol::chunks::Extent;
use crate::protocol::pointer::MAX_RESERVATION;
use crate::stage::Downstream;
use crate::{Error, Result};

const LONGEST_RECORD: u64 = 64 << 20;

/// The lines or records that start in one range of a file.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Chunk {
    /// Its place among the chunks of all ranks, from 0 and with no gap.
    pub index: u64,
    /// Where `bytes` start in the file.
    pub offset: u64,
    /// Whole lines or records, as they are in the file. There are none if the range lies within one.
    pub bytes: Vec<u8>,
}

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
    /// seek to for the rest.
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
        let next_line = |bytes: &[u8]| memchr::memchr(b'\n', bytes).map(|at| at + 1);
        Chunks::new(self, "line_chunks", size, next_line)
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
        Chunks::new(self, "record_chunks", size, next_start)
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
        Chunks { has_turns: true, ..Chunks::new(self, "parsed_chunks", size, record_len) }
    }
}

/// The chunks that this iterator takes of a file. See [`File::line_chunks`]. It ends after an error.
/// No call is collective.
#[must_use = "no chunk is taken until it is iterated"]
pub struct Chunks<'f, F = fn(&[u8]) -> Option<usize>> {
    file: &'f File,
    call: &'static str,
    size: u64,
    cutter: Cutter<F>,
    has_turns: bool,
    /// Where the ranks began, once this has joined them.
    origin: Option<u64>,
    is_over: bool,
}

impl<'f, F: FnMut(&[u8]) -> Option<usize>> Chunks<'f, F> {
    fn new(file: &'f File, call: &'static str, size: usize, find: F) -> Self {
        let (size, cutter) = (size as u64, Cutter::new(find, LONGEST_RECORD));
        Self { file, call, size, cutter, has_turns: false, origin: None, is_over: false }
    }

    /// Sets the most bytes in a line or record, with its end. The default is 64 MiB. A longer one
    /// fails with [`InvalidData`](std::io::ErrorKind::InvalidData), and at most four times this is
    /// read to find that out.
    pub fn longest_record(mut self, bytes: usize) -> Self {
        self.cutter.longest = bytes as u64;
        self
    }

    fn take_chunk(&mut self) -> Result<Option<Chunk>> {
        let Self { file, size, .. } = *self;
        let origin = self.origin.map_or_else(|| self.join(), Ok)?;
        self.origin = Some(origin);
        let start = file.engine.reserve(size)?;
        if start.checked_sub(origin).is_none_or(|distance| distance % size != 0) {
            return Err(Error::invalid("another call has moved the shared pointer between chunks")
                .hint("to start elsewhere, all ranks call `seek_shared`"));
        }
        let (engine, found) = (&file.engine, Cell::new(Extent::NONE));
        let read = |offset, buffer: &mut [u8]| {
            let read = file.checked_load(offset, buffer)?.bytes;
            if read < buffer.len() {
                found.set(Extent { end: offset + read as u64, ..Extent::NONE });
            }
            Ok(read)
        };
        let (index, records) = if self.has_turns {
            self.take_turn(origin, read)?
        } else {
            let index = engine.passes.take_index(&engine.ranges.fabric)?;
            (index, self.cutter.search(origin, self.range(origin, index)?, read)?)
        };
        let reached = records.as_ref().map_or(0, |(offset, bytes)| offset + bytes.len() as u64);
        let extent =
            engine.passes.note(&engine.ranges.fabric, Extent { reached, ..found.get() })?;
        if extent.reached > extent.end {
            return Err(has_grown(extent.end));
        }
        Ok(records.map(|(offset, bytes)| Chunk { index, offset, bytes }))
    }

    fn range(&self, origin: u64, index: u64) -> Result<Range<u64>> {
        end_of(origin, index.saturating_mul(self.size)).map(|start| start..start + self.size)
    }

    fn join(&self) -> Result<u64> {
        let engine = &self.file.engine;
        self.file.readable().and(engine.same_views())?;
        if !(1..=MAX_RESERVATION).contains(&self.size) {
            return Err(Error::invalid("a chunk's size must be from 1 byte to 1 TiB"));
        }
        let Extent { end, .. } = engine.passes.note(&engine.ranges.fabric, Extent::NONE)?;
        if end != Extent::NONE.end && self.file.checked_load(end, &mut [0])?.bytes > 0 {
            return Err(has_grown(end));
        }
        let position = engine.pointer.position()?;
        engine.passes.join(&engine.ranges.fabric, position, (self.size, self.has_turns))
    }

    fn take_turn(
        &mut self,
        origin: u64,
        read: impl Fn(u64, &mut [u8]) -> Result<usize>,
    ) -> Result<(u64, Option<Records>)> {
        let engine = &self.file.engine;
        let turn = engine.passes.take_turn(&engine.ranges.fabric)?;
        let (index, range) = (turn.index, self.range(origin, turn.index)?);
        let window = Window::load(range.clone(), read)?;
        let (records, next) = self.cutter.follow(turn.wait()?, range, window)?;
        turn.finish(next).map(|()| (index, records))
    }
}

fn has_grown(end: u64) -> Error {
    Error::new(
        ErrorKind::Other,
        format!("the file has grown past byte {end}, where the chunks ended"),
    )
    .hint("to read on from there, all ranks call `seek_shared`")
}

impl<F: FnMut(&[u8]) -> Option<usize>> Iterator for Chunks<'_, F> {
    type Item = Result<Chunk>;

    fn next(&mut self) -> Option<Result<Chunk>> {
        if self.is_over {
            return None;
        }
        let taken = self.file.independent(self.call, || self.take_chunk()).transpose();
        self.is_over = !matches!(taken, Some(Ok(_)));
        taken
    }
}

impl<F: FnMut(&[u8]) -> Option<usize>> FusedIterator for Chunks<'_, F> {}

impl<F> fmt::Debug for Chunks<'_, F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Chunks")
            .field("file", self.file)
            .field("size", &self.size)
            .finish_non_exhaustive()
    }
}
