//! The contract, in real MPI jobs on real files.

mod batch;
mod buffering;
mod failures;
mod guard;
mod lifecycle;
mod model;
mod opening;
mod ordered;
mod routes;
mod set_aside;
mod shared;
mod support;
mod threads;
