//! The progress thread: one per process, for all the contexts that the process serves.
//!
//! Once the last lease is gone it is out of MPI, and the program may finalize.

use std::cell::Cell;
use std::sync::{Arc, Condvar, Mutex};

use super::objects::{Release, register};
use super::polling::Server;
use crate::context::{Context, threads};
use crate::protocol::leases::{Leased, Leases};
use crate::{Error, Result};

static SERVED: Leases<(Mutex<Leased<Served>>, Condvar)> =
    Leases((Mutex::new(None), Condvar::new()));

thread_local!(static IS_PROGRESS_THREAD: Cell<bool> = const { Cell::new(false) });

/// Whether this is the thread that answers other ranks. Not collective.
pub fn is_progress_thread() -> bool {
    IS_PROGRESS_THREAD.get()
}

#[derive(Debug)]
struct Served(Arc<Context>);

impl PartialEq for Served {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

/// Has the thread answer on a context for as long as this exists.
#[derive(Debug)]
pub struct Serving(Served);

pub fn serve(context: &Arc<Context>) -> Result<Serving> {
    let start = || threads::spawn("serve", run).map(drop);
    register::<Release>();
    let added = SERVED.add(Served(Arc::clone(context)), start);
    added.map_err(|error| Error::os(error).hint("that was starting the progress thread"))?;
    Ok(Serving(Served(Arc::clone(context))))
}

impl Drop for Serving {
    fn drop(&mut self) {
        SERVED.remove(&self.0);
    }
}

fn run() {
    IS_PROGRESS_THREAD.set(true);
    let (mut server, mut is_finalized) = (Server::new(), false);
    while !is_finalized {
        let mut is_busy = false;
        SERVED.visit(|Served(context)| match server.poll(context) {
            Ok(has_answered) => is_busy |= has_answered,
            Err(_) if sharedfp_rma::check_thread().is_err() => is_finalized = true,
            Err(error) => tracing::error!(%error, "a request was not served"),
        });
        if !is_busy && !is_finalized {
            server.idling.pause();
        }
    }
}
