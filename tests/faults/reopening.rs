//! Appending to a file whose drop, inside `sharedfp::run`, was left to a thread.

use std::thread;
use std::time::Duration;

use mpi::topology::SimpleCommunicator;
use mpi::traits::{Communicator, CommunicatorCollectives};
use sharedfp::File;

use crate::run::jobs;
use crate::support::*;

#[test]
fn a_slow_drop_does_not_keep_out_the_next_appender() {
    let body = |world: &SimpleCommunicator, case: &str| {
        let rank = world.rank().unsigned_abs() as usize;
        let options = File::options().append(true).create(true).clone();
        let file = options.open(world, "log")?;
        if rank == 1 {
            thread::sleep(Duration::from_millis(2500));
        }
        file.write_shared(&record(rank, 0))?;
        drop(file);
        if case == "together" {
            options.open(world, "log")?.write_shared(&record(rank, 1))?;
            return Ok(());
        }
        for turn in 0..3 {
            world.barrier();
            if turn == rank {
                let alone = SimpleCommunicator::self_comm();
                options.open(&alone, "log")?.write_shared(&record(rank, 1))?;
            }
        }
        Ok(())
    };
    jobs(&["together", "in turn"], body, |job, dir, _| {
        assert!(job.success);
        assert_records(&read_stored(dir.join("log")), 3, 2);
    });
}
