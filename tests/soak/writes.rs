//! Fills a file by a random mix of calls.

use std::io::Write;
use std::ops::Range;

use fastrand::Rng;
use sharedfp::{BatchWriter, File, Strategy};

use crate::Subject;
use crate::records::Round;

/// How many records a rank writes from one ordered call to the next.
const STEP: u32 = 5000;

/// A way to write records.
#[derive(Debug, Clone, Copy)]
pub enum Call {
    Shared,
    Reserved,
    Batched,
    Held,
    Ordered,
}

impl Call {
    pub const ALL: [Self; 5] =
        [Self::Shared, Self::Reserved, Self::Batched, Self::Held, Self::Ordered];
}

/// Records written, by [`Call`].
pub type Tally = [u64; Call::ALL.len()];

/// The independent calls, each with the most records in one burst. Turns at the queue lock are
/// dear, so there more records are batched.
fn mix(strategy: Strategy) -> &'static [(Call, u32)] {
    if strategy == Strategy::QueueLock {
        &[(Call::Shared, 10), (Call::Reserved, 10), (Call::Held, 20), (Call::Batched, 300)]
    } else {
        &[(Call::Shared, 300), (Call::Reserved, 40), (Call::Batched, 200)]
    }
}

/// Writes this rank's records of the round. Collective.
pub fn fill(subject: &mut Subject, round: &Round, tally: &mut Tally) {
    let rank = subject.file.rank();
    let mut writer = Writer { round, rank, random: round.choices(rank), record: Vec::new() };
    for start in (0..round.quota(0)).step_by(STEP as usize) {
        let end = round.quota(rank).min(start + STEP);
        let mut next = start;
        // The step's last record is left for the ordered call.
        while next + 1 < end {
            let &(call, most) = writer.random.choice(mix(subject.strategy)).unwrap();
            let count = writer.random.u32(1..=most).min(end - 1 - next);
            writer.write(&mut subject.file, call, next..next + count);
            tally[call as usize] += u64::from(count);
            next += count;
        }
        writer.write(&mut subject.file, Call::Ordered, next..end);
        tally[Call::Ordered as usize] += u64::from(end - next);
    }
}

struct Writer<'r> {
    round: &'r Round,
    rank: usize,
    random: Rng,
    record: Vec<u8>,
}

impl Writer<'_> {
    fn record(&mut self, index: u32) -> &[u8] {
        self.round.make(self.rank, index, &mut self.record);
        &self.record
    }

    fn write(&mut self, file: &mut File, call: Call, indices: Range<u32>) {
        match call {
            Call::Shared => {
                let offsets = indices.map(|it| file.write_shared(self.record(it)).unwrap().offset);
                let last = offsets.reduce(|_, later| later).unwrap();
                // Seldom, because a read drains the ring, which should also get to fill up.
                if self.random.u8(..16) == 0 {
                    let mut found = vec![0; self.record.len()];
                    let (read, path) = (file.read_at(last, &mut found).unwrap().bytes, file.path());
                    let is_there = found[..read] == self.record;
                    assert!(
                        is_there,
                        "{path:?}: a rank's own write at {last} gave {:?}",
                        &found[..read]
                    );
                }
            }
            Call::Reserved => {
                let reserve = |index| {
                    (index, file.reserve_shared(self.record(index).len() as u64).unwrap().start)
                };
                let mut places: Vec<_> = indices.map(reserve).collect();
                self.random.shuffle(&mut places);
                for (index, offset) in places {
                    file.write_at(offset, self.record(index)).unwrap();
                }
            }
            Call::Batched => {
                let mut batch = BatchWriter::with_capacity(1 << self.random.u8(10..=16), &*file);
                indices.for_each(|index| batch.append(self.record(index)).unwrap());
                batch.finish().unwrap();
            }
            Call::Held => {
                let mut pointer = file.hold_pointer().unwrap();
                for index in indices {
                    // In two pieces, between which nobody else may write.
                    let (front, back) = self.record(index).split_at(5);
                    pointer.write_all(front).and_then(|()| pointer.write_all(back)).unwrap();
                }
                pointer.release().unwrap();
            }
            Call::Ordered => {
                let piece: Vec<_> = indices.flat_map(|it| self.record(it).to_vec()).collect();
                file.write_ordered(&piece).unwrap();
            }
        }
    }
}
