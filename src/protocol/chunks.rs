//! What the ranks must agree on to read a file in chunks.
//!
//! A *pass* cuts the file into ranges of one size, from where the shared pointer was when the first
//! rank joined. Every rank reads the pointer before it joins, and moves it only afterwards, so that
//! is where the pass began. The pass itself numbers the ranges, so no other call can take one.
//!
//! A file that grows after one rank has met its end would give later ranges to others, and leave out
//! the bytes between. So ranks that meet the end compare how far they have got.
//!
//! Where records can only be found from the one before, the ranks take *turns*: each reads its range,
//! waits to hear where the first record in it starts, finds the last, and tells the next. It does all
//! that in one call, so a rank that computes holds up nobody.

use std::io::ErrorKind;
use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use bytemuck::{Pod, Zeroable};
use sharedfp_rma::Backoff;
use sharedfp_rma::sync::lock;

use super::fabric::{Epoch, Fabric, Layout, Payload, Registry, Transaction};
use super::words::WORD;
use crate::{Error, Result};

/// No offset is this large.
const FAILED: u64 = u64::MAX;

/// One rank's side of a file's passes.
#[derive(Debug)]
pub struct Passes {
    /// Where its [`Pass`] and its [`Boundary`] are in the window.
    at: usize,
    number: AtomicU64,
    /// What this rank knows of it.
    extent: Mutex<Extent>,
    /// Whether this rank has tied an output's bookmark to it.
    pub is_resumed: AtomicBool,
}

/// How far a pass has got.
#[derive(Debug, Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Extent {
    /// Where the last chunk ends.
    pub reached: u64,
    /// The lowest offset at which a read found nothing, or `u64::MAX`.
    pub end: u64,
}

impl Extent {
    /// That of a pass which has read nothing.
    pub const NONE: Self = Self { reached: 0, end: u64::MAX };

    fn and(self, other: Self) -> Self {
        Self { reached: self.reached.max(other.reached), end: self.end.min(other.end) }
    }
}

#[derive(Debug, Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Pass {
    number: u64,
    origin: u64,
    size: u64,
    has_turns: u64,
    /// How many ranges have been handed out.
    taken: u64,
    extent: Extent,
}

impl Pass {
    /// Joining with this changes nothing.
    const NONE: Self =
        Self { number: 0, origin: 0, size: 0, has_turns: 0, taken: 0, extent: Extent::NONE };
}

/// Where the chunk `index` starts.
#[derive(Debug, Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Boundary {
    index: u64,
    offset: u64,
}

/// Names the transactions to a server.
pub fn register(registry: &mut impl Registry) {
    registry.add::<Join>();
    registry.add::<Look>();
    registry.add::<Tell>();
}

impl Passes {
    /// For a place after the bytes of `layout` in the window.
    pub fn after(layout: Layout) -> Self {
        Self {
            at: layout.bytes.next_multiple_of(WORD),
            number: 1.into(),
            extent: Extent::NONE.into(),
            is_resumed: false.into(),
        }
    }

    /// The window up to its end.
    pub fn layout(&self) -> Layout {
        Layout { words: 0, bytes: self.at + size_of::<Pass>() + size_of::<Boundary>() }
    }

    /// Ends the pass, because the pointer has been set. All ranks do this.
    pub fn end(&self) {
        self.number.fetch_add(1, Relaxed);
        self.is_resumed.store(false, Relaxed);
        *lock(&self.extent) = Extent::NONE;
    }

    /// Joins the pass, or begins it at the pointer's `position`, and returns where it began.
    pub fn join(
        &self,
        fabric: &impl Fabric,
        position: u64,
        (size, has_turns): (u64, bool),
    ) -> Result<u64> {
        let number = self.number.load(Relaxed);
        let own =
            Pass { number, origin: position, size, has_turns: has_turns.into(), ..Pass::NONE };
        let pass = fabric.transact(Join { at: self.at, own })?;
        let cause = if pass.size != size {
            format!("the file is being read in chunks of {} bytes, not {size}", pass.size)
        } else if pass.has_turns != own.has_turns {
            "the file is being read in chunks of another kind".into()
        } else {
            return Ok(pass.origin);
        };
        Err(Error::invalid(cause).hint("all ranks must read alike until they next seek"))
    }

    /// Takes the next `count` ranges of a pass that has begun, and gives the index of the first.
    pub fn take_indices(&self, fabric: &impl Fabric, count: u64) -> Result<u64> {
        Ok(fabric.transact(Join { at: self.at, own: Pass { taken: count, ..Pass::NONE } })?.taken)
    }

    /// Adds what a chunk has `found` to what this rank knows, and gives that. At the end of the file
    /// it compares with the other ranks.
    pub fn note(&self, fabric: &impl Fabric, found: Extent) -> Result<Extent> {
        let mut extent = lock(&self.extent);
        *extent = extent.and(found);
        if found.end != Extent::NONE.end {
            let own = Pass { extent: *extent, ..Pass::NONE };
            *extent = extent.and(fabric.transact(Join { at: self.at, own })?.extent);
        }
        Ok(*extent)
    }

    /// Takes the next range, with its turn.
    pub fn take_turn<'f, F: Fabric>(&self, fabric: &'f F) -> Result<Turn<'f, F>> {
        let index = self.take_indices(fabric, 1)?;
        Ok(Turn { fabric, at: self.at + size_of::<Pass>(), index, is_over: false })
    }
}

/// The right and the duty to say where the next chunk starts. Dropped before that, it fails all
/// later turns, which would otherwise wait for ever.
#[derive(Debug)]
pub struct Turn<'f, F: Fabric> {
    fabric: &'f F,
    at: usize,
    /// That of its chunk.
    pub index: u64,
    is_over: bool,
}

impl<F: Fabric> Turn<'_, F> {
    /// Waits to hear where its chunk starts.
    pub fn wait(&self) -> Result<u64> {
        let look = |_: &Backoff| match self.fabric.transact(Look { at: self.at }) {
            Ok(Boundary { index, offset: FAILED }) => {
                let cause = format!("chunk {index} failed, and no later record can be found");
                Some(Err(Error::new(ErrorKind::Other, cause)))
            }
            Ok(Boundary { index, offset }) => (index == self.index).then_some(Ok(offset)),
            Err(error) => Some(Err(error)),
        };
        Backoff::new().repeat(look, |backoff| self.fabric.pause(backoff))
    }

    /// Says that the next chunk starts at `offset`.
    pub fn finish(mut self, offset: u64) -> Result<()> {
        self.tell(Boundary { index: self.index + 1, offset })
    }

    fn tell(&mut self, boundary: Boundary) -> Result<()> {
        self.is_over = true;
        self.fabric.transact(Tell { at: self.at, boundary })
    }
}

impl<F: Fabric> Drop for Turn<'_, F> {
    fn drop(&mut self) {
        // Earlier turns can still succeed, so they go first. This turn's own error is on its way.
        if !self.is_over && self.wait().is_ok() {
            let _ = self.tell(Boundary { index: self.index, offset: FAILED });
        }
    }
}

/// Begins the pass `own` if it is newer, takes its number of ranges, adds its extent, and replies with the pass as it
/// was before that.
#[derive(Debug, Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Join {
    at: usize,
    own: Pass,
}

impl Transaction for Join {
    type Reply = Pass;

    fn run(self, epoch: &mut impl Epoch, _: Payload<'_>) -> Result<Pass> {
        let mut pass: Pass = epoch.load(self.at)?;
        if pass.number < self.own.number {
            pass = self.own;
            epoch.store(self.at + size_of::<Pass>(), Boundary { index: 0, offset: pass.origin })?;
        }
        let (taken, extent) = (pass.taken + self.own.taken, pass.extent.and(self.own.extent));
        epoch.store(self.at, Pass { taken, extent, ..pass })?;
        Ok(pass)
    }
}

#[derive(Debug, Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Look {
    at: usize,
}

impl Transaction for Look {
    type Reply = Boundary;

    fn run(self, epoch: &mut impl Epoch, _: Payload<'_>) -> Result<Boundary> {
        epoch.load(self.at)
    }
}

#[derive(Debug, Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Tell {
    at: usize,
    boundary: Boundary,
}

impl Transaction for Tell {
    type Reply = ();

    fn run(self, epoch: &mut impl Epoch, _: Payload<'_>) -> Result<()> {
        epoch.store(self.at, self.boundary)
    }
}
