//! Refreshing what a client has cached of a path, which may be that it does not exist.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::{self, Path};
use std::thread;
use std::time::{Duration, Instant};

use rustix::fs::{AtFlags, CWD, StatxFlags, statx};

use super::{ClientCache, FileSystem, Trust, gluster};
use crate::{Error, Result};

/// As many as Linux follows.
pub const MOST_LINKS: usize = 40;
/// Gluster's client keeps a name for a second, as installed.
const TIMEOUT: Duration = Duration::from_secs(10);
const RETRY_AFTER: Duration = Duration::from_millis(20);

/// Makes this host's next look-up of `path` show what other hosts have done to it.
pub fn refresh_name(path: &Path, trust: Trust) -> Result<()> {
    let Some(file_system) = distrusted(path, trust) else { return Ok(()) };
    let path = path::absolute(path).map_err(Error::os)?;
    let started = Instant::now();
    for attempt in 0.. {
        look_up_again(&path, &mut { MOST_LINKS });
        if file_system != FileSystem::Gluster || gluster::is_current(&path, attempt == 0) {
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
pub fn refresh_content(path: &Path, trust: Trust) -> Result<()> {
    refresh_name(path, trust)?;
    let Some(file_system) = distrusted(path, trust) else { return Ok(()) };
    // The caller's own opening reports why this one fails.
    match fs::metadata(path).is_ok_and(|file| file.is_file()).then(|| File::open(path)) {
        Some(Ok(file)) => ClientCache::new(file_system, false).refresh(&file, path),
        _ => Ok(()),
    }
}

/// The file system of `path`, if it needs care.
fn distrusted(path: &Path, trust: Trust) -> Option<FileSystem> {
    let file_system = (trust != Trust::All).then(|| FileSystem::holding(path))?;
    file_system.needs_care(trust).then_some(file_system)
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
