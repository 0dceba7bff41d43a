//! What the kernel's tables tell, with no request to a file system.

use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};

use rustix::fs::{major, minor};

/// A line of the mount table.
struct Mount<'t> {
    device: &'t str,
    /// The folder of the file system that is mounted, and where.
    root: &'t str,
    point: &'t str,
    kind: &'t str,
    options: &'t str,
}

fn find<T>(mut pick: impl FnMut(Mount<'_>) -> Option<T>) -> Option<T> {
    let table = fs::read("/proc/self/mountinfo").ok()?;
    String::from_utf8_lossy(&table).lines().find_map(|line| {
        let (mount, file_system) = line.split_once(" - ")?;
        let (mut mount, mut file_system) = (mount.split(' '), file_system.split(' '));
        let (device, root, point) = (mount.nth(2)?, mount.next()?, mount.next()?);
        pick(Mount { device, root, point, kind: file_system.next()?, options: file_system.nth(1)? })
    })
}

fn of_device<T>(device: u64, read: impl Fn(Mount<'_>) -> T) -> Option<T> {
    let device = format!("{}:{}", major(device), minor(device));
    find(|mount| (mount.device == device).then(|| read(mount)))
}

/// Such as `fuse.glusterfs`.
pub fn type_of(device: u64) -> Option<String> {
    of_device(device, |mount| mount.kind.to_owned())
}

/// Whether `device` is mounted so that its locks bind this host only.
pub fn has_local_locks(device: u64) -> bool {
    let is_local =
        |option: &str| matches!(option, "local_lock=all" | "local_lock=posix" | "localflock");
    of_device(device, |mount| mount.options.split(',').any(is_local)) == Some(true)
}

/// Whether a whole file system of this type is mounted at `path`.
pub fn is_root_of(kind: &str, path: &[u8]) -> bool {
    find(|it| (it.kind == kind && it.root == "/" && it.point.as_bytes() == path).then_some(()))
        .is_some()
}

/// The path of a `file` that was opened by `path`, with no links in it.
pub fn real_path(file: &File, path: &Path) -> PathBuf {
    fs::read_link(format!("/proc/self/fd/{}", file.as_raw_fd())).unwrap_or_else(|_| path.into())
}
