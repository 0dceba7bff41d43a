//! The check that a rank's resident memory stays flat.

use std::fs;

/// For the allocator's slack, and shared pages that a rank first touches late. In the full soak it
/// comes to a quarter of a byte for each record.
const ALLOWANCE_KIB: u64 = 2048;

/// The most resident memory seen so far, in KiB.
pub struct Memory {
    warming_rounds: u64,
    pub while_warming: u64,
    pub afterwards: u64,
}

impl Memory {
    pub fn new(warming_rounds: u64) -> Self {
        Self { warming_rounds, while_warming: 0, afterwards: 0 }
    }

    pub fn check(&mut self, round: u64) {
        let now = resident_kib();
        if round < self.warming_rounds {
            self.while_warming = self.while_warming.max(now);
            return;
        }
        self.afterwards = self.afterwards.max(now);
        let before = self.while_warming;
        assert!(now <= before + ALLOWANCE_KIB, "round {round}: grew from {before} to {now} KiB");
    }
}

fn resident_kib() -> u64 {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("VmRSS:")).unwrap();
    line.trim_end_matches("kB").trim().parse().unwrap()
}
