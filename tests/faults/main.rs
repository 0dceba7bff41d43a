//! Real faults, and what they must not cost.

#[expect(dead_code, reason = "the contract's tests use the rest")]
#[path = "../mpi/support.rs"]
mod support;

mod epochs;
mod flaky;
#[path = "../mpi/generations.rs"]
mod generations;
mod kill;
mod limits;
mod log_sink;
mod mix;
mod nonblocking;
mod panic;
#[expect(dead_code, reason = "the contract's tests use the rest")]
#[path = "../mpi/subfiling/parts.rs"]
mod parts;
mod preload;
mod reopening;
mod replace;
mod run;
mod shortage;
mod stop;
#[path = "../mpi/ways.rs"]
mod ways;
