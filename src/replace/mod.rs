//! Replacing a file or a set in one step.
//!
//! The new file is written as a hidden *draft* beside the *target*. With subfiles the draft is the
//! stub, and the other parts have their final names from the start. One rename decides its fate:
//!
//! | The draft is renamed to | By | Then goes |
//! |---|---|---|
//! | The target | A commit | The old set |
//! | A *discarded* name | A close, or the next replacement | The new set, and the draft |
//!
//! Only one of the two can succeed, and no name of a draft or its parts is ever used again. So nobody
//! has to know whether the draft's job is still alive. The [`journal`]
//! names the draft and both sets before they need clearing, and is removed last.

mod clear;
mod journal;
mod reopen;
mod replacement;
mod spare;
mod target;

pub use self::reopen::retry_if_replaced;
pub use self::replacement::{Decision, Replacement};
pub use self::spare::{open_past_commit, remove_with_spare};
