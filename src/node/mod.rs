//! What the ranks of one node have in common: an identity, and memory.

mod memory;
mod place;

pub use memory::{LINE, Memory, NodeMemory, WORD, Word, load_bytes, lock, store_bytes};
pub use place::Place;
