//! Refreshing what a client has cached of a path, which may be that it does not exist.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::{self, Path};
use std::thread;
use std::time::{Duration, Instant};

use rustix::fs::{AtFlags, CWD, StatxFlags, statx};

use super::{ClientCache, FileSystem};
use crate::store::Coherence;
use crate::{Error, Result};

/// As many as Linux follows.
pub const MOST_LINKS: usize = 40;
/// Gluster's client keeps a name for a second, as installed.
const TIMEOUT: Duration = Duration::from_secs(10);
const RETRY_AFTER: Duration = Duration::from_millis(20);

/// Makes this host's next look-up of `path` show what other hosts have done to it.
pub fn refresh_name(path: &Path, coherence: Coherence) -> Result<()> {
    if coherence == Coherence::AssumeCoherent {
        return Ok(());
    }
    let path = path::absolute(path).map_err(Error::os)?;
    let (file_system, found, _) = FileSystem::nearest(&path);
    // The look-up may have failed on a stale name, or on a link that leads nowhere.
    let is_missing =
        || fs::symlink_metadata(&path).is_err_and(|it| it.kind() == ErrorKind::NotFound);
    let is_current = || {
        (file_system.confirms_name)(None, found)
            && (found == path || Some(found) == path.parent() && is_missing())
    };
    if !file_system.is_incoherent(coherence) || is_current() {
        return Ok(());
    }
    let started = Instant::now();
    for attempt in 0.. {
        look_up_again(&path, &mut { MOST_LINKS });
        if file_system.is_name_current.is_none_or(|it| it(&path, attempt == 0)) {
            return Ok(());
        } else if started.elapsed() > TIMEOUT {
            break;
        } else if attempt > 0 {
            thread::sleep(RETRY_AFTER);
        }
    }
    let cause =
        "another host has moved or removed it, and this host's cache still has the old name";
    Err(Error::new(ErrorKind::StaleNetworkFileHandle, cause)
        .hint("close the old file in other programs on this host, and try again"))
}

/// The same, and its next read of the file too.
pub fn refresh_content(path: &Path, coherence: Coherence) -> Result<()> {
    refresh_name(path, coherence)?;
    let Some(file_system) = incoherent(path, coherence) else { return Ok(()) };
    // The caller's own opening reports why this one fails.
    match fs::metadata(path).ok().filter(|it| it.is_file()).map(|it| (File::open(path), it.len())) {
        Some((Ok(file), len)) => {
            ClientCache::new(file_system, false).refresh_opened(&file, path, len)
        }
        _ => Ok(()),
    }
}

/// Makes this host forget that `path` was missing, and tells whether it is worth another look-up.
pub fn forget_missing(path: &Path) -> bool {
    (FileSystem::holding(path).forget_missing)(path)
}

/// Comes before an opening of `path`, which fails where a client below the kernel has the name of a
/// removed file. Other clients would remember that it was missing just now.
pub fn forget_stale_name(path: &Path) {
    if FileSystem::holding(&path.with_file_name(".")).is_name_current.is_some() {
        // The opening reports what is still wrong.
        let _ = refresh_name(path, Coherence::Detect);
    }
}

/// The file system of `path`, if it is incoherent.
fn incoherent(path: &Path, coherence: Coherence) -> Option<FileSystem> {
    let file_system =
        (coherence != Coherence::AssumeCoherent).then(|| FileSystem::holding(path))?;
    file_system.is_incoherent(coherence).then_some(file_system)
}

/// Has the kernel ask the file system for each part of `path`. The caller's own look-up reports
/// whatever is wrong with it.
fn look_up_again(path: &Path, links_left: &mut usize) {
    let Some(folder) = path.parent() else { return };
    look_up_again(folder, links_left);
    // The kernel trusts no cached name that it is asked to create. A folder cannot be linked, so
    // this creates nothing.
    let _ = fs::hard_link("/", path);
    // NFS forgets the names in a folder only when it sees that the folder has changed.
    let _ = statx(CWD, path, AtFlags::STATX_FORCE_SYNC, StatxFlags::BASIC_STATS);
    if let Ok(target) = fs::read_link(path)
        && *links_left > 0
    {
        *links_left -= 1;
        look_up_again(&folder.join(target), links_left);
    }
}
