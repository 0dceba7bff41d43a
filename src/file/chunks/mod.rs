//! Whole lines or records, a chunk at a time, to whichever rank asks next.
//!
//! | Source | Who reads | Who numbers the chunks |
//! |---|---|---|
//! | A file's shared [`pointer`], or several [`files`] | The rank that asks | A [pass](crate::protocol::chunks) in rank 0's window |
//! | [`streams`] | A thread of rank 0 | Its [`feed`] |

mod chunk;
mod cutting;
mod feed;
mod files;
mod input;
mod iter;
mod pointer;
mod streams;

pub use self::chunk::Chunk;
pub use self::input::Input;
pub use self::iter::Chunks;
