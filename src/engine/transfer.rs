//! Reads and writes, each in its order with what the stages hold.

use std::io::SeekFrom;
use std::ops::Range;
use std::path::Path;

use super::Engine;
use crate::Result;
use crate::context::{Call, Contribution, Home, Outcome, Team};
use crate::layout::{View, seek_target};
use crate::protocol::pointer::Pointer;
use crate::protocol::range_table::{LockRequest, Mode, RangeTable};
use crate::protocol::waiting::Timeout;
use crate::stage::{self, Buffer, Downstream, Occasion, Reservation, locked};
use crate::store::{Severity, Store};

/// The lock of those who append without the shared pointer, among the ranges but past any byte.
const END: u64 = u64::MAX - 1;
/// How much scattered memory is packed at a time.
const PIECE: usize = 256 << 10;

impl Downstream for Engine {
    fn path(&self) -> &Path {
        &self.path
    }

    fn is_writable(&self) -> bool {
        self.access.write
    }

    fn mode(&self) -> &stage::Mode {
        &self.mode
    }

    fn store(&self) -> &Store {
        &self.store
    }

    fn pointer(&self) -> &Pointer<Home> {
        &self.pointer
    }

    fn ranges(&self) -> &RangeTable<Home> {
        &self.ranges
    }

    #[inline(always)]
    fn reserve(&self, len: u64) -> Result<u64> {
        self.stages.batches.write_orphans(self, Timeout::Never);
        self.same_views()?;
        self.pointer.reserve(len)
    }

    #[inline]
    fn reserve_together(
        &self,
        team: &mut Team,
        call: Call,
        amount: Result<u64>,
    ) -> Result<Outcome> {
        self.stages.results.ahead_of((self, call), team, |team, is_next| {
            let own = is_next.and(amount.clone()).map(Contribution::amount);
            team.round(call, own, |total| self.pointer.reserve_alone(total))
        })
    }

    #[inline(always)]
    fn write_reserved(&self, reservation: Reservation, offset: u64, data: &[u8]) -> Result<()> {
        let Some(buffer) = self.buffer() else { return self.write(offset, data) };

        let written = buffer.write(self.viewed(), reservation, offset, data);
        self.acquire(Occasion::Access);
        written
    }

    fn write(&self, position: u64, data: &[u8]) -> Result<()> {
        let span = || self.mode.view.span(&(position..position + data.len() as u64));
        let written = self.writing(span, || self.viewed().write_at(position, data));
        written.map_err(|it| self.store.note_loss(it.leaving_unless_known(position, data.len())))
    }

    #[inline(always)]
    fn check(&self) -> Result<()> {
        if let Some(buffer) = &self.stages.buffer {
            buffer.check()?;
        }
        self.store.loss.check(Severity::Fatal)
    }

    fn release(&self, occasion: Occasion) -> Result<()> {
        self.drain_and_publish(occasion)
    }

    fn release_all(&self, team: &mut Team, call: Call) -> Result<()> {
        if self.has_client_caches {
            team.agree(call, self.release(Occasion::Collective))
        } else {
            Ok(())
        }
    }

    #[inline(always)]
    fn acquire(&self, occasion: Occasion) {
        self.invalidate(occasion);
    }
}

impl Engine {
    /// Writes at the shared pointer, and returns where that was.
    #[inline]
    pub fn write_next(&self, data: &[u8]) -> Result<u64> {
        if let Some(buffer) = self.buffer().filter(|buffer| buffer.forwards(data.len()))
            && let Some(offset) = buffer.append(self.viewed(), self.pointer.limit(), data)?
        {
            self.acquire(Occasion::Access);
            return Ok(offset);
        }
        let offset = self.reserve(data.len() as u64)?;
        self.write_reserved(Reservation::Contended, offset, data).map(|()| offset)
    }

    /// Reads at the shared pointer, and returns where that was and the bytes read.
    #[inline]
    pub fn read_next(&self, buffer: &mut [u8]) -> Result<(u64, usize)> {
        let len = buffer.len();
        let offset = match self.buffer().filter(|it| it.is_lent()) {
            Some(lent) => lent.reserve_to_read(self.viewed(), len, || self.reserve(len as u64)),
            None => self.reserve(len as u64),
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
        let Some(buffered) = self.buffer() else { return self.read(offset, buffer) };

        buffered.read(self.viewed(), (reservation, self.generation()), offset, buffer)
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
            || self.mode.view.span(&positions),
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
            || self.mode.view.span(&positions),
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
        seek_target(self.mode.view.limit(), to, current, || self.end())
    }

    /// The position of the first byte that the view shows past the file's last.
    pub fn end(&self) -> Result<u64> {
        Ok(self.mode.view.shown_before(self.len()?))
    }

    /// Reads at a position under the view.
    pub fn read(&self, position: u64, buffer: &mut [u8]) -> Result<usize> {
        let positions = position..position + buffer.len() as u64;
        self.reading(|| self.mode.view.span(&positions), || self.viewed().read_at(position, buffer))
    }

    /// Gives `write` the [end](Self::end), while no other rank or thread is in this call.
    pub fn at_the_end<T>(&self, write: impl FnOnce(u64) -> Result<T>) -> Result<T> {
        locked(self, LockRequest::new(END, END, Mode::Write), || {
            let written = write(self.end()?);
            self.release(Occasion::Collective).and(written)
        })
    }

    /// The file's own length.
    pub fn len(&self) -> Result<u64> {
        // What leaves a stage is in the store, so that is asked last.
        let mut staged = 0;
        self.stages.try_for_each(|stage| stage.end(self).map(|end| staged = end.max(staged)))?;
        self.store.refresh_len()?;
        Ok(staged.max(self.store.len()?))
    }

    /// The buffer, if it is in use.
    #[inline]
    pub fn buffer(&self) -> Option<&Buffer> {
        self.stages.buffer.as_ref().filter(|_| !self.mode.is_atomic)
    }

    /// Whether other threads' transfers may be waiting for this one.
    pub fn holds_up_transfers(&self) -> bool {
        self.mode.is_atomic && self.ranges.is_held_by_this_thread()
    }

    /// Comes after a write past the buffer.
    #[inline]
    pub fn note_direct_write(&self) {
        self.buffer().inspect(|buffer| buffer.note_direct_write());
        self.acquire(Occasion::Access);
    }

    #[inline]
    fn reading<T>(
        &self,
        span: impl FnOnce() -> Range<u64>,
        read: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        self.store.begin_gathering()?;
        self.drain_and_publish(Occasion::Access)?;
        self.isolated(span, Mode::Read, read)
    }

    /// Releases first, so that no older byte can land on top of these.
    #[inline]
    fn writing(
        &self,
        span: impl Fn() -> Range<u64>,
        write: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        self.store.begin_gathering()?;
        self.drain_and_publish(Occasion::Access)?;
        let written = self.isolated(span, Mode::Write, write);
        self.note_direct_write();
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
        match self.mode.is_atomic.then(span).filter(|span| !span.is_empty()) {
            Some(span) => locked(self, LockRequest::new(span.start, span.end - 1, mode), || {
                self.acquire(Occasion::Collective);
                let done = transfer();
                self.release(Occasion::Collective).and(done)
            }),
            None => transfer(),
        }
    }
}
