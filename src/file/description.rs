use std::fmt;

use crate::{Route, Strategy};

/// The path that a file's shared calls take, and why. Its text is one line for a log.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Description {
    pub(super) strategy: Strategy,
    pub(super) route: Route,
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
}

impl fmt::Display for Description {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} over {}", self.strategy.mechanism(), self.route)
    }
}
