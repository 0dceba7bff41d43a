//! Joins the pieces of many writers into whole lines.

use std::collections::BTreeMap;
use std::mem;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use crate::{Error, Result};

const LONGEST_UNFINISHED: usize = 64 << 20;
/// A buffer that has grown past this is not used again.
const LONGEST_SPARE: usize = 4 << 10;
/// So many unfinished lines are searched one by one.
const RECENT: usize = 64;

/// Whose pieces belong together: those of a clone of the sink, or of a thread.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Writer(u64);

impl Writer {
    pub fn unique() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self(NEXT.fetch_add(1, Relaxed))
    }

    /// This works in the destructors of thread-local values too, since it has none.
    pub(super) fn this_thread() -> Self {
        thread_local!(static OWN: Writer = Writer::unique());
        OWN.with(|own| *own)
    }
}

#[derive(Debug, Default)]
pub struct Lines {
    /// In the order in which they ended.
    pub whole: Vec<u8>,
    /// There is about one for each thread, unless a program keeps many clones. The older ones are then parked.
    unfinished: Vec<Unfinished>,
    parked: BTreeMap<Writer, Unfinished>,
    /// Kept, so that a line in pieces allocates nothing.
    spare: Vec<u8>,
}

#[derive(Debug)]
struct Unfinished {
    writer: Writer,
    bytes: Vec<u8>,
    /// The thread that wrote the last piece.
    thread: Writer,
    /// Whether no piece has come since [`Lines::mark_idle`].
    is_idle: bool,
}

impl Lines {
    /// Adds to the unfinished line of `clone`, or if there is none to that of this thread.
    #[inline]
    pub fn push(&mut self, clone: Option<Writer>, bytes: &[u8]) -> Result<()> {
        if self.unfinished.is_empty() && self.parked.is_empty() && bytes.last() == Some(&b'\n') {
            self.whole.extend_from_slice(bytes);
            return Ok(());
        }
        self.push_piece(clone, bytes)
    }

    fn push_piece(&mut self, clone: Option<Writer>, bytes: &[u8]) -> Result<()> {
        let thread = Writer::this_thread();
        self.park_if_many();
        let begun = clone.and_then(|clone| self.place_of(clone)).or_else(|| self.place_of(thread));
        let place = begun.unwrap_or_else(|| self.begin(thread));
        let line = &mut self.unfinished[place];
        (line.writer, line.thread, line.is_idle) = (clone.unwrap_or(thread), thread, false);
        let newline = match bytes.last() {
            Some(b'\n') => Some(bytes.len() - 1),
            _ => memchr::memrchr(b'\n', bytes),
        };
        let (ended, rest) = bytes.split_at(newline.map_or(0, |at| at + 1));
        if rest.len() + if ended.is_empty() { line.bytes.len() } else { 0 } > LONGEST_UNFINISHED {
            self.end(place);
            return Err(Error::invalid("a line has no newline within 64 MiB"));
        }
        if !ended.is_empty() {
            self.whole.append(&mut line.bytes);
            self.whole.extend_from_slice(ended);
        }
        line.bytes.extend_from_slice(rest);
        if line.bytes.is_empty() {
            self.end(place);
        }
        Ok(())
    }

    #[inline]
    fn park_if_many(&mut self) {
        if self.unfinished.len() > RECENT {
            self.parked.extend(self.unfinished.drain(..).map(|line| (line.writer, line)));
        }
    }

    #[inline]
    fn place_of(&mut self, writer: Writer) -> Option<usize> {
        let place = self.unfinished.iter().position(|line| line.writer == writer);
        if place.is_none() && !self.parked.is_empty() { self.unpark(writer) } else { place }
    }

    #[cold]
    fn unpark(&mut self, writer: Writer) -> Option<usize> {
        self.unfinished.push(self.parked.remove(&writer)?);
        Some(self.unfinished.len() - 1)
    }

    fn begin(&mut self, thread: Writer) -> usize {
        let bytes = mem::take(&mut self.spare);
        self.unfinished.push(Unfinished { writer: thread, bytes, thread, is_idle: false });
        self.unfinished.len() - 1
    }

    /// Leaves the line of a dropped clone to its thread, which may go on with another clone.
    pub fn leave_to_thread(&mut self, clone: Writer) {
        self.park_if_many();
        let Some(place) = self.place_of(clone) else { return };
        let other = self.place_of(self.unfinished[place].thread);
        self.unfinished[place].writer = self.unfinished[place].thread;
        other.into_iter().for_each(|other| self.end(other));
    }

    /// Marks the unfinished lines, and tells whether there are any.
    pub fn mark_idle(&mut self) -> bool {
        let lines = self.unfinished.iter_mut().chain(self.parked.values_mut());
        lines.map(|line| line.is_idle = true).count() > 0
    }

    /// Ends the lines that have not grown since they were marked.
    pub fn end_idle(&mut self) {
        for line in mem::take(&mut self.parked).into_values().chain(mem::take(&mut self.unfinished))
        {
            let is_idle = line.is_idle;
            self.unfinished.push(line);
            if is_idle {
                self.end(self.unfinished.len() - 1);
            }
        }
    }

    pub fn end_all(&mut self) {
        self.mark_idle();
        self.end_idle();
    }

    fn end(&mut self, place: usize) {
        let mut bytes = self.unfinished.swap_remove(place).bytes;
        if !bytes.is_empty() {
            self.whole.append(&mut bytes);
            self.whole.push(b'\n');
        }
        if bytes.capacity() <= LONGEST_SPARE {
            self.spare = bytes;
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use sharedfp_testkit::seeded;

    use super::*;

    proptest! {
        #![proptest_config(seeded(200))]

        #[test]
        fn each_writers_pieces_make_its_own_lines(
            pieces in prop::collection::vec((0..3_usize, "[x\n]{0,5}"), 0..30)
        ) {
            let (letters, writers) = (["a", "b", "c"], [(); 3].map(|()| Writer::unique()));
            let (mut lines, mut texts) = (Lines::default(), [const { String::new() }; 3]);
            for (writer, piece) in pieces {
                // No line is empty, so each shows whose it is.
                let piece = piece.replace('\n', "x\n").replace('x', letters[writer]);
                lines.push(Some(writers[writer]), piece.as_bytes())?;
                texts[writer] += &piece;
                prop_assert!(lines.whole.last().is_none_or(|&last| last == b'\n'));
            }
            lines.end_all();
            let whole = String::from_utf8(lines.whole)?;
            for (letter, text) in letters.iter().zip(&texts) {
                prop_assert!(whole.lines().filter(|it| it.contains(letter)).eq(text.lines()));
            }
        }
    }

    #[test]
    fn a_line_that_is_still_growing_is_not_idle() {
        let (mut lines, [idle, busy]) =
            (Lines::default(), [(); 2].map(|()| Some(Writer::unique())));
        lines.push(idle, b"idle").and(lines.push(busy, b"bu")).unwrap();
        assert!(lines.mark_idle());
        lines.push(busy, b"s").unwrap();
        lines.end_idle();
        lines.push(busy, b"y\n").unwrap();
        assert_eq!(lines.whole, b"idle\nbusy\n");
        assert!(!lines.mark_idle());
    }

    #[test]
    fn many_writers_are_not_searched_one_by_one() {
        let (mut lines, writers) = (Lines::default(), [(); 1000].map(|()| Writer::unique()));
        for piece in ["a", "b"] {
            writers.iter().try_for_each(|&it| lines.push(Some(it), piece.as_bytes())).unwrap();
            assert!(lines.unfinished.len() <= RECENT + 1);
        }
        writers[..500].iter().for_each(|&writer| lines.leave_to_thread(writer));
        lines.end_all();
        assert_eq!(lines.whole, b"ab\n".repeat(1000));
    }

    #[test]
    fn an_endless_line_is_refused_and_spoils_no_other() {
        let mut lines = Lines::default();
        lines.push(None, b"kept").unwrap();
        assert!(lines.push(None, &vec![0; LONGEST_UNFINISHED]).is_err());
        lines.push(None, b"next\n").unwrap();
        assert_eq!(lines.whole, b"kept\nnext\n");
    }
}
