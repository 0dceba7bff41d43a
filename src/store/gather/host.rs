//! A node's side of the owners: its slots, the file through its host's cache, and what it can be asked.

use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{AcqRel, Acquire};
use std::sync::{Arc, PoisonError, RwLock};

use serde::{Deserialize, Serialize};
use sharedfp_rma::sync::Memory;

use crate::context::server::{self, ObjectId, Procedure};
use crate::context::{Block, Call, Team};
use crate::protocol::owner::{HostFile, Owner, OwnerShape};
use crate::store::PlainFile;
use crate::{Result, wire};

/// The node's counts of writes to its cache, and of the times that the cache became stale. A process
/// compares them with those that it has acted on.
const WRITES: usize = 0;
const INVALIDATIONS: usize = 1;

/// The answer of an owner that has closed the file ahead of the other ranks.
pub const GONE: u64 = u64::MAX;

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub enum OwnerRequest {
    /// Takes records, each an offset, a length and bytes within one unit.
    Write,
    /// Fills the output from this offset, and gives the bytes that this host knows to be there.
    Read(u64),
    /// Gives the length that this host knows. The largest is the file's.
    Len,
    /// Writes out and publishes.
    Flush,
    /// The same, durably.
    Sync,
    /// Flushes, and forgets what the host has cached.
    Reset,
}

#[derive(Debug)]
pub struct Host {
    pub owner: Owner<Block>,
    file: Arc<PlainFile>,
    counts: Block,
    seen: [AtomicU64; 2],
    /// Held while another node's request is answered.
    serves: RwLock<bool>,
}

impl Host {
    /// Collective.
    pub fn new(team: &mut Team, file: &Arc<PlainFile>, shape: OwnerShape) -> Result<Self> {
        let owner = Owner::new(team.share_memory(Call::Open, shape.words())?, shape);
        let (file, counts) = (Arc::clone(file), team.share_memory(Call::Open, 2)?);
        Ok(Self { owner, file, counts, seen: Default::default(), serves: true.into() })
    }

    pub fn answer(
        &self,
        request: OwnerRequest,
        mut input: &[u8],
        output: &mut [u8],
    ) -> Result<u64> {
        match request {
            OwnerRequest::Write => {
                while !input.is_empty() {
                    let ([offset, len], rest) = server::split::<[u64; 2]>(input)?;
                    let data;
                    (data, input) =
                        rest.split_at_checked(len as usize).ok_or_else(wire::garbled)?;
                    self.owner.write(self, offset, data)?;
                }
            }
            OwnerRequest::Read(offset) => {
                self.owner.prepare_read(self, offset..offset + output.len() as u64)?;
                return self.fresh_file()?.read_at(offset, output).map(|read| read as u64);
            }
            OwnerRequest::Len => return Ok(self.owner.end().max(self.fresh_file()?.len()?)),
            OwnerRequest::Flush => self.flush()?,
            OwnerRequest::Sync => self.flush().and_then(|()| self.file.sync())?,
            OwnerRequest::Reset => {
                self.flush()?;
                self.invalidate();
            }
        }
        Ok(0)
    }

    /// Notes that this host's cache has been written to.
    pub fn note_write(&self) {
        self.counts.words()[WRITES].fetch_add(1, AcqRel);
    }

    /// Has this node's next read refresh the host's cache.
    pub fn invalidate(&self) {
        self.counts.words()[INVALIDATIONS].fetch_add(1, AcqRel);
    }

    /// Writes out for the last time. Other nodes then write for themselves.
    pub fn close(&self) -> Result<()> {
        let mut serves = self.serves.write().unwrap_or_else(PoisonError::into_inner);
        if std::mem::take(&mut *serves) { self.flush() } else { Ok(()) }
    }

    fn flush(&self) -> Result<()> {
        let written = self.owner.write_out(self);
        written.and(self.catch_up(WRITES, || {
            self.file.note_neighbours_write();
            self.file.publish()
        }))
    }

    fn fresh_file(&self) -> Result<&PlainFile> {
        self.catch_up(INVALIDATIONS, || {
            self.file.invalidate(true);
            Ok(())
        })?;
        Ok(&self.file)
    }

    /// Runs `act` if a count has risen since this process last did.
    fn catch_up(&self, index: usize, act: impl FnOnce() -> Result<()>) -> Result<()> {
        let count = self.counts.words()[index].load(Acquire);
        if self.seen[index].load(Acquire) < count {
            act()?;
            self.seen[index].fetch_max(count, AcqRel);
        }
        Ok(())
    }
}

impl HostFile for Host {
    fn write_at(&self, offset: u64, data: &[u8]) -> Result<()> {
        self.file.preallocate_for_write(offset, data.len());
        let written = self.file.write_at(offset, data);
        self.note_write();
        written
    }

    fn write_runs(&self, base: u64, image: &[u8], runs: &[Range<usize>]) -> Result<()> {
        let offsets = |run: &Range<usize>| base + run.start as u64..base + run.end as u64;
        let blocks: Vec<_> = runs.iter().map(offsets).collect();
        if self.file.maps(&blocks) {
            let packed: Vec<_> = runs.iter().map(|run| &image[run.clone()]).collect();
            let is_stored = self.file.store_mapped(&blocks, &packed.concat());
            self.note_write();
            if is_stored {
                return Ok(());
            }
        }
        runs.iter().try_for_each(|run| self.write_at(offsets(run).start, &image[run.clone()]))
    }
}

impl Procedure for Host {
    fn run(id: ObjectId, input: &[u8], output: &mut [u8]) -> Result<()> {
        let (request, input) = server::split::<[u8; 16]>(input)?;
        let host = server::object::<Arc<Self>>(id, || Err(wire::garbled()))?;
        let serves = host.serves.read().unwrap_or_else(PoisonError::into_inner);
        server::reply(output, |output| match *serves {
            true => host.answer(wire::decode(&request)?, input, output),
            false => Ok(GONE),
        })
    }
}
