//! Calls through the shared pointer allocate nothing. What the MPI library does inside its own
//! calls is not counted.

use std::hint::black_box;
use std::io::SeekFrom;

use sharedfp::{File, Strategy};
use sharedfp_testkit::{Job, Rank};

const CALLS: usize = 100;
const RECORD: usize = 64;

/// Counts this thread's allocations while it repeats `call`.
fn allocations(mut call: impl FnMut() -> usize) -> u64 {
    allocation_counter::measure(|| (0..CALLS).for_each(|_| assert_eq!(call(), RECORD))).count_total
}

/// Those of `write_shared`, `write_ordered`, `read_shared` and `read_ordered`, in a new opening.
fn allocations_by_call(this: &Rank, strategy: Strategy) -> [u64; 4] {
    let mut options = File::options();
    options.read(true).write(true).create(true).truncate(true).strategy(strategy);
    let mut file = options.open(&this.world, this.dir.join("records")).unwrap();
    let (record, mut buffer) = ([7u8; RECORD], [0u8; RECORD]);

    let write_shared = allocations(|| file.write_shared(&record).unwrap().bytes);
    let write_ordered = allocations(|| file.write_ordered(&record).unwrap().bytes);
    file.sync().unwrap();
    file.seek_shared(SeekFrom::Start(0)).unwrap();
    let read_shared = allocations(|| file.read_shared(&mut buffer).unwrap().bytes);
    let read_ordered = allocations(|| file.read_ordered(&mut buffer).unwrap().bytes);
    assert_eq!(buffer, record);
    file.close().unwrap();
    [write_shared, write_ordered, read_shared, read_ordered]
}

fn calls_do_not_allocate(strategy: Strategy) {
    // The search allocates, and would start whenever a busy machine holds a rank up.
    Job::new(&[1, 2, 4]).variable("SHAREDFP_TUNE", "deadlock-search=3600s").run(|this| {
        let control = allocations(|| black_box(vec![0u8; RECORD]).len());
        assert_eq!(control, CALLS as u64, "the counter misses allocations");
        assert_eq!(allocations_by_call(this, strategy), [0; 4]);
    });
}

#[test]
fn auto_does_not_allocate() {
    calls_do_not_allocate(Strategy::Auto);
}

#[test]
fn the_queue_lock_does_not_allocate() {
    calls_do_not_allocate(Strategy::QueueLock);
}
