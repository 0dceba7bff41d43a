//! GlusterFS, whose client has caches of its own below the kernel's.
//!
//! | Its translator | Keeps | Until |
//! |---|---|---|
//! | `write-behind` | Writes | A later request needs them at the server |
//! | `md-cache` | Attributes, and with them what a name leads to | The clock's next second, unless the file is in use |
//! | `quick-read` | The content of a file that had at most 64 KiB when it was looked up | The clock's next second, or a change through this client |
//!
//! `fsync` gets past the first two only. `O_DIRECT` and `fcntl` locks get past none.
//!
//! To publish, we `fallocate` the first byte, which waits for no disk. A rank that has not written refreshes by
//! `fdatasync` and a listing of the folder. An opening to read instead reads the last byte, or lists the folder if
//! `quick-read` may have the file; it syncs only such a file that is not among its folder's first 64.
//!
//! If a listing meets a rename, the server may go on listing the name with the file that it has replaced. Each
//! such listing leads the client's name back to that file.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirEntryExt, FileExt, MetadataExt};
use std::path::Path;
use std::thread;
use std::time::{Duration, SystemTime};

use rustix::fs::{Advice, FallocateFlags, fadvise, fallocate, fgetxattr, getxattr, statfs};
use rustix::io::Errno;

use super::driver::{Driver, fetch_attributes};
use super::fuse::FUSE;
use super::mounts;
use crate::store::range_lock;

pub const GLUSTER: Driver = Driver {
    name: "GlusterFS",
    magic: &[],
    mount_types: &[MOUNT_TYPE],
    has_common_inodes: true,
    hidden_prefix: None,
    confuses_files: false,
    // The client would stop writing behind.
    preallocates: false,
    touch,
    drop_content: revalidate_content,
    refresh_opened,
    confirms_name,
    is_name_current: Some(is_current),
    ..FUSE
};

const MOUNT_TYPE: &str = "fuse.glusterfs";

/// The longest file that `quick-read` keeps.
const QUICKLY_READ: u64 = 64 << 10;

/// A longer listing costs the server more than the sync of a small file.
const SHORT_LISTING: usize = 64;

/// The client reads a coarse clock, which lags by up to a tick.
const CLOCK_LAG: Duration = Duration::from_millis(20);

/// Publishes and refreshes in one request, with no wait for the server's disk. Allocating the first
/// byte changes no content, yet it waits for pending writes and empties the caches. Returns `false`
/// if the volume cannot do that.
fn touch(file: &File) -> io::Result<bool> {
    match fallocate(file, FallocateFlags::KEEP_SIZE, 0, 1) {
        Ok(()) => Ok(true),
        Err(Errno::OPNOTSUPP | Errno::NOSYS | Errno::NOSPC | Errno::DQUOT | Errno::INTR) => {
            Ok(false)
        }
        Err(error) => Err(error.into()),
    }
}

/// A file that the client knows to be long is not in `quick-read`, and the reply to a read has the attributes.
/// A listing refreshes both for all its files.
fn refresh_opened(file: &File, path: &Path, len: u64) -> io::Result<bool> {
    if len > QUICKLY_READ {
        fadvise(file, 0, None, Advice::DontNeed)?;
        return Ok(file.read_at(&mut [0], len - 1)? == 1);
    }
    // The client puts the real opening off until a request needs it, and the file must outlast its name.
    let is_open = range_lock::is_locked_by_others(file, 0..1).is_ok();
    let inode = file.metadata()?.ino();
    Ok(is_open && listing(file, path).take(SHORT_LISTING).any(|it| it == inode))
}

/// The inodes in the file's folder.
fn listing(file: &File, path: &Path) -> impl Iterator<Item = u64> {
    let entries = fs::read_dir(folder_of(&mounts::real_path(file, path)));
    entries.into_iter().flatten().flatten().map(|entry| entry.ino())
}

/// Rids `quick-read` of old content without changing the file, once the client's attributes are fresh.
fn revalidate_content(file: &File, path: &Path) -> io::Result<()> {
    let (metadata, started) = (fetch_attributes(file)?, since_epoch());
    // What it serves was right earlier in this second. One more allows for the writer's clock.
    if metadata.stx_ctime.tv_sec.saturating_add(1) < started.as_secs().cast_signed() {
        return Ok(());
    }
    let expiry = Duration::from_secs(started.as_secs() + 1) + CLOCK_LAG;
    // It checks the files that a listing passes, which in all but huge folders beats waiting.
    if !listing(file, path).take_while(|_| since_epoch() < expiry).any(|it| it == metadata.stx_ino)
    {
        thread::sleep(expiry.saturating_sub(since_epoch()));
    }
    Ok(())
}

/// The server's path of the file covers all its folders, if the rest is where the volume is mounted.
fn confirms_name(file: Option<&File>, path: &Path) -> bool {
    let whole = path.as_os_str().as_bytes();
    let mount_point = || whole.strip_suffix(&path_in_volume(file, path).ok()??[..]);
    mounts::is_root_of(MOUNT_TYPE, whole)
        || mount_point().is_some_and(|it| mounts::is_root_of(MOUNT_TYPE, it))
}

/// Whether the server agrees with the client on what `path` leads to. Missing names are not cached.
///
/// With `hurries`, it tries to make the client notice its error. Doing so again and again would keep
/// the old entry in use, and so alive.
fn is_current(path: &Path, hurries: bool) -> bool {
    let found = path.ancestors().find_map(|path| match fs::canonicalize(path) {
        Err(error) if error.kind() != ErrorKind::StaleNetworkFileHandle => None,
        found => Some(found.and_then(|path| Ok((fs::metadata(&path)?, path)))),
    });
    let Some(Ok((metadata, path))) = found else { return found.is_none() };
    let is_on_volume = |it: &&Path| fs::metadata(it).is_ok_and(|it| it.dev() == metadata.dev());
    let mount_point = path.ancestors().take_while(is_on_volume).last().unwrap_or(&path);
    let within = &path.as_os_str().as_bytes()[mount_point.as_os_str().len()..];
    if within.is_empty() {
        return true;
    }

    let is_listed = || {
        let is_it = |entry: fs::DirEntry| entry.ino() == metadata.ino() && entry.path() == path;
        // A folder without read permission cannot be listed, and must still work.
        fs::read_dir(folder_of(&path)).map_or(true, |entries| entries.flatten().any(is_it))
    };
    match path_in_volume(None, &path) {
        Ok(Some(found)) => {
            // What is mounted may be a folder of the volume.
            let is_below_folder = || match path_in_volume(None, mount_point) {
                Ok(Some(folder)) => found == [&folder, within].concat(),
                _ => is_listed(),
            };
            let is_current = found == within || is_below_folder();
            if !is_current && hurries {
                // A listing corrects a name that has passed to another file.
                is_listed();
            }
            is_current
        }
        // This answer also makes the client forget the file.
        Err(Errno::NOENT | Errno::STALE) => false,
        // The file has several names, or has lost its name and is still open somewhere, or the
        // volume records no paths.
        Ok(None) | Err(_) => {
            // The server may still list a file that has no name. It fails this request for one, and
            // so makes the client forget it.
            let _ = statfs(&path);
            fs::metadata(&path).is_ok_and(|it| it.ino() == metadata.ino()) && is_listed()
        }
    }
}

/// The server's path of the open `file` or else of that at `path`, with no slash at its end.
///
/// Gives `None` if it lists several, with colons between them. Those may be garbled, and may include
/// a name that has passed to another file.
fn path_in_volume(file: Option<&File>, path: &Path) -> Result<Option<Vec<u8>>, Errno> {
    let mut found = vec![0; 16 << 10];
    let (name, room) = ("glusterfs.gfidtopath", &mut found[..]);
    let len = match file {
        Some(file) => fgetxattr(file, name, room),
        None => getxattr(path, name, room),
    }?;
    found.truncate(found[..len].iter().rposition(|it| !b"/\0".contains(it)).map_or(0, |at| at + 1));
    Ok((!found.contains(&b':')).then_some(found))
}

fn folder_of(path: &Path) -> &Path {
    path.parent().unwrap_or(path)
}

fn since_epoch() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}
