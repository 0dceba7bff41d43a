//! Where a ring's parts are in its memory.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};

use crate::protocol::words::{LINE, WORD};

/// The first line also has the failure, if there was one.
pub const FAILURE_LOCK: usize = LINE - 1;
pub const GATHER_LOCK: usize = LINE;
/// Set while a server has the locks or waits for them.
pub const IS_WANTED: usize = LINE + 1;
pub const IS_LAZY: usize = LINE + 2;
pub const FLUSHES: usize = LINE + 3;
pub const WRITE_LOCK: usize = 2 * LINE;
/// A line for each rank, with the count of its finished steps.
pub const STEPS: usize = 3 * LINE;

/// Within a page's header. The first three count words since the start, and only grow. `BASE` is
/// the head when the page was leased, and so stands for its first word.
pub const HEAD: usize = 0;
pub const BASE: usize = 1;
pub const TAIL: usize = LINE;
pub const LEASE: usize = LINE + 1;
const PAGE_HEADER: usize = 2 * LINE;

/// An entry's offset and length.
pub const ENTRY_HEADER: usize = 2;

/// The shape of a ring.
#[derive(Debug, Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Geometry {
    /// Those of its node.
    pub ranks: usize,
    /// In bytes; a power of two, at least 16.
    pub chunk: usize,
    /// At least one for each rank, and `reserved` more. With a server, one more again.
    pub pages: usize,
    /// How many of them only a server leases, so that it has room while the ranks fill the rest.
    pub reserved: usize,
}

impl Geometry {
    /// The words of memory that the ring needs.
    pub fn words(self) -> usize {
        self.entries(self.pages).start
    }

    /// The most bytes in one append, which fit a page.
    pub fn longest(self) -> usize {
        self.chunk / 4
    }

    /// How far a drain stays behind the newest record. Each rank may have an offset and not yet have
    /// copied its record, which would split that chunk's write in three.
    pub fn lag(self) -> u64 {
        (self.ranks.min(self.pages - self.ranks) / 8 * self.chunk) as u64
    }

    /// The bytes of memory for each page.
    pub fn bytes_a_page(self) -> usize {
        (PAGE_HEADER + self.page_words().next_multiple_of(LINE)) * WORD
    }

    /// Those that the rank or the server in `lane` may lease, in the order in which it tries them.
    pub(super) fn pages_of(self, lane: usize) -> Range<usize> {
        if lane < self.ranks { self.reserved..self.pages } else { 0..self.pages }
    }

    pub(super) fn header(self, page: usize) -> usize {
        (STEPS + self.ranks * LINE).next_multiple_of(PAGE_HEADER) + page * PAGE_HEADER
    }

    pub(super) fn entries(self, page: usize) -> Range<usize> {
        let start = self.header(self.pages) + page * self.page_words().next_multiple_of(LINE);
        start..start + self.page_words()
    }

    /// The spare words let records of a power of two fill it in spite of their headers.
    fn page_words(self) -> usize {
        room_for(self.longest()) + self.chunk / 2048
    }
}

#[inline]
pub fn entry_words(len: usize) -> usize {
    ENTRY_HEADER + len.div_ceil(WORD)
}

/// The words for `len` bytes at any offset, where they may cross into the next chunk.
#[inline]
pub fn room_for(len: usize) -> usize {
    entry_words(len) + entry_words(1)
}
