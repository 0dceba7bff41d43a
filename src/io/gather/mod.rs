//! Write-behind for small writes at offsets, which the owners of the stripes join into long ones.
//!
//! A rank collects its records in a parcel for each owner, and sends a full one to that owner's
//! progress thread. The owner copies it into [`stripes`], and writes each image once the ranks have
//! filled it. A byte has one owner, and a rank sends one parcel at a time, so a rank's writes keep
//! their order. Before a rank reaches those bytes in another way, it has their owners write them out.
//!
//! On one node, or with no threads, each rank is the owner of all that it writes.

mod stripes;

use std::convert::Infallible;
use std::ops::{ControlFlow, Range};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Arc, Mutex, OnceLock, Weak};

use sharedfp_rma::sync::lock;

use self::stripes::{Parcel, Stripes, UNIT};
use super::Shared;
use crate::context::server::{self, Client, ObjectId, Procedure};
use crate::context::{Call, Contribution, Team};
use crate::layout::{Owners, Run};
use crate::protocol::fabric::Payload;
use crate::storage::{Storage, Viewed};
use crate::{Error, Result, wire};

/// The least memory that an owner can work with.
pub const LEAST_GATHERED: usize = UNIT as usize;
/// A longer block is better written by its own host than sent to another.
const LONGEST_BLOCK: u64 = 32 << 10;
const SHORTEST_STRIPE: u64 = 1 << 20;
/// A rank sends a parcel of this length, and all of them at the second length together.
const FULL_PARCEL: usize = 256 << 10;
const ALL_PARCELS: usize = 4 << 20;
const LOST: &str = "gathered writes were lost";

/// One rank's part, as a writer and as an owner.
#[derive(Debug)]
pub struct Gather {
    owners: Owners,
    /// The thread of each lane's owner. There are none if each rank writes for itself.
    threads: Vec<Client>,
    /// The number by which they know the file.
    object: u64,
    /// Whether `unwritten.span` has anything, for those who do not lock.
    is_pending: AtomicBool,
    unwritten: Mutex<Unwritten>,
    /// `None` once this rank has written its last.
    stripes: Mutex<Option<Stripes>>,
    failure: OnceLock<Error>,
}

/// This rank's writes that may not be in the file yet.
#[derive(Debug, Default)]
struct Unwritten {
    /// For each lane, with whether its owner has been sent any.
    parcels: Vec<(Parcel, bool)>,
    parcelled: usize,
    span: Range<u64>,
}

impl Gather {
    /// Each owner keeps `bytes` at most, in stripes of at least `block`. Collective.
    pub fn new(team: &mut Team, has_owners: bool, bytes: usize, block: u64) -> Result<Self> {
        let leaders = team.topology().nodes().iter().map(|node| node[0]);
        let ranks: Vec<_> = leaders.filter(|_| has_owners).collect();
        team.start_threads(Call::Open, &ranks)?;
        let threads: Vec<_> = ranks.iter().map(|&rank| team.client(rank)).collect();
        let ranks = if has_owners { ranks } else { vec![team.rank()] };
        let parcels = ranks.iter().map(|_| Default::default()).collect();
        // A rank by itself has no other rank's bytes to wait for.
        let bytes = if has_owners { bytes } else { bytes.min(ALL_PARCELS) };
        Ok(Self {
            owners: Owners::new(ranks, block.max(SHORTEST_STRIPE).next_multiple_of(UNIT)),
            threads,
            object: team.next_stream(),
            is_pending: false.into(),
            unwritten: Mutex::new(Unwritten { parcels, ..Unwritten::default() }),
            stripes: Mutex::new(Some(Stripes::new(bytes))),
            failure: OnceLock::new(),
        })
    }

    /// Lets the other ranks send to this one, if it is an owner in `file`. Collective.
    pub fn serve(&self, team: &mut Team, file: &Arc<Shared>) -> Result<()> {
        let is_owner = self.has_owners() && self.owners.ranks().contains(&team.rank());
        let installed =
            is_owner.then(|| team.install(self.object, Arc::downgrade(file))).transpose();
        team.agree(Call::Open, installed).map(drop)
    }

    /// Whether ranks write for each other.
    pub fn has_owners(&self) -> bool {
        !self.threads.is_empty()
    }

    /// Whether the blocks of a write of `len` bytes are short enough.
    #[inline]
    pub fn takes(file: Viewed<'_>, len: usize) -> bool {
        (1..=LONGEST_BLOCK).contains(&file.view.grain().min(len as u64))
    }

    #[inline]
    pub fn is_pending(&self) -> bool {
        self.is_pending.load(Acquire)
    }

    /// From the first byte of this rank that may not be in the file to past the last.
    pub fn span(&self) -> Range<u64> {
        lock(&self.unwritten).span.clone()
    }

    /// Fails once this rank has heard that gathered bytes were lost.
    #[inline]
    pub fn check(&self) -> Result<()> {
        self.failure.get().cloned().map_or(Ok(()), Err)
    }

    /// Takes a write at a position under the view.
    pub fn write(&self, file: Viewed<'_>, position: u64, mut data: &[u8]) -> Result<()> {
        let (unwritten, positions) =
            (&mut *lock(&self.unwritten), position..position + data.len() as u64);
        let (new, old) = (file.view.span(&positions), &unwritten.span);
        unwritten.span =
            if old.is_empty() { new } else { old.start.min(new.start)..old.end.max(new.end) };
        self.is_pending.store(true, Release);
        let ControlFlow::Continue(()) = file.view.walk::<Infallible>(positions, |run| {
            let Run { offset, len, stride, count } = run;
            for index in 0..count {
                let block;
                (block, data) = data.split_at(len as usize);
                self.add(unwritten, file.file, offset + index * stride, block);
            }
            ControlFlow::Continue(())
        });
        self.check()
    }

    fn add(&self, unwritten: &mut Unwritten, file: &Storage, mut offset: u64, mut block: &[u8]) {
        while !block.is_empty() {
            let (lane, record);
            (record, block) = block.split_at(block.len().min((UNIT - offset % UNIT) as usize));
            (lane, offset) = (self.owners.lane_of(offset), offset + record.len() as u64);
            let parcel = &mut unwritten.parcels[lane].0;
            let before = parcel.0.len();
            parcel.push(offset - record.len() as u64, record);
            unwritten.parcelled += parcel.0.len() - before;
            if parcel.0.len() >= FULL_PARCEL {
                self.send(unwritten, file, lane, false);
            } else if unwritten.parcelled >= ALL_PARCELS {
                self.send_all(unwritten, file, false);
                // Otherwise each of many owners would keep the room of a full parcel.
                unwritten.parcels.iter_mut().for_each(|(parcel, _)| *parcel = Parcel::default());
            }
        }
    }

    /// Puts this rank's writes into the file, where it can read them.
    pub fn drain(&self, file: &Storage) -> Result<()> {
        if self.is_pending() {
            let unwritten = &mut *lock(&self.unwritten);
            self.send_all(unwritten, file, true);
            self.forget(unwritten, file);
        }
        self.check()
    }

    /// Puts all ranks' writes into the file. The owners wait until all have come, so that they have
    /// whole stripes to write. Collective.
    pub fn settle(&self, team: &mut Team, call: Call, file: &Storage) -> Result<()> {
        let own = Contribution::amount(self.is_pending().into());
        if team.round(call, self.hand_over(file).map(|()| own), |_| Ok(0))?.total > 0 {
            team.agree(call, self.write_out(file))?;
        }
        Ok(())
    }

    /// Leaves this rank's writes with their owners, each of which must then
    /// [write out](Self::write_out) before the rank goes on.
    pub fn hand_over(&self, file: &Storage) -> Result<()> {
        if self.is_pending() {
            let unwritten = &mut *lock(&self.unwritten);
            self.send_all(unwritten, file, false);
            self.forget(unwritten, file);
        }
        self.check()
    }

    /// Takes all bytes a step closer to the file: this rank's to their owners, and those that it has
    /// as an owner out.
    pub fn pass_on(&self, file: &Storage) -> Result<()> {
        self.send_all(&mut lock(&self.unwritten), file, false);
        self.write_out(file)
    }

    /// Whether there are any to [pass on](Self::pass_on).
    pub fn has_bytes(&self) -> bool {
        let has_parcels = lock(&self.unwritten).parcelled > 0;
        has_parcels || lock(&self.stripes).as_ref().is_some_and(Stripes::has_bytes)
    }

    /// Writes what this rank has as an owner.
    pub fn write_out(&self, file: &Storage) -> Result<()> {
        self.receive(file, &[], true).map(drop)
    }

    /// The same for the last time. Later parcels are written by their senders.
    pub fn close(&self, file: &Storage) -> Result<()> {
        let stripes = lock(&self.stripes).take();
        self.note(file, stripes.map_or(Ok(()), |mut stripes| stripes.write_out(file)))
    }

    fn forget(&self, unwritten: &mut Unwritten, file: &Storage) {
        unwritten.parcels.iter_mut().for_each(|(_, has_sent)| *has_sent = false);
        unwritten.span = 0..0;
        if self.has_owners() {
            file.invalidate(false);
        }
        self.is_pending.store(false, Release);
    }

    fn send_all(&self, unwritten: &mut Unwritten, file: &Storage, writes_out: bool) {
        for lane in 0..unwritten.parcels.len() {
            let (parcel, has_sent) = &unwritten.parcels[lane];
            if !parcel.0.is_empty() || writes_out && *has_sent {
                self.send(unwritten, file, lane, writes_out);
            }
        }
    }

    /// A failure is kept for [`check`](Self::check), so that the other parcels still go.
    fn send(&self, unwritten: &mut Unwritten, file: &Storage, lane: usize, writes_out: bool) {
        let (Parcel(parcel), has_sent) = &mut unwritten.parcels[lane];
        let is_taken = match self.threads.get(lane) {
            // What this host still holds of older writes must not land on top of these.
            Some(thread) => file.publish().and_then(|()| {
                let payload = Payload { input: parcel, output: &mut [] };
                Ok(thread.call::<Receive, u8>(self.object, u8::from(writes_out), payload)? != 0)
            }),
            None => self.receive(file, parcel, writes_out),
        };
        let sent = is_taken.and_then(|is_taken| match is_taken {
            true => Ok(()),
            false => Self::take(&mut Stripes::new(0), file, parcel, true),
        });
        let _ = self.note(file, sent);
        unwritten.parcelled -= parcel.len();
        parcel.clear();
        *has_sent = true;
    }

    /// Gives `false` if this rank is no owner any more.
    fn receive(&self, file: &Storage, parcel: &[u8], writes_out: bool) -> Result<bool> {
        let Some(stripes) = &mut *lock(&self.stripes) else { return self.check().map(|()| false) };
        self.note(file, Self::take(stripes, file, parcel, writes_out)).map(|()| true)
    }

    fn take(stripes: &mut Stripes, file: &Storage, parcel: &[u8], writes_out: bool) -> Result<()> {
        let absorbed = stripes.absorb(file, parcel);
        absorbed.and(if writes_out { stripes.write_out(file) } else { Ok(()) })
    }

    /// Gives the first failure, this one or an earlier one.
    fn note(&self, file: &Storage, result: Result<()>) -> Result<()> {
        if let Err(error) = result {
            // An owner's error says so already.
            let error = if error.cause().ends_with(LOST) { error } else { error.hint(LOST) };
            let error = error.leaving_only(0..0);
            self.failure.get_or_init(|| file.note_loss(error));
        }
        self.check()
    }
}

/// Takes whether to write out, and a parcel. Gives whether that was taken.
struct Receive;

impl Procedure for Receive {
    fn run(id: ObjectId, input: &[u8], output: &mut [u8]) -> Result<()> {
        let (writes_out, parcel) = server::split::<u8>(input)?;
        let file = server::object::<Weak<Shared>>(id, || Err(wire::garbled()))?.upgrade();
        server::reply(output, |_| match file.as_deref() {
            Some(Shared { gather: Some(gather), storage, .. }) => {
                gather.receive(storage, parcel, writes_out != 0).map(u8::from)
            }
            _ => Ok(0),
        })
    }
}

/// Lets this process be an owner.
pub fn register() {
    server::register::<Receive>();
}
