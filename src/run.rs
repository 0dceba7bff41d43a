//! The start and the end of a job.

use std::fmt::Display;
use std::io::{self, Write};
use std::panic::{self, AssertUnwindSafe};
use std::process::ExitCode;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use mpi::Threading;
use mpi::environment::library_version;
use mpi::topology::SimpleCommunicator;
use mpi::traits::{Communicator, CommunicatorCollectives};

use crate::context::closing::background::{self, IS_IN_RUN};
use crate::context::closing::registry;
use crate::context::{Call, Team};
use crate::error::{HAS_FAILED_IN_A_DROP, say};
use crate::{Result, set_aside};

const ERROR_STATUS: i32 = 1;
const PANIC_STATUS: i32 = 101;
/// How long a failing job has to write out what is buffered.
const RESCUE_TIME: Duration = Duration::from_secs(5);
/// After this a panic unwinds, which frees any lock that the rescue is waiting for.
const UNWIND_AFTER: Duration = Duration::from_secs(1);

static IS_FAILING: AtomicBool = AtomicBool::new(false);

/// Starts MPI, runs `job` with `MPI_COMM_WORLD`, and ends MPI. Collective; call it once, from `main`.
///
/// MPI runs at `MPI_THREAD_MULTIPLE`, so files and locks work on any hosts and from any thread.
///
/// | How `job` ends | Then |
/// |---|---|
/// | `Ok` on all ranks | What is still open is flushed and closed, also in a `static`. If that fails, or any drop has failed, it counts as an error. |
/// | `Err` on any rank | The rank prints it, writes out what its process and its node have buffered, and aborts the job with status 1. |
/// | A panic on any thread, even one that would be caught | The same, with status 101. |
/// | `process::exit` | Only [logs](crate::LogSink) are written out. MPICH's launcher may leave other hosts' ranks waiting, so return an `Err` instead. |
///
/// Writing out gets 5 s. The other ranks may be anywhere meanwhile, and lose what they hold in their own
/// batches.
///
/// So that an error gets here while other ranks are busy, dropping a file or a lock waits only 2 s
/// for them. Its own bytes are written by then, and a thread does the rest. To be sure that all
/// ranks are done with a file, call [`close`](crate::File::close). Past 64 such threads, the close
/// waits for the next opening or the end of `run`. Likewise, a dropped `BatchWriter` waits 2 s for a
/// rank that holds the shared pointer, and a thread then writes the batch.
///
/// Join the threads that use a file or a lock before `job` ends. Their calls fail once `run` begins to
/// close it. Across hosts, a call that is waiting by then may never return, and the job with it.
///
/// ```
/// use std::io::Write;
///
/// fn main() -> std::process::ExitCode {
/// #   let dir = tempfile::tempdir().unwrap();
/// #   std::env::set_current_dir(&dir).unwrap();
///     sharedfp::run(|world| -> std::io::Result<()> {
///         let file = sharedfp::File::create(world, "run.log")?;
///         writeln!(file.shared(), "rank {} is up", file.rank())
///     })
/// }
/// ```
pub fn run<E: Display>(
    job: impl FnOnce(&SimpleCommunicator) -> std::result::Result<(), E>,
) -> ExitCode {
    let Some((universe, level)) = mpi::initialize_with_threading(Threading::Multiple) else {
        say(format_args!("`run` starts MPI itself, and it has been started before"));
        return ExitCode::FAILURE;
    };
    if level != Threading::Multiple {
        say(format_args!("`run` needs MPI_THREAD_MULTIPLE, and this library gives {level:?}"));
        return ExitCode::FAILURE;
    }
    let (world, rank) = (universe.world(), universe.world().rank());
    IS_IN_RUN.store(true, SeqCst);
    let report = panic::take_hook();
    panic::set_hook(Box::new(move |panic| {
        report(panic);
        if IS_IN_RUN.load(SeqCst) {
            let cause = panic.payload().downcast_ref::<String>().map(String::as_str);
            let cause = cause.or(panic.payload().downcast_ref().copied()).unwrap_or("see above");
            fail(format_args!("rank {rank} panicked: {cause}"), PANIC_STATUS);
            thread::sleep(if cfg!(panic = "unwind") { UNWIND_AFTER } else { 2 * RESCUE_TIME });
        }
    }));

    // The error's `Display` may panic too.
    let failed =
        |error: &dyn Display| fail(format_args!("rank {rank} failed: {error}"), ERROR_STATUS);
    let ended =
        panic::catch_unwind(AssertUnwindSafe(|| match start(&world).map(|()| job(&world)) {
            Err(error) => failed(&error),
            Ok(Err(error)) => failed(&error),
            Ok(Ok(())) if IS_FAILING.load(SeqCst) => {}
            Ok(Ok(())) => finish(&world).unwrap_or_else(|error| failed(&error)),
        }));
    if ended.is_err() && !IS_FAILING.load(SeqCst) {
        fail(format_args!("rank {rank} panicked"), PANIC_STATUS);
    }
    while IS_FAILING.load(SeqCst) {
        thread::park();
    }
    IS_IN_RUN.store(false, SeqCst);
    ExitCode::SUCCESS
}

/// Prints the cause, and has other threads end the job. This one may hold locks that they need.
fn fail(cause: std::fmt::Arguments<'_>, status: i32) {
    say(cause);
    if IS_FAILING.swap(true, SeqCst) {
        return;
    }
    let (ends, ended) = mpsc::channel::<()>();
    let rescue = move || {
        let _ends = ends;
        registry::rescue_all();
        let _ = io::stdout().flush();
    };
    let abort = move || {
        if ended.recv_timeout(RESCUE_TIME) == Err(mpsc::RecvTimeoutError::Timeout) {
            say(format_args!("not all that was buffered could be written out in time"));
        }
        registry::abort(status)
    };
    if thread::Builder::new()
        .spawn(rescue)
        .and_then(|_| thread::Builder::new().spawn(abort))
        .is_err()
    {
        registry::abort(status);
    }
}

/// Makes the world's context. A rank that waited for that in [`finish`] could not report a deadlock
/// to those who wait for it. Collective.
fn start(world: &SimpleCommunicator) -> Result<()> {
    let call = Call::StartRun;
    Team::open(world, call, String::new(), Ok(0)).map_err(|it| it.during(call, None))?.close()
}

/// Returns once all ranks have closed everything, so that none aborts while others finalize, which
/// can hang Open MPI's launcher. Collective.
fn finish(world: &SimpleCommunicator) -> Result<()> {
    // First, since a rank that is still serving takes no part in closing the world's handles.
    set_aside::release_all();
    registry::close_all()?;
    let call = Call::EndRun;
    let mut team =
        Team::open(world, call, String::new(), Ok(0)).map_err(|it| it.during(call, None))?;
    background::join_all();
    if HAS_FAILED_IN_A_DROP.load(SeqCst) {
        return Err(crate::Error::new(io::ErrorKind::Other, "see above").during("a drop", None));
    }
    team.close()?;
    // Over TCP, MPICH 4.0's `MPI_Finalize` waits for an answer from each rank that this one has sent
    // to, and then stops answering. So every rank sends to every other, and none answers too early.
    let version = library_version().unwrap_or_default();
    let mut words = version.split_whitespace();
    if team.nodes() > 1
        && words.next() == Some("MPICH")
        && words.nth(1).is_some_and(|it| it.starts_with("4.0"))
    {
        // MPICH would pass shorter messages on through other ranks.
        let bytes = vec![0_u8; 512 * team.size()];
        world.all_to_all_into(&bytes[..], &mut bytes.clone()[..]);
        thread::sleep(Duration::from_millis(200));
    }
    Ok(())
}
