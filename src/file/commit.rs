//! Putting a new file in the place of the old one.

use std::io::ErrorKind;
use std::thread;

use sharedfp_rma::sync::lock;

use super::File;
use crate::context::Call;
use crate::replace::Decision;
use crate::stage::{Downstream, Occasion};
use crate::{Error, Result};

impl File {
    /// Closes a file that was opened to [`replace`](crate::OpenOptions::replace) another, and gives
    /// it that one's name in one step. Collective.
    ///
    /// The data is made durable first, and then the name. So after a kill or a power cut at any
    /// moment, the name gives the whole old file or the whole new one. Once this has returned, it
    /// gives the new one on every rank's host. On NFS and FUSE, a kill can leave the old one
    /// [under another name](crate::OpenOptions::replace).
    ///
    /// It fails if any rank has failed to store bytes in the file, even if they were written again
    /// since; a call that was merely refused does not count. After an error the old file stays and the
    /// new one is discarded, unless the error says otherwise. A file that was not opened to replace
    /// is closed, with an error.
    ///
    /// ```
    /// # let dir = tempfile::tempdir()?;
    /// # let path = dir.path().join("state");
    /// # let universe = sharedfp::mpi::initialize().unwrap();
    /// # let world = universe.world();
    /// std::fs::write(&path, "old")?;
    /// let mut next = sharedfp::File::options().write(true).replace(true).open(&world, &path)?;
    /// next.write_ordered(b"new")?;
    /// assert_eq!(std::fs::read(&path)?, b"old");
    /// next.commit()?;
    /// assert_eq!(std::fs::read(&path)?, b"new");
    /// # Ok::<(), std::io::Error>(())
    /// ```
    pub fn commit(mut self) -> Result<()> {
        let (path, replacement) = (self.engine.path.clone(), self.engine.replacement.clone());
        let synced = self.sync_to_commit();
        let decision = if synced.is_ok() { Decision::Approved } else { Decision::GivenUp };
        replacement.iter().for_each(|it| *lock(&it.decision) = decision);
        let closed = synced.and(self.close());
        let committed = if replacement.is_some_and(|it| it.is(Decision::Committed)) {
            closed.map_err(|error| error.hint("the new file has the name all the same"))
        } else {
            let cause = "a rank has left before the new file could take the name";
            closed.and(Err(Error::new(ErrorKind::Other, cause)))
        };
        committed.map_err(|error| error.into_part_of(Call::Commit, &path))
    }

    /// Closes a file that was opened to [`replace`](crate::OpenOptions::replace) another, and removes
    /// it. The old file stays. Collective.
    ///
    /// A file that was not opened to replace is closed and kept, with an error.
    pub fn discard(self) -> Result<()> {
        let Some(replacement) = self.engine.replacement.clone() else {
            let error = replaces_none().during("discard", Some(&self.engine.path));
            return self.close().and(Err(error));
        };
        *lock(&replacement.decision) = Decision::GivenUp;
        self.close()
    }

    /// Collective.
    fn sync_to_commit(&mut self) -> Result<()> {
        self.collective(Call::Commit, |file, call| {
            let ready = if file.engine.replacement.is_none() {
                Err(replaces_none())
            } else if thread::panicking() {
                Err(Error::new(ErrorKind::Other, "nothing is committed in a panic"))
            } else {
                file.engine.release(Occasion::Commit)
            };
            file.team.agree(call, ready)
        })?;
        self.sync()
    }
}

fn replaces_none() -> Error {
    Error::invalid("the file replaces no other")
        .hint("open it with `replace(true)`, or call `sync` and `close`")
}
