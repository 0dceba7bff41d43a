//! From a failed call to the file's error handler and a return code.

use std::ffi::c_int;
use std::io::ErrorKind;

use sharedfp::drop_in::Refusal;

use crate::library::{
    self, ERR_ACCESS, ERR_ARG, ERR_INTERN, ERR_IO, ERR_NO_MEM, ERR_NO_SPACE, ERR_NOT_SAME,
    ERR_QUOTA, ERR_READ_ONLY, File,
};

pub const SUCCESS: c_int = 0;

pub type Outcome<T = ()> = Result<T, Failure>;

#[derive(Debug, Clone, Copy)]
pub enum Failure {
    /// The library's own error code, which it has passed to a handler.
    Raised(c_int),
    /// An error class that the handler has yet to see.
    Refused(c_int),
}

pub fn check(code: c_int) -> Outcome {
    if code == SUCCESS { Ok(()) } else { Err(Failure::Raised(code)) }
}

/// Refuses the call with `class` unless it `is_allowed`.
#[inline]
pub fn ensure(is_allowed: bool, class: c_int) -> Outcome {
    if is_allowed { Ok(()) } else { Err(Failure::Refused(class)) }
}

/// The value that `call` puts where it is told.
pub fn ask<T: Default>(call: impl FnOnce(*mut T) -> c_int) -> Outcome<T> {
    let mut value = T::default();
    check(call(&raw mut value)).map(|()| value)
}

/// Puts a call's result at `place`, which is null or can be written.
pub unsafe fn answer<T>(place: *mut T, result: impl FnOnce() -> Outcome<T>) -> Outcome {
    ensure(!place.is_null(), ERR_ARG)?;
    // SAFETY: the caller's contract.
    result().map(|value| unsafe { place.write(value) })
}

impl Failure {
    pub fn code(self) -> c_int {
        let (Self::Raised(code) | Self::Refused(code)) = self;
        code
    }

    /// What to tell the other ranks, to which the library's code would mean nothing.
    pub fn class(self) -> c_int {
        match self {
            Self::Raised(_) => ERR_IO,
            Self::Refused(class) => class,
        }
    }

    /// Returns the code, once the handler of `file`, which is open, has seen it.
    pub unsafe fn raise(self, file: File) -> c_int {
        if let Self::Refused(class) = self {
            // The handler may end the job.
            crate::files::enter(file).inspect(|served| served.flush(true));
            // SAFETY: the caller's contract.
            unsafe { library::File_call_errhandler(file, class) };
        }
        self.code()
    }
}

impl From<sharedfp::Error> for Failure {
    #[cold]
    fn from(error: sharedfp::Error) -> Self {
        match Refusal::of(&error) {
            Some(Refusal::Code(class)) => return Self::Refused(class),
            Some(Refusal::NotSame) => return Self::Refused(ERR_NOT_SAME),
            None => {}
        }
        Self::Refused(match (error.kind(), error.raw_os_error()) {
            (ErrorKind::InvalidInput, None) => ERR_ARG,
            (ErrorKind::StorageFull, _) => ERR_NO_SPACE,
            (ErrorKind::QuotaExceeded, _) => ERR_QUOTA,
            (ErrorKind::PermissionDenied, _) => ERR_ACCESS,
            (ErrorKind::ReadOnlyFilesystem, _) => ERR_READ_ONLY,
            (ErrorKind::OutOfMemory, _) => ERR_NO_MEM,
            (kind, code) => {
                // These classes cannot carry the cause.
                crate::say(format_args!("{error}"));
                if kind == ErrorKind::Other && code.is_none() { ERR_INTERN } else { ERR_IO }
            }
        })
    }
}
