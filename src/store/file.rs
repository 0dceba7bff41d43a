//! A file's bytes at rest, in one file or in subfiles. [`PlainFile`] says what each call does.

use std::ops::Range;
use std::sync::{Arc, Mutex, OnceLock};
use std::{slice, thread};

use sharedfp_rma::sync::lock;

use super::Stripes;
use super::claim::SoleWriter;
use super::gather::{self, Gather, Host, OwnerRequest};
use super::plain::check_size_limit;
use super::{
    Appender, Claim, FileCall, FileSystem, Loss, OpenSet, PlainFile, Severity, Subfile, Witness,
};
use crate::tunables::{LOCAL_CALL, REMOTE_CALL};
use crate::{Error, Result};

#[derive(Debug)]
pub enum Files {
    Plain(Arc<PlainFile>),
    Set(OpenSet),
}

#[derive(Debug)]
pub struct Store {
    pub files: Files,
    pub loss: Loss,
    /// Rank 0's. It outlasts [`close`](Self::close), since other ranks may still be writing then.
    pub claim: Mutex<Option<Arc<Claim>>>,
    pub witness: OnceLock<Witness>,
    /// Set if transfers go through owners wherever the process has any, with the opening's own.
    gather: OnceLock<Option<Arc<Gather>>>,
}

impl Store {
    pub fn new(files: Files, claim: Option<Claim>) -> Self {
        let (loss, witness, gather) = Default::default();
        Self { files, loss, claim: claim.map(Arc::new).into(), witness, gather }
    }

    /// From now on transfers go through owners: this opening's `own`, or those that the process has for
    /// the whole job.
    pub fn gather_at(&self, own: Option<Arc<Gather>>) {
        self.gather.get_or_init(|| own).iter().for_each(Gather::share);
    }

    pub fn own_gather(&self) -> Option<&Gather> {
        self.gather.get()?.as_deref()
    }

    /// Runs `call` on the owners, if there are any.
    #[inline]
    pub fn with_gather<T>(&self, mut call: impl FnOnce(&Gather) -> T) -> Option<T> {
        if let Some(own) = self.gather.get()?.as_ref().filter(|own| !own.is_shared()) {
            return own.if_open(call).ok();
        }
        loop {
            match gather::shared(self.plain()?)?.if_open(call) {
                Ok(done) => return Some(done),
                Err(undone) => call = undone,
            }
        }
    }

    /// Comes before a transfer at an offset, and tells whether that goes through owners.
    #[inline]
    pub fn begin_gathering(&self) -> Result<bool> {
        self.with_gather(Gather::begin).transpose().map(|begun| begun.is_some())
    }

    /// Has the owners write out and publish what this process has given them.
    pub fn flush_gathered(&self) -> Result<()> {
        self.with_gather(|gather| gather.flush_own(false)).unwrap_or(Ok(()))
    }

    /// Writes out what this node has as an owner, and waits for no other.
    pub fn close_gather(&self) -> Result<()> {
        self.own_gather().map_or(Ok(()), |own| own.close(Host::close))
    }

    /// Keeps other openings from writing while the result lasts, unless one may be doing so. Only rank 0 can.
    pub fn exclude_other_writers(&self) -> Option<SoleWriter> {
        let Files::Plain(file) = &self.files else { return None };
        lock(&self.claim).clone()?.exclude_other_writers(file)
    }

    pub fn plain(&self) -> Option<&PlainFile> {
        if let Files::Plain(file) = &self.files { Some(&**file) } else { None }
    }

    pub fn set(&self) -> Option<&OpenSet> {
        if let Files::Set(set) = &self.files { Some(set) } else { None }
    }

    /// From now on a plain file keeps a [`Witness`]. One rank `is_reader`.
    pub fn keep_witness(&self, is_reader: bool) {
        self.plain().map(|file| self.witness.get_or_init(|| Witness::new(file, is_reader)));
    }

    #[inline]
    pub fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Result<usize> {
        match &self.files {
            Files::Plain(file) => {
                let read =
                    |gather: &Gather| gather.has_begun().then(|| gather.read_at(offset, buffer));
                self.with_gather(read).flatten().unwrap_or_else(|| file.read_at(offset, buffer))
            }
            Files::Set(set) => set.data.read_at(offset, buffer),
        }
    }

    #[inline]
    pub fn write_at(&self, offset: u64, data: &[u8]) -> Result<()> {
        let written = match &self.files {
            Files::Plain(file) => {
                let block = offset..offset + data.len() as u64;
                let write = |gather: &Gather| match gather.has_begun() {
                    true => gather
                        .write(slice::from_ref(&block), data)
                        .map_err(|it| it.leaving_only(block)),
                    false => file.write_at(offset, data).and(gather.note_direct_write()),
                };
                self.with_gather(write).unwrap_or_else(|| file.write_at(offset, data))
            }
            Files::Set(set) => set.data.write_at(offset, data),
        };
        if let Some(witness) = self.witness.get() {
            witness.note_write(offset, if written.is_ok() { data } else { &[] });
        }
        written.map_err(|error| self.note_loss(error))
    }

    /// Gives an empty file its `header`, and publishes that and any cut. Among `logs` on that file system, it takes a turn.
    pub fn write_header(&self, header: &[u8], logs: Option<FileSystem>) -> Result<()> {
        match self.plain().zip(logs) {
            _ if header.is_empty() || self.len()? > 0 => {}
            Some((file, logs)) => Appender::new(file, logs, header).append(&mut &[][..])?,
            None => self.write_at(0, header)?,
        }
        self.publish()
    }

    /// For an `error` that a call is about to return.
    pub fn note_loss(&self, error: Error) -> Error {
        self.loss.note(Severity::Reported, error)
    }

    pub fn preallocate_for_write(&self, offset: u64, len: usize) {
        match &self.files {
            // An owner does so for itself.
            Files::Plain(_) if self.with_gather(Gather::has_begun) == Some(true) => {}
            Files::Plain(file) => file.preallocate_for_write(offset, len),
            Files::Set(set) => set.data.preallocate_for_write(offset, len),
        }
    }

    /// Writes `packed` into ascending `blocks`, if there is a faster way than a call for each. If it gives
    /// `false`, any of them may still be missing.
    pub(super) fn write_blocks(&self, blocks: &[Range<u64>], packed: &[u8]) -> Result<bool> {
        let span = blocks[0].start..blocks[blocks.len() - 1].end;
        self.witness.get().into_iter().for_each(|witness| witness.note_write(span.start, &[]));
        if let Some(written) = self.with_gather(|gather| gather.write(blocks, packed)) {
            return written.map(|()| true).map_err(|it| self.note_loss(it.leaving_only(span)));
        }
        let set = match &self.files {
            Files::Plain(file) => return Ok(file.maps(blocks) && file.store_mapped(blocks, packed)),
            Files::Set(set) => &set.data,
        };
        // One subfile that this rank has open must hold them all.
        let len = (span.end - span.start) as usize;
        Ok(set.striping.pieces(span.start, len).next().is_some_and(|piece| {
            let moved =
                |it: &Range<u64>| it.start - span.start + piece.at..it.end - span.start + piece.at;
            let file = set.subfiles[piece.subfile].direct().filter(|_| piece.len == len);
            file.is_some_and(|it| {
                it.maps(blocks)
                    && it.store_mapped(&Vec::from_iter(blocks.iter().map(moved)), packed)
            })
        }))
    }

    pub fn stripes(&self) -> Stripes {
        match &self.files {
            Files::Plain(file) => file.stripes(),
            Files::Set(set) => Stripes { size: set.data.striping.stripe(), count: 0 },
        }
    }

    /// A call to read costs about as much as this many more bytes in one.
    pub fn bytes_per_call(&self) -> u64 {
        if self.file_system().is_local { LOCAL_CALL } else { REMOTE_CALL }.get() as u64
    }

    /// Blocks that start further apart than this are written faster one by one than together.
    pub fn widest_hole(&self) -> u64 {
        self.bytes_per_call() / if self.file_system().is_local { 2 } else { 1 }
    }

    /// A file that is open only to write can be read too, unless its permissions forbid that.
    pub(super) fn can_read(&self) -> bool {
        self.plain().is_none_or(PlainFile::can_read)
    }

    pub fn len(&self) -> Result<u64> {
        match &self.files {
            Files::Plain(file) => self.with_gather(Gather::len).unwrap_or_else(|| file.len()),
            Files::Set(set) => set.data.len(),
        }
    }

    /// Fails if a write of `len` bytes at `offset` is known to make a file too large.
    pub fn check_write(&self, offset: u64, len: usize) -> Result<()> {
        match &self.files {
            Files::Plain(file) => file.check_len(offset + len as u64),
            Files::Set(set) => set.data.striping.pieces(offset, len).try_for_each(|piece| {
                let (subfile, end) =
                    (&set.data.subfiles[piece.subfile], piece.at + piece.len as u64);
                // A concentrator was started with the same limits as this rank.
                let checked = subfile
                    .direct()
                    .map_or_else(|| check_size_limit(end), |file| file.check_len(end));
                checked.map_err(|error| error.about(subfile.path()))
            }),
        }
        .map_err(|error| self.note_loss(error))
    }

    pub fn set_len(&self, len: u64) -> Result<()> {
        match &self.files {
            Files::Plain(file) => self.past_the_owners(file, || file.set_len(len)),
            Files::Set(set) => set.data.resize(len, FileCall::SetLen),
        }
        .map_err(|error| self.note_loss(error))
    }

    pub fn preallocate(&self, len: u64) -> Result<()> {
        match &self.files {
            Files::Plain(file) => self.past_the_owners(file, || file.preallocate(len)),
            Files::Set(set) => set.data.resize(len, FileCall::Preallocate),
        }
    }

    /// Runs a `change` of the whole file, after all gathered writes and before all reads.
    fn past_the_owners(&self, file: &PlainFile, change: impl Fn() -> Result<()>) -> Result<()> {
        let around = |gather: &Gather| {
            gather.ask_all(OwnerRequest::Flush)?;
            file.invalidate(true);
            change().and(file.publish()).and(gather.ask_all(OwnerRequest::Reset).map(drop))
        };
        self.with_gather(around).unwrap_or_else(change)
    }

    pub fn sync(&self) -> Result<()> {
        self.with_gather(|gather| gather.flush_own(true)).transpose()?;
        self.each_direct(PlainFile::sync).and(self.set().map_or(Ok(()), OpenSet::sync_remote))
    }

    /// Of those that this rank uses itself, the one that needs the most care.
    pub fn file_system(&self) -> FileSystem {
        self.direct().map(|file| file.identity().file_system()).max().unwrap_or_default()
    }

    pub fn has_client_cache(&self) -> bool {
        self.direct().any(PlainFile::has_client_cache)
    }

    /// A failure is that of writes which the file system took and then dropped.
    pub fn publish(&self) -> Result<()> {
        // In a panic the concentrators may have closed.
        let subfiles = self.set().filter(|_| !thread::panicking()).map(|set| &set.data.subfiles);
        let remote = subfiles.into_iter().flatten().try_for_each(Subfile::publish_remote);
        let published = self.each_direct(PlainFile::publish).and(remote);
        published.map_err(|it| self.loss.note(Severity::Unreported, it))
    }

    pub fn has_unpublished(&self) -> bool {
        self.direct().any(PlainFile::has_unpublished)
    }

    /// It rises whenever this rank may know more of the file than another host's cache: with each of its
    /// changes, and each acquire that it makes alone.
    pub fn changes(&self) -> u64 {
        self.direct().map(PlainFile::changes).sum()
    }

    pub fn note_fresh(&self) {
        self.direct().for_each(PlainFile::note_fresh);
    }

    pub fn note_neighbours_write(&self) {
        self.direct().for_each(PlainFile::note_neighbours_write);
    }

    pub fn invalidate(&self, is_quiet: bool) {
        self.direct().for_each(|file| file.invalidate(is_quiet));
        // The owners read through their own opening, which may be another.
        self.with_gather(|gather| gather.host.invalidate());
    }

    pub fn refresh(&self) -> Result<()> {
        self.each_direct(PlainFile::refresh)
    }

    pub fn refresh_len(&self) -> Result<()> {
        self.each_direct(PlainFile::refresh_len)
    }

    /// Whether some transfers go through a concentrator.
    pub fn has_remote_files(&self) -> bool {
        self.set().is_some_and(|set| set.data.subfiles.iter().any(|it| it.direct().is_none()))
    }

    pub fn was_removed(&self) -> bool {
        self.direct().any(PlainFile::was_removed)
    }

    /// The files that this rank has open itself. A concentrator's go through a single cache.
    fn direct(&self) -> impl Iterator<Item = &PlainFile> {
        let subfiles = self.set().into_iter().flat_map(|set| &set.data.subfiles);
        self.plain().into_iter().chain(subfiles.filter_map(Subfile::direct))
    }

    /// Goes on after a failure.
    fn each_direct(&self, act: fn(&PlainFile) -> Result<()>) -> Result<()> {
        let named = |file| act(file).map_err(|it| it.about(file.path()));
        self.plain().map_or_else(|| self.direct().map(named).fold(Ok(()), Result::and), act)
    }

    pub fn lock_transfers(&self) {
        self.direct().for_each(PlainFile::lock_transfers);
    }

    /// Ends this rank's own transfers.
    pub fn close(&self) -> Result<()> {
        self.witness.get().into_iter().for_each(Witness::close);
        self.close_gather().and(self.each_direct(PlainFile::close))
    }

    /// Does this rank's part in removing the file.
    pub fn remove(&self, rank: usize) -> Result<()> {
        match &self.files {
            Files::Plain(file) if rank == 0 => file.remove(),
            Files::Plain(_) => Ok(()),
            Files::Set(set) => set.remove(),
        }
    }

    /// Closes what this rank had concentrators open, and ends its claim, once no rank uses the file.
    pub fn release(&self) -> Result<()> {
        let released = self.set().map_or(Ok(()), OpenSet::release);
        lock(&self.claim).take();
        released
    }
}
