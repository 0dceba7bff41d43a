//! The work that is measured.

use std::fmt;
use std::time::Duration;

use crate::pace::Between;

const SIZES: [usize; 3] = [64, 4 << 10, 1 << 20];

/// Each call, and whether a sync comes before the close.
const WORK: [(Call, bool); 4] = [
    (Call::WriteShared, false),
    (Call::ReadShared, false),
    (Call::WriteOrdered, false),
    (Call::WriteShared, true),
];

#[derive(Clone, Copy, PartialEq)]
pub enum Call {
    WriteShared,
    ReadShared,
    WriteOrdered,
}

#[derive(Clone, Copy, PartialEq)]
pub struct Row {
    pub call: Call,
    pub sync: bool,
    /// Bytes in a record.
    pub size: usize,
    pub between: Between,
    pub sparse: Option<Sparse>,
    /// How long all ranks go on writing, in place of a number of calls. Then none has the file to
    /// itself at the end.
    pub span: Option<Duration>,
}

/// The only rank that pauses between its calls. The other hosts' ranks write back to back.
#[derive(Clone, Copy, PartialEq)]
pub enum Sparse {
    /// Rank 0.
    Home,
    /// The last rank.
    Remote,
}

impl Row {
    /// The row from which the others are made.
    pub const HEADLINE: Self = Self {
        call: Call::WriteShared,
        sync: false,
        size: SIZES[0],
        between: Between::Nothing,
        sparse: None,
        span: None,
    };

    pub fn all() -> impl Iterator<Item = Self> {
        WORK.into_iter()
            .flat_map(|(call, sync)| SIZES.map(|size| Self { call, sync, size, ..Self::HEADLINE }))
    }

    /// The name without the size.
    pub fn work(self) -> String {
        let call = match self.call {
            Call::WriteShared => "write_shared",
            Call::ReadShared => "read_shared",
            Call::WriteOrdered => "write_ordered",
        };
        format!("{call}{}", if self.sync { "_sync" } else { "" })
    }
}

impl fmt::Display for Row {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.work(), size_name(self.size))?;
        if let Some(sparse) = self.sparse {
            write!(f, "/sparse-{}", if sparse == Sparse::Home { "home" } else { "remote" })?;
        }
        self.between.fmt(f)
    }
}

pub fn size_name(bytes: usize) -> String {
    match bytes.trailing_zeros() {
        20.. => format!("{}MiB", bytes >> 20),
        10.. => format!("{}KiB", bytes >> 10),
        _ => format!("{bytes}B"),
    }
}
