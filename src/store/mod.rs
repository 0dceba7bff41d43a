//! Where the bytes go: one file or subfiles, each through the [driver](fs) of its file system. Only
//! [`join`] is collective, and all offsets have been checked.

mod access;
mod appender;
mod blocks;
mod bookmark;
mod claim;
pub mod concentrator;
mod file;
mod folder;
mod fs;
pub mod gather;
mod identity;
pub mod join;
mod lock_file;
pub mod lookup;
mod loss;
mod mark;
mod permissions;
mod plain;
mod preallocate;
pub mod range_lock;
mod set;
pub mod staged;
mod striped;
mod subfile;
mod viewed;
mod witness;

pub use self::access::{Access, Coherence, Creation};
pub use self::appender::{Appender, is_within_line};
pub use self::blocks::{BlockWriter, Holes};
pub use self::bookmark::Bookmark;
pub use self::claim::{Claim, Reach, Role};
pub use self::concentrator::FileCall;
pub use self::file::{Files, Store};
pub use self::folder::Folder;
#[cfg(feature = "drop-in")]
pub use self::fs::is_coherent_under_locks;
pub use self::fs::{
    FileSystem, MOST_LINKS, Stripes, forget_missing, forget_stale_name, refresh_content,
    refresh_name, refuse_write_back,
};
pub use self::identity::Identity;
pub use self::lock_file::LockFile;
pub use self::loss::{Loss, Severity};
pub use self::mark::Mark;
pub use self::permissions::Permissions;
pub use self::plain::{PlainFile, check_size_limit};
pub use self::set::{OpenSet, Upkeep};
pub use self::striped::Striped;
pub use self::subfile::{RemoteFile, Subfile};
pub use self::viewed::Viewed;
pub use self::witness::Witness;
