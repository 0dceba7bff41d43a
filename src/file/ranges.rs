//! Byte-range locks, and atomic mode on top of them.

use std::ops::{Bound, RangeBounds};

use std::time::Duration;

use sharedfp_rma::Backoff;

use super::File;
use crate::context::{Call, Contribution, Home};
use crate::layout::MAX_OFFSET;
use crate::lock::{AnyGrant, Guard, Mode};
use crate::protocol::range_table::{Granted, LockRequest};
use crate::protocol::waiting::{Attempt, Timeout};
use crate::stage::{Downstream, Occasion};
use crate::{Error, Result};

impl File {
    /// Waits for a shared or exclusive lock on a range of bytes, which may lie past the file's end.
    /// Not collective.
    ///
    /// These locks are the ranks' own, of this one opening, and use no `fcntl`. They hold up other
    /// range locks, and reads and writes only in [atomic mode](Self::set_atomic). They queue, nest
    /// and refuse as the keys of a [`LockTable`](crate::lock::LockTable) do. A call's cost grows with the
    /// file's other ranges that are held or waited for.
    ///
    /// The holder reads what earlier holders wrote, on any host, with no [`sync`](Self::sync).
    ///
    /// ```
    /// use sharedfp::lock::Mode;
    /// # let dir = tempfile::tempdir()?;
    /// # let universe = sharedfp::mpi::initialize().unwrap();
    /// # let mut options = sharedfp::File::options();
    /// # options.read(true).write(true).create(true);
    /// # let file = options.open(&universe.world(), dir.path().join("f"))?;
    ///
    /// let guard = file.lock_range(0..8, Mode::Write)?;
    /// let mut total = [0u64];
    /// file.read_at(0, &mut total)?;
    /// file.write_at(0, &[total[0] + 1])?;
    /// guard.release()?;
    /// # Ok::<(), std::io::Error>(())
    /// ```
    pub fn lock_range(&self, bytes: impl RangeBounds<u64>, mode: Mode) -> Result<Guard<'_>> {
        let acquire = || Ok(self.acquire_range(bytes, mode, Timeout::Never)??);
        self.independent("lock_range", acquire).map(|granted| self.guard(granted))
    }

    /// Takes a range's lock if it does not have to be waited for. Not collective.
    pub fn try_lock_range(
        &self,
        bytes: impl RangeBounds<u64>,
        mode: Mode,
    ) -> Result<Option<Guard<'_>>> {
        let granted = self.independent("try_lock_range", || {
            self.team.handle.note_poll();
            Ok(self.acquire_range(bytes, mode, Timeout::Zero)?.ok())
        })?;
        Ok(granted.map(|granted| self.guard(granted)))
    }

    /// Waits for a range's lock, for `timeout` at most. Not collective.
    pub fn lock_range_timeout(
        &self,
        bytes: impl RangeBounds<u64>,
        mode: Mode,
        timeout: Duration,
    ) -> Result<Guard<'_>> {
        let acquire = || Ok(self.acquire_range(bytes, mode, Timeout::after(timeout))??);
        self.independent("lock_range_timeout", acquire).map(|granted| self.guard(granted))
    }

    /// Turns atomic mode on or off. Collective, with the same argument on all ranks.
    ///
    /// In atomic mode each read and write locks its range, so overlapping ones see all or nothing
    /// of each other. Nothing is buffered, and no sync is needed between them.
    pub fn set_atomic(&mut self, atomic: bool) -> Result<()> {
        self.collective(Call::SetAtomic, |file, call| {
            file.engine.change_mode(|engine| {
                let ready =
                    engine.release(Occasion::Sync).and(engine.release(Occasion::Collective));
                file.team.round(
                    call,
                    ready.map(|()| Contribution::argument([atomic.into(), 0])),
                    |_| Ok(0),
                )?;
                engine.acquire(Occasion::Collective);
                engine.mode.is_atomic = atomic;
                Ok::<_, Error>(())
            })?;
            file.description.is_atomic = atomic;

            Ok(())
        })
    }

    /// Whether the file is in atomic mode. Not collective.
    pub fn is_atomic(&self) -> bool {
        self.engine.mode.is_atomic
    }

    /// Whether a [`sync`](Self::sync) must come between one rank's write and another's read or write of
    /// the same bytes. If not, it is enough that the first write has returned. Not collective.
    ///
    /// It is needed with buffering, and where hosts have [client caches](crate::Description::client_caches)
    /// unless writes are [gathered](crate::OpenOptions::gather_writes), but never in atomic mode.
    /// [Locks](crate::lock) and the metadata cache need none.
    pub fn needs_sync(&self) -> bool {
        let is_gathered = self.engine.store.own_gather().is_some();
        let is_cached =
            self.engine.stages.buffer.is_some() || self.engine.has_client_caches && !is_gathered;
        self.size() > 1 && self.engine.access.write && is_cached && !self.is_atomic()
    }

    #[inline]
    fn acquire_range(
        &self,
        bytes: impl RangeBounds<u64>,
        mode: Mode,
        timeout: Timeout,
    ) -> Result<Attempt<Granted<'_, Home>>> {
        let start = match bytes.start_bound() {
            Bound::Included(&start) => start,
            Bound::Excluded(&before) => before.saturating_add(1),
            Bound::Unbounded => 0,
        };
        let end = match bytes.end_bound() {
            Bound::Included(&last) => last.saturating_add(1),
            Bound::Excluded(&end) => end,
            Bound::Unbounded => u64::MAX,
        };
        if start > end {
            return Err(Error::invalid(format!("the range {start}..{end} ends before it starts")));
        }
        // No file has bytes past this, and the numbers there are the file's own to lock.
        let end = end.min(MAX_OFFSET);
        let request = (start < end).then(|| LockRequest::new(start, end - 1, mode));
        let acquire = || self.engine.ranges.acquire(request.as_slice(), timeout);
        Backoff::report_waits_of("lock_range", acquire)
    }

    /// Hands the file's bytes over to a new holder. It comes last, since copying a whole guard from
    /// result to result costs as much as locking does.
    #[inline(always)]
    fn guard<'f>(&'f self, granted: Granted<'f, Home>) -> Guard<'f> {
        self.engine.acquire(Occasion::Access);
        Guard::new(AnyGrant::Table(granted))
    }
}
