//! The protocols, with no MPI and no file in them. This is the code that loom runs.
//!
//! Each is generic over a [`Fabric`](fabric::Fabric), which is a window at the home, or over
//! [`Memory`](sharedfp_rma::sync::Memory) that a node shares. Each is told at the top of its module.
//! Start with [`queue_lock`].

pub mod agreement;
pub mod cache;
pub mod chunks;
pub mod cohort;
pub mod combiner;
pub mod condition;
pub mod fabric;

pub mod leases;
pub mod lending;
pub mod list;
pub mod loggers;
pub mod owner;
pub mod pointer;
pub mod queue_lock;
pub mod range_table;
pub mod recycle;
pub mod relay;
pub mod ring;
pub mod router;
pub mod sequence;
pub mod turnstile;
pub mod waiting;
pub mod words;
