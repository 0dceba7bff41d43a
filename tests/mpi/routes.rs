//! Forcing a route, the progress thread, the side file, and locked transfers.

use std::io::{ErrorKind, SeekFrom};
use std::time::Duration;
use std::{fs, thread};

use mpi::Threading;
use mpi::topology::Color;
use mpi::traits::Communicator;
use nix::fcntl::{FcntlArg, fcntl};
use nix::libc;
use seccompiler::{SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompRule};
use sharedfp::lock::{LockOptions, Mode};
use sharedfp::{File, Progress, Strategy, Transport};
use sharedfp_testkit::{Job, Rank, across_hosts, on_ranks};

use crate::failures::break_system_calls;
use crate::support::*;

#[test]
fn variables_fill_in_what_options_leave_unset() {
    let job = Job::new(&[2])
        .on_one_host()
        .variable("SHAREDFP_STRATEGY", "queue-lock")
        .variable("SHAREDFP_TRANSPORT", "Served")
        .variable("SHAREDFP_FILE_LOCKS", "on");
    job.run(|job| {
        let file = File::create(&job.world, job.dir.join("f")).unwrap();
        let (description, route) = (file.description(), file.description().route());
        assert_eq!((description.strategy(), description.file_locks()), (Strategy::QueueLock, true));
        assert_eq!((route.transport(), route.progress()), (Transport::Served, Progress::Thread));
        assert!(description.to_string().starts_with("queue lock over a served window, because"));

        let mut options = File::options();
        options.read(true).strategy(Strategy::Auto).transport(Transport::Auto).file_locks(false);
        let file = options.open(&job.world, job.dir.join("f")).unwrap();
        assert_eq!(
            file.description().to_string(),
            "fetch-and-add over shared memory, because all ranks are on one node; \
             nobody waits for rank 0"
        );
    });
}

#[test]
fn a_bad_variable_lists_the_good_values() {
    Job::new(&[2]).variable("SHAREDFP_TRANSPORT", "tcp").run(|job| {
        let result = File::create(&job.world, job.dir.join("f"));
        let error = same_error(job, result, ErrorKind::InvalidInput);
        assert_says(&error, r#"SHAREDFP_TRANSPORT="tcp""#);
        assert_says(&error, "auto, shared-memory, rma, served");
        assert!(listing(&job.dir).is_empty());
    });
}

#[test]
fn without_a_thread_rma_says_so_and_serving_names_the_cures() {
    let job = Job::new(&[2]).on_one_host().variable("SHAREDFP_PROGRESS_THREAD", "off");
    job.run(|job| {
        let open = |transport| {
            File::options()
                .write(true)
                .create(true)
                .transport(transport)
                .open(&job.world, job.dir.join("f"))
        };
        let file = open(Transport::Rma).unwrap();
        assert!(file.description().to_string().contains("depends on the home"));
        assert_says(&same_error(job, open(Transport::Served), ErrorKind::Unsupported), "set_aside");
    });
}

#[test]
fn serving_needs_the_thread_level() {
    Job::new(&[2]).threading(Threading::Funneled).run(|job| {
        let result =
            File::options().read(true).transport(Transport::Served).open(&job.world, "/dev/null");
        assert_says(&same_error(job, result, ErrorKind::Unsupported), "Threading::Multiple");
    });
}

/// A FUSE client may remove a file a moment after its last close.
fn await_no_side_file(job: &Rank, files: usize) {
    stay_out_of_mpi_until(|| listing(&job.dir).len() == files);
    job.barrier();
}

#[test]
fn a_side_file_carries_the_pointer_and_the_range_locks() {
    on_ranks(&[2, 4], |job| {
        if refuses_side_files(job) {
            return;
        }
        for (done, mut setup) in default_setups(job).enumerate() {
            setup.options.transport(Transport::SideFile);
            let mut file = setup.open(job, &[0]);
            assert!(file.description().to_string().contains("over a locked side file"));
            file.seek_shared(SeekFrom::End(0)).unwrap();
            thread::scope(|scope| {
                for writer in [job.rank, job.size + job.rank] {
                    let file = &file;
                    let write = move |index| _ = file.write_shared(&record(writer, index)).unwrap();
                    scope.spawn(move || (0..20).for_each(write));
                }
            });
            for _ in 0..5 {
                let (_guard, mut count) = (file.lock_range(0..1, Mode::Write).unwrap(), [0u8]);
                file.read_at(0, &mut count).unwrap();
                file.write_at(0, &[count[0] + 1]).unwrap();
            }
            let content = setup.finish(file);
            assert_eq!(usize::from(content[0]), 5 * job.size);
            assert_records(&content[1..], 2 * job.size, 20);
            await_no_side_file(job, done + 1);
        }
        let counter = LockOptions::new().transport(Transport::SideFile).counter(&job.world);
        assert_says(&same_error(job, counter, ErrorKind::Unsupported), "only a file");
    });
}

#[test]
fn a_side_file_whose_lock_keeps_no_host_out_is_refused() {
    Job::new(&[2]).variable("SHAREDFP_TRANSPORT", "side-file").run(|job| {
        // Every try then succeeds, as it does between hosts that keep their locks to themselves.
        let command = libc::F_OFD_SETLK.cast_unsigned().into();
        let is_try = SeccompCondition::new(1, SeccompCmpArgLen::Dword, SeccompCmpOp::Eq, command);
        let rules = vec![SeccompRule::new(vec![is_try.unwrap()]).unwrap()];
        break_system_calls([(libc::SYS_fcntl, rules)].into(), 0);
        let result = File::create(&job.world, job.dir.join("f"));
        if across_hosts() {
            assert_says(&same_error(job, result, ErrorKind::Unsupported), "from host to host");
        } else {
            result.unwrap().close().unwrap();
        }
        await_no_side_file(job, (!across_hosts()).into());
    });
}

#[test]
fn one_thread_serves_hundreds_of_files() {
    on_ranks(&[2], |job| {
        let mut options = File::options();
        options.write(true).create(true).transport(Transport::Served);
        let open =
            |index: usize| options.open(&job.world, job.dir.join(index.to_string())).unwrap();
        let files: Vec<File> = (0..300).map(open).collect();
        for (len, file) in (0..).zip(&files) {
            file.reserve_shared(len).unwrap();
        }
        job.barrier();
        for (len, file) in (0..).zip(&files) {
            assert_eq!(file.position_shared().unwrap(), 2 * len);
        }
        job.barrier();
        let names = listing("/proc/self/task".as_ref())
            .into_iter()
            .flat_map(|task| fs::read(task.join("comm")));
        assert_eq!(
            names.filter(|name| name == b"sharedfp-serve\n").count(),
            usize::from(job.rank == 0)
        );
    });
}

#[test]
fn locked_transfers_keep_every_record() {
    on_ranks(SEVERAL, |job| {
        for mut setup in default_setups(job) {
            setup.options.file_locks(true);
            let mut file = setup.open(job, b"");
            for index in 0..100 {
                file.write_shared(&record(job.rank, index)).unwrap();
            }
            file.write_ordered(&record(job.rank, 100)).unwrap();
            sync_between_caches(&mut file);
            let mut content = vec![0u8; file.len().unwrap() as usize];
            file.read_at(0, &mut content).unwrap();
            assert_records(&content, job.size, 101);
        }
    });
}

#[test]
fn a_locked_transfer_waits_for_its_own_range_only() {
    on_ranks(&[1], |job| {
        let mut setup = default_setups(job).next().unwrap();
        setup.options.file_locks(true);
        let file = setup.open(job, b"....");
        let rival = fs::File::options().write(true).open(&setup.path).unwrap();
        let l_type = libc::F_WRLCK as libc::c_short;
        let byte_2 = libc::flock { l_type, l_whence: 0, l_start: 2, l_len: 1, l_pid: 0 };
        fcntl(&rival, FcntlArg::F_OFD_SETLK(&byte_2)).unwrap();
        file.write_shared(b"ab").unwrap();
        thread::scope(|scope| {
            scope.spawn(|| file.write_shared(b"cd").unwrap());
            thread::sleep(Duration::from_millis(100));
            assert_eq!(read_stored(&setup.path), b"ab..");
            drop(rival);
        });
        assert_eq!(setup.finish(file), b"abcd");
    });
}

#[test]
fn sibling_communicators_get_windows_of_their_own() {
    Job::new(&[4]).on_one_host().run(|job| {
        let half = job.world.split_by_color(Color::with_value(job.world.rank() % 2)).unwrap();
        for _ in 0..20 {
            job.barrier();
            let file = File::options()
                .read(true)
                .transport(Transport::Rma)
                .open(&half, "/dev/null")
                .unwrap();
            file.reserve_shared(1).unwrap();
            assert_pointer(job, &file, 2);
        }
    });
}

#[test]
fn a_home_that_never_closes_serves_slower_ranks_to_the_end() {
    Job::new(&[2]).on_one_host().run(|job| {
        let mut options = File::options();
        let file =
            options.read(true).transport(Transport::Served).open(&job.world, "/dev/null").unwrap();
        if job.rank == 1 {
            thread::sleep(Duration::from_millis(200));
            assert_eq!(file.reserve_shared(3).unwrap(), 0..3);
        }
        std::mem::forget(file);
        job.finalize_at_once();
    });
}
