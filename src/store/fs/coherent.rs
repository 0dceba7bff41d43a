//! Local file systems, and those whose lock manager recalls what other hosts have cached, names included.

use super::driver::{Driver, GENERIC};

pub const COHERENT: Driver = Driver { is_coherent: true, has_common_inodes: true, ..GENERIC };

/// ZFS, ramfs, bcachefs, FAT, exFAT, squashfs and EROFS, and through FUSE a disk or a container's image.
pub const LOCAL: Driver = Driver {
    name: "a local file system",
    magic: &[0x2fc1_2fc1, 0x8584_58f6, 0xca45_1a4e, 0x4d44, 0x2011_bab0, 0x7371_7368, 0xe0f5_e1e2],
    mount_types: &["fuseblk", "fuse.fuse-overlayfs", "fuse.squashfuse", "fuse.squashfuse_ll"],
    is_local: true,
    appends_atomically: true,
    has_layouts: false,
    ..COHERENT
};

/// ext4, XFS, Btrfs, F2FS, tmpfs and overlayfs. ZFS keeps a second copy of a mapped page.
pub const LOCAL_MAPPABLE: Driver = Driver {
    magic: &[0xef53, 0x5846_5342, 0x9123_683e, 0xf2f5_2010, 0x0102_1994, 0x794c_7630],
    mount_types: &[],
    is_mappable: true,
    ..LOCAL
};

/// Only its time stamps may lag.
pub const GPFS: Driver = Driver { name: "GPFS", magic: &[0x4750_4653], ..COHERENT };
/// The kernel's client.
pub const CEPH: Driver = Driver { name: "CephFS", magic: &[0x00c3_6400], ..COHERENT };
pub const GFS2: Driver = Driver { name: "GFS2", magic: &[0x0116_1970], ..COHERENT };
