//! Write-behind for small writes at offsets, which the owners of the stripes join into long ones.
//!
//! A rank collects its records in a packet for each owner, and sends a full one to that owner's
//! progress thread. The owner copies it into [`stripes`], and writes each image once the ranks have
//! filled it. A byte has one owner, and a rank sends one packet at a time, so a rank's writes keep
//! their order. Before a rank reaches those bytes in another way, it has their owners write them out.
//!
//! On one node, or with no threads, each rank is the owner of all that it writes.

mod stripes;

use std::convert::Infallible;
use std::ops::{ControlFlow, Range};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Arc, Mutex, Weak};
use std::thread;

use sharedfp_rma::sync::lock;

use self::stripes::{Packet, Stripes, UNIT};
use super::{Downstream, Occasion, Stage};
use crate::context::closing::Need;
use crate::context::server::{self, Client, ObjectId, Procedure};
use crate::context::{Call, Contribution, Team};
use crate::layout::{Owners, Run};
use crate::protocol::fabric::Payload;
use crate::store::{Severity, Store, Viewed};
use crate::{Error, Result, wire};

/// The least memory that an owner can work with.
pub const LEAST_GATHERED: usize = UNIT as usize;
/// A longer block is better written by its own host than sent to another.
const LONGEST_BLOCK: u64 = 32 << 10;
const SHORTEST_STRIPE: u64 = 1 << 20;
/// A rank sends a packet of this length, and all of them at the second length together.
const FULL_PACKET: usize = 256 << 10;
const ALL_PACKETS: usize = 4 << 20;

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
}

/// This rank's writes that may not be in the file yet.
#[derive(Debug, Default)]
struct Unwritten {
    /// For each lane, with whether its owner has been sent any.
    packets: Vec<(Packet, bool)>,
    packed: usize,
    span: Range<u64>,
}

impl Gather {
    /// Each owner keeps `bytes` at most, in stripes of at least `block`. Collective.
    pub fn new(
        team: &mut Team,
        file: &Arc<Store>,
        has_owners: bool,
        bytes: usize,
        block: u64,
    ) -> Result<Arc<Self>> {
        let leaders = team.topology().nodes().iter().map(|node| node[0]);
        let ranks: Vec<_> = leaders.filter(|_| has_owners).collect();
        team.start_threads(Call::Open, &ranks)?;
        let threads: Vec<_> = ranks.iter().map(|&rank| team.client(rank)).collect();
        let ranks = if has_owners { ranks } else { vec![team.rank()] };
        let packets = ranks.iter().map(|_| Default::default()).collect();
        // A rank by itself has no other rank's bytes to wait for.
        let bytes = if has_owners { bytes } else { bytes.min(ALL_PACKETS) };
        let is_owner = has_owners && ranks.contains(&team.rank());
        let this = Arc::new(Self {
            owners: Owners::new(ranks, block.max(SHORTEST_STRIPE).next_multiple_of(UNIT)),
            threads,
            object: team.next_stream(),
            is_pending: false.into(),
            unwritten: Mutex::new(Unwritten { packets, ..Unwritten::default() }),
            stripes: Mutex::new(Some(Stripes::new(bytes))),
        });
        let install = || team.install(this.object, (Arc::downgrade(&this), Arc::downgrade(file)));
        let installed = is_owner.then(install).transpose();
        team.agree(Call::Open, installed).map(|_| this)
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
        file.file.loss.check(Severity::Fatal)
    }

    fn add(&self, unwritten: &mut Unwritten, file: &Store, mut offset: u64, mut block: &[u8]) {
        while !block.is_empty() {
            let (lane, record);
            (record, block) = block.split_at(block.len().min((UNIT - offset % UNIT) as usize));
            (lane, offset) = (self.owners.lane_of(offset), offset + record.len() as u64);
            let packet = &mut unwritten.packets[lane].0;
            let before = packet.0.len();
            packet.push(offset - record.len() as u64, record);
            unwritten.packed += packet.0.len() - before;
            if packet.0.len() >= FULL_PACKET {
                self.send(unwritten, file, lane, false);
            } else if unwritten.packed >= ALL_PACKETS {
                self.send_all(unwritten, file, false);
                // Otherwise each of many owners would keep the room of a full packet.
                unwritten.packets.iter_mut().for_each(|(packet, _)| *packet = Packet::default());
            }
        }
    }

    /// Sends this rank's writes to their owners. With `writes_out` they are then in the file, where it
    /// can read them. Otherwise each owner must write out before the rank goes on.
    #[inline]
    pub fn send_own(&self, file: &Store, writes_out: bool) -> Result<()> {
        if self.is_pending.load(Acquire) {
            let unwritten = &mut *lock(&self.unwritten);
            self.send_all(unwritten, file, writes_out);
            unwritten.packets.iter_mut().for_each(|(_, has_sent)| *has_sent = false);
            unwritten.span = 0..0;
            if self.has_owners() {
                file.invalidate(false);
            }
            self.is_pending.store(false, Release);
        }
        file.loss.check(Severity::Fatal)
    }

    /// Writes what this rank has as an owner.
    fn write_out(&self, file: &Store) -> Result<()> {
        self.receive(file, &[], true).map(drop)
    }

    /// The same for the last time. Later packets are written by their senders.
    pub fn close(&self, file: &Store) -> Result<()> {
        let stripes = lock(&self.stripes).take();
        note(file, stripes.map_or(Ok(()), |mut stripes| stripes.write_out(file).map_err(lost)))
    }

    fn send_all(&self, unwritten: &mut Unwritten, file: &Store, writes_out: bool) {
        for lane in 0..unwritten.packets.len() {
            let (packet, has_sent) = &unwritten.packets[lane];
            if !packet.0.is_empty() || writes_out && *has_sent {
                self.send(unwritten, file, lane, writes_out);
            }
        }
    }

    /// A failure is noted, so that the other packets still go.
    fn send(&self, unwritten: &mut Unwritten, file: &Store, lane: usize, writes_out: bool) {
        let (Packet(packet), has_sent) = &mut unwritten.packets[lane];
        let is_taken = match self.threads.get(lane) {
            // What this host still holds of older writes must not land on top of these.
            Some(thread) => file.publish().map_err(lost).and_then(|()| {
                let payload = Payload { input: packet, output: &mut [] };
                Ok(thread.call::<Receive, u8>(self.object, u8::from(writes_out), payload)? != 0)
            }),
            None => self.receive(file, packet, writes_out),
        };
        let sent = is_taken.and_then(|is_taken| match is_taken {
            true => Ok(()),
            false => Self::take(&mut Stripes::new(0), file, packet, true),
        });
        let _ = note(file, sent);
        unwritten.packed -= packet.len();
        packet.clear();
        *has_sent = true;
    }

    /// Gives `false` if this rank is no owner any more.
    fn receive(&self, file: &Store, packet: &[u8], writes_out: bool) -> Result<bool> {
        let Some(stripes) = &mut *lock(&self.stripes) else {
            return note(file, Ok(())).map(|()| false);
        };
        note(file, Self::take(stripes, file, packet, writes_out)).map(|()| true)
    }

    fn take(stripes: &mut Stripes, file: &Store, packet: &[u8], writes_out: bool) -> Result<()> {
        let absorbed = stripes.absorb(file, packet);
        absorbed.and(if writes_out { stripes.write_out(file) } else { Ok(()) }).map_err(lost)
    }
}

impl Stage for Gather {
    fn drain(&self, file: &dyn Downstream, occasion: &Occasion) -> Result<()> {
        let file = file.store();
        let is_apart =
            |own: &Range<u64>, span: &Range<u64>| own.end <= span.start || span.end <= own.start;
        match occasion {
            Occasion::Tick => Ok(()),
            Occasion::Write(own)
                if !own.is_empty() && is_apart(own, &lock(&self.unwritten).span) =>
            {
                Ok(())
            }
            // All bytes go a step closer to the file, and this rank waits for no write of an owner's.
            Occasion::Timeout => {
                self.send_all(&mut lock(&self.unwritten), file, false);
                self.write_out(file)
            }
            Occasion::Abort if self.has_owners() => self.write_out(file),
            Occasion::Rescue => self.send_own(file, true).and(self.write_out(file)),
            // The owners write once all ranks have come, which a rank in a panic does not wait for.
            Occasion::Close if thread::panicking() => {
                self.send_own(file, true).and(self.close(file))
            }
            Occasion::Close => self.send_own(file, !self.has_owners()),
            _ => self.send_own(file, true),
        }
    }

    /// The owners wait until all ranks have come, so that they have whole stripes to write.
    fn drain_together(&self, file: &dyn Downstream, team: &mut Team, call: Call) -> Result<()> {
        let (file, own) =
            (file.store(), Contribution::amount(self.is_pending.load(Acquire).into()));
        if call == Call::Close {
            return team.agree(call, self.close(file));
        } else if team.round(call, self.send_own(file, false).map(|()| own), |_| Ok(0))?.total > 0 {
            team.agree(call, self.write_out(file))?;
        }
        Ok(())
    }

    fn is_transparent(&self) -> bool {
        true
    }

    fn is_pending(&self, _: &dyn Downstream) -> bool {
        let has_packets = lock(&self.unwritten).packed > 0;
        has_packets || lock(&self.stripes).as_ref().is_some_and(Stripes::has_bytes)
    }

    fn need(&self) -> Need {
        if self.has_owners() { Need::LaterRound } else { Need::Nothing }
    }

    fn end(&self, _: &dyn Downstream) -> Result<u64> {
        Ok(lock(&self.unwritten).span.end)
    }
}

fn lost(error: Error) -> Error {
    error.hint("gathered writes were lost").leaving_only(0..0)
}

/// Gives the first failure, this one or an earlier one.
fn note(file: &Store, result: Result<()>) -> Result<()> {
    let _ = result.map_err(|error| file.loss.note(Severity::Fatal, error));
    file.loss.check(Severity::Fatal)
}

/// Takes whether to write out, and a packet. Gives whether that was taken.
struct Receive;

impl Procedure for Receive {
    fn run(id: ObjectId, input: &[u8], output: &mut [u8]) -> Result<()> {
        let (writes_out, packet) = server::split::<u8>(input)?;
        let (gather, file) =
            &*server::object::<(Weak<Gather>, Weak<Store>)>(id, || Err(wire::garbled()))?;
        let receive = |(gather, file): (Arc<Gather>, Arc<Store>)| {
            gather.receive(&file, packet, writes_out != 0)
        };
        server::reply(output, |_| {
            gather.upgrade().zip(file.upgrade()).map_or(Ok(false), receive).map(u8::from)
        })
    }
}

/// Lets this process be an owner.
pub fn register() {
    server::register::<Receive>();
}
