use std::fmt;

use crate::layout::Striping;
use crate::store::{Access, FileSystem, Reach, Store};
use crate::{Buffering, Route, Strategy};

/// The route that a file's shared calls take, and why. Its text is one line for a log. No call
/// is collective.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Description {
    pub(super) strategy: Strategy,
    pub(super) route: Route,
    pub(super) file_locks: bool,
    pub(super) reach: Reach,
    pub(super) subfiles: Option<Subfiles>,
    pub(super) file_system: FileSystem,
    pub(super) client_caches: bool,
    pub(super) is_on_one_node: bool,
    pub(super) access: Access,
    pub(super) buffering: Buffering,
    pub(super) writes_behind: bool,
    /// `None` unless writes were to be gathered.
    pub(super) has_owners: Option<bool>,
    pub(super) is_atomic: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Subfiles {
    striping: Striping,
    have_concentrators: bool,
}

impl Subfiles {
    pub fn of(store: &Store) -> Option<Self> {
        let set = store.set()?;
        Some(Self { striping: set.data.striping, have_concentrators: set.has_concentrators })
    }
}

impl Description {
    /// How ranks take turns at the shared pointer.
    pub fn strategy(&self) -> Strategy {
        self.strategy
    }

    /// How ranks reach the shared pointer.
    pub fn route(&self) -> &Route {
        &self.route
    }

    /// Whether small writes wait in memory, which [`Buffering::Node`] does not do in atomic mode, nor
    /// across nodes with no server.
    pub fn writes_behind(&self) -> bool {
        self.writes_behind && !self.is_atomic
    }

    /// The stripe size in bytes, if the file is subfiled.
    pub fn stripe_size(&self) -> Option<u64> {
        self.subfiles.map(|subfiles| subfiles.striping.stripe())
    }

    /// The number of subfiles, if the file is subfiled.
    pub fn subfile_count(&self) -> Option<usize> {
        self.subfiles.map(|subfiles| subfiles.striping.count())
    }

    /// Whether any rank reaches a subfile through its concentrator.
    pub fn uses_concentrators(&self) -> bool {
        self.subfiles.is_some_and(|subfiles| subfiles.have_concentrators)
    }

    /// Whether the ranks' hosts each have a cache of the file, which `sync`, locks and collective
    /// calls then keep in step. See [`OpenOptions::client_caches`](crate::OpenOptions::client_caches).
    pub fn client_caches(&self) -> bool {
        self.client_caches
    }

    /// Whether each transfer takes an `fcntl` lock.
    pub fn file_locks(&self) -> bool {
        self.file_locks
    }
}

impl fmt::Display for Description {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} over {}", self.strategy.mechanism(), self.route)?;
        if self.buffering == Buffering::Node && self.is_atomic {
            write!(f, "; nothing is buffered, because the file is in atomic mode")?;
        } else if self.writes_behind {
            write!(f, "; small writes are buffered in shared memory")?;
        } else if self.buffering == Buffering::Node && self.access.write {
            write!(
                f,
                "; writes are not buffered, because across nodes that needs a served window"
            )?;
        }
        if self.buffering == Buffering::Node && self.access.read && !self.is_atomic {
            write!(f, "; small reads are read ahead")?;
        }
        match self.has_owners.filter(|_| !self.is_atomic) {
            Some(true) => write!(f, "; writes at offsets are gathered at the stripes' owners")?,
            Some(false) => write!(f, "; writes at offsets are not gathered")?,
            None => {}
        }
        if let Some(Subfiles { striping, have_concentrators }) = self.subfiles {
            let way = if have_concentrators { "through concentrators" } else { "directly" };
            let (count, stripe) = (striping.count(), striping.stripe());
            write!(f, "; {count} subfiles with stripes of {stripe} bytes are reached {way}")?;
        }
        let name = self.file_system.name;
        if self.client_caches {
            write!(f, "; client caches of {name} are published and refreshed")?;
        } else if !self.is_on_one_node {
            write!(f, "; {name} is taken to be coherent")?;
        }
        if self.file_locks {
            write!(f, "; each transfer locks its range")?;
        }
        if self.access.write && self.file_system.writes_directly {
            write!(f, "; transfers go round the page cache, as {name} needs")?;
        }
        match self.reach {
            Reach::AllHosts => Ok(()),
            Reach::OwnHost => write!(
                f,
                "; locks may not reach other hosts, so a second appender is sure to be refused only \
                 on rank 0's host"
            ),
            Reach::Nobody => write!(f, "; locks fail here, so a second appender is not refused"),
        }
    }
}
