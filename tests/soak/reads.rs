//! Reads a file back through the shared pointer, by a random mix of calls.

use std::io::{Read, SeekFrom};

use sharedfp::{Strategy, Transfer};
use sharedfp_testkit::Rank;

use crate::disk::Disk;
use crate::records::{Round, scramble};
use crate::{Subject, sum};

const ORDERED_READS: u64 = 2;

/// Checks that the ranks together get each byte on `disk` once, and returns how many calls this one
/// made. Collective.
pub fn read_back(job: &Rank, subject: &mut Subject, round: &Round, disk: &Disk) -> u64 {
    let Subject { file, strategy, .. } = subject;
    let mut random = round.choices(job.rank).fork();
    let (mut found, mut expected) = (Vec::new(), Vec::new());
    // Over pieces that tile the file, the terms for the edges between them cancel out.
    let mut edges = 0u64;
    let mut calls = 0;

    file.seek_shared(SeekFrom::Start(0)).unwrap();
    loop {
        let longest = 1 << random.u8(3..=16);
        found.clear();
        found.resize(random.usize(1..=longest), 0);
        let place = |Transfer { offset, bytes, .. }| (offset, bytes);
        let (offset, bytes) = if calls < ORDERED_READS {
            place(file.read_ordered(&mut found).unwrap())
        } else if *strategy == Strategy::QueueLock && random.bool() {
            let mut pointer = file.hold_pointer().unwrap();
            (pointer.position(), pointer.read(&mut found).unwrap())
        } else {
            place(file.read_shared(&mut found).unwrap())
        };
        calls += 1;

        expected.resize(disk.len().saturating_sub(offset).min(found.len() as u64) as usize, 0);
        disk.read_at(offset, &mut expected);
        assert!(found[..bytes] == expected, "a wrong read at {offset} of {:?}", file.path());
        edges = edges.wrapping_add(term(offset, offset + bytes as u64));
        if bytes == 0 && calls >= ORDERED_READS {
            break;
        }
    }
    assert_eq!(sum(job, edges), term(0, disk.len()), "reads overlap or leave a gap");
    calls
}

fn term(start: u64, end: u64) -> u64 {
    scramble(end).wrapping_sub(scramble(start))
}
