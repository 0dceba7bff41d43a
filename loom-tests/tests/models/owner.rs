//! A write that an owner has taken is found by every later read, and no older one lands on top of it.

use std::rc::Rc;

use sharedfp::Result;
use sharedfp::internals::{HostFile, Owner, OwnerShape};
use sharedfp_loom_tests::{Completions, LoomFile, LoomMemory, Node, Schedule};

use self::Call::{Read, Timeout, Write};

/// Two units share the one slot, whose log holds two short records.
const SHAPE: OwnerShape = OwnerShape { nodes: 1, stripe: 16, unit: 16, slots: 1 };

#[derive(Debug, Clone, Copy)]
enum Call {
    /// From one offset to another. Each has a byte of its own.
    Write(u64, u64),
    Read(u64),
    Timeout,
}

struct Host(LoomFile);

impl HostFile for Host {
    fn write_at(&self, offset: u64, data: &[u8]) -> Result<()> {
        self.0.write_at(offset, data);
        Ok(())
    }
}

/// A write's offsets and byte, and a bit for the byte of each that had finished when it began.
type Written = (u64, u64, u8, u64);

/// Passes if the byte at `offset` is that of no write which another of these has replaced.
fn check(contents: &[u8], offset: u64, finished: &[Written]) {
    let found = contents.get(offset as usize).copied().unwrap_or(0);
    for &(_, _, byte, earlier) in finished.iter().filter(|it| (it.0..it.1).contains(&offset)) {
        assert!(
            found != 0 && earlier >> found & 1 == 0,
            "{offset} has {found}, which {byte} has replaced"
        );
    }
}

fn run(node: Node, script: &'static [&'static [Call]]) {
    let schedule = Rc::<Schedule>::default();
    let memory = LoomMemory::new(node, &schedule, SHAPE.words());
    let shared = Rc::new((Host(LoomFile::new(&schedule)), Completions::<Written>::new(&schedule)));
    let (ranks, last) = ((0..).zip(script).collect(), Owner::new(memory.clone(), SHAPE));
    let (file, written) = &*Rc::clone(&shared);
    schedule.run(ranks, move |(rank, calls): (u8, &&[Call])| {
        let (owner, (file, written)) = (Owner::new(memory.clone(), SHAPE), &*shared);
        for (byte, &call) in (1 + 8 * rank..).zip(*calls) {
            let finished = written.finished();
            match call {
                Write(start, end) => {
                    owner.write(file, start, &vec![byte; (end - start) as usize]).unwrap();
                    written.add((start, end, byte, finished.iter().map(|it| 1 << it.2).sum()));
                }
                Read(offset) => {
                    let end = owner.end().max(file.0.contents().len() as u64);
                    assert!(finished.iter().all(|it| it.1 <= end), "the length misses a write");
                    owner.prepare_read(file, offset..offset + 1).unwrap();
                    check(&file.0.contents(), offset, &finished);
                }
                Timeout => (0..2).for_each(|_| owner.write_out_old(file).unwrap()),
            }
        }
    });
    last.write_out(file).unwrap();
    (0..32).for_each(|offset| check(&file.0.contents(), offset, &written.finished()));
}

models! {
    a_read_beside_an_eviction: Exhaustive, run(Node::Sound, &[&[Write(0, 2), Write(16, 18)], &[Read(1)]]);
    overlapping_writes: Exhaustive, run(Node::Sound, &[&[Write(0, 4)], &[Write(2, 6), Read(3)]]);
    a_whole_unit_replaces_the_log: Exhaustive, run(Node::Sound, &[&[Write(0, 2), Read(0)], &[Write(0, 16)]]);
    a_full_log_bounded: Preemptions(2), run(Node::Sound, &[&[Write(0, 2), Write(1, 3)], &[Write(2, 4), Read(2)]]);
    three_ranks_and_the_timer_bounded: Preemptions(2), run(Node::Sound, &[&[Write(0, 2)], &[Write(1, 3), Write(16, 17)], &[Timeout, Read(1)]]);

    #[should_panic]
    a_lock_that_does_not_acquire_is_found: Exhaustive, run(Node::RelaxedUpdates, &[&[Write(0, 4)], &[Write(2, 6), Read(3)]]);
}
