//! The calls on a file as a whole: flushing, syncing, closing and deleting it.

use std::path::Path;

use mpi::topology::SimpleCommunicator;
use mpi::traits::Communicator;

use super::File;
use crate::context::variables::CLIENT_CACHES;
use crate::context::{Call, Team};
use crate::stage::{Downstream, Occasion};
use crate::store::{Coherence, lookup, refresh_name};
use crate::{Error, Result, replace, subfiling};

impl File {
    /// Removes the file at rank 0's `path`, and the whole set if it is the stub of a
    /// [subfiled](crate::Subfiling) one. Collective.
    pub fn delete<C: Communicator + ?Sized>(comm: &C, path: impl AsRef<Path>) -> Result<()> {
        let path = path.as_ref();
        let delete = || {
            let mut team = Team::open(comm, Call::Delete, format!("{path:?}"), Ok(0))?;
            let coherence = Coherence::of(CLIENT_CACHES.agree(&mut team, Call::Delete)?);
            // The stub goes last, so that a set that is half gone cannot pass for an empty file.
            let remove = || {
                replace::remove_with_spare(path).map_err(|it| it.during(Call::Delete, Some(path)))
            };
            lookup::searching(coherence, || {
                subfiling::delete_set(&mut team, path)?;
                team.announce(Call::Delete, Ok(()), remove)
            })?;
            // This is for the program's own look-ups, so a failure is none of the call.
            let _ = refresh_name(path, coherence);
            team.close()
        };
        delete().map_err(|error: Error| error.during(Call::Delete, Some(path)))
    }

    /// Makes a communicator of the file's ranks, for the program's own messages. Collective.
    pub fn communicator(&mut self) -> Result<SimpleCommunicator> {
        self.collective(Call::Communicator, |file, call| {
            file.team.agree(call, file.engine.check())?;
            let copy = file.team.duplicate(call)?.into_rsmpi();
            file.team.agree(call, copy.map_err(Error::from))
        })
    }

    /// Hands all ranks' [buffered](crate::Buffering) writes and the
    /// [metadata cache](crate::MetadataCache) to the operating system, and drops what this rank has read
    /// ahead. It also writes this rank's [gathered](crate::OpenOptions::gather_writes) writes, and its
    /// [results](Self::write_in_sequence) that are due. Not collective.
    pub fn flush(&self) -> Result<()> {
        self.independent("flush", || {
            self.engine.release(Occasion::Flush).and(self.requests().check())
        })
    }

    /// Makes all ranks' writes durable and visible to all ranks. Collective.
    ///
    /// Once a sync has failed, later ones and [`close`](Self::close) fail too, because the
    /// operating system has dropped the data. They also fail while a [`Request`](crate::Request) has failed and has
    /// not been waited for.
    pub fn sync(&mut self) -> Result<()> {
        self.collective(Call::Sync, |file, call| {
            file.team.agree(call, file.engine.release(Occasion::Sync))?;
            let synced = if file.engine.access.write { file.engine.store.sync() } else { Ok(()) };
            let checked = file
                .requests()
                .check()
                .and(synced)
                .and(file.engine.stages.results.sequence.check());
            file.team.agree(call, checked)?;
            file.engine.note_carried_published();
            file.engine.acquire_all(&mut file.team, call)
        })
    }

    /// Closes the file, and reports what dropping it would hide. Collective. It does not
    /// [`sync`](Self::sync).
    ///
    /// It fails if a [replacement](crate::OpenOptions::replace) has data, which is then discarded; call
    /// [`commit`](Self::commit) or [`discard`](Self::discard) instead. It fails too if another program
    /// has removed or emptied a file that was opened to [append](crate::OpenOptions::append).
    ///
    /// While one rank waits here, the others' collective calls on the file fail and name it.
    /// During a panic it waits for nobody, so it cannot
    /// [delete the file](crate::OpenOptions::delete_on_close), and fails if it was to.
    pub fn close(mut self) -> Result<()> {
        self.team.close().map_err(|error| error.during(Call::Close, Some(&self.engine.path)))?;
        // One that stays is still true, and the call must not fail on this rank alone.
        self.engine.stages.results.bookmark.get().map(|it| lookup::remove_file(it));
        Ok(())
    }
}
