use std::ffi::c_int;
use std::io;

use crate::ffi;

/// The result of a call of this crate.
pub type Result<T> = std::result::Result<T, Error>;

/// Why a call failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The library returned an error code.
    #[error("{call} failed: {message}")]
    #[non_exhaustive]
    Mpi {
        /// The MPI function.
        call: &'static str,
        /// Its return code.
        code: i32,
        /// The library's text for that code.
        message: String,
    },
    /// The operating system refused to make or attach shared memory.
    #[error("no shared memory: {0}")]
    SharedMemory(io::Error),
    /// MPI has not been initialized, or has been finalized.
    #[error("MPI is not running; keep the `Universe` alive for as long as this handle")]
    NotRunning,
    /// MPI's thread level allows only the thread that initialized it.
    #[error(
        "MPI's thread level does not allow calls from this thread; \
         initialize MPI with `Threading::Multiple`"
    )]
    WrongThread,
    /// An argument was refused before MPI saw it.
    #[error("{0}")]
    Invalid(String),
    /// This collective call failed on the given rank, which has the cause.
    #[error("the call failed on rank {0}")]
    Peer(usize),
}

/// Turns the return code of `call` into a result. MPI must be running.
#[inline]
pub(crate) fn check(call: &'static str, code: c_int) -> Result<()> {
    match code {
        0 => Ok(()),
        _ => Err(explain(call, code)),
    }
}

#[cold]
fn explain(call: &'static str, code: c_int) -> Error {
    let mut text = vec![0u8; unsigned(ffi::SHAREDFP_MAX_ERROR_STRING)];
    let mut len = 0;
    // SAFETY: `text` has the `MPI_MAX_ERROR_STRING` bytes that the call may fill.
    let explained = unsafe { ffi::MPI_Error_string(code, text.as_mut_ptr().cast(), &mut len) };
    text.truncate(unsigned(len));
    let message = match explained {
        0 => String::from_utf8_lossy(&text).replace('\n', " "),
        _ => format!("error code {code}"),
    };
    Error::Mpi { call, code, message }
}

/// A rank, size or count from MPI, none of which is negative after a successful call.
pub(crate) fn unsigned(value: c_int) -> usize {
    usize::try_from(value).unwrap_or(0)
}

/// A length in bytes as MPI counts it.
///
/// Here and in the other checks of a transfer, only the text is made out of line. The compiler then
/// sees that the result is an error, and keeps it off the fast path.
#[inline]
pub(crate) fn count(len: usize) -> Result<c_int> {
    c_int::try_from(len).map_err(|_| Error::Invalid(too_long(len)))
}

#[cold]
fn too_long(len: usize) -> String {
    format!("{len} bytes are more than one MPI call can move; split them")
}

/// `rank` as MPI takes it, if it is one of `size` ranks.
#[inline]
pub(crate) fn member(rank: usize, size: usize) -> Result<c_int> {
    c_int::try_from(rank)
        .ok()
        .filter(|_| rank < size)
        .ok_or_else(|| Error::Invalid(no_such_rank(rank, size)))
}

#[cold]
pub(crate) fn no_such_rank(rank: usize, size: usize) -> String {
    format!("there is no rank {rank} among {size}")
}
