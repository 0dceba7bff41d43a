use std::fs::{File, Metadata};
use std::os::unix::fs::MetadataExt;

use bytemuck::{Pod, Zeroable};
use serde::{Deserialize, Serialize};

use super::FileSystem;
use crate::Result;
use crate::context::Place;

/// What a rank can tell about which file it has open, without changing it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Pod, Zeroable, Serialize, Deserialize)]
#[repr(C)]
pub struct Identity {
    kernel: u64,
    device: u64,
    inode: u64,
    file_system: u64,
}

impl Identity {
    pub(super) fn of(file: &File, metadata: &Metadata) -> Result<Self> {
        Ok(Self {
            kernel: Place::here()?.kernel,
            device: metadata.dev(),
            inode: metadata.ino(),
            file_system: FileSystem::of(file, metadata)?.0,
        })
    }

    pub fn inode(self) -> u64 {
        self.inode
    }

    pub fn device(self) -> u64 {
        self.device
    }

    /// Whether `metadata`, from the same host, is of this file.
    pub fn is(self, metadata: &Metadata) -> bool {
        (self.device, self.inode) == (metadata.dev(), metadata.ino())
    }

    /// Whether two ranks certainly have different files open.
    pub fn differs_from(self, other: Self) -> bool {
        let both = |test: fn(Self) -> bool| test(self) && test(other);
        if both(|side| side.file_system().is_local) {
            (self.kernel, self.device, self.inode) != (other.kernel, other.device, other.inode)
        } else if both(|side| side.file_system().has_common_inodes)
            || (self.kernel, self.device) == (other.kernel, other.device)
        {
            // One side may be the server of the other.
            self.inode != other.inode
        } else {
            false
        }
    }

    pub fn file_system(self) -> FileSystem {
        FileSystem(self.file_system)
    }
}

#[cfg(test)]
mod tests {

    use super::*;

    #[test]
    fn files_are_told_apart_only_on_evidence() {
        let code = |name| (0..64).find(|&code| FileSystem(code).name == name).unwrap();
        let [local, nfs, fuse] = ["a local file system", "NFS", "a FUSE file system"].map(code);
        let file =
            |(file_system, kernel, device, inode)| Identity { kernel, device, inode, file_system };
        for (a, b, differ) in [
            ((local, 1, 1, 1), (local, 1, 1, 1), false),
            ((local, 1, 1, 1), (local, 1, 1, 2), true),
            ((local, 1, 1, 1), (local, 1, 2, 1), true),
            ((local, 1, 1, 1), (local, 2, 1, 1), true),
            ((local, 1, 1, 1), (nfs, 2, 2, 1), false),
            ((nfs, 1, 1, 1), (nfs, 2, 2, 1), false),
            ((nfs, 1, 1, 1), (nfs, 2, 2, 2), true),
            ((fuse, 1, 1, 1), (fuse, 2, 1, 2), false),
            ((fuse, 1, 1, 1), (fuse, 1, 1, 2), true),
        ] {
            assert_eq!(file(a).differs_from(file(b)), differ, "{a:?} {b:?}");
            assert_eq!(file(b).differs_from(file(a)), differ, "{b:?} {a:?}");
        }
    }
}
