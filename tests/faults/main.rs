//! Real faults, and what they must not cost.

#[expect(dead_code, reason = "the contract's tests use the rest")]
#[path = "../mpi/support.rs"]
mod support;

mod kill;
mod mix;
mod panic;
mod stop;
