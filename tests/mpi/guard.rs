//! Holding the shared pointer.

use std::io::{ErrorKind, Read, Seek, SeekFrom, Write};
use std::panic::{self, AssertUnwindSafe};

use sharedfp::Strategy;
use sharedfp_testkit::{Rank, on_ranks};

use crate::support::*;

fn queue_locks(job: &Rank) -> impl Iterator<Item = Setup> + use<> {
    setups(job).filter(|setup| setup.strategy == Strategy::QueueLock)
}

#[test]
fn a_length_and_its_bytes_stay_together() {
    on_ranks(SIZES, |job| {
        for setup in queue_locks(job) {
            let mut file = setup.open(job, b"");
            for index in 0..50 {
                let body = record(job.rank, index);
                let mut pointer = file.hold_pointer().unwrap();
                pointer.write_all(&[body.len() as u8]).unwrap();
                pointer.write_all(&body).unwrap();
            }
            file.sync().unwrap();
            file.seek_shared(SeekFrom::Start(0)).unwrap();

            let mut taken = [0u64; 4];
            loop {
                let (mut pointer, mut len) = (file.hold_pointer().unwrap(), [0]);
                if pointer.read(&mut len).unwrap() == 0 {
                    break;
                }
                let mut body = vec![0; len[0].into()];
                pointer.read_exact(&mut body).unwrap();
                pointer.release().unwrap();
                let mut numbers = str::from_utf8(&body).unwrap().split(' ').flat_map(str::parse);
                let (writer, index) = (numbers.next().unwrap(), numbers.next().unwrap());
                assert_eq!(body, record(writer, index));
                taken[writer] += 1 << index;
            }
            assert_pointer(job, &file, file.len().unwrap());
            let taken = gather(job, taken);
            for writer in 0..job.size {
                assert_eq!(taken.iter().map(|of| of[writer]).sum::<u64>(), (1 << 50) - 1);
            }
        }
    });
}

#[test]
fn lines_of_any_length_are_read_whole() {
    on_ranks(&[1], |job| {
        let lines =
            [0, 1, 255, 256, 257, 3_000_000].map(|len| [vec![b'x'; len], vec![b'\n']].concat());
        for setup in queue_locks(job) {
            let file = setup.open(job, &[&lines.concat()[..], b"last"].concat());
            for line in lines.iter().map(Vec::as_slice).chain([&b"last"[..], b""]) {
                let mut buffer = b"kept".to_vec();
                let read = file.hold_pointer().unwrap().read_until(b'\n', &mut buffer).unwrap();
                assert!(read == line.len() && buffer == [b"kept", line].concat());
            }
        }
    });
}

#[test]
fn a_holder_cannot_wait_for_itself_and_unwinding_releases() {
    on_ranks(SIZES, |job| {
        for setup in queue_locks(job) {
            let file = setup.open(job, b"");
            let unwound = panic::catch_unwind(AssertUnwindSafe(|| {
                let mut pointer = file.hold_pointer().unwrap();
                assert_eq!(file.write_shared(b"x").unwrap_err().kind(), ErrorKind::Deadlock);
                assert_eq!(file.hold_pointer().unwrap_err().kind(), ErrorKind::Deadlock);
                assert_eq!(pointer.seek(SeekFrom::Current(5)).unwrap(), pointer.position());
                panic::resume_unwind(Box::new(()));
            }));
            assert!(unwound.is_err());
            assert_pointer(job, &file, 5 * job.size as u64);
        }
    });
}

#[test]
fn another_strategy_names_the_option() {
    on_ranks(&[2], |job| {
        let file = sharedfp::File::create(&job.world, job.dir.join("f")).unwrap();
        let error = file.hold_pointer().unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Unsupported);
        assert_says(&error, "Strategy::QueueLock");
    });
}
