//! The safe types, in real MPI jobs.

mod typed;

use std::sync::atomic::Ordering::SeqCst;
use std::{mem, thread};

use mpi::Threading;
use sharedfp_rma::{AtomicOp, AtomicWindow, Comm, Error, MemoryKey, SharedMemory, Window};
use sharedfp_testkit::{Job, on_ranks};

const FLAVORS: [fn(&Comm, usize) -> sharedfp_rma::Result<Window>; 2] =
    [Window::allocate, Window::allocate_shared];

fn word(window: &mut Window, target: usize) -> u64 {
    let mut word = [0];
    window.exclusive(target).unwrap().get(0, &mut word).unwrap();
    word[0]
}

#[test]
fn epochs_exclude_each_other() {
    on_ranks(&[1, 2, 4], |job| {
        let comm = Comm::duplicate(&job.world).unwrap();
        for allocate in FLAVORS {
            let mut window = allocate(&comm, 8).unwrap();
            let last = job.size - 1;
            for _ in 0..50 {
                let mut count = [0u64];
                let mut epoch = window.exclusive(last).unwrap();
                epoch.get(0, &mut count).unwrap();
                epoch.put(0, &[count[0] + 1]).unwrap();
                epoch.close().unwrap();
            }
            comm.barrier().unwrap();
            assert_eq!(word(&mut window, last), 50 * job.size as u64);
            window.free().unwrap();
        }
    });
}

#[test]
fn transfers_keep_their_order_at_any_length() {
    on_ranks(&[2], |job| {
        let comm = Comm::duplicate(&job.world).unwrap();
        for allocate in FLAVORS {
            let mut window = allocate(&comm, 300_000).unwrap();
            let mut expected: Vec<u8> = (0..299_999u32).map(|at| (at % 251) as u8).collect();
            let mut epoch = window.exclusive(1 - job.rank).unwrap();
            epoch.put(1, &expected).unwrap();
            for at in (0..1000).step_by(3) {
                epoch.put(1 + at, &[at as u8; 5]).unwrap();
                expected[at..at + 5].fill(at as u8);
            }
            let mut got = vec![9u8; 300_000];
            epoch.get(0, &mut got).unwrap();
            assert_eq!(got[0], 0);
            assert!(got[1..] == expected);
        }
    });
}

#[test]
fn fetch_and_add_hands_out_each_ticket_once() {
    on_ranks(&[1, 2, 4], |job| {
        let comm = Comm::duplicate(&job.world).unwrap();
        let window = AtomicWindow::allocate(&comm, if job.rank == 0 { 2 } else { 0 }).unwrap();
        let mine: [u64; 20] =
            std::array::from_fn(|_| window.fetch(0, 1, AtomicOp::Add(1)).unwrap());
        let mut all = comm.all_gather(mine).unwrap().concat();
        all.sort_unstable();
        assert_eq!(all, (0..20 * job.size as u64).collect::<Vec<_>>());
        if job.rank == job.size - 1 {
            assert_eq!(window.fetch(0, 0, AtomicOp::Swap(u64::MAX)).unwrap(), 0);
            assert_eq!(window.fetch(0, 0, AtomicOp::Load).unwrap(), u64::MAX);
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
        assert!(Window::allocate(&comm, too_large).unwrap_err().to_string().contains("rank 1"));

        let mut window = Window::allocate(&comm, 8 * job.rank).unwrap();
        assert_eq!([0, 1, 2].map(|rank| window.len_of(rank)), [Some(0), Some(8), None]);
        assert!(matches!(window.exclusive(2), Err(Error::Invalid(_))));
        let mut epoch = window.exclusive(1).unwrap();
        assert!(matches!(epoch.put(1, &[0u64]), Err(Error::Invalid(_))));
        assert!(matches!(epoch.get(usize::MAX, &mut [0u8; 2]), Err(Error::Invalid(_))));
        epoch.close().unwrap();

        let words = AtomicWindow::allocate(&comm, 1).unwrap();
        assert!(matches!(words.fetch(0, 1, AtomicOp::Load), Err(Error::Invalid(_))));
        assert!(matches!(comm.send(2, 0, &[0u8]), Err(Error::Invalid(_))));
    });
}

#[test]
fn a_forgotten_epoch_blocks_the_next() {
    on_ranks(&[1], |job| {
        let comm = Comm::duplicate(&job.world).unwrap();
        let mut window = Window::allocate_shared(&comm, 8).unwrap();
        mem::forget(window.exclusive(0).unwrap());
        assert!(matches!(window.exclusive(0), Err(Error::Invalid(_))));
        assert!(window.free().is_err());
    });
}

#[test]
fn a_shared_window_does_not_wait_for_its_target() {
    on_ranks(&[2], |job| {
        let comm = Comm::duplicate(&job.world).unwrap();
        let mut window = Window::allocate_shared(&comm, 8).unwrap();
        let done = job.dir.join("done");
        if job.rank == 1 {
            window.exclusive(0).unwrap().put(0, &[7u64]).unwrap();
            assert_eq!(word(&mut window, 0), 7);
            std::fs::write(&done, "").unwrap();
        }
        while !done.exists() {
            thread::yield_now();
        }
        assert_eq!(word(&mut window, 0), 7);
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
