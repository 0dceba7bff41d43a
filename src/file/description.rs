use std::fmt;

use crate::{Route, Strategy};

/// The path that a file's shared calls take, and why. Its text is one line for a log. No call
/// is collective.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Description {
    pub(super) strategy: Strategy,
    pub(super) route: Route,
    pub(super) file_locks: bool,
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

    /// Whether each transfer takes an `fcntl` lock.
    pub fn file_locks(&self) -> bool {
        self.file_locks
    }
}

impl fmt::Display for Description {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} over {}", self.strategy.mechanism(), self.route)?;
        if self.file_locks {
            write!(f, "; each transfer locks its range, as NFS needs")?;
        }
        Ok(())
    }
}
