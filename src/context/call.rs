//! The collective calls.

use std::fmt;

use crate::protocol::agreement::Purpose;

macro_rules! calls {
    ($($(#[$attribute:meta])* $variant:ident $name:literal,)*) => {
        /// A collective call. Ranks compare these, so that a mix-up is an error and not a hang.
        #[derive(Debug, Clone, Copy, PartialEq, Eq)]
        pub enum Call {
            $(#[doc = $name] $(#[$attribute])* $variant,)*
        }

        const NAMES: &[&str] = &[$($name,)*];
    };
}

calls! {
    Open "open",
    Close "close",
    OpenInput "opening an `Input`",
    Commit "commit",
    Delete "delete",
    SeekShared "seek_shared",
    ReadOrdered "read_ordered",
    ReadExactOrdered "read_exact_ordered",
    ReadExactAtAll "read_exact_at_all",
    WriteOrdered "write_ordered",
    WriteSteps "an `OrderedWriter`'s write-out",
    FinishSequence "finish_sequence",
    SetLen "set_len",
    Preallocate "preallocate",
    Sync "sync",
    Communicator "communicator",
    SetView "set_view",
    ReadAtAll "read_at_all",
    WriteAtAll "write_at_all",
    ReadIndexedAll "read_indexed_all",
    WriteIndexedAll "write_indexed_all",
    SetAtomic "set_atomic",
    SetAside "set_aside",
    NewMutex "Mutex::new",
    NewRwLock "RwLock::new",
    NewLockTable "LockTable::new",
    NewCounter "Counter::new",
    ResetCounter "Counter::reset",
    NewTurns "Turns::new",
    StartRun "the start of `run`",
    EndRun "the end of `run`",
    NewGuarded "Guarded::new",
    NewRwGuarded "RwGuarded::new",
    IntoInner "into_inner",
    #[cfg(feature = "drop-in")]
    DropIn "an `MPI_File` call",
}

impl Call {
    /// As an error has it.
    pub fn name(self) -> &'static str {
        NAMES[self as usize]
    }
}

impl Purpose for Call {
    #[inline]
    fn code(self) -> u32 {
        self as u32
    }

    fn name_of(code: u32) -> &'static str {
        NAMES.get(code as usize).unwrap_or(&"an unknown call")
    }
}

impl fmt::Display for Call {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}
