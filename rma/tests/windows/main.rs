//! The safe types, in real MPI jobs.

mod typed;

use std::sync::atomic::Ordering::SeqCst;
use std::thread;

use mpi::Threading;
use sharedfp_rma::{Comm, Error, LockAllWindow, LockWindow, MemoryKey, Op, SharedMemory};
use sharedfp_testkit::{Job, on_ranks};

#[test]
fn fetch_and_add_hands_out_each_ticket_once() {
    on_ranks(&[1, 2, 4], |job| {
        let comm = Comm::duplicate(&job.world).unwrap();
        let mut window =
            LockAllWindow::allocate(&job.world, if job.rank == 0 { 2 } else { 0 }).unwrap();
        let mine: [u64; 20] =
            std::array::from_fn(|_| window.fetch_and_op(0, 1, Op::SUM, 1).unwrap());
        let mut all = comm.all_gather(mine).unwrap().concat();
        all.sort_unstable();
        assert_eq!(all, (0..20 * job.size as u64).collect::<Vec<_>>());
        if job.rank == job.size - 1 {
            assert_eq!(window.fetch_and_op(0, 0, Op::REPLACE, u64::MAX).unwrap(), 0);
            assert_eq!(window.fetch_and_op(0, 0, Op::SUM, 0).unwrap(), u64::MAX);
        }
        comm.barrier().unwrap();
        window.free().unwrap();
    });
}

#[test]
fn bad_arguments_are_refused() {
    on_ranks(&[2], |job| {
        let comm = Comm::duplicate(&job.world).unwrap();
        let too_large = if job.rank == 1 { usize::MAX } else { 8 };
        let refusal = LockWindow::<u8>::allocate(&job.world, too_large).unwrap_err();
        assert!(refusal.to_string().contains("too large a window"));

        let mut words = LockAllWindow::<u64>::allocate(&job.world, job.rank).unwrap();
        assert_eq!([0, 1, 2].map(|rank| words.len_of(rank)), [Some(0), Some(1), None]);
        assert!(matches!(words.fetch_and_op(1, 1, Op::SUM, 0), Err(Error::Invalid(_))));
        assert!(matches!(comm.send(2, 0, &[0u8]), Err(Error::Invalid(_))));
    });
}

#[test]
fn shared_memory_joins_processes_and_outlives_mpi() {
    on_ranks(&[4], |job| {
        let comm = Comm::duplicate(&job.world).unwrap();
        let own = SharedMemory::create(3).unwrap();
        let first = SharedMemory::attach(comm.all_gather(own.key()).unwrap()[0]).unwrap();
        assert_eq!(first.len(), 3);
        first[2].fetch_add(1, SeqCst);
        comm.barrier().unwrap();
        job.finalize();
        assert_eq!(first[2].load(SeqCst), 4);
        assert!(matches!(comm.barrier(), Err(Error::NotRunning)));
    });
}

#[test]
fn a_wrong_or_dead_key_attaches_nothing() {
    let memory = SharedMemory::create(1).unwrap();
    let key = memory.key();
    let [id, token]: [u64; 2] = bytemuck::cast(key);
    assert!(SharedMemory::attach(bytemuck::cast::<_, MemoryKey>([id, !token])).is_err());
    drop(memory);
    assert!(SharedMemory::attach(key).is_err());
    assert!(matches!(SharedMemory::create(usize::MAX), Err(Error::SharedMemory(_))));
}

#[test]
fn other_threads_are_refused_below_serialized() {
    Job::new(&[1]).threading(Threading::Funneled).run(|job| {
        let comm = Comm::duplicate(&job.world).unwrap();
        let result = thread::scope(|scope| scope.spawn(|| comm.barrier()).join().unwrap());
        assert!(matches!(result, Err(Error::WrongThread)));
        comm.barrier().unwrap();
    });
}
