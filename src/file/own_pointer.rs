//! Where a rank's own writes go.
//!
//! All ranks' own pointers start at the same offset, so writes there would overwrite each other. So
//! until a rank places its pointer, that *follows* the shared one, from which each write takes its
//! place. In a file that was opened to append, a pointer that comes back to the end follows again.

use std::io::SeekFrom;

/// One rank's pointer.
#[derive(Debug, Clone, Copy)]
pub struct OwnPointer {
    pub position: u64,
    pub state: State,
    /// In a file that was opened to append.
    pub end: Option<End>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum State {
    Following,
    Placed,
    /// It has met the end. The next write finds out whether it is at that or past it.
    Returned,
}

/// Where the shared pointer last marked the end of the records. The program can take it elsewhere, to
/// read for example. It is then `None` on all ranks, and records find the end under a lock.
pub type End = Option<u64>;

impl OwnPointer {
    pub fn new(start: u64, appends: bool) -> Self {
        Self { position: start, state: State::Following, end: appends.then_some(Some(start)) }
    }

    pub fn appends(&self) -> bool {
        self.end.is_some()
    }

    pub fn is_placed(&self) -> bool {
        self.state == State::Placed
    }

    pub fn note_seek(&mut self, to: SeekFrom, position: u64) {
        self.position = position;
        self.state = match to {
            // This is how a `BufWriter` asks where the last record ended.
            SeekFrom::Current(0) if self.appends() || position > 0 => self.state,
            SeekFrom::End(0) if self.appends() => State::Returned,
            _ => State::Placed,
        };
    }

    pub fn note_write(&mut self, offset: u64, len: usize) {
        if len > 0 {
            self.position = offset + len as u64;
            if let (State::Following, Some(Some(end))) = (self.state, &mut self.end) {
                *end = self.position;
            }
        }
    }

    pub fn note_read(&mut self, read: usize, wanted: usize) {
        self.position += read as u64;
        self.state = match (self.appends(), self.state) {
            (false, _) if read > 0 => State::Placed,
            (true, State::Placed) if read < wanted => State::Returned,
            (_, state) => state,
        };
    }

    /// A pointer that was at the end stays there.
    pub fn note_cut(&mut self, end: u64) {
        if !self.is_placed() {
            self.position = self.position.min(end);
        }
    }
}
