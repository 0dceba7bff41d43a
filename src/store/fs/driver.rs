//! The table of facts and operations that each file system fills in.

use std::fs::File;
use std::io;
use std::path::Path;

use rustix::fs::{AtFlags, Statx, StatxFlags, statx};

use crate::Result;

/// Fills a buffer from an offset, and gives the bytes read.
pub type Read<'r> = &'r dyn Fn(u64, &mut [u8]) -> Result<usize>;

/// The same, by such a read.
type ReadBy = fn(u64, &mut [u8], Read<'_>) -> Result<usize>;

/// How a file is dealt to storage targets.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Stripes {
    /// The unit that two writers should not share.
    pub size: u64,
    /// Over how many targets they go round. It is 0 if that is unknown or does not matter.
    pub count: u64,
}

/// All that we know of one kind of file system.
#[derive(Debug)]
pub struct Driver {
    /// As a sentence would have it.
    pub name: &'static str,
    /// Its numbers in `statfs`, and where those do not tell, as for FUSE, its types in the mount table.
    pub(super) magic: &'static [u32],
    pub(super) mount_types: &'static [&'static str],
    /// Only one kernel has it mounted.
    pub(in crate::store) is_local: bool,
    /// Every host sees a write once it has returned.
    pub(super) is_coherent: bool,
    /// A write with `O_APPEND` lands whole at the end, whichever hosts write at once.
    pub(in crate::store) appends_atomically: bool,
    /// Every host gives a file the same inode number.
    pub(in crate::store) has_common_inodes: bool,
    /// How the name starts that its client gives an open file, in place of removing it.
    pub(in crate::store) hidden_prefix: Option<&'static str>,
    /// Its client may know files by path. The kernel then has one set of cached pages and attributes
    /// for an open file and for the one with which another host has replaced it.
    pub(in crate::store) confuses_files: bool,
    /// A file that is open to write needs `O_DIRECT`.
    pub writes_directly: bool,
    /// Reads with `O_DIRECT`, if that takes any length and alignment.
    pub(in crate::store) read_directly: Option<ReadBy>,
    /// A mapped page is the only copy of its bytes that any writer changes.
    pub(in crate::store) is_mappable: bool,
    /// A large write gains from an allocation before it.
    pub(in crate::store) preallocates: bool,
    /// A file's stripes may be chosen when it is made.
    #[cfg_attr(not(feature = "drop-in"), expect(dead_code))]
    pub(super) has_layouts: bool,
    /// It may be mounted with the kernel's write-back cache for FUSE.
    pub(super) may_have_write_back: bool,
    /// Taking an `fcntl` lock refreshes the host's cache, and releasing it publishes.
    #[cfg_attr(not(feature = "drop-in"), expect(dead_code))]
    pub(super) locks_order_data: bool,
    /// The file's own, if it has any.
    pub(in crate::store) stripes: fn(&File) -> Option<Stripes>,
    /// Sends this host's writes to the server, and then a request that its client cannot answer itself.
    pub(super) flush: fn(&File) -> io::Result<()>,
    /// Publishes and refreshes a file that this host has changed, faster than a sync, or gives `false`.
    pub(super) touch: fn(&File) -> io::Result<bool>,
    /// Drops the content that its client keeps below the kernel.
    pub(super) drop_content: fn(&File, &Path) -> io::Result<()>,
    /// Refreshes what its client keeps below the kernel of a file that was just opened and seemed to have this
    /// length, with no sync, or gives `false`.
    pub(super) refresh_opened: fn(&File, &Path, u64) -> io::Result<bool>,
    /// Whether one request shows that this host has an absolute path right, or that an open file has it. Only a
    /// client that keeps no missing names may say so.
    pub(super) confirms_name: fn(Option<&File>, &Path) -> bool,
    /// For a client that keeps names below the kernel: whether the server agrees on a path. The
    /// flag asks it to try to make the client notice an error.
    pub(super) is_name_current: Option<fn(&Path, bool) -> bool>,
    /// Forgets that a path was missing, and tells whether it is worth another look-up.
    pub(super) forget_missing: fn(&Path) -> bool,
}

/// Assumes the worst that is still usable: clients that cache data, attributes and names.
pub const GENERIC: Driver = Driver {
    name: "an unknown file system",
    magic: &[],
    mount_types: &[],
    is_local: false,
    is_coherent: false,
    appends_atomically: false,
    has_common_inodes: false,
    hidden_prefix: None,
    confuses_files: false,
    writes_directly: false,
    read_directly: None,
    is_mappable: false,
    preallocates: true,
    has_layouts: true,
    may_have_write_back: false,
    locks_order_data: false,
    stripes: |_| None,
    flush: File::sync_data,
    touch: |_| Ok(false),
    drop_content: |_, _| Ok(()),
    refresh_opened: |_, _, _| Ok(true),
    confirms_name: |_, _| false,
    is_name_current: None,
    forget_missing: |_| false,
};

/// Has the kernel ask the file system for the attributes.
pub(super) fn fetch_attributes(file: &File) -> io::Result<Statx> {
    Ok(statx(file, "", AtFlags::EMPTY_PATH | AtFlags::STATX_FORCE_SYNC, StatxFlags::BASIC_STATS)?)
}
