//! Calls that cross between threads or ranks are serialized or refused, in real MPI jobs.

use std::ffi::c_int;
use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;
use std::{fs, ptr, thread};

use mpi::raw::AsRaw;
use mpi::topology::SimpleCommunicator;
use mpi::{Threading, ffi};
use sharedfp_rma::{Comm, Error, LockKind, LockWindow};
use sharedfp_testkit::{Job, on_ranks};

#[test]
fn windows_that_threads_make_at_once_have_their_own_bounds() {
    on_ranks(&[2], |job| {
        for _ in 0..8 {
            let comms = [8, 1 << 20].map(|len| (Comm::duplicate(&job.world).unwrap(), len));
            let make = |(comm, len)| LockWindow::<usize>::allocate_on(comm, len).unwrap();
            let made = thread::scope(|scope| {
                comms.map(|it| scope.spawn(move || make(it))).map(|it| it.join().unwrap())
            });
            for mut window in made {
                let other = 1 - job.rank;
                let len = window.len_of(other).unwrap();
                window
                    .lock(other, LockKind::Exclusive, |it| it.write(other, len - 1, &[len]))
                    .unwrap();
                job.barrier();
                window.local(|own| assert_eq!(own.last(), Some(&own.len()))).unwrap();
            }
        }
    });
}

#[test]
fn different_collective_calls_fail_on_all_ranks() {
    let calls: [fn(&Comm) -> Option<Error>; 6] = [
        |comm| comm.barrier().err(),
        |comm| comm.all_gather(0u8).err(),
        |comm| comm.all_gather(usize::MAX).err(),
        |comm| comm.broadcast(0, 0u64).err(),
        |comm| comm.broadcast(1, 0u64).err(),
        |comm| comm.try_clone().err(),
    ];
    on_ranks(&[3], |job| {
        let comm = Comm::duplicate(&job.world).unwrap();
        for (ours, theirs) in (0..calls.len()).flat_map(|a| (0..a).map(move |b| (a, b))) {
            let error = calls[if job.rank == 1 { ours } else { theirs }](&comm).unwrap();
            assert!(error.to_string().contains("different collective calls"), "{error}");
        }
        assert_eq!(comm.all_gather(job.rank).unwrap(), [0, 1, 2]);
    });
}

/// Swaps one byte between two ranks.
fn swap<R>(comm: &Comm, got: &mut [u8; 1], meanwhile: impl FnOnce() -> R) -> R {
    let parts = [(1 - comm.rank(), 0..1)];
    comm.exchange((1, 1), (&[7], &parts), (got, &parts), |_| meanwhile()).unwrap()
}

#[test]
fn an_exchange_survives_what_its_closure_does() {
    on_ranks(&[2], |job| {
        let comm = Comm::duplicate(&job.world).unwrap();
        let mut got = [0];
        let unwind = || swap(&comm, &mut got, || panic::resume_unwind(Box::new(())));
        assert!(panic::catch_unwind::<_, ()>(AssertUnwindSafe(unwind)).is_err());
        assert_eq!(got, [7]);
        comm.barrier().unwrap();
    });
}

#[test]
fn finalizing_within_an_exchange_ends_the_job() {
    Job::new(&[2]).threading(Threading::Funneled).run_to_failure(
        |job| {
            let comm = Comm::duplicate(&job.world).unwrap();
            swap(&comm, &mut [0], || {
                fs::write(job.dir.join("entered"), "").unwrap();
                job.finalize();
                fs::write(job.dir.join("finalized"), "").unwrap();
            });
        },
        |_, dir| assert!(dir.join("entered").exists() && !dir.join("finalized").exists()),
    );
}

static HANDLED: AtomicUsize = AtomicUsize::new(0);

extern "C" fn handle(_: *mut ffi::MPI_Comm, _: *mut c_int) {
    HANDLED.fetch_add(1, SeqCst);
}

#[test]
fn a_bad_call_during_a_duplication_runs_the_programs_handler() {
    on_ranks(&[2], |job| {
        // SAFETY: MPI is running, and the handler ignores the variable arguments.
        unsafe {
            let mut handler = ffi::RSMPI_ERRORS_RETURN;
            let handle =
                std::mem::transmute::<*const (), ffi::MPI_Comm_errhandler_function>(handle as _);
            assert_eq!(ffi::MPI_Comm_create_errhandler(handle, &mut handler), 0);
            assert_eq!(ffi::MPI_Comm_set_errhandler(job.world.as_raw(), handler), 0);
        }
        let done = job.coherent_dir.join("done");
        thread::scope(|scope| {
            if job.rank == 0 {
                // Rank 1 comes late, so rank 0 is in the duplication all through these calls.
                scope.spawn(|| {
                    for _ in 0..20 {
                        thread::sleep(Duration::from_millis(5));
                        let (world, byte) =
                            (SimpleCommunicator::world(), ptr::from_ref(&0u8).cast());
                        // SAFETY: MPI refuses the rank before it reads anything.
                        unsafe { ffi::MPI_Send(byte, 1, ffi::RSMPI_UINT8_T, 9, 0, world.as_raw()) };
                    }
                    fs::write(&done, "").unwrap();
                });
            }
            while job.rank == 1 && !done.exists() {
                thread::sleep(Duration::from_millis(1));
            }
            Comm::duplicate(&job.world).unwrap();
        });
        assert_eq!(HANDLED.load(SeqCst), if job.rank == 0 { 20 } else { 0 });
    });
}
