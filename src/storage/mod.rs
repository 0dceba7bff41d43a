//! Where the bytes go. No call here is collective, and all offsets have been checked.

mod identity;
mod plain;
mod range_lock;
mod viewed;

pub use identity::Identity;
pub use plain::PlainFile;
pub use viewed::Viewed;

/// What a file is open for.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Access {
    pub read: bool,
    pub write: bool,
}

/// Whether opening may, or must, make the file.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Creation {
    Never,
    IfMissing,
    Always,
}
