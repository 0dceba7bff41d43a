//! [`Buffering::Node`]: write-behind and read-ahead for the shared pointer's small transfers.

mod across;
mod burst;
mod contention;
mod rota;
mod sizes;

use std::sync::Arc;
use std::thread;

use spin::mutex::{SpinMutex, SpinMutexGuard};

use self::across::{Across, Scope};
use self::contention::ContentionBackoff;
use self::rota::Rota;
pub use self::rota::{Duty, Step};
pub use self::sizes::geometry;
use super::{Downstream, Occasion, ReadAhead, Reservation, Stage, lock_spinning};
use crate::context::transport::{Servers, Stations};
use crate::context::{Block, Call, Latch, PastRound, Team, may_use_threads};
use crate::protocol::lending::{Lending, Placement};
use crate::protocol::ring::{Cursor, Geometry, Ring, Sink};
use crate::protocol::words::AtomicOp;
use crate::store::{Access, Viewed};
use crate::tunables::{FORWARD, ORDERED_RUN, ORDERED_STEP, ORDERED_WRITERS, READ_AHEAD};
use crate::{Result, Strategy, wire};

/// Whether small transfers at the shared pointer go through memory.
///
/// One system call for each record limits any shared pointer to about a million records a second.
/// `Node` goes past that and keeps the exact order. A [`BatchWriter`](crate::BatchWriter) is faster
/// still, and lets ranks alternate by batch.
///
/// # What `Node` does
///
/// Records are copied into a ring in shared memory, which goes out in
/// [chunks](crate::OpenOptions::buffer_size). A record longer than a quarter of a chunk goes straight
/// to the file. These calls first put all ranks' buffered bytes into the file: `flush`, `sync`,
/// `seek_shared`, `set_len`, `preallocate`, `set_atomic`, `len`, `close`, and every read or write at an
/// offset or at the rank's own pointer. So a rank reads its own writes, and older bytes never land on
/// top of a `write_at`. After a failed write, [`Error::unfilled`](crate::Error::unfilled) spans the
/// bytes that were lost, and all later calls fail, `close` included.
///
/// Small reads at the shared pointer come from a block of up to 128 KiB. The rank's own writes, the
/// calls from `flush` to `set_atomic` above, and taking a [lock](crate::lock) discard it. Until then it does not show others' changes.
///
/// # Across nodes
///
/// One node at a time, the *holder*, has the pointer and takes new records. Its ranks work as on one
/// node, and its server answers the others. A node that has passed the pointer on writes its run of the
/// file while others take and write theirs. The numbers here are [tunable](crate::tunables).
///
/// | A rank on another node | Does | A call costs |
/// |---|---|---|
/// | Works between its calls | Sends the record to the holder's server, with those of its neighbours | One round trip. The call that fills a chunk also writes it. |
/// | Makes 16 calls in a row with less than a quarter of a round trip between them | Writes what its node still has, and borrows the pointer once the holder is writing or has had 5 ms more | As on one node, and a wait for the node's turn |
/// | Has been the only one to move the pointer for 16 calls and 20 ms | The same | As on one node |
/// | Calls `write_ordered`, and no piece is over 4 KiB divided by all ranks | Sends its piece to rank 0 with its length | One round |
/// | Calls it with up to 16 KiB for each node, or with up to 64 KiB for each and 512 KiB in all | Has one rank send the node's pieces to the holder. Nodes take turns at that, and then all write at once. | One round and a message |
/// | Calls it with more | Has one rank write the node's short pieces | Two rounds and the write |
/// | Writes over 16 KiB, or over a quarter of a chunk | Reserves, and writes to the file itself | A round trip and the write |
/// | Flushes, or reads or writes at an offset | Waits for the nodes that are writing, and writes the bytes of the others | A round trip or more |
///
/// One set-aside rank serves all nodes, but a node can borrow only if it has one of its own; call
/// `set_aside` again on the workers for each. With [`Transport::Rma`](crate::Transport::Rma) writes are
/// not buffered, and with [`Strategy::QueueLock`](crate::Strategy::QueueLock) the pointer and the bytes
/// stay with rank 0.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Buffering {
    /// A write that returned is with the operating system, and survives the death of the job.
    #[default]
    None,
    /// Small writes collect in the node's memory and go out in large, aligned ones. Small reads
    /// come from a block that was read ahead. Offsets and the finished file are the same as without.
    ///
    /// Bytes [wait for a second at most](crate#bytes-that-wait-in-memory). A failure to write them is reported by every rank's next
    /// call; on other nodes, by the next that writes, reads or flushes.
    ///
    /// Ranks on several nodes need a server: the progress thread, or a rank that was
    /// [`set_aside`](crate::set_aside). Without one they get only the read-ahead, as the file's
    /// [description](crate::Description::writes_behind) tells.
    Node,
}

/// One rank's buffers for a file.
#[derive(Debug)]
pub struct Buffer {
    /// On one node.
    ring: Option<Ring<Block>>,
    /// On several.
    lending: Option<Arc<Lending<Block, Servers>>>,
    /// Whether the shared pointer is that of `lending`.
    is_lent: bool,
    /// Whether any node can tell a flush that it has buffered an ordered call.
    all_have_agents: bool,
    private: SpinMutex<Private>,
    writes_behind: bool,
    /// Longer transfers gain nothing from another copy.
    longest_write: usize,
    longest_read: usize,
    longest_piece: usize,
}

#[derive(Debug)]
struct Private {
    lane: Option<Lane>,
    across: Option<Across>,
    read_ahead: ReadAhead,
    contention: ContentionBackoff,
    rota: Rota,
}

/// This rank's part of the ring.
#[derive(Debug)]
struct Lane {
    cursor: Cursor,
    /// Whether it has appended since its last drain.
    has_buffered: bool,
}

impl Private {
    fn has_buffered(&self) -> bool {
        self.lane.as_ref().is_some_and(|lane| lane.has_buffered)
            || self.across.as_ref().is_some_and(Across::has_buffered)
    }
}

impl Buffer {
    /// For a ring of this `geometry` on the fullest node. Ranks on several nodes write behind only with `stations`.
    /// Collective.
    pub fn new(
        team: &mut Team,
        (access, strategy): (Access, Strategy),
        geometry: Geometry,
        (stations, is_used): (Option<Stations>, Option<Latch>),
    ) -> Result<Self> {
        let has_ring = access.write && team.nodes() == 1;
        let memory =
            has_ring.then(|| team.share_memory(Call::Open, geometry.words())).transpose()?;
        let (ring, cursor) = memory.map(|memory| Ring::new(memory, geometry, team.rank())).unzip();
        let (tunables, longest) = (team.tunables(), geometry.longest());
        let block = if access.read { geometry.chunk.min(READ_AHEAD.get()) } else { 0 };
        // Short records take up to twice their length in a ring.
        let run = ORDERED_RUN.of(tunables).min((geometry.pages - geometry.ranks) * longest / 2);
        let is_lent = stations.is_some() && strategy == Strategy::Auto;
        let writers = is_lent.then_some(ORDERED_WRITERS.of(tunables));
        let longest_write = if has_ring { longest } else { longest.min(FORWARD.of(tunables)) };
        Ok(Self {
            ring,
            lending: stations.as_ref().map(|it| Arc::clone(&it.lending)),
            is_lent,
            all_have_agents: stations.as_ref().is_some_and(|it| it.all_have_agents),
            writes_behind: has_ring || access.write && stations.is_some(),
            private: SpinMutex::new(Private {
                lane: cursor.map(|cursor| Lane { cursor, has_buffered: false }),
                across: stations.map(|stations| Across::new(stations, is_used)),
                read_ahead: ReadAhead::new(block),
                contention: ContentionBackoff::new(team.rank()),
                rota: Rota::new(team.nodes(), writers, run as u64, [longest, longest_write]),
            }),
            longest_write,
            longest_read: block / 32,
            longest_piece: longest.min(ORDERED_STEP.of(tunables)) / team.size(),
        })
    }

    pub fn writes_behind(&self) -> bool {
        self.writes_behind
    }

    /// Whether [`write`](Self::write) puts `len` bytes into this node's memory, and so cannot fail.
    #[inline]
    pub fn absorbs(&self, len: u64) -> bool {
        self.ring.is_some() && len <= self.longest_write as u64
    }

    /// Whether `len` bytes go to the node that has the pointer.
    #[inline]
    pub fn forwards(&self, len: usize) -> bool {
        self.lending.is_some() && (1..=self.longest_write).contains(&len)
    }

    /// On several nodes, the longest piece of an ordered write that rank 0 buffers for its rank. All
    /// ranks' together are never too long to [append](Self::append).
    #[inline]
    pub fn longest_piece(&self) -> Option<usize> {
        self.lending.as_ref().map(|_| self.longest_piece)
    }

    /// Comes before this rank gives another one bytes to buffer.
    pub fn prepare(&self, store: Viewed<'_>) -> Result<()> {
        self.private().across.as_mut().map_or(Ok(()), |across| across.prepare(store))
    }

    /// Reserves and buffers a record in one step, where the pointer is lent. Gives `None` if it is
    /// not, or if the record would end past `limit`.
    #[inline]
    pub fn append(&self, store: Viewed<'_>, limit: u64, data: &[u8]) -> Result<Option<u64>> {
        let Private { across, contention, .. } = &mut *self.private();
        let Some(across) = across.as_mut().filter(|_| self.is_lent) else { return Ok(None) };
        let offset = across.write(store, Placement::Next { limit }, data)?;
        Ok(offset.inspect(|&offset| contention.after(offset, data.len())))
    }

    /// Whether nodes borrow the shared pointer.
    #[inline]
    pub fn is_lent(&self) -> bool {
        self.is_lent
    }

    /// Runs `reserve` for a read of `len` bytes at a lent pointer, which a burst of small ones borrows.
    #[inline]
    pub fn reserve_to_read(
        &self,
        store: Viewed<'_>,
        len: usize,
        reserve: impl FnOnce() -> Result<u64>,
    ) -> Result<u64> {
        if len <= self.longest_read
            && let Some(across) = &mut self.private().across
        {
            return across.reserve(store, len, reserve);
        }
        reserve()
    }

    /// Writes a range that was reserved from the shared pointer, which no buffered byte overlaps.
    #[inline(always)]
    pub fn write(
        &self,
        store: Viewed<'_>,
        reservation: Reservation,
        offset: u64,
        data: &[u8],
    ) -> Result<()> {
        if self.absorbs(data.len() as u64)
            && let (Some(ring), Private { lane: Some(lane), contention, .. }) =
                (&self.ring, &mut *self.private())
        {
            lane.has_buffered = true;
            ring.append(&mut lane.cursor, offset, data, &sink(store));
            if reservation == Reservation::Contended {
                contention.after(offset, data.len());
            }
            return Ok(());
        }
        if self.forwards(data.len()) {
            return self.forward(store, offset, data);
        }
        // A pointer that is not lent brings no news of another node's failure.
        if let Some(lending) = self.lending.as_ref().filter(|_| !self.is_lent && !data.is_empty()) {
            let reserved = offset..offset + data.len() as u64;
            lending.atomic(AtomicOp::Load).map_err(|error| error.leaving(reserved))?;
        }
        let written = store.write_at(offset, data);
        // A lent pointer comes back over these bytes only by a call that flushes.
        if !self.is_lent {
            self.note_direct_write();
        }
        written
    }

    /// Gives a reserved range, of a length that [`append`](Self::append) takes, to the holder.
    pub fn forward(&self, store: Viewed<'_>, offset: u64, data: &[u8]) -> Result<()> {
        let private = &mut *self.private();
        let across = private.across.as_mut().ok_or_else(wire::garbled)?;
        let written = across.write(store, Placement::At(offset), data);
        let written = written.and_then(|offset| offset.map(drop).ok_or_else(wire::garbled));
        written.map_err(|error| error.leaving(offset..offset + data.len() as u64))
    }

    /// Tells who buffers an ordered call of `total` bytes across nodes, unless most go straight to the file.
    /// All ranks call this alike.
    pub fn plan_step(&self, total: u64) -> Option<Step> {
        self.private().rota.plan(total)
    }

    /// Has this node take the pointer for the next steps. A failure shows in the next call.
    pub fn take_turn(&self, store: Viewed<'_>) {
        self.private().across.iter_mut().for_each(|across| across.take_turn(store));
    }

    /// Notes that another rank may buffer this one's piece of an ordered call.
    pub fn note_given(&self) {
        self.private().across.iter_mut().for_each(Across::note_given);
    }

    /// Buffers pieces of an ordered call for any ranks. A failure shows in the next call.
    pub fn collect(&self, store: Viewed<'_>, offset: u64, pieces: &[u8]) {
        let longest = self.longest_write;
        self.private().across.iter_mut().for_each(|it| it.collect(store, offset, pieces, longest));
    }

    /// Ends this rank's part in a `step`, unless that takes a second round, which it tells.
    pub fn needs_round_after(&self, step: Step, round: PastRound, is_collector: bool) -> bool {
        let across = &mut self.private().across;
        let across = across.as_mut().filter(|_| self.all_have_agents);
        across.map(|across| across.finish_step(step, round, is_collector)).is_none()
    }

    /// Writes what this node has. A failure shows in the next call.
    pub fn write_out(&self, store: Viewed<'_>) {
        let _ = self.drain_in(store, Scope::Ring);
    }

    /// Ends an ordered write that was absorbed on all ranks.
    #[inline]
    pub fn finish_step(&self) {
        if let (Some(ring), Some(lane)) = (&self.ring, &mut self.private().lane) {
            ring.finish_step(&mut lane.cursor);
        }
    }

    /// Reads a range that was reserved from the shared pointer.
    #[inline(always)]
    pub fn read(
        &self,
        store: Viewed<'_>,
        (reservation, generation): (Reservation, u64),
        offset: u64,
        buffer: &mut [u8],
    ) -> Result<usize> {
        let scope = if reservation == Reservation::Ordered { Scope::Drained } else { Scope::Job };
        if buffer.len() > self.longest_read {
            self.drain_in(store, scope)?;
            return store.read_at(offset, buffer);
        }
        let Private { lane, across, read_ahead, contention, .. } = &mut *self.private();
        if reservation == Reservation::Contended {
            contention.after(offset, buffer.len());
        }
        read_ahead.validate(generation);
        read_ahead.read(offset, buffer, |offset, block| {
            self.drain_with((lane, across), store, scope)?;
            let len = (store.view.limit() - offset).min(block.len() as u64);
            store.read_at(offset, &mut block[..len as usize])
        })
    }

    fn drain_in(&self, store: Viewed<'_>, scope: Scope) -> Result<()> {
        let Private { lane, across, .. } = &mut *self.private();
        self.drain_with((lane, across), store, scope)
    }

    /// The same, if this rank has buffered any since its last drain.
    fn drain_own(&self, store: Viewed<'_>, scope: Scope) -> Result<()> {
        let has_buffered = self.private().has_buffered();
        if has_buffered { self.drain_in(store, scope) } else { self.check() }
    }

    /// Puts all of this rank's bytes into the file, also those that other ranks have buffered for it.
    pub fn drain_given(&self, store: Viewed<'_>) -> Result<()> {
        let private = self.private();
        let has_any =
            private.has_buffered() || private.across.as_ref().is_some_and(Across::has_given);
        drop(private);
        if has_any { self.drain_in(store, Scope::Job) } else { Ok(()) }
    }

    /// Notes a write past the buffer, at offsets that the pointer may yet reach.
    pub fn note_direct_write(&self) {
        if self.lending.is_some() {
            self.private().across.iter_mut().for_each(Across::note_direct_write);
        }
    }

    /// Fails once this node has heard of a drain that failed.
    #[inline(always)]
    pub fn check(&self) -> Result<()> {
        self.ring().map_or(Ok(()), Ring::check)
    }

    #[inline(always)]
    fn ring(&self) -> Option<&Ring<Block>> {
        self.ring.as_ref().or_else(|| self.lending.as_deref().map(Lending::ring))
    }

    fn drain_with(
        &self,
        (lane, across): (&mut Option<Lane>, &mut Option<Across>),
        store: Viewed<'_>,
        scope: Scope,
    ) -> Result<()> {
        if let (Some(ring), Some(lane)) = (&self.ring, lane) {
            ring.flush(&mut lane.cursor, &sink(store));
            lane.has_buffered = false;
        } else if let Some(across) = across.as_mut().filter(|_| self.writes_behind) {
            across.drain(store, scope)?;
        }
        self.check()
    }

    #[inline]
    fn private(&self) -> SpinMutexGuard<'_, Private> {
        lock_spinning(&self.private)
    }
}

impl Stage for Buffer {
    fn drain(&self, file: &dyn Downstream, occasion: &Occasion) -> Result<()> {
        let store = file.viewed();
        match occasion {
            _ if file.mode().is_atomic => Ok(()),
            Occasion::Tick | Occasion::Commit => Ok(()),
            Occasion::Timeout => {
                // The burst is over, or the node has the pointer to itself.
                self.ring().inspect(|ring| ring.set_lazy(false));
                if self.ring.is_some() {
                    store.file.note_neighbours_write();
                }
                self.drain_in(store, Scope::Ring)?;
                if may_use_threads() { self.drain_own(store, Scope::Node) } else { Ok(()) }
            }
            Occasion::Abort => self.drain_in(store, Scope::Ring),
            Occasion::Unlock => self.drain_given(store),
            Occasion::Close => {
                self.private().across.iter_mut().for_each(Across::leave);
                // Otherwise the close waits for the nodes that have this rank's ordered pieces.
                let given = if thread::panicking() { self.drain_given(store) } else { Ok(()) };
                given.and(self.drain_in(store, Scope::Ring)).and(self.drain_own(store, Scope::Node))
            }
            // The pointer may come back over the long records that went past the buffer.
            Occasion::Enter | Occasion::Collective | Occasion::Sync => {
                self.drain_own(store, Scope::Node).inspect(|()| self.note_direct_write())
            }
            Occasion::Access | Occasion::Flush | Occasion::Rescue => {
                self.drain_in(store, Scope::Job).inspect(|()| self.note_direct_write())
            }
        }
    }

    fn is_transparent(&self) -> bool {
        true
    }

    fn is_pending(&self, _: &dyn Downstream) -> bool {
        let Some(ring) = self.ring() else { return false };
        ring.is_neglected()
            || match &self.lending {
                Some(lending) => lending.has_unattended_bytes() && may_use_threads(),
                // Another rank's flush has not published them.
                None => ring.is_idle() && self.private().has_buffered(),
            }
    }

    /// Only the store can tell.
    fn end(&self, file: &dyn Downstream) -> Result<u64> {
        self.drain(file, &Occasion::Access).map(|()| 0)
    }
}

fn sink(store: Viewed<'_>) -> impl Sink {
    move |offset, bytes: &[u8]| {
        if let Some(start) = store.view.as_contiguous() {
            store.file.preallocate_for_write(start + offset, bytes.len());
        }
        store.write_at(offset, bytes)
    }
}
