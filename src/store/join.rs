//! Opening on all ranks the file that rank 0 has open. All of this is collective.

use std::io::ErrorKind;
use std::iter;
use std::path::Path;

use rustix::io::Errno;

use super::{Access, Creation, Identity, PlainFile};
use crate::context::{Call, Contribution, Team};
use crate::{Error, Result};

const SAME_FILE: &str = "every rank must reach the same file, so use a shared file system";

/// Rank 0's file. That rank opens first, so that only it can make the file.
#[derive(Debug)]
pub struct First {
    /// On rank 0.
    pub file: Option<PlainFile>,
    pub identity: Identity,
    /// Whether a failure can lead to another attempt.
    pub may_retry: bool,
}

impl First {
    /// Opens the file at `path` on the other ranks, unless some rank is not `ready`. If that fails,
    /// a new file is removed. `named` puts this rank's spelling of the path into an error.
    pub fn join(
        &mut self,
        team: &mut Team,
        (path, access): (&Path, Access),
        ready: Result<()>,
        named: impl Fn(Error) -> Error,
    ) -> Result<PlainFile> {
        let later = self.file.is_none().then(|| self.follow(path, access));
        let later = later.transpose().map_err(|error| match error.kind() {
            ErrorKind::NotFound => error.hint(SAME_FILE),
            _ => error,
        });
        let opened = later.as_ref().ok().and_then(Option::as_ref);
        let differs = ready.and(later.as_ref().map_err(Error::clone)).and_then(|_| {
            let differs = opened.is_some_and(|it| it.identity().differs_from(self.identity));
            if differs && access.write { Err(other_file()) } else { Ok(differs) }
        });
        let no_copy = |_: &_| {
            let cause = "the ranks' files differ, in content or in modification time";
            named(Error::invalid(cause).hint(SAME_FILE))
        };
        let own = iter::once(opened.or(self.file.as_ref()));
        let joined = check_copies(team, differs.map_err(&named), own, no_copy);
        if let Err(error) = joined.and_then(|()| self.check_unreplaced(team)) {
            let made = self.file.as_ref().filter(|file| file.is_new());
            return team.agree(Call::Open, made.map_or(Ok(()), PlainFile::remove)).and(Err(error));
        }
        later?.or_else(|| self.file.take()).ok_or_else(other_file)
    }

    /// Where inodes tell that it is rank 0's file, this host's name needs no refreshing.
    fn follow(&self, path: &Path, access: Access) -> Result<PlainFile> {
        let tells = |identity: Identity| identity.file_system().has_common_inodes;
        let cached =
            tells(self.identity).then(|| PlainFile::open_as_cached(path, access, Creation::Never));
        match cached {
            Some(Ok(file))
                if tells(file.identity()) && !file.identity().differs_from(self.identity) =>
            {
                Ok(file)
            }
            other => (drop(other), PlainFile::open(path, access, Creation::Never)).1,
        }
    }

    /// Where inodes don't tell, the others may have opened a file that has replaced rank 0's.
    fn check_unreplaced(&self, team: &mut Team) -> Result<()> {
        if !self.may_retry || team.nodes() == 1 || self.identity.file_system().has_common_inodes {
            return Ok(());
        }
        let was_replaced = self.file.as_ref().is_some_and(PlainFile::was_replaced);
        team.agree(Call::Open, if was_replaced { Err(Error::os(Errno::STALE)) } else { Ok(()) })
    }
}

pub fn other_file() -> Error {
    Error::invalid("rank 0 has another file open").hint(SAME_FILE)
}

/// Agrees on `differs`, which says whether this rank has other files open than the first to open them.
/// If any has, all ranks' `files` must be copies, as in containers that each have the same image.
pub fn check_copies<'f>(
    team: &mut Team,
    differs: Result<bool>,
    files: impl Iterator<Item = Option<&'f PlainFile>> + Clone,
    refuse: impl Fn(&PlainFile) -> Error,
) -> Result<()> {
    let own = differs.map(|differs| Contribution::amount(differs.into()));
    if team.round(Call::Open, own, |_| Ok(0))?.total == 0 {
        return Ok(());
    }
    let digests = files.clone().map(|file| file.map_or(Ok(0), PlainFile::digest));
    let digests: Vec<_> = team.agree(Call::Open, digests.collect())?;
    let largest = team.max(Call::Open, &digests)?;
    let odd = files
        .zip(digests.iter().zip(&largest))
        .find_map(|(file, (own, all))| file.filter(|_| own != all));
    team.agree(Call::Open, odd.map_or(Ok(()), |file| Err(refuse(file))))
}
