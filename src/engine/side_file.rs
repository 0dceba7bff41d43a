//! The file that has an opening's windows where nothing else can: an `fcntl` lock makes its epochs
//! exclusive, and each one refreshes the host's cache and publishes what it wrote.

use std::fs;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use rustix::io::Errno;
use sharedfp_rma::sync::lock;

use crate::context::transport::SideFile;
use crate::context::{Call, Contribution, Team};
use crate::hash::unique_number;
use crate::store::range_lock::{self, Kind};
use crate::store::{Access, Coherence, Creation, PlainFile};
use crate::{Error, Result};

const CALL: Call = Call::Open;
/// To `fcntl`, an empty range has no end.
const WHOLE: Range<u64> = 0..0;

#[derive(Debug)]
struct LockedFile {
    data: PlainFile,
    /// A descriptor for the lock alone, until the file is released.
    lockable: Mutex<Option<fs::File>>,
}

/// Makes one in the folder of `path`, and fails unless its lock keeps all other nodes out. Collective.
pub fn create(team: &mut Team, path: &Path, coherence: Coherence) -> Result<Arc<dyn SideFile>> {
    let number = team.round(CALL, Ok(Contribution::default()), |_| Ok(unique_number()))?.value;
    let name = path_beside(path, number);
    let open = |creation| {
        let opened = LockedFile::open(&name, coherence, creation);
        opened.map_err(|error| error.hint("that was opening a side file in its folder"))
    };
    let made = (team.rank() == 0).then(|| open(Creation::Always)).transpose();
    let file = team.agree(CALL, made)?.map_or_else(|| open(Creation::Never), Ok);
    let file = team.agree(CALL, file)?;
    check_lock(team, &file).map(|()| Arc::new(file) as _)
}

fn path_beside(path: &Path, number: u64) -> PathBuf {
    // Ranks may reach the file by links from different folders.
    let path = fs::canonicalize(path).unwrap_or_else(|_| path.to_owned());
    path.with_file_name(format!(".sharedfp-{number:016x}"))
}

/// Some mounts keep each host's locks to itself. Collective.
fn check_lock(team: &mut Team, file: &LockedFile) -> Result<()> {
    let is_holder = team.rank() == 0;
    let is_rival = !is_holder && team.topology().neighbours()[0] == team.rank();
    let try_lock = || match file
        .with_lockable(|it| range_lock::try_lock(it, Kind::Write, WHOLE).map_err(Error::os))
    {
        Ok(is_locked) if is_locked == is_holder => Ok(()),
        Ok(_) => Err(Error::unsupported("a side file's lock does not reach from host to host")),
        Err(error) => Err(error.hint("that was locking a side file")),
    };
    team.agree(CALL, if is_holder { try_lock() } else { Ok(()) })?;
    team.agree(CALL, if is_rival { try_lock() } else { Ok(()) })?;
    team.agree(CALL, if is_holder { file.unlock() } else { Ok(()) })
}

impl LockedFile {
    fn open(path: &Path, coherence: Coherence, creation: Creation) -> Result<Self> {
        let data = PlainFile::open(path, Access { read: true, write: true, coherence }, creation)?;
        let file = Self { data, lockable: Mutex::default() };
        *lock(&file.lockable) =
            Some(fs::File::options().write(true).open(path).map_err(Error::os)?);
        Ok(file)
    }

    fn with_lockable<T>(&self, call: impl FnOnce(&fs::File) -> Result<T>) -> Result<T> {
        call(lock(&self.lockable).as_ref().ok_or_else(|| Error::os(Errno::BADF))?)
    }
}

impl SideFile for LockedFile {
    fn lock(&self) -> Result<()> {
        self.with_lockable(|it| {
            range_lock::wait_to_lock(it, Kind::Write, &WHOLE).map_err(Error::os)
        })
        .map(|()| self.data.invalidate(false))
    }

    fn unlock(&self) -> Result<()> {
        self.data
            .publish()
            .and(self.with_lockable(|it| range_lock::unlock_all(it).map_err(Error::os)))
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Result<()> {
        let read = self.data.read_at(offset, buffer)?;
        buffer[read..].fill(0);
        Ok(())
    }

    fn write_at(&self, offset: u64, data: &[u8]) -> Result<()> {
        // The range of a failure is none of the user's file.
        self.data.write_at(offset, data).map_err(|error| error.leaving_only(0..0))
    }

    fn release(&self) -> Result<()> {
        // A client keeps a removed file under another name while it is open.
        lock(&self.lockable).take();
        let closed = self.data.close();
        closed.and(if self.data.is_new() { self.data.remove() } else { Ok(()) })
    }
}

/// For an opening that fails.
impl Drop for LockedFile {
    fn drop(&mut self) {
        let _ = self.release();
    }
}
