use std::io::ErrorKind;
use std::sync::Mutex;
use std::{fs, mem};

use sharedfp_rma::sync::lock;

use super::{
    Access, Coherence, Creation, FileCall, Mark, PlainFile, Striped, Subfile, forget_missing,
    refresh_content,
};
use crate::layout::Owners;
use crate::{Error, Result};

/// A subfiled file.
#[derive(Debug)]
pub struct OpenSet {
    pub data: Striped,
    /// The rank that opened each subfile first, and that serves it if need be. Where set-aside ranks
    /// do that, the concentrators.
    pub owners: Owners,
    /// Whether any rank reaches a subfile through its concentrator.
    pub has_concentrators: bool,
    pub upkeep: Mutex<Upkeep>,
}

/// The parts of a set that this rank looks after.
#[derive(Debug)]
pub struct Upkeep {
    /// The concentrators' own handles that it syncs, removes and closes.
    pub kept: Vec<Subfile>,
    /// On rank 0, the config and the stub of a set that is to be deleted.
    pub config_and_stub: Vec<PlainFile>,
    /// On rank 0, for a set with an id that is open for writing.
    pub mark: Option<Mark>,
}

impl OpenSet {
    /// Syncs what this rank had concentrators open.
    pub fn sync_remote(&self) -> Result<()> {
        lock(&self.upkeep).kept.iter().map(|it| it.run(FileCall::Sync)).fold(Ok(()), Result::and)
    }

    /// Sees to it that `h5fuse`, which writes only the bytes that subfiles have, leaves nothing of
    /// the mark. All ranks must have closed, and none have released.
    pub fn prepare_stub_for_h5fuse(&self) -> Result<()> {
        let Some(mark) = lock(&self.upkeep).mark.take() else { return Ok(()) };
        let striping = self.data.striping;
        let (mut len, mut short) = (0, Vec::new());
        for (index, subfile) in self.data.subfiles.iter().enumerate() {
            let share = striping.share(index, Mark::LEN);
            if share == 0 && len >= Mark::LEN {
                break;
            }
            let Some(has) = reopened(subfile, Subfile::len)? else { return Ok(()) };
            len = striping.end_of(index, has).max(len);
            short.extend((has < share).then_some((subfile, share)));
        }
        if len < Mark::LEN {
            return mark.erase().map_err(Error::os);
        }
        // Unlike setting the length, this cannot cut off what another opening writes meanwhile.
        short.into_iter().try_for_each(|(subfile, share)| {
            reopened(subfile, |subfile| subfile.run(FileCall::Preallocate(share))).map(drop)
        })
    }

    /// Closes the rest, once all ranks are done.
    pub fn release(&self) -> Result<()> {
        lock(&self.upkeep)
            .kept
            .drain(..)
            .map(|file| file.run(FileCall::Close))
            .fold(Ok(()), Result::and)
    }

    /// Lets other programs on this host see the subfiles that concentrators wrote and have closed.
    /// An opening of ours refreshes by itself, so a failure here does not count.
    pub fn refresh_remote(&self, coherence: Coherence) {
        for subfile in &self.data.subfiles {
            if let Subfile::Remote(file) = subfile
                && file.file_system().is_incoherent(coherence)
            {
                let _ = refresh_content(&file.path, coherence);
                if fs::symlink_metadata(&file.path).is_err() {
                    forget_missing(&file.path);
                }
            }
        }
    }

    /// The stub goes last, so that a set that is half gone cannot pass for an empty file.
    pub fn remove(&self) -> Result<()> {
        let Upkeep { kept, config_and_stub, mark } = &mut *lock(&self.upkeep);
        let own = self
            .data
            .subfiles
            .iter()
            .filter(|it| it.direct().is_some() && !config_and_stub.is_empty())
            .chain(&*kept);
        own.map(|it| it.run(FileCall::Remove)).fold(Ok(()), Result::and)?;
        // A FUSE file system hides an open file in place of removing it, until it is closed.
        *mark = None;
        let remove = |file: &PlainFile| file.remove().map_err(|it: Error| it.about(file.path()));
        mem::take(config_and_stub).iter().try_for_each(remove)
    }
}

/// Runs `call` on a subfile that this rank has closed, unless it was moved or replaced meanwhile.
fn reopened<T>(subfile: &Subfile, call: impl FnOnce(&Subfile) -> Result<T>) -> Result<Option<T>> {
    let Some(closed) = subfile.direct() else { return call(subfile).map(Some) };
    let open = match PlainFile::open(
        closed.path(),
        Access { read: true, write: true, ..closed.access() },
        Creation::Never,
    ) {
        Ok(file) if !file.identity().differs_from(closed.identity()) => Subfile::Direct(file),
        Err(error) if error.kind() != ErrorKind::NotFound => {
            return Err(error.about(closed.path()));
        }
        _ => return Ok(None),
    };
    call(&open).and_then(|value| open.run(FileCall::Close).map(|()| Some(value)))
}
