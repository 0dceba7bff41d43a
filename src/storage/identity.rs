use std::fs::{File, Metadata};
use std::os::unix::fs::MetadataExt;

use bytemuck::{Pod, Zeroable};
use nix::sys::statfs::{self, FsType};

use crate::node::Place;
use crate::{Error, Result};

/// File systems that only one machine has mounted.
const LOCAL: [FsType; 6] = [
    statfs::BTRFS_SUPER_MAGIC,
    statfs::EXT4_SUPER_MAGIC,
    statfs::F2FS_SUPER_MAGIC,
    statfs::OVERLAYFS_SUPER_MAGIC,
    statfs::TMPFS_MAGIC,
    statfs::XFS_SUPER_MAGIC,
];

/// Network file systems that give a file the same inode number on every client.
const SAME_INODES: [FsType; 4] = [
    statfs::NFS_SUPER_MAGIC,
    FsType(0x0bd0_0bd0), // Lustre
    FsType(0x4750_4653), // GPFS
    FsType(0x00c3_6400), // Ceph
];

/// What a rank can tell about which file it has open, without changing it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Identity {
    kernel: u64,
    device: u64,
    inode: u64,
    file_system: u64,
}

impl Identity {
    pub(super) fn of(file: &File, metadata: &Metadata) -> Result<Self> {
        let file_system = statfs::fstatfs(file).map_err(Error::os)?.filesystem_type();
        Ok(Self {
            kernel: Place::here()?.kernel,
            device: metadata.dev(),
            inode: metadata.ino(),
            file_system: code(file_system),
        })
    }

    pub fn inode(self) -> u64 {
        self.inode
    }

    /// Whether `metadata`, from the same host, is of this file.
    pub fn is(self, metadata: &Metadata) -> bool {
        (self.device, self.inode) == (metadata.dev(), metadata.ino())
    }

    /// Whether two ranks certainly have different files open.
    pub fn differs_from(self, other: Self) -> bool {
        let both = |test: fn(Self) -> bool| test(self) && test(other);
        if both(|side| side.is_on(&LOCAL)) {
            (self.kernel, self.device, self.inode) != (other.kernel, other.device, other.inode)
        } else if both(|side| side.is_on(&LOCAL) || side.is_on(&SAME_INODES))
            || (self.kernel, self.device) == (other.kernel, other.device)
        {
            // One side may be the server of the other.
            self.inode != other.inode
        } else {
            false
        }
    }

    pub fn is_on_nfs(self) -> bool {
        self.is_on(&[statfs::NFS_SUPER_MAGIC])
    }

    fn is_on(self, file_systems: &[FsType]) -> bool {
        file_systems.iter().any(|&kind| code(kind) == self.file_system)
    }
}

#[expect(clippy::cast_sign_loss, reason = "a magic number, whose C type varies")]
fn code(file_system: FsType) -> u64 {
    file_system.0 as u64
}

#[cfg(test)]
mod tests {
    use statfs::{EXT4_SUPER_MAGIC as EXT4, FUSE_SUPER_MAGIC as FUSE, NFS_SUPER_MAGIC as NFS};

    use super::*;

    #[test]
    fn files_are_told_apart_only_on_evidence() {
        let file = |(kind, kernel, device, inode)| Identity {
            kernel,
            device,
            inode,
            file_system: code(kind),
        };
        for (a, b, differ) in [
            ((EXT4, 1, 1, 1), (EXT4, 1, 1, 1), false),
            ((EXT4, 1, 1, 1), (EXT4, 1, 1, 2), true),
            ((EXT4, 1, 1, 1), (EXT4, 1, 2, 1), true),
            ((EXT4, 1, 1, 1), (EXT4, 2, 1, 1), true),
            ((EXT4, 1, 1, 1), (NFS, 2, 2, 1), false),
            ((NFS, 1, 1, 1), (NFS, 2, 2, 1), false),
            ((NFS, 1, 1, 1), (NFS, 2, 2, 2), true),
            ((FUSE, 1, 1, 1), (FUSE, 2, 1, 2), false),
            ((FUSE, 1, 1, 1), (FUSE, 1, 1, 2), true),
        ] {
            assert_eq!(file(a).differs_from(file(b)), differ, "{a:?} {b:?}");
            assert_eq!(file(b).differs_from(file(a)), differ, "{b:?} {a:?}");
        }
    }
}
