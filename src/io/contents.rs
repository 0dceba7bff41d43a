use std::io::SeekFrom;
use std::ops::{Deref, Range};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, OnceLock, Weak};
use std::thread::JoinHandle;

use spin::mutex::SpinMutex;

use super::buffer::KeptBlock;
use super::fence::Fenced;
use super::roster::Latest;
use super::sequence::Results;
use super::timer::Timer;
use super::{Batch, Buffer, Gather, Log, Reservation, Steps};
use crate::context::Home;
use crate::layout::{View, seek_target};
use crate::protocol::cache::{Backing, Cache};
use crate::protocol::chunks::Passes;
use crate::protocol::pointer::Pointer;
use crate::protocol::range_table::{LockRequest, Mode, RangeTable};
use crate::protocol::sequence::Sequence;
use crate::protocol::waiting::Timeout;
use crate::storage::{Access, Storage, Viewed};
use crate::subfiling::Replacement;
use crate::{Error, Result};

/// The metadata cache's write-out lock, among the ranges but past any byte.
const WRITE_OUT: u64 = u64::MAX;
/// The lock of those who append without the shared pointer.
const END: u64 = WRITE_OUT - 1;

/// How much scattered memory is packed at a time.
const PIECE: usize = 256 << 10;

/// A file's bytes: its storage and all that stands in front of that, kept in step. All offsets have
/// been checked.
///
/// The team keeps a clone, so that the end of the job can flush and close any file.
#[derive(Debug, Clone)]
pub struct Contents {
    pub shared: Arc<Shared>,
    pub view: Arc<View>,
    pub views_differ: bool,
    pub is_atomic: bool,
}

/// The parts of a file that no collective call replaces.
#[derive(Debug)]
pub struct Shared {
    pub rank: usize,
    pub access: Access,
    pub pointer: Pointer<Home>,
    pub storage: Storage,
    /// It holds positions under the view, and is empty and unused in atomic mode.
    pub buffer: Option<Buffer>,
    /// It holds the file's own offsets.
    pub gather: Option<Gather>,
    /// What the holders of the shared pointer have read ahead.
    pub kept: KeptBlock,
    pub batches: Mutex<Vec<Weak<SpinMutex<Batch>>>>,
    pub log: OnceLock<Arc<Log>>,
    pub steps: Steps,
    /// The threads that are waiting to write the batches of dropped writers.
    pub overdue: Mutex<Vec<JoinHandle<()>>>,
    pub cache: Option<Cache<Home>>,
    pub ranges: RangeTable<Home>,
    /// These two are in the window of `ranges`, so they add nothing to an opening.
    pub passes: Passes,
    pub sequence: Sequence,
    pub results: Results,
    pub latest: Latest,
    pub timer: Timer,
    pub fenced: Fenced,
    /// Whether the ranks reach the storage through several caches that nothing else keeps in step.
    pub has_client_caches: bool,
    pub appends: bool,
    /// The absolute path, if the file is to be removed.
    pub delete_on_close: Option<PathBuf>,
    pub replacement: Option<Arc<Replacement>>,
}

impl Deref for Contents {
    type Target = Shared;

    #[inline]
    fn deref(&self) -> &Shared {
        &self.shared
    }
}

impl Contents {
    /// Moves the shared pointer on by `len`, and returns where it was.
    #[inline]
    pub fn reserve(&self, len: u64) -> Result<u64> {
        self.same_views().and_then(|()| self.pointer.reserve(len))
    }

    /// Refuses to move the shared pointer while it has no common meaning.
    #[inline]
    pub fn same_views(&self) -> Result<()> {
        if self.views_differ { Err(views_differ()) } else { Ok(()) }
    }

    /// Writes at the shared pointer, and returns where that was.
    #[inline]
    pub fn write_next(&self, data: &[u8]) -> Result<u64> {
        self.drain_gathered()?;
        if let Some(buffer) = self.buffer_in_use().filter(|buffer| buffer.forwards(data.len()))
            && let Some(offset) = buffer.append(self.viewed(), self.pointer.limit(), data)?
        {
            self.kept.forget();
            return Ok(offset);
        }
        let offset = self.pointer.reserve(data.len() as u64)?;
        self.write_reserved(Reservation::Contended, offset, data).map(|()| offset)
    }

    /// Reads at the shared pointer, and returns where that was and the bytes read.
    #[inline]
    pub fn read_next(&self, buffer: &mut [u8]) -> Result<(u64, usize)> {
        let reserve = || self.reserve(buffer.len() as u64);
        let offset = match self.buffer_in_use() {
            Some(buffered) => buffered.reserve_to_read(self.viewed(), buffer.len(), reserve),
            None => reserve(),
        }?;
        Ok((offset, self.read_reserved(Reservation::Contended, offset, buffer)?))
    }

    /// Reads a range that the shared pointer gave.
    #[inline]
    pub fn read_reserved(
        &self,
        reservation: Reservation,
        offset: u64,
        buffer: &mut [u8],
    ) -> Result<usize> {
        match self.buffer_in_use() {
            Some(buffered) => {
                self.drain_gathered()?;
                buffered.read(self.viewed(), reservation, offset, buffer)
            }
            None => self.read(offset, buffer),
        }
    }

    /// Writes a range that the shared pointer gave.
    #[inline]
    pub fn write_reserved(&self, reservation: Reservation, offset: u64, data: &[u8]) -> Result<()> {
        match self.buffer_in_use() {
            Some(buffer) => {
                self.drain_gathered().map_err(|it| it.leaving_unless_known(offset, data.len()))?;
                let written = buffer.write(self.viewed(), reservation, offset, data);
                self.kept.forget();
                written
            }
            None => self.write(offset, data),
        }
    }

    /// Reads at a position under the view.
    pub fn read(&self, position: u64, buffer: &mut [u8]) -> Result<usize> {
        let positions = position..position + buffer.len() as u64;
        self.reading(|| self.view.span(&positions), || self.viewed().read_at(position, buffer))
    }

    /// Writes at a position under the view.
    pub fn write(&self, position: u64, data: &[u8]) -> Result<()> {
        let positions = position..position + data.len() as u64;
        let written =
            self.writing(|| self.view.span(&positions), || self.viewed().write_at(position, data));
        written.map_err(|it| self.storage.note_loss(it.leaving_unless_known(position, data.len())))
    }

    /// The same for a position that the program chose, where a small write may be gathered.
    pub fn write_behind(&self, position: u64, data: &[u8]) -> Result<()> {
        // The release of a range lock would have to fetch them back at once.
        let may_wait = || !self.is_atomic && !self.ranges.is_held_by_this_thread();
        match &self.gather {
            Some(gather) if Gather::takes(self.viewed(), data.len()) && may_wait() => {
                self.drain_own_buffer()?;
                self.forget_read_ahead();
                gather.write(self.viewed(), position, data)
            }
            _ => self.write(position, data),
        }
    }

    /// Reads `positions` into the first bytes that `memory` shows of `buffer`.
    pub fn read_into(
        &self,
        positions: Range<u64>,
        buffer: &mut [u8],
        memory: &View,
    ) -> Result<usize> {
        let len = (positions.end - positions.start) as usize;
        if let Some(start) = memory.as_contiguous() {
            let start = buffer.len().min(start as usize);
            return self.read(positions.start, &mut buffer[start..][..len]);
        }
        self.reading(
            || self.view.span(&positions),
            || {
                let (mut piece, mut done) = (vec![0; len.min(PIECE)], 0);
                while done < len {
                    piece.truncate(len - done);
                    let read = self.viewed().read_at(positions.start + done as u64, &mut piece)?;
                    memory.scatter(done as u64, &piece[..read], buffer, 0);
                    done += read;
                    if read < piece.len() {
                        break;
                    }
                }
                Ok(done)
            },
        )
    }

    /// Writes the bytes that `memory` shows of `data` at `positions`.
    pub fn write_from(&self, positions: Range<u64>, data: &[u8], memory: &View) -> Result<()> {
        let len = (positions.end - positions.start) as usize;
        if let Some(start) = memory.as_contiguous() {
            return self.write(positions.start, &data[data.len().min(start as usize)..][..len]);
        }
        self.writing(
            || self.view.span(&positions),
            || {
                let mut piece = vec![0; len.min(PIECE)];
                (0..len).step_by(PIECE).try_for_each(|done| {
                    piece.truncate(len - done);
                    memory.gather(done as u64, &mut piece, data, 0);
                    let written = self.viewed().write_at(positions.start + done as u64, &piece);
                    written.map_err(|error| error.leaving(positions.end - 1..positions.end))
                })
            },
        )
    }

    /// Where a seek lands under the view.
    pub fn seek_target(&self, to: SeekFrom, current: u64) -> Result<u64> {
        seek_target(self.view.limit(), to, current, || self.end())
    }

    /// The position of the first byte that the view shows past the file's last.
    pub fn end(&self) -> Result<u64> {
        Ok(self.view.shown_before(self.len()?))
    }

    /// Gives `write` the [end](Self::end), while no other rank or thread is in this call.
    pub fn at_the_end<T>(&self, write: impl FnOnce(u64) -> Result<T>) -> Result<T> {
        self.locked(LockRequest::new(END, END, Mode::Write), || {
            let written = write(self.end()?);
            self.publish().and(written)
        })
    }

    /// The file's own length.
    pub fn len(&self) -> Result<u64> {
        self.drain_buffer()?;
        // What leaves these is in the file, so the file is asked last.
        let gathered = self.gather.as_ref().map_or(0, |gather| gather.span().end);
        let cached = self.cache.as_ref().map_or(Ok(0), Cache::end)?;
        self.storage.refresh_len()?;
        Ok(gathered.max(cached).max(self.storage.len()?))
    }

    /// Leaves nothing in the buffer, in either direction, or in the cache.
    pub fn flush(&self) -> Result<()> {
        let flushed = self.flush_buffer();
        let Some(cache) = &self.cache else { return flushed };
        // Any rank may write the cache out, before or after this one's own writes to the same bytes.
        let flushed = flushed.and(self.publish()).and(cache.flush(self));
        self.invalidate();
        flushed
    }

    /// Lets ranks on other hosts see this rank's writes, once they [`invalidate`](Self::invalidate).
    #[inline]
    pub fn publish(&self) -> Result<()> {
        if self.has_client_caches { self.storage.publish() } else { Ok(()) }
    }

    /// Makes this rank's later reads see all that has been published by now.
    #[inline]
    pub fn invalidate(&self) {
        if self.has_client_caches {
            self.storage.invalidate(false);
        }
    }

    /// Leaves nothing in the buffer, in either direction.
    pub fn flush_buffer(&self) -> Result<()> {
        self.forget_read_ahead();
        self.drain()
    }

    /// Fails once buffered bytes have been lost.
    #[inline]
    pub fn check(&self) -> Result<()> {
        self.buffer.as_ref().map_or(Ok(()), Buffer::check)?;
        self.gather.as_ref().map_or(Ok(()), Gather::check)
    }

    #[inline]
    pub fn buffer_in_use(&self) -> Option<&Buffer> {
        self.buffer.as_ref().filter(|_| !self.is_atomic)
    }

    #[inline]
    pub fn forget_read_ahead(&self) {
        self.kept.forget();
        if let Some(buffer) = self.buffer_in_use() {
            buffer.note_change();
        }
    }

    fn drain(&self) -> Result<()> {
        self.drain_buffer().and(self.drain_gathered())
    }

    #[inline]
    pub(super) fn drain_gathered(&self) -> Result<()> {
        let pending = self.gather.as_ref().filter(|gather| gather.is_pending());
        pending.map_or(Ok(()), |gather| gather.drain(&self.storage))
    }

    pub(super) fn drain_buffer(&self) -> Result<()> {
        self.buffer_in_use().map_or(Ok(()), |buffer| buffer.drain(self.viewed()))
    }

    pub(super) fn drain_own_buffer(&self) -> Result<()> {
        self.buffer_in_use().map_or(Ok(()), |buffer| buffer.drain_own(self.viewed()))
    }

    /// Whether other threads' transfers may be waiting for this one.
    pub fn holds_up_transfers(&self) -> bool {
        self.is_atomic && self.ranges.is_held_by_this_thread()
    }

    #[inline]
    pub(super) fn viewed(&self) -> Viewed<'_> {
        Viewed { file: &self.storage, view: &self.view }
    }

    #[inline]
    fn reading<T>(
        &self,
        span: impl FnOnce() -> Range<u64>,
        read: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        self.drain()?;
        self.isolated(span, Mode::Read, read)
    }

    /// Drains first, so that no older byte can land on top of these.
    #[inline]
    fn writing(
        &self,
        span: impl Fn() -> Range<u64>,
        write: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let is_apart = |gather: &Gather| {
            let (own, gathered) = (span(), gather.span());
            !own.is_empty() && (own.end <= gathered.start || gathered.end <= own.start)
        };
        if self.gather.as_ref().is_some_and(is_apart) {
            self.drain_buffer()
        } else {
            self.drain()
        }?;
        let written = self.isolated(span, Mode::Write, write);
        self.forget_read_ahead();
        written
    }

    /// Runs a transfer, in atomic mode under a lock on the offsets that it spans.
    #[inline]
    fn isolated<T>(
        &self,
        span: impl FnOnce() -> Range<u64>,
        mode: Mode,
        transfer: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        match self.is_atomic.then(span).filter(|span| !span.is_empty()) {
            Some(span) => self.locked(LockRequest::new(span.start, span.end - 1, mode), || {
                self.invalidate();
                let done = transfer();
                self.publish().and(done)
            }),
            None => transfer(),
        }
    }

    fn locked<T>(&self, request: LockRequest, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let mut granted = self.ranges.acquire(&[request.internal()], Timeout::Never)??;
        let done = work()?;
        granted.release().map(|()| done)
    }
}

#[cold]
fn views_differ() -> Error {
    Error::invalid("the ranks have different views")
        .hint("the shared pointer needs the same on all")
}

fn no_span() -> Range<u64> {
    0..0
}

/// The cache has its own all-or-nothing rule. It takes no range locks, which could deadlock with the
/// write-out lock.
impl Backing for Contents {
    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Result<usize> {
        self.invalidate();
        self.reading(no_span, || self.storage.read_at(offset, buffer))
    }

    fn write_at(&self, offset: u64, data: &[u8]) -> Result<()> {
        self.writing(no_span, || self.storage.write_at(offset, data))
    }

    fn publish(&self) -> Result<()> {
        Self::publish(self)
    }

    fn exclusively(&self, work: impl FnOnce() -> Result<()>) -> Result<()> {
        self.locked(LockRequest::new(WRITE_OUT, WRITE_OUT, Mode::Write), work)
    }
}
