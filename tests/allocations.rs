//! Calls through the shared pointer allocate nothing. What the MPI library does inside its own
//! calls is not counted.

use std::hint::black_box;
use std::io::SeekFrom;

use sharedfp::{File, Strategy};
use sharedfp_testkit::{Rank, on_ranks};

const CALLS: usize = 100;
const RECORD: usize = 64;

/// Counts this thread's allocations while it repeats `call`.
fn allocations(mut call: impl FnMut() -> usize) -> u64 {
    allocation_counter::measure(|| (0..CALLS).for_each(|_| assert_eq!(call(), RECORD))).count_total
}

fn calls_do_not_allocate(this: &Rank, strategy: Strategy) {
    let control = allocations(|| black_box(vec![0u8; RECORD]).len());
    assert_eq!(control, CALLS as u64, "the counter misses allocations");

    let mut options = File::options();
    options.read(true).write(true).create(true).strategy(strategy);
    let mut file = options.open(&this.world, this.dir.join("records")).unwrap();
    let (record, mut buffer) = ([7u8; RECORD], [0u8; RECORD]);

    assert_eq!(allocations(|| file.write_shared(&record).unwrap().bytes), 0, "write_shared");
    assert_eq!(allocations(|| file.write_ordered(&record).unwrap().bytes), 0, "write_ordered");
    file.sync().unwrap();
    file.seek_shared(SeekFrom::Start(0)).unwrap();
    assert_eq!(allocations(|| file.read_shared(&mut buffer).unwrap().bytes), 0, "read_shared");
    assert_eq!(allocations(|| file.read_ordered(&mut buffer).unwrap().bytes), 0, "read_ordered");
    assert_eq!(buffer, record);
    file.close().unwrap();
}

#[test]
fn auto_does_not_allocate() {
    on_ranks(&[1, 2, 4], |this| calls_do_not_allocate(this, Strategy::Auto));
}

#[test]
fn the_queue_lock_does_not_allocate() {
    on_ranks(&[1, 2, 4], |this| calls_do_not_allocate(this, Strategy::QueueLock));
}
