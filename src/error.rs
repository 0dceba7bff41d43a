//! The one error type.

use std::io::{self, ErrorKind, Write};
use std::ops::Range;
use std::path::Path;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::{error, fmt};

use serde::{Deserialize, Serialize};

/// Whether an error has had nobody to return to.
pub static HAS_FAILED_IN_A_DROP: AtomicBool = AtomicBool::new(false);

/// The result of a call of this crate.
pub type Result<T> = std::result::Result<T, Error>;

/// Why a call failed. Its text names the call, the file, the rank at fault and the cure.
///
/// A collective call gives the same error on every rank. It converts to [`io::Error`].
///
/// ```
/// # let universe = sharedfp::mpi::initialize().unwrap();
/// let error = sharedfp::File::open(&universe.world(), "no/such/file").unwrap_err();
/// assert_eq!((error.kind(), error.rank()), (std::io::ErrorKind::NotFound, Some(0)));
/// ```
#[derive(Clone, PartialEq, Eq)]
pub struct Error(Box<Inner>);

/// An error as it travels to another rank: its kind's place in [`OWN_KINDS`], and the rest.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Parts(Option<usize>, Inner);

/// The kinds that errors without an error number have.
pub const OWN_KINDS: [ErrorKind; 15] = [
    ErrorKind::Other,
    ErrorKind::InvalidInput,
    ErrorKind::PermissionDenied,
    ErrorKind::Unsupported,
    ErrorKind::Deadlock,
    ErrorKind::NotFound,
    ErrorKind::WriteZero,
    ErrorKind::TimedOut,
    ErrorKind::OutOfMemory,
    ErrorKind::InvalidData,
    ErrorKind::AlreadyExists,
    ErrorKind::StaleNetworkFileHandle,
    ErrorKind::UnexpectedEof,
    ErrorKind::ResourceBusy,
    ErrorKind::Interrupted,
];

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
struct Inner {
    #[serde(skip, default = "other")]
    kind: ErrorKind,
    os_code: Option<i32>,
    cause: String,
    /// The call and its subject, such as `open of "run.log"`.
    call: Option<String>,
    rank: Option<usize>,
    unfilled: Option<Range<u64>>,
    /// Whether the ranks made different calls, or gave different arguments.
    is_mismatch: bool,
}

fn other() -> ErrorKind {
    ErrorKind::Other
}

impl Error {
    /// What sort of failure this is.
    ///
    /// | Kind | Meaning |
    /// |---|---|
    /// | `InvalidInput` | An argument or setting was refused, or the ranks disagree |
    /// | `InvalidData` | A set of subfiles is damaged, or a line or record is too long |
    /// | `UnexpectedEof` | The file is too short for an exact read |
    /// | `PermissionDenied` | The file is not open for this access, or the system denies it |
    /// | `Unsupported` | The call needs another option, thread level or network |
    /// | `ResourceBusy` | Another opening appends to the file, or this one would append over another |
    /// | `Deadlock` | The call could wait for ever |
    /// | `TimedOut` | A lock was not had in time |
    /// | `OutOfMemory` | There is no room for more locks, or no shared memory |
    /// | `StaleNetworkFileHandle` | This host's cache of the file system could not be brought up to date |
    /// | `Other` | MPI failed, or is not running |
    /// | any other | The operating system's own |
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The operating system's error number, if the failure came from there.
    pub fn raw_os_error(&self) -> Option<i32> {
        self.0.os_code
    }

    /// The rank at fault, or the lowest of several; after a time-out, a holder of the lock.
    /// `None` where no one rank is.
    pub fn rank(&self) -> Option<usize> {
        self.0.rank
    }

    /// The bytes that a failed write did not fill. Write them again with
    /// [`write_at`](crate::File::write_at).
    ///
    /// If several ranks failed in one ordered write, this spans all of their gaps. It is `None`
    /// after `write_at_all`, where any of the bytes may be missing.
    pub fn unfilled(&self) -> Option<Range<u64>> {
        self.0.unfilled.clone()
    }

    #[cold]
    pub(crate) fn new(kind: ErrorKind, cause: impl Into<String>) -> Self {
        let cause = cause.into();
        Self(Box::new(Inner {
            kind,
            os_code: None,
            cause,
            call: None,
            rank: None,
            unfilled: None,
            is_mismatch: false,
        }))
    }

    pub(crate) fn invalid(cause: impl Into<String>) -> Self {
        Self::new(ErrorKind::InvalidInput, cause)
    }

    pub(crate) fn mismatch(cause: String) -> Self {
        let mut error = Self::invalid(cause);
        error.0.is_mismatch = true;
        error
    }

    #[cfg(feature = "drop-in")]
    pub(crate) fn is_mismatch(&self) -> bool {
        self.0.is_mismatch
    }

    pub(crate) fn unsupported(cause: impl Into<String>) -> Self {
        Self::new(ErrorKind::Unsupported, cause)
    }

    /// Fails a round so that all ranks do something else first. It never reaches the program.
    pub(crate) fn retry() -> Self {
        Self::new(ErrorKind::Interrupted, "the call is to be repeated")
    }

    pub(crate) fn is_retry(&self) -> bool {
        self.kind() == ErrorKind::Interrupted && self.0.os_code.is_none()
    }

    // Not `From`: that would be public, and would make `?` ambiguous in users' closures.
    #[cold]
    pub(crate) fn os(error: impl Into<io::Error>) -> Self {
        let error = error.into();
        let mut converted = Self::new(error.kind(), error.to_string());
        converted.0.os_code = error.raw_os_error();
        match converted.0.os_code {
            Some(code) if code == rustix::io::Errno::MFILE.raw_os_error() => {
                converted.hint("raise `ulimit -n`")
            }
            _ => converted,
        }
    }

    pub(crate) fn hint(mut self, hint: impl fmt::Display) -> Self {
        self.0.cause = format!("{}; {hint}", self.0.cause);
        self
    }

    pub(crate) fn parts(&self) -> Parts {
        Parts(OWN_KINDS.iter().position(|&own| own == self.kind()), (*self.0).clone())
    }

    pub(crate) fn from_parts(Parts(own, inner): Parts) -> Self {
        let of_system = inner.os_code.map(|code| io::Error::from_raw_os_error(code).kind());
        let kind = of_system.or(own.and_then(|own| OWN_KINDS.get(own).copied()));
        Self(Box::new(Inner { kind: kind.unwrap_or(inner.kind), ..inner }))
    }

    /// Puts `subject` before the cause.
    pub(crate) fn concerning(mut self, kind: ErrorKind, subject: &str) -> Self {
        (self.0.kind, self.0.cause) = (kind, format!("{subject}: {}", self.0.cause));
        self
    }

    /// Names a file other than the one that the call was on.
    #[cold]
    pub(crate) fn about(mut self, path: &Path) -> Self {
        self.0.cause = format!("{path:?}: {}", self.0.cause);
        self
    }

    /// Adds `range` to the bytes that were left unfilled.
    pub(crate) fn leaving(mut self, range: Range<u64>) -> Self {
        let known = self.0.unfilled.take().unwrap_or(range.clone());
        self.0.unfilled = Some(known.start.min(range.start)..known.end.max(range.end));
        self
    }

    /// Replaces the bytes that were left unfilled.
    pub(crate) fn leaving_only(mut self, range: Range<u64>) -> Self {
        self.0.unfilled = Some(range).filter(|range| !range.is_empty());
        self
    }

    /// Says that a whole write was left unfilled, unless the error knows which part was.
    pub(crate) fn leaving_unless_known(self, offset: u64, len: usize) -> Self {
        if self.0.unfilled.is_some() { self } else { self.leaving(offset..offset + len as u64) }
    }

    /// Adds what a later failure left unfilled.
    pub(crate) fn and(self, later: &Self) -> Self {
        later.unfilled().into_iter().fold(self, Self::leaving)
    }

    /// A drop has nobody to return an error to, and lost bytes must not go unnoticed.
    pub(crate) fn report_from_drop(&self) {
        HAS_FAILED_IN_A_DROP.store(true, Relaxed);
        say(format_args!("in a drop, {self}"));
    }

    /// Blames `rank`, unless a rank is blamed already.
    pub(crate) fn on_rank(mut self, rank: usize) -> Self {
        self.0.rank.get_or_insert(rank);
        self
    }

    /// Names the public call that failed, and the file that it was on.
    #[cold]
    pub(crate) fn during(mut self, call: impl fmt::Display, path: Option<&Path>) -> Self {
        self.0.call.get_or_insert_with(|| match path {
            Some(path) => format!("{call} of {path:?}"),
            None => call.to_string(),
        });
        self
    }

    /// Names `call` in place of the public call that it made.
    #[cold]
    pub(crate) fn into_part_of(mut self, call: impl fmt::Display, path: &Path) -> Self {
        self.0.call = None;
        self.during(call, Some(path))
    }
}

/// Prints a line to standard error. `tracing` will not do, since its sink may be a file of ours.
pub fn say(text: fmt::Arguments<'_>) {
    // One write keeps the ranks' lines from mixing.
    let _ = io::stderr().write_all(format!("sharedfp: {text}\n").as_bytes());
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Inner { cause, call, rank, unfilled, .. } = &*self.0;
        write!(f, "{} failed", call.as_deref().unwrap_or("a call"))?;
        if let Some(rank) = rank.filter(|_| self.kind() != ErrorKind::TimedOut) {
            write!(f, " on rank {rank}")?;
        }
        write!(f, ": {cause}")?;
        if let Some(range) = unfilled {
            write!(f, "; bytes {range:?} were left unfilled")?;
        }
        Ok(())
    }
}

// `unwrap`, and a `main` that returns an error, print this.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{self} ({:?})", self.kind())
    }
}

impl error::Error for Error {}

impl From<Error> for io::Error {
    fn from(error: Error) -> Self {
        Self::new(error.kind(), error)
    }
}

#[doc(hidden)]
impl From<sharedfp_rma::Error> for Error {
    #[cold]
    fn from(error: sharedfp_rma::Error) -> Self {
        use sharedfp_rma::Error as Rma;
        let text = error.to_string();
        match error {
            Rma::SharedMemory(_) => {
                Self::new(ErrorKind::OutOfMemory, text).hint("see `ipcs -l` for this node's limits")
            }
            Rma::WrongThread => Self::unsupported(text),
            Rma::Invalid(_) => Self::invalid(text),
            _ => Self::new(ErrorKind::Other, text),
        }
    }
}

/// Keeps the first error, and makes it span all that was left unfilled.
pub(crate) fn add_failure(written: &mut Result<()>, next: Result<()>) {
    if let Err(error) = next {
        *written = Err(written.clone().err().map_or(error.clone(), |first| first.and(&error)));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_text_names_call_path_rank_cure_and_gap() {
        let error = Error::invalid("no").hint("say yes").leaving(7..9).leaving(2..4).on_rank(1);
        assert_eq!(
            error.during("write", Some(Path::new("a b"))).to_string(),
            r#"write of "a b" failed on rank 1: no; say yes; bytes 2..9 were left unfilled"#
        );
    }
}
