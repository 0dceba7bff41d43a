//! All that we know about file systems and their caches. Each kind has a [driver], and a further one
//! takes a file and a place in [`detect`]'s list.
//!
//! On a *coherent* file system, every host sees a write once it has returned. On the others each
//! host has a client with a cache of its own. There a writer must *publish* its writes, and a reader
//! must then *refresh* its cache. [`ClientCache`] does both for an open file: unless the driver has a
//! better way, by `fdatasync`, fetching the attributes and dropping the cached pages.
//! [`refresh_name`] refreshes a path.

mod beegfs;
mod client_cache;
mod coherent;
mod detect;
mod driver;
mod fuse;
mod gluster;
mod lustre;
mod mounts;
mod names;
mod nfs;
mod write_back;

pub use self::client_cache::{Backlog, ClientCache};
pub use self::detect::FileSystem;
#[cfg(feature = "drop-in")]
pub use self::detect::is_coherent_under_locks;
pub use self::driver::Stripes;
pub use self::mounts::{has_local_locks, real_path};
pub use self::names::{
    MOST_LINKS, forget_missing, forget_stale_name, refresh_content, refresh_name,
};
pub use self::write_back::refuse_write_back;
