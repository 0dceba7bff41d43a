//! The models. A test's name says how far it searches: `bounded` ones limit preemptions, and the
//! others are exhaustive. Those that must panic show that a model or a check can fail.
//!
//! The code under test is generic over `Fabric`, or over the `Memory` and `Monitor` traits of `rma/src/sync.rs`.
//! State that is only ever behind a `std` mutex is left to the MPI tests.

/// Declares one test per line: its attributes, its name, its search and its model.
macro_rules! models {
    ($($(#[$attribute:meta])* $name:ident: $search:expr, $model:expr;)*) => {$(
        #[test]
        $(#[$attribute])*
        fn $name() {
            use sharedfp_loom_tests::Search::*;
            $search.check(|| $model);
        }
    )*};
}

mod agreement;
mod arena;
mod cache;
mod cohort;
mod condition;
mod cycle;
mod deadlock;
mod fabric;
mod fairness;
mod lending;
mod lock;
mod overflow;
mod owner;
mod permit;
mod pipeline;
mod pointer;
mod progress;
mod relay;
mod requests;
mod ring;
mod slots;
mod spin_lock;
mod spread;
mod threads;
mod turnstile;
