//! The ranks of the check, and how they agree on what each of them found.

use std::collections::BTreeMap;
use std::error::Error;

use sharedfp::mpi::collective::SystemOperation;
use sharedfp::mpi::environment::processor_name;
use sharedfp::mpi::topology::SimpleCommunicator;
use sharedfp::mpi::traits::{Communicator, CommunicatorCollectives, Root};

pub type Outcome<T = ()> = Result<T, Box<dyn Error>>;

/// All its calls are collective.
pub struct Job<'w> {
    pub world: &'w SimpleCommunicator,
    pub rank: usize,
    pub size: usize,
    /// The first rank on another host than rank 0's, or else the last rank.
    pub far: usize,
    /// Each rank's.
    hosts: Vec<String>,
}

impl<'w> Job<'w> {
    pub fn new(world: &'w SimpleCommunicator) -> Self {
        const LONGEST_NAME: usize = 256;
        let [rank, size] = [world.rank(), world.size()].map(|it| it.unsigned_abs() as usize);
        let mut own = processor_name().unwrap_or_default().into_bytes();
        own.resize(LONGEST_NAME, 0);
        let mut all = vec![0u8; LONGEST_NAME * size];
        world.all_gather_into(&own[..], &mut all[..]);
        let text = |name| String::from_utf8_lossy(name).trim_end_matches('\0').to_owned();
        let hosts: Vec<_> = all.chunks(LONGEST_NAME).map(text).collect();
        let far = hosts.iter().position(|host| *host != hosts[0]).unwrap_or(size - 1);
        Self { world, rank, size, far, hosts }
    }

    /// How many ranks each host has. Not collective.
    pub fn hosts(&self) -> BTreeMap<String, usize> {
        let mut counts = BTreeMap::new();
        self.hosts.iter().for_each(|host| *counts.entry(host.clone()).or_default() += 1);
        counts
    }

    /// The rank whose bytes this one reads back. Not collective.
    pub fn partner(&self) -> usize {
        (self.rank + self.far) % self.size
    }

    /// Runs `body` on every rank, and waits for all. If any fails, all get the first one's error.
    pub fn on_all<T>(&self, body: impl FnOnce() -> Outcome<T>) -> Outcome<T> {
        let (own, mut first) = (body(), 0u64);
        let failed = if own.is_ok() { self.size } else { self.rank } as u64;
        self.world.all_reduce_into(&failed, &mut first, SystemOperation::min());
        let Some(host) = self.hosts.get(first as usize) else { return own };
        let cause =
            self.broadcast(first as usize, own.err().map(|it| it.to_string()).unwrap_or_default());
        Err(format!("rank {first} on {host}: {cause}").into())
    }

    /// The same for a `body` that only `rank` runs.
    pub fn on<T>(&self, rank: usize, body: impl FnOnce() -> Outcome<T>) -> Outcome<Option<T>> {
        self.on_all(|| (self.rank == rank).then(body).transpose())
    }

    /// What `rank` answers.
    pub fn ask(&self, rank: usize, question: impl FnOnce() -> Outcome<bool>) -> Outcome<bool> {
        Ok(self.sum((self.on(rank, question)? == Some(true)).into()) > 0)
    }

    pub fn barrier(&self) {
        self.world.barrier();
    }

    pub fn sum(&self, own: u64) -> u64 {
        let mut sum = 0;
        self.world.all_reduce_into(&own, &mut sum, SystemOperation::sum());
        sum
    }

    /// Each rank's value.
    pub fn gather(&self, own: u64) -> Vec<u64> {
        let mut all = vec![0; self.size];
        self.world.all_gather_into(&own, &mut all[..]);
        all
    }

    /// The text of `rank`.
    pub fn broadcast(&self, rank: usize, own: String) -> String {
        let root = self.world.process_at_rank((rank as u32).cast_signed());
        let (mut len, mut bytes) = (own.len(), own.into_bytes());
        root.broadcast_into(&mut len);
        bytes.resize(len, 0);
        root.broadcast_into(&mut bytes[..]);
        String::from_utf8_lossy(&bytes).into_owned()
    }
}
