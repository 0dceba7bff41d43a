//! What an opening asks of a file.

use serde::{Deserialize, Serialize};

/// What a file is open for, and whether other hosts' caches matter.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Access {
    pub read: bool,
    pub write: bool,
    pub coherence: Coherence,
}

impl Access {
    pub const READ: Self = Self { read: true, write: false, coherence: Coherence::Detect };
}

/// Whether opening may, or must, make the file.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Creation {
    Never,
    IfMissing,
    Always,
}

/// What an opening assumes of the hosts' caches.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Coherence {
    AssumeCoherent,
    /// The driver decides, also on one node: the job before may have run on another.
    Detect,
    AssumeCached,
}

impl Coherence {
    /// From what the user said of `client_caches`.
    pub fn of(client_caches: Option<bool>) -> Self {
        match client_caches {
            Some(true) => Self::AssumeCached,
            Some(false) => Self::AssumeCoherent,
            None => Self::Detect,
        }
    }
}
