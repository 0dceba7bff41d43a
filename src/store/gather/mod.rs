//! A plain file through the [owners](crate::protocol::owner) of its stripes: by a copy on this node,
//! and by a round trip to another's progress thread. That makes a caching file system coherent.
//!
//! The owners take over at the job's first transfer at an offset. Until then a buffer's chunks go
//! straight to the file, which spares them a trip.
//!
//! Only an opening of the whole job can be sure that no later one misses its owners, since every process
//! has it. Those are [`shared`] with the process's other openings.

mod host;

use std::ops::Range;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::sync::atomic::{AtomicBool, AtomicU8};
use std::sync::{Arc, PoisonError, RwLock};

pub use self::host::{Host, OwnerRequest};
use super::PlainFile;
use crate::context::server::Client;
use crate::context::{Call, Latch, Team};
use crate::protocol::fabric::Payload;
use crate::protocol::owner::OwnerShape;
use crate::{Result, wire};

const UNIT: u64 = 256 << 10;

/// The least memory that an owner can work with: one slot, for half a unit.
pub const LEAST_GATHERED: usize = UNIT as usize;

/// What an owner has yet to do with this process's writes.
const UNFLUSHED: u8 = 1;
const UNSYNCED: u8 = 2;

/// Those of the whole job's openings, oldest first, and whether there are any.
static SHARED: RwLock<Vec<Arc<Gather>>> = RwLock::new(Vec::new());
static HAS_SHARED: AtomicBool = AtomicBool::new(false);

/// One process's way to the owners.
#[derive(Debug)]
pub struct Gather {
    shape: OwnerShape,
    pub host: Arc<Host>,
    /// Each node's progress thread, and `None` for this node.
    nodes: Vec<Option<Client>>,
    object: u64,
    pending: Vec<AtomicU8>,
    has_begun: Latch,
    /// The file's device and inode, if other openings share this.
    shared_as: Option<[u64; 2]>,
    /// Held during each use, so that none overlaps the close.
    is_open: RwLock<bool>,
}

/// The owners that this process has for `file`, through an opening of the whole job.
#[inline]
pub fn shared(file: &PlainFile) -> Option<Arc<Gather>> {
    let all =
        HAS_SHARED.load(Acquire).then(|| SHARED.read().unwrap_or_else(PoisonError::into_inner))?;
    all.iter().find(|it| it.shared_as == Some(key_of(file))).cloned()
}

fn key_of(file: &PlainFile) -> [u64; 2] {
    [file.identity().device(), file.identity().inode()]
}

fn change_shared(change: impl FnOnce(&mut Vec<Arc<Gather>>)) {
    let all = &mut *SHARED.write().unwrap_or_else(PoisonError::into_inner);
    change(all);
    HAS_SHARED.store(!all.is_empty(), Relaxed);
}

impl Gather {
    /// Each node keeps `bytes` at most, for stripes of at least `stripe`. Across nodes, it needs threads.
    /// Collective.
    pub fn new(
        team: &mut Team,
        file: &Arc<PlainFile>,
        bytes: usize,
        stripe: u64,
    ) -> Result<Arc<Self>> {
        let unit = UNIT.min(bytes as u64 / 2 / (UNIT / 2) * (UNIT / 2));
        // An odd count keeps apart ranks whose offsets differ by a power of two.
        let slots = (bytes / (2 * unit as usize) - 1) | 1;
        let shape =
            OwnerShape { nodes: team.nodes(), stripe: stripe.next_multiple_of(unit), unit, slots };
        let (host, object) = (Arc::new(Host::new(team, file, shape)?), team.next_stream());
        Ok(Arc::new(Self {
            shape,
            nodes: team.serve_on_each_node(Call::Open, object, Arc::clone(&host))?,
            host,
            object,
            pending: (0..shape.nodes).map(|_| 0.into()).collect(),
            has_begun: Latch::new(team, Call::Open)?,
            shared_as: team.is_whole_job().then(|| key_of(file)),
            is_open: true.into(),
        }))
    }

    pub fn is_shared(&self) -> bool {
        self.shared_as.is_some()
    }

    /// Lets the process's other openings find it, if it is one for them, until it is closed.
    pub fn share(self: &Arc<Self>) {
        if self.is_shared() {
            change_shared(|all| all.push(Arc::clone(self)));
        }
    }

    /// Gives `call` back if this is closed.
    #[inline]
    pub fn if_open<T, F: FnOnce(&Self) -> T>(&self, call: F) -> std::result::Result<T, F> {
        let is_open = self.is_open.read().unwrap_or_else(PoisonError::into_inner);
        if *is_open { Ok(call(self)) } else { Err(call) }
    }

    /// Runs `finish` while no other thread of the process uses this, and none does afterwards.
    pub fn close(&self, finish: impl FnOnce(&Host) -> Result<()>) -> Result<()> {
        let mut is_open = self.is_open.write().unwrap_or_else(PoisonError::into_inner);
        let finished = finish(&self.host);
        change_shared(|all| all.retain(|other| !std::ptr::eq(&**other, self)));
        *is_open = false;
        finished
    }

    /// Whether transfers must go through the owners.
    #[inline]
    pub fn has_begun(&self) -> bool {
        self.has_begun.is_set()
    }

    /// Has the owners take over, on all nodes, with all that went straight to the file.
    #[inline]
    pub fn begin(&self) -> Result<()> {
        self.has_begun.raise(|| self.ask_all(OwnerRequest::Reset).map(drop))
    }

    /// Follows a write that went straight to the file. The owners may have taken over meanwhile.
    pub fn note_direct_write(&self) -> Result<()> {
        self.host.note_write();
        if self.has_begun.is_set_by_now() { self.reset() } else { Ok(()) }
    }

    /// Puts all that any rank has written into the file, and has all hosts forget what they have cached.
    pub fn reset(&self) -> Result<()> {
        self.ask_all(OwnerRequest::Flush).and(self.ask_all(OwnerRequest::Reset)).map(drop)
    }

    /// Writes `packed` into ascending `blocks`.
    pub fn write(&self, blocks: &[Range<u64>], mut packed: &[u8]) -> Result<()> {
        self.begin()?;
        let pieces = blocks.iter().flat_map(|block| self.shape.cut(block.clone()));
        let (mut pieces, mut packet) = (pieces.peekable(), Vec::new());
        while let Some(Range { start, end }) = pieces.next() {
            let (node, data) = (self.shape.owner_of(start), &packed[..(end - start) as usize]);
            packed = &packed[data.len()..];
            if self.nodes[node].is_none() {
                self.host.owner.write(&*self.host, start, data)?;
            } else {
                packet.extend_from_slice(bytemuck::bytes_of(&[start, end - start]));
                packet.extend_from_slice(data);
                let goes_on =
                    pieces.peek().is_some_and(|next| self.shape.owner_of(next.start) == node);
                if goes_on && packet.len() < UNIT as usize {
                    continue;
                }
                self.ask(node, OwnerRequest::Write, &packet, &mut [])?;
                packet.clear();
            }
            self.pending[node].store(UNFLUSHED | UNSYNCED, Relaxed);
        }
        Ok(())
    }

    /// Fills `buffer` unless the file ends first, and returns the bytes read.
    pub fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Result<usize> {
        self.begin()?;
        let (mut end, mut knows_len) = (offset + buffer.len() as u64, false);
        let mut done = 0;
        while let Some(piece) = self.shape.cut(offset + done as u64..end).next() {
            let part = &mut buffer[done..(piece.end - offset) as usize];
            let read = self.read_piece(piece.start, part)?;
            if read < part.len() && !knows_len {
                // A hole or the end, which only the length tells apart. The piece is read again after
                // that, or a write that came between would be taken for a hole.
                (end, knows_len) = (end.min(self.len()?), true);
                continue;
            }
            part[read..].fill(0);
            done += part.len();
        }
        Ok(done)
    }

    pub fn len(&self) -> Result<u64> {
        if !self.has_begun() {
            self.reset()?;
        }
        self.ask_all(OwnerRequest::Len)
    }

    /// Has the owners that this process has written to since write out and publish, or also sync.
    pub fn flush_own(&self, syncs: bool) -> Result<()> {
        let (request, due) = match syncs {
            true => (OwnerRequest::Sync, UNFLUSHED | UNSYNCED),
            false => (OwnerRequest::Flush, UNFLUSHED),
        };
        let nodes =
            (0..self.shape.nodes).filter(|&it| self.pending[it].fetch_and(!due, AcqRel) & due != 0);
        nodes.map(|node| self.ask(node, request, &[], &mut []).map(drop)).fold(Ok(()), Result::and)
    }

    /// Flushes this node, where all nodes do so and no rank writes.
    pub fn flush_together(&self) -> Result<()> {
        self.pending.iter().for_each(|pending| pending.store(0, Relaxed));
        self.host.answer(OwnerRequest::Flush, &[], &mut []).map(drop)
    }

    /// Asks each node, also after a failure, and gives the largest answer.
    pub fn ask_all(&self, request: OwnerRequest) -> Result<u64> {
        let answers = (0..self.shape.nodes).map(|node| self.ask(node, request, &[], &mut []));
        answers.reduce(|most, next| Ok(most?.max(next?))).unwrap_or(Ok(0))
    }

    fn read_piece(&self, offset: u64, part: &mut [u8]) -> Result<usize> {
        let (node, request) = (self.shape.owner_of(offset), OwnerRequest::Read(offset));
        if self.nodes[node].is_none() {
            return Ok(self.ask(node, request, &[], part)? as usize);
        }
        // A reply is always whole, and must not touch the buffer past the end of the file.
        let mut reply = vec![0; part.len()];
        let read = self.ask(node, request, &[], &mut reply)? as usize;
        part[..read].copy_from_slice(&reply[..read]);
        Ok(read)
    }

    fn ask(
        &self,
        node: usize,
        request: OwnerRequest,
        input: &[u8],
        output: &mut [u8],
    ) -> Result<u64> {
        let Some(thread) = &self.nodes[node] else {
            return self.host.answer(request, input, output);
        };
        let encoded: [u8; 16] = wire::encode_short(&request);
        let answer = thread.call::<Host, u64>(self.object, encoded, Payload { input, output })?;
        if answer != host::GONE {
            return Ok(answer);
        }
        let reset = || self.host.answer(OwnerRequest::Reset, &[], &mut []);
        let answer = reset().and_then(|_| self.host.answer(request, input, output));
        reset().and(answer)
    }
}
