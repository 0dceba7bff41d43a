//! How many groups each thread holds in each table.

use std::cell::{Cell, RefCell};

/// A table's id, and the thread, since loom's threads share these variables.
pub type Key = (usize, u64);

thread_local! {
    /// The table that this thread used last, which is nearly always the next one too.
    static LATEST: Cell<(Key, usize)> = const { Cell::new(((0, 0), 0)) };
    /// The others in which it holds any.
    static OTHERS: RefCell<Vec<(Key, usize)>> = const { RefCell::new(Vec::new()) };
}

/// Changes the count, and returns it.
#[inline]
pub fn count(key: Key, change: isize) -> usize {
    let (latest, count) = LATEST.get();
    let count = if latest == key { count } else { turn_to(key) }.saturating_add_signed(change);
    LATEST.set((key, count));
    count
}

/// Puts the latest count away, and takes that of `key` out.
#[inline(never)]
fn turn_to(key: Key) -> usize {
    let exchange = |others: &RefCell<Vec<(Key, usize)>>| {
        let mut others = others.borrow_mut();
        others.extend(Some(LATEST.get()).filter(|&(_, count)| count > 0));
        let known = others.iter().position(|&(other, _)| other == key);
        known.map_or(0, |at| others.swap_remove(at).1)
    };
    OTHERS.try_with(exchange).unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tables_that_are_used_in_turn_keep_their_counts() {
        let steps = [(1, 1), (2, 1), (1, 1), (3, 0), (2, -1), (1, -1), (2, 0), (1, 0)];
        assert_eq!(
            steps.map(|(table, change)| count((table, 1), change)),
            [1, 1, 2, 0, 0, 1, 0, 1]
        );
    }
}
