//! Atomic words, and bytes in them.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};

use sharedfp_rma::sync::Word;

/// Bytes in a word.
pub const WORD: usize = size_of::<u64>();
/// Words in a cache line.
pub const LINE: usize = 8;

/// Applies `op` to `word`, and returns its old value.
#[inline]
pub fn apply(word: &impl Word, op: AtomicOp) -> u64 {
    match op {
        AtomicOp::Load => word.load(Acquire),
        AtomicOp::Add(amount) => word.fetch_add(amount, AcqRel),
        AtomicOp::Swap(value) => word.swap(value, AcqRel),
    }
}

/// Adds room for `len` bytes to a message, in whole words, and gives that room.
#[inline]
pub fn push_bytes(message: &mut Vec<u64>, len: usize) -> &mut [u8] {
    let start = message.len();
    message.resize(start + len.div_ceil(WORD), 0);
    &mut bytemuck::cast_slice_mut(&mut message[start..])[..len]
}

/// Copies `bytes` to the start of `words`, with no ordering.
#[inline(always)]
pub fn store_bytes(words: &[impl Word], bytes: &[u8]) {
    let (whole, rest) = bytes.as_chunks::<WORD>();
    for (word, bytes) in words[..whole.len()].iter().zip(whole) {
        word.store(u64::from_le_bytes(*bytes), Relaxed);
    }
    if !rest.is_empty() {
        let last = rest.iter().rfold(0, |word, &byte| word << 8 | u64::from(byte));
        words[whole.len()].store(last, Relaxed);
    }
}

/// Fills `bytes` from the start of `words`, with no ordering.
#[inline(always)]
pub fn load_bytes(words: &[impl Word], bytes: &mut [u8]) {
    let (whole, rest) = bytes.as_chunks_mut::<WORD>();
    for (word, bytes) in words[..whole.len()].iter().zip(whole.iter_mut()) {
        *bytes = word.load(Relaxed).to_le_bytes();
    }
    if !rest.is_empty() {
        let last = words[whole.len()].load(Relaxed).to_le_bytes();
        rest.iter_mut().zip(last).for_each(|(byte, loaded)| *byte = loaded);
    }
}

/// What to do to a word, atomically.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum AtomicOp {
    /// Leaves it as it is.
    Load,
    /// Adds to it, wrapping around.
    Add(u64),
    /// Replaces it.
    Swap(u64),
}
