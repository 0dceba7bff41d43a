//! The one record of the bytes that a rank has failed to store.

use std::sync::OnceLock;

use crate::{Error, Result};

/// How far a loss reaches. Each fails the calls of those before it too.
#[derive(Debug, Clone, Copy)]
pub enum Severity {
    /// A call has returned the error, so the program may have written the bytes again. `commit` fails.
    Reported,
    /// The program may not know. `close` fails, and so does a log's `flush`.
    Unreported,
    /// Writes that had returned are gone, and later ones could land out of order. Every call fails.
    Fatal,
}

/// For each severity, the first loss that has it or a greater one.
#[derive(Debug, Default)]
pub struct Loss([OnceLock<Error>; 3]);

impl Loss {
    /// Remembers `error`, and gives it back.
    #[cold]
    pub fn note(&self, severity: Severity, error: Error) -> Error {
        self.0[..=severity as usize]
            .iter()
            .for_each(|first| _ = first.get_or_init(|| error.clone()));
        error
    }

    /// Fails once there has been a loss of this `severity`, or of a greater one.
    #[inline]
    pub fn check(&self, severity: Severity) -> Result<()> {
        self.0[severity as usize].get().map_or(Ok(()), |error| Err(error.clone()))
    }
}
