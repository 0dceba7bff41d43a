//! One logical file on several. Jobs are dear, so each runs many cases.

mod calls;
mod concentrators;
pub mod parts;
mod sets;
mod variables;
