//! A window in a file, for ranks that have no server and whose library makes no window. Each call
//! locks the whole file, so it is slow, but it needs no other rank.

use std::fmt::Debug;
use std::sync::Arc;

use sharedfp_rma::sync::Memory;

use crate::Result;
use crate::context::{Block, Call, Team};
use crate::protocol::fabric::{Epoch, Layout, outside_layout};
use crate::protocol::words::AtomicOp;
use crate::protocol::words::WORD;

/// A file that has all windows of one handle, and reads as zeros where it was never written.
pub trait SideFile: Debug + Send + Sync {
    /// Waits until no other node has it locked. Reads then see all that was written before.
    fn lock(&self) -> Result<()>;

    fn unlock(&self) -> Result<()>;

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Result<()>;

    fn write_at(&self, offset: u64, data: &[u8]) -> Result<()>;

    /// Gives it up, once no rank uses it any more. The rank that made it removes it.
    fn release(&self) -> Result<()>;
}

/// Makes one. Collective.
pub type MakeSideFile<'m> = &'m dyn Fn(&mut Team) -> Result<Arc<dyn SideFile>>;

/// The words, and then the bytes.
#[derive(Debug, Clone)]
pub struct FileWindow {
    file: Arc<dyn SideFile>,
    /// A node's ranks and threads queue here, since some clients lock for their host as a whole.
    turn: Block,
    start: usize,
    layout: Layout,
}

impl FileWindow {
    /// Collective.
    pub fn first(
        team: &mut Team,
        call: Call,
        make: MakeSideFile<'_>,
        layout: Layout,
    ) -> Result<Self> {
        let turn = team.share_memory(call, 1)?;
        Ok(Self { file: make(team)?, turn, start: 0, layout })
    }

    /// The window that follows this one in its file.
    pub fn next(&self, layout: Layout) -> Self {
        Self { start: self.bytes_at() + self.layout.bytes, layout, ..self.clone() }
    }

    pub fn release(&self) -> Result<()> {
        self.file.release()
    }

    pub fn atomic(&self, word: usize, op: AtomicOp) -> Result<u64> {
        self.epoch(self.start, self.layout.words * WORD, |words| {
            let old: u64 = words.load(word * WORD)?;
            let new = match op {
                AtomicOp::Load => old,
                AtomicOp::Add(amount) => old.wrapping_add(amount),
                AtomicOp::Swap(value) => value,
            };
            if new == old { Ok(old) } else { words.store(word * WORD, new).map(|()| old) }
        })
    }

    /// Runs `work` in an exclusive epoch on the bytes.
    pub fn with_bytes<T>(&self, work: impl FnOnce(&mut Part<'_>) -> Result<T>) -> Result<T> {
        self.epoch(self.bytes_at(), self.layout.bytes, work)
    }

    fn bytes_at(&self) -> usize {
        self.start + self.layout.words * WORD
    }

    fn epoch<T>(
        &self,
        start: usize,
        len: usize,
        work: impl FnOnce(&mut Part<'_>) -> Result<T>,
    ) -> Result<T> {
        let (_turn, file) = (self.turn.lock(0), &*self.file);
        file.lock()?;
        let done = work(&mut Part { file, start, len });
        file.unlock().and(done)
    }
}

/// A window's words or bytes, while the file is locked.
pub struct Part<'f> {
    file: &'f dyn SideFile,
    start: usize,
    len: usize,
}

impl Part<'_> {
    fn offset(&self, at: usize, len: usize) -> Result<u64> {
        if at + len <= self.len { Ok((self.start + at) as u64) } else { Err(outside_layout()) }
    }
}

impl Epoch for Part<'_> {
    fn read(&mut self, at: usize, buffer: &mut [u8]) -> Result<()> {
        self.file.read_at(self.offset(at, buffer.len())?, buffer)
    }

    fn write(&mut self, at: usize, data: &[u8]) -> Result<()> {
        self.file.write_at(self.offset(at, data.len())?, data)
    }
}
