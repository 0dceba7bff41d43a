//! The start and the end of a job.

use std::ffi::c_int;
use std::fmt::Display;
use std::io::{self, Write};
use std::panic::{self, AssertUnwindSafe};
use std::process::{self, ExitCode};
use std::sync::LazyLock;
use std::sync::atomic::Ordering::SeqCst;
use std::thread;
use std::time::Duration;

use mpi::Threading;
use mpi::environment::library_version;
use mpi::topology::{Rank, SimpleCommunicator};
use mpi::traits::{Communicator, CommunicatorCollectives};
use rustix::process::Signal;
use sharedfp_rma::Termination;

use crate::context::closing::{self, IS_IN_RUN, RESCUE_TIME};
use crate::context::{Call, Context, IS_FAILING, Team, threads};
use crate::error::{HAS_FAILED_IN_A_DROP, say};
use crate::{Result, set_aside};

/// After this a panic unwinds, which frees any lock that the rescue is waiting for.
const UNWIND_AFTER: Duration = Duration::from_secs(1);
/// A launcher signals all ranks at once, and kills the rest as soon as one is gone.
const TIME_FOR_OTHERS: Duration = Duration::from_secs(1);

/// Starts MPI, runs `job` with `MPI_COMM_WORLD`, and ends MPI. Collective; call it once, from `main`.
///
/// It asks for `MPI_THREAD_MULTIPLE`, so files and locks work on any hosts and from any thread. If the
/// library gives less, only the calls that need that level fail.
///
/// | How `job` ends | Then |
/// |---|---|
/// | `Ok` on all ranks | What is still open is flushed and closed, also in a `static`. If that fails, or any drop has failed, it counts as an error. |
/// | `Err` on any rank | The rank prints it, refuses its threads' further calls, writes out what its process and its node have buffered, and aborts the job with status 1. |
/// | A panic on any thread, even one that would be caught | The same, with status 101. |
/// | `SIGTERM` or `SIGINT`, unless the program handles or ignores it | The rank writes out likewise, gives the others a second, and dies of the signal. |
/// | `process::exit` | The rank writes out likewise, and the job ends. But MPICH leaves other hosts' ranks waiting after status 0, without glibc, or if this thread may not call MPI. So return from `job`. |
///
/// Writing out gets 5 s. The launcher then kills the other ranks, [with what they
/// hold](crate#bytes-that-wait-in-memory).
///
/// A drop waits for no other rank, so an error gets here while they are busy.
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
    let (world, rank) = (universe.world(), universe.world().rank());
    IS_IN_RUN.store(true, SeqCst);
    if let Err(error) = fail_on_signals(rank) {
        say(format_args!("a signal will end rank {rank} before it can write out: {error}"));
    }
    if mpich_version().is_some() {
        abort_on_failing_exit();
    }
    let report = panic::take_hook();
    panic::set_hook(Box::new(move |panic| {
        report(panic);
        if IS_IN_RUN.load(SeqCst) {
            let cause = panic.payload().downcast_ref::<String>().map(String::as_str);
            let cause = cause.or(panic.payload().downcast_ref().copied()).unwrap_or("see above");
            fail(format_args!("rank {rank} panicked: {cause}"), End::Panic);
            thread::sleep(if cfg!(panic = "unwind") { UNWIND_AFTER } else { 2 * RESCUE_TIME });
        }
    }));

    // The error's `Display` may panic too.
    let cure = match level {
        Threading::Multiple => "",
        _ => " (MPI did not give MPI_THREAD_MULTIPLE; with MVAPICH2, set MV2_ENABLE_AFFINITY=0)",
    };
    // `anyhow` shows its causes only in the alternate form.
    let failed =
        |error: &dyn Display| fail(format_args!("rank {rank} failed: {error:#}{cure}"), End::Error);
    let ended =
        panic::catch_unwind(AssertUnwindSafe(|| match start(&world).map(|()| job(&world)) {
            Err(error) => failed(&error),
            Ok(Err(error)) => failed(&error),
            Ok(Ok(())) if IS_FAILING.load(SeqCst) => {}
            Ok(Ok(())) => finish(&world).unwrap_or_else(|error| failed(&error)),
        }));
    if ended.is_err() && !IS_FAILING.load(SeqCst) {
        fail(format_args!("rank {rank} panicked"), End::Panic);
    }
    while IS_FAILING.load(SeqCst) {
        thread::park();
    }
    Termination::stop_catching();
    IS_IN_RUN.store(false, SeqCst);
    ExitCode::SUCCESS
}

/// Why a job fails.
#[derive(Clone, Copy, PartialEq, Eq)]
enum End {
    Error,
    Panic,
    Signal(c_int),
}

impl End {
    fn end_job(self) {
        // Another thread may never unlock it.
        let _ = thread::Builder::new().spawn(|| io::stdout().flush());
        match self {
            Self::Error => closing::abort(1),
            Self::Panic => closing::abort(101),
            // The launcher and the shell then see what they would have without us.
            Self::Signal(signal) => {
                thread::sleep(TIME_FOR_OTHERS);
                Termination::resend(signal);
            }
        }
    }
}

fn fail_on_signals(rank: Rank) -> io::Result<()> {
    let mut termination = Termination::catch()?;
    let wait = move || {
        let Ok(signal) = termination.wait() else { return Termination::stop_catching() };
        // A launcher sends one to the ranks of a job that has failed already.
        if !IS_FAILING.load(SeqCst) {
            let name = if signal == Signal::INT.as_raw() { "SIGINT" } else { "SIGTERM" };
            fail(format_args!("rank {rank} got {name}"), End::Signal(signal));
        }
    };
    threads::spawn("signal", wait).map(drop).inspect_err(|_| Termination::stop_catching())
}

/// MPICH's launcher would leave the other hosts' ranks waiting. This hook is set first, so it runs after
/// those that write out.
fn abort_on_failing_exit() {
    // A forked child inherits the hook.
    static PROCESS: LazyLock<u32> = LazyLock::new(process::id);
    extern "C" fn hook(status: c_int, _: usize) {
        // The exit may overtake another thread's abort.
        let is_ours =
            *PROCESS == process::id() && IS_IN_RUN.load(SeqCst) && !closing::IS_ABORTING.get();
        if status != 0
            && is_ours
            && !Context::is_job_on_one_node()
            && sharedfp_rma::check_thread().is_ok()
        {
            thread::sleep(TIME_FOR_OTHERS);
            closing::abort(status);
        }
    }
    LazyLock::force(&PROCESS);
    sharedfp_rma::at_exit_with_status(hook);
}

/// Such as "4.0.2", if the library is MPICH.
fn mpich_version() -> Option<String> {
    let text = library_version().ok()?;
    text.strip_prefix("MPICH")?.split_whitespace().nth(1).map(Into::into)
}

/// Prints the cause, and has other threads end the job. This one may hold locks that they need.
fn fail(cause: std::fmt::Arguments<'_>, end: End) {
    say(cause);
    if IS_FAILING.swap(true, SeqCst) {
        return;
    }
    closing::refuse_calls();
    let has_threads = sharedfp_rma::thread_level() == Threading::Multiple;
    // With no threads only this one may call MPI. After an error, the job has let go of its locks.
    let rescues_here = !has_threads && end == End::Error;
    let watch = move || {
        if rescues_here {
            thread::sleep(RESCUE_TIME)
        } else {
            closing::rescue_in_time(has_threads)
        }
        end.end_job();
    };
    if thread::Builder::new().spawn(watch).is_err() {
        end.end_job();
    } else if rescues_here {
        closing::rescue_all();
        end.end_job();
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
    closing::close_all()?;
    let call = Call::EndRun;
    let mut team =
        Team::open(world, call, String::new(), Ok(0)).map_err(|it| it.during(call, None))?;

    if HAS_FAILED_IN_A_DROP.load(SeqCst) {
        return Err(crate::Error::new(io::ErrorKind::Other, "see above").during("a drop", None));
    }
    team.close()?;
    // Over TCP, MPICH 4.0's `MPI_Finalize` waits for an answer from each rank that this one has sent
    // to, and then stops answering. So every rank sends to every other, and none answers too early.
    if team.nodes() > 1 && mpich_version().is_some_and(|it| it.starts_with("4.0")) {
        // MPICH would pass shorter messages on through other ranks.
        let bytes = vec![0_u8; 512 * team.size()];
        world.all_to_all_into(&bytes[..], &mut bytes.clone()[..]);
        thread::sleep(Duration::from_millis(200));
    }
    Ok(())
}
