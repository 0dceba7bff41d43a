//! All that we know about file systems and their caches.
//!
//! On a *coherent* file system, every host sees a write once it has returned. On the others each
//! host has a client with a cache of its own. There a writer must *publish* its writes, and a reader
//! must then *refresh* its cache. [`ClientCache`] does both for an open file, and [`refresh_name`]
//! does the second for a path.
//!
//! | File system | To publish | To refresh |
//! |---|---|---|
//! | Local ones, Lustre, GPFS, CephFS, GFS2 | Nothing | Nothing |
//! | NFS, open for writing | Nothing, since all transfers have `O_DIRECT` | As for any other |
//! | GlusterFS | See [`gluster`] | The same, and then as for any other |
//! | Any other | `fdatasync` | `fdatasync`, fetch the attributes, and drop the cached pages |

mod client_cache;
mod gluster;
mod names;
mod nfs;
mod write_back;

use std::fs::{self, File, Metadata};
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::{self, Path};

use nix::sys::stat;
use nix::sys::statfs::{self, Statfs};
use serde::{Deserialize, Serialize};

pub use self::client_cache::ClientCache;
pub use self::names::{MOST_LINKS, refresh_content, refresh_name};
pub use self::nfs::{forget_missing, read_without_padding};
pub use self::write_back::refuse_write_back;
use crate::{Error, Result};

const EXT4: u32 = 0xef53;
const XFS: u32 = 0x5846_5342;
const BTRFS: u32 = 0x9123_683e;
const ZFS: u32 = 0x2fc1_2fc1;
const F2FS: u32 = 0xf2f5_2010;
const TMPFS: u32 = 0x0102_1994;
const OVERLAYFS: u32 = 0x794c_7630;
const RAMFS: u32 = 0x8584_58f6;
const BCACHEFS: u32 = 0xca45_1a4e;
const FAT: u32 = 0x4d44;
const EXFAT: u32 = 0x2011_bab0;
const SQUASHFS: u32 = 0x7371_7368;
const EROFS: u32 = 0xe0f5_e1e2;

/// A kind of file system. Those that need more care come later.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum FileSystem {
    /// Only one kernel has it mounted.
    Local,
    /// Its distributed lock manager recalls what other hosts have cached, names included.
    Lustre,
    /// As Lustre. Only its time stamps may lag.
    Gpfs,
    /// As Lustre, by capabilities. This is the kernel's client.
    Ceph,
    /// As Lustre, with a lock for each inode.
    Gfs2,
    Nfs,
    Gluster,
    Fuse,
    Unknown,
}

/// Which file systems an opening takes to be coherent.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Trust {
    All,
    Known,
    None,
}

impl FileSystem {
    /// In the order of their codes, which ranks exchange.
    const ALL: [Self; 9] = [
        Self::Local,
        Self::Lustre,
        Self::Gpfs,
        Self::Ceph,
        Self::Gfs2,
        Self::Nfs,
        Self::Gluster,
        Self::Fuse,
        Self::Unknown,
    ];

    pub fn of(file: &File, metadata: &Metadata) -> Result<Self> {
        Ok(Self::identify(&statfs::fstatfs(file).map_err(Error::os)?, || Some(metadata.dev())))
    }

    /// The file system of `path`, or of the nearest folder above it that exists.
    pub fn holding(path: &Path) -> Self {
        let identify = |path: &Path| {
            let device = || fs::metadata(path).ok().map(|metadata| metadata.dev());
            Some(Self::identify(&statfs::statfs(path).ok()?, device))
        };
        path::absolute(path)
            .ok()
            .and_then(|path| path.ancestors().find_map(identify))
            .unwrap_or(Self::Unknown)
    }

    /// The inverse of `as u64`.
    pub fn from_code(code: u64) -> Self {
        Self::ALL.get(code as usize).copied().unwrap_or(Self::Unknown)
    }

    fn identify(status: &Statfs, device: impl FnOnce() -> Option<u64>) -> Self {
        match magic(status) {
            EXT4 | XFS | BTRFS | ZFS | F2FS | TMPFS | OVERLAYFS => Self::Local,
            RAMFS | BCACHEFS | FAT | EXFAT | SQUASHFS | EROFS => Self::Local,
            0x0bd0_0bd0 => Self::Lustre,
            0x4750_4653 => Self::Gpfs,
            0x00c3_6400 => Self::Ceph,
            0x0116_1970 => Self::Gfs2,
            0x6969 => Self::Nfs,
            // All FUSE file systems have one number, and only the mount table tells them apart.
            0x6573_5546 => match device().and_then(mount).as_ref().map(|[kind, _]| &kind[..]) {
                Some("fuse.glusterfs") => Self::Gluster,
                // A disk, or a container's image.
                Some(
                    "fuseblk" | "fuse.fuse-overlayfs" | "fuse.squashfuse" | "fuse.squashfuse_ll",
                ) => Self::Local,
                _ => Self::Fuse,
            },
            _ => Self::Unknown,
        }
    }

    /// Whether its clients' caches must be published and refreshed.
    pub fn needs_care(self, trust: Trust) -> bool {
        match trust {
            Trust::All => false,
            Trust::Known => self >= Self::Nfs,
            Trust::None => true,
        }
    }

    /// Whether every host that has it mounted gives a file the same inode number.
    pub fn has_common_inodes(self) -> bool {
        !matches!(self, Self::Fuse | Self::Unknown)
    }

    /// Whether its client widens a write to the whole cached page, and so undoes other hosts' writes.
    pub fn needs_direct_writes(self) -> bool {
        self == Self::Nfs
    }

    /// Whether its client may know files by path. The kernel then has one set of cached pages and
    /// attributes for an open file and for the one with which another host has replaced it.
    pub fn may_confuse_files(self) -> bool {
        self == Self::Fuse
    }

    /// Whether its client may give an open file a hidden name, in place of removing it.
    pub fn hides_open_files(self) -> bool {
        matches!(self, Self::Nfs | Self::Fuse)
    }

    /// Whether `O_DIRECT` takes transfers of any length and alignment.
    fn has_unaligned_direct_io(self) -> bool {
        matches!(self, Self::Nfs | Self::Gluster | Self::Fuse)
    }

    /// As a sentence would have it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Local => "a local file system",
            Self::Lustre => "Lustre",
            Self::Gpfs => "GPFS",
            Self::Ceph => "CephFS",
            Self::Gfs2 => "GFS2",
            Self::Nfs => "NFS",
            Self::Gluster => "GlusterFS",
            Self::Fuse => "a FUSE file system",
            Self::Unknown => "an unknown file system",
        }
    }
}

#[expect(clippy::cast_sign_loss, reason = "a magic number, whose C type varies")]
fn magic(status: &Statfs) -> u32 {
    status.filesystem_type().0 as u32
}

/// Opens `file` again to read and write, as a mapping needs, if a mapped page is the only copy of
/// its bytes that any writer changes. ZFS keeps a second copy, as does every client of a server.
pub fn reopen_for_mapping(file: &File) -> Option<File> {
    let kind = magic(&statfs::fstatfs(file).ok()?);
    let has_one_copy = matches!(kind, EXT4 | XFS | BTRFS | F2FS | TMPFS | OVERLAYFS);
    file.metadata().ok().filter(|metadata| has_one_copy && metadata.is_file())?;
    // The file may have lost its name.
    File::options().read(true).write(true).open(format!("/proc/self/fd/{}", file.as_raw_fd())).ok()
}

/// Whether `device` is mounted so that its locks bind this host only.
pub fn has_local_locks(device: u64) -> bool {
    let is_local =
        |option: &str| matches!(option, "local_lock=all" | "local_lock=posix" | "localflock");
    mount(device).is_some_and(|[_, options]| options.split(',').any(is_local))
}

/// The type and the file system's own options that the mount table gives for `device`.
fn mount(device: u64) -> Option<[String; 2]> {
    let device = format!("{}:{}", stat::major(device), stat::minor(device));
    let table = fs::read("/proc/self/mountinfo").ok()?;
    String::from_utf8_lossy(&table).lines().find_map(|line| {
        line.split(' ').nth(2).filter(|&field| field == device)?;
        let mut fields = line.split_once(" - ")?.1.split(' ');
        Some([fields.next()?, fields.nth(1)?].map(String::from))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_known_file_systems_are_trusted() {
        use FileSystem::*;
        let trusted = |trust| FileSystem::ALL.into_iter().filter(move |it| !it.needs_care(trust));
        assert!(trusted(Trust::Known).eq([Local, Lustre, Gpfs, Ceph, Gfs2]));
        assert_eq!((trusted(Trust::All).count(), trusted(Trust::None).count()), (9, 0));
        assert_eq!(FileSystem::ALL.map(|it| FileSystem::from_code(it as u64)), FileSystem::ALL);
    }

    #[test]
    fn a_missing_file_is_on_its_folders_file_system() {
        assert_eq!(FileSystem::holding("/dev/shm/no/such/file".as_ref()), FileSystem::Local);
        assert_eq!(FileSystem::holding("/proc/no/such/file".as_ref()), FileSystem::Unknown);
        assert_eq!(mount(fs::metadata("/proc").unwrap().dev()).unwrap()[0], "proc");
    }
}
