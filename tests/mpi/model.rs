//! Random call sequences against a `Vec` and two numbers.

use std::io::{Read, Seek, SeekFrom, Write};

use proptest::prelude::*;
use proptest::strategy::ValueTree;
use proptest::test_runner::TestRunner;
use sharedfp::{Buffering, File};
use sharedfp_testkit::{Rank, on_ranks, seeded};

use crate::support::{SIZES, setups, sync_between_caches};

/// Every rank knows every step, and so keeps the whole model.
#[derive(Debug, Clone)]
enum Step {
    Alone { rank: usize, call: Call, len: usize },
    WriteOrdered([usize; 4]),
    ReadOrdered([usize; 4]),
    SeekShared(SeekFrom),
    SetLen(usize),
    Preallocate(usize),
}

#[derive(Debug, Clone, Copy)]
enum Call {
    WriteShared,
    ReadShared,
    Reserve,
    WriteAt(usize),
    ReadAt(usize),
    Write,
    Read,
    Seek(SeekFrom),
}

impl Step {
    fn reads_shared(&self) -> bool {
        matches!(self, Self::Alone { call: Call::ReadShared, .. } | Self::ReadOrdered(_))
    }

    fn may_write_on(&self, writer: usize) -> bool {
        matches!(*self, Self::Alone { rank, .. } if rank == writer)
            || matches!(self, Self::WriteOrdered(_))
    }

    fn writes_on(&self, writer: usize) -> bool {
        match *self {
            Self::Alone {
                rank, call: Call::WriteShared | Call::WriteAt(_) | Call::Write, ..
            } => rank == writer,
            _ => matches!(self, Self::WriteOrdered(_)),
        }
    }

    /// Whether it may read or overwrite what `writer` wrote, on another rank. The collective calls
    /// that take or set the length must see to that themselves.
    fn may_meet_bytes_of(&self, writer: usize) -> bool {
        match *self {
            Self::Alone { rank, .. } => rank != writer,
            _ => matches!(self, Self::WriteOrdered(_) | Self::ReadOrdered(_)),
        }
    }
}

fn steps(size: usize) -> impl Strategy<Value = Vec<Step>> {
    let len = || prop_oneof![1 => Just(0), 6 => 1..40usize, 1 => 40..3000usize];
    let lens = || [len(), len(), len(), len()];
    let seek = || {
        prop_oneof![
            (0..400u64).prop_map(SeekFrom::Start),
            (-200..50i64).prop_map(SeekFrom::Current),
            (-200..50i64).prop_map(SeekFrom::End),
        ]
    };
    let call = prop_oneof![
        4 => Just(Call::WriteShared),
        3 => Just(Call::ReadShared),
        1 => Just(Call::Reserve),
        1 => (0..600usize).prop_map(Call::WriteAt),
        1 => (0..600usize).prop_map(Call::ReadAt),
        1 => Just(Call::Write),
        1 => Just(Call::Read),
        1 => seek().prop_map(Call::Seek),
    ];
    let step = prop_oneof![
        12 => (0..size, call, len()).prop_map(|(rank, call, len)| Step::Alone { rank, call, len }),
        2 => lens().prop_map(Step::WriteOrdered),
        2 => lens().prop_map(Step::ReadOrdered),
        3 => seek().prop_map(Step::SeekShared),
        1 => prop_oneof![
            (0..900usize).prop_map(Step::SetLen),
            (0..900usize).prop_map(Step::Preallocate)
        ],
    ];
    prop::collection::vec(step, 1..50)
}

#[derive(Default)]
struct Model {
    content: Vec<u8>,
    shared: usize,
    individual: [usize; 4],
    is_placed: [bool; 4],
    writes: u8,
}

impl Model {
    /// Writes bytes that differ from the last ones, and returns them.
    fn write(&mut self, at: usize, len: usize) -> Vec<u8> {
        self.writes = self.writes.wrapping_add(1);
        let data: Vec<u8> = (0..len).map(|index| self.writes.wrapping_add(index as u8)).collect();
        if len > 0 {
            self.content.resize(self.content.len().max(at + len), 0);
            self.content[at..at + len].copy_from_slice(&data);
        }
        data
    }

    fn read(&self, at: usize, len: usize) -> Vec<u8> {
        self.content.iter().skip(at).take(len).copied().collect()
    }

    fn reserve(&mut self, len: usize) -> usize {
        self.shared += len;
        self.shared - len
    }

    fn seek(&self, from: usize, to: SeekFrom) -> Option<usize> {
        match to {
            SeekFrom::Start(at) => Some(at as usize),
            SeekFrom::Current(by) => from.checked_add_signed(by as isize),
            SeekFrom::End(by) => self.content.len().checked_add_signed(by as isize),
        }
    }

    fn check_read(
        &self,
        at: usize,
        len: usize,
        read: impl FnOnce(&mut [u8]) -> sharedfp::Transfer,
    ) {
        let mut buffer = vec![0xee; len];
        let got = read(&mut buffer);
        let mut expected = self.read(at, len);
        assert_eq!((got.offset as usize, got.bytes), (at, expected.len()));
        expected.resize(len, 0xee);
        assert_eq!(buffer, expected);
    }

    /// `file` is `None` on the ranks that only watch.
    fn alone(
        &mut self,
        file: Option<&mut File>,
        rank: usize,
        call: Call,
        len: usize,
    ) -> Option<()> {
        let own = self.individual[rank];
        match call {
            Call::WriteShared => {
                let at = self.reserve(len);
                let data = self.write(at, len);
                assert_eq!(file?.write_shared(&data).unwrap().offset as usize, at);
            }
            Call::ReadShared => {
                let (at, file) = (self.reserve(len), file?);
                self.check_read(at, len, |buffer| file.read_shared(buffer).unwrap());
            }
            Call::Reserve => {
                let at = self.reserve(len) as u64;
                assert_eq!(file?.reserve_shared(len as u64).unwrap(), at..at + len as u64);
            }
            Call::WriteAt(at) => {
                let data = self.write(at, len);
                assert_eq!(file?.write_at(at as u64, &data).unwrap().bytes, len);
            }
            Call::ReadAt(at) => {
                let file = file?;
                self.check_read(at, len, |buffer| file.read_at(at as u64, buffer).unwrap());
            }
            Call::Write => {
                let at = if self.is_placed[rank] || len == 0 { own } else { self.reserve(len) };
                let data = self.write(at, len);
                self.individual[rank] = at + len;
                file?.write_all(&data).unwrap();
            }
            Call::Read => {
                let (expected, mut buffer) = (self.read(own, len), vec![0; len]);
                self.individual[rank] += expected.len();
                self.is_placed[rank] |= !expected.is_empty();
                let read = file?.read(&mut buffer).unwrap();
                assert_eq!(buffer[..read], expected);
            }
            Call::Seek(to) => {
                let target = self.seek(own, to);
                self.individual[rank] = target.unwrap_or(own);
                self.is_placed[rank] |=
                    target.is_some() && (to != SeekFrom::Current(0) || own == 0);
                assert_eq!(file?.seek(to).ok().map(|at| at as usize), target);
            }
        }
        Some(())
    }

    fn step(&mut self, file: &mut File, step: &Step) {
        let (me, size) = (file.rank(), file.size());
        match *step {
            Step::Alone { rank, call, len } => {
                self.alone((rank == me).then_some(file), rank, call, len);
            }
            Step::WriteOrdered(lens) => {
                for (rank, &len) in lens[..size].iter().enumerate() {
                    let at = self.reserve(len);
                    let data = self.write(at, len);
                    if rank == me {
                        assert_eq!(file.write_ordered(&data).unwrap().offset as usize, at);
                    }
                }
            }
            Step::ReadOrdered(lens) => {
                let at = self.reserve(lens[..size].iter().sum()) + lens[..me].iter().sum::<usize>();
                self.check_read(at, lens[me], |buffer| file.read_ordered(buffer).unwrap());
            }
            Step::SeekShared(to) => {
                let target = self.seek(self.shared, to);
                self.shared = target.unwrap_or(self.shared);
                assert_eq!(file.seek_shared(to).ok().map(|at| at as usize), target);
            }
            Step::SetLen(len) => {
                self.content.resize(len, 0);
                file.set_len(len as u64).unwrap();
            }
            Step::Preallocate(len) => {
                self.content.resize(len.max(self.content.len()), 0);
                file.preallocate(len as u64).unwrap();
            }
        }
    }
}

/// Makes random calls on an empty `file`, and returns what it must then hold.
pub fn exercise(
    job: &Rank,
    file: &mut File,
    buffering: Buffering,
    runner: &mut TestRunner,
) -> Vec<u8> {
    let steps = &steps(job.size).new_tree(runner).unwrap().current();
    let mut model = Model::default();
    let mut has_written = vec![false; job.size];
    let mut unsynced = Vec::new();
    for step in steps {
        if unsynced.iter().any(|&writer| step.may_meet_bytes_of(writer)) {
            sync_between_caches(file);
            unsynced.clear();
        }
        unsynced.extend((0..job.size).filter(|&rank| step.writes_on(rank)));
        // A rank's read-ahead need not show what others wrote since it last flushed.
        let others_wrote = (0..job.size).any(|rank| rank != job.rank && has_written[rank]);
        if buffering == Buffering::Node && others_wrote && step.reads_shared() {
            File::flush(file).unwrap();
            has_written.fill(false);
        }
        (0..job.size).for_each(|rank| has_written[rank] |= step.may_write_on(rank));
        model.step(file, step);
        job.barrier();
    }
    sync_between_caches(file);
    assert_eq!(file.position_shared().unwrap() as usize, model.shared, "{steps:?}");
    assert_eq!(file.len().unwrap() as usize, model.content.len(), "{steps:?}");
    model.content
}

#[test]
fn random_calls_do_what_the_model_does() {
    on_ranks(SIZES, |job| {
        let mut runner = TestRunner::new(seeded(0));
        for setup in setups(job) {
            for _ in 0..if job.size > 2 { 5 } else { 30 } {
                let mut file = setup.open(job, b"");
                let expected = exercise(job, &mut file, setup.buffering, &mut runner);
                assert_eq!(setup.finish(file), expected);
            }
        }
    });
}
