//! The MPI calls of the queue lock, as `epochs.c` sees them.

use std::io::Write;
use std::time::Duration;
use std::{env, fs, process, thread};

use sharedfp::{File, Strategy, Transport};
use sharedfp_testkit::{Job, across_hosts};

use crate::preload;
use crate::support::*;

#[test]
fn rma_gives_exclusive_epochs_and_point_to_point_wake_ups() {
    let (job, _library) = preload::with("epochs.c", sharedfp_testkit::build::MPICC, Job::new(&[2]));
    job.run(|job| {
        env::set_current_dir(&job.coherent_dir).unwrap();
        let (notes, path) = (format!("calls-{}", process::id()), job.dir.join("f"));
        for transport in [Transport::Rma, Transport::Auto] {
            let is_rma = transport == Transport::Rma;
            if across_hosts() && !(is_rma && has_windows(job)) {
                continue;
            }
            let mut options = File::options();
            options.write(true).create(true).truncate(true).strategy(Strategy::QueueLock);
            // With no server, a message can only be a wake-up.
            options.transport(transport).progress_thread(false);
            let file = options.open(&job.world, &path).unwrap();
            let source = if is_rma { "`MPI_Win_lock` makes" } else { "a CPU spin lock makes" };
            assert!(file.route().to_string().contains(source), "{}", file.route());

            let start = || {
                job.barrier();
                fs::write(&notes, "").unwrap();
            };
            if job.rank == 1 {
                let mut guard = file.hold_pointer().unwrap();
                start();
                // Rank 0 queues meanwhile.
                thread::sleep(Duration::from_millis(500));
                guard.write_all(b"first ").unwrap();
            } else {
                start();
                file.write_shared(b"second").unwrap();
            }
            let calls = fs::read_to_string(&notes).unwrap();
            fs::remove_file(&notes).unwrap();
            assert_eq!(calls.contains('X'), is_rma, "{calls}");
            assert_eq!(calls.contains('S'), is_rma && job.rank == 1, "{calls}");
            assert!(!(is_rma && calls.contains('n')), "{calls}");
            file.close().unwrap();
            assert_eq!(read_stored(&path), b"first second");
            job.barrier();
        }
    });
}
