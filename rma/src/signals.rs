//! Catching the signals by which a launcher or a user ends a job.

use std::ffi::c_int;
use std::io::{self, PipeReader, Read};
use std::os::fd::IntoRawFd;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicI32, AtomicU32};
use std::{mem, process, ptr};

static PIPE: AtomicI32 = AtomicI32::new(-1);
/// The process that is catching them. A forked child has the handler, and nobody who waits.
static CATCHER: AtomicU32 = AtomicU32::new(0);

/// Catches `SIGTERM` and `SIGINT`, each for as long as the program neither handles nor ignores it.
#[derive(Debug)]
pub struct Termination(PipeReader);

impl Termination {
    /// Starts to catch them. A process does this once.
    pub fn catch() -> io::Result<Self> {
        let (reader, writer) = io::pipe()?;
        PIPE.store(writer.into_raw_fd(), SeqCst);
        CATCHER.store(process::id(), SeqCst);
        for signal in [libc::SIGTERM, libc::SIGINT] {
            if handler_of(signal) == libc::SIG_DFL {
                // SAFETY: the handler makes only calls that are allowed in one.
                unsafe { libc::signal(signal, own_handler()) };
            }
        }
        Ok(Self(reader))
    }

    /// From now on they end the process, as if they had never been caught.
    pub fn stop_catching() {
        CATCHER.store(0, SeqCst);
    }

    /// Waits for one, and gives its number.
    pub fn wait(&mut self) -> io::Result<c_int> {
        let mut signal = [0];
        self.0.read_exact(&mut signal).map(|()| signal[0].into())
    }

    /// Has `signal` take its default action, which is to end the process.
    pub fn resend(signal: c_int) {
        // SAFETY: the default action runs no code of this process.
        unsafe {
            libc::signal(signal, libc::SIG_DFL);
            libc::kill(libc::getpid(), signal);
        }
    }
}

extern "C" fn on_signal(signal: c_int) {
    if handler_of(signal) != own_handler() {
        // The program has set its own since, which calls the one before it.
    } else if CATCHER.load(SeqCst) != process::id() {
        Termination::resend(signal);
    } else {
        // SAFETY: the pipe stays open, and the interrupted code gets its `errno` back.
        unsafe {
            let errno = *libc::__errno_location();
            libc::write(PIPE.load(SeqCst), signal.to_le_bytes().as_ptr().cast(), 1);
            *libc::__errno_location() = errno;
        }
    }
}

fn own_handler() -> libc::sighandler_t {
    on_signal as extern "C" fn(c_int) as libc::sighandler_t
}

fn handler_of(signal: c_int) -> libc::sighandler_t {
    // SAFETY: zeros are a valid action, and the call only fills it in.
    unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        libc::sigaction(signal, ptr::null(), &mut action);
        action.sa_sigaction
    }
}
