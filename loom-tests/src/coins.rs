use std::cell::Cell;
use std::sync::atomic::Ordering::Relaxed;

use loom::sync::atomic::AtomicBool;

/// The most tosses in one execution.
const TOSSES: usize = 6;

/// Free choices, of which loom tries both outcomes.
///
/// Loom has no call for that. A coin is a flag whose store is ordered before no rank's load, so
/// that the load may see either value.
#[derive(Debug, Default)]
pub struct Coins {
    coins: [AtomicBool; TOSSES],
    tossed: Cell<usize>,
}

impl Coins {
    /// For the main thread, after it has spawned the ranks.
    pub fn mint(&self) {
        // Running a rank before these stores would only repeat the outcome `false`.
        loom::stop_exploring();
        for coin in &self.coins {
            coin.store(true, Relaxed);
        }
        loom::explore();
    }

    pub fn toss(&self) -> bool {
        let next = self.tossed.replace(self.tossed.get() + 1);
        self.coins.get(next).expect("the model makes more choices than `TOSSES`").load(Relaxed)
    }
}
