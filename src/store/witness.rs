//! Evidence that a file still has its start. If another program empties it, later writes bring its
//! length back, and leave zeros before them.
//!
//! The *witness* is a few bytes that are not all zero. Each rank notes one at the end of its own lowest
//! write, and rank 0 begins with the end of the old content. So new text at the start does not hide it.

use std::sync::Mutex;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use sharedfp_rma::sync::lock;

use super::{Access, Creation, PlainFile};

const LEN: usize = 4;
/// How much of the end of a write, or of the old content, is searched.
const SEARCHED: usize = 4096;
const NONE: u64 = u64::MAX;

/// One rank's evidence.
#[derive(Debug)]
pub struct Witness {
    /// Rank 0's way to read the file, if it has the permission.
    reader: Option<PlainFile>,
    /// Where the witness ends. It changes under the other field's lock.
    end: AtomicU64,
    lowest_write: Mutex<u64>,
}

impl Witness {
    /// One rank `is_reader`.
    pub(super) fn new(file: &PlainFile, is_reader: bool) -> Self {
        let access = Access { read: true, write: false, ..file.access() };
        let open = || PlainFile::open(file.path(), access, Creation::Never).ok();
        let reader = (is_reader && file.is_regular()).then(open).flatten();
        let reader = reader.filter(|it| !it.identity().differs_from(file.identity()));
        let end = reader.as_ref().and_then(end_in_content).unwrap_or(NONE).into();
        Self { reader, end, lowest_write: NONE.into() }
    }

    /// Notes that the opening has set the length. Every rank does this, while none writes.
    pub fn note_cut(&self, len: u64) {
        let mut lowest = lock(&self.lowest_write);
        if *lowest >= len {
            *lowest = NONE;
        }
        if self.end.load(Relaxed) > len {
            let in_content = self.reader.as_ref().and_then(end_in_content);
            self.end.store(in_content.unwrap_or(NONE), Relaxed);
        }
    }

    /// Notes a write at `offset`. If its bytes are not known, `data` is empty.
    #[inline]
    pub(super) fn note_write(&self, offset: u64, data: &[u8]) {
        if offset < self.end.load(Relaxed) {
            let mut lowest = lock(&self.lowest_write);
            *lowest = offset.min(*lowest);
            self.end.store(end_in(offset, data), Relaxed);
        }
    }

    /// Where this rank's witness ends, and the lowest offset at which it may have erased another's.
    /// Either is `u64::MAX` if there is none.
    pub fn state(&self) -> (u64, u64) {
        (self.end.load(Relaxed), *lock(&self.lowest_write))
    }

    /// Whether the witness that ends at `end` is known to be gone.
    pub fn is_erased(&self, end: u64) -> bool {
        let Some(reader) = self.reader.as_ref().filter(|_| end != NONE) else { return false };
        let (start, mut bytes) = (end.saturating_sub(LEN as u64), [0; LEN]);
        reader.invalidate(false);
        let read = reader.read_at(start, &mut bytes[..(end - start) as usize]);
        read.is_ok() && bytes == [0; LEN]
    }

    pub(super) fn close(&self) {
        self.reader.iter().for_each(|reader| _ = reader.close());
    }
}

/// The end of the last witness in what `file` has now.
fn end_in_content(file: &PlainFile) -> Option<u64> {
    file.invalidate(false);
    let (start, mut tail) = (file.len().ok()?.saturating_sub(SEARCHED as u64), [0; SEARCHED]);
    file.read_at(start, &mut tail).ok().map(|len| end_in(start, &tail[..len]))
}

/// The end of the last witness in `data`, which is at `offset`.
fn end_in(offset: u64, data: &[u8]) -> u64 {
    let zeros = data.iter().rev().take(SEARCHED).position(|&byte| byte != 0);
    zeros.map_or(NONE, |zeros| offset + (data.len() - zeros) as u64)
}
