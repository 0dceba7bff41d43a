//! The progress thread: one per process, for all the ports that the process serves.

use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError, Weak};
use std::thread;

use super::Port;
use super::desk::Server;
use crate::{Error, Result};

/// `None` until the thread is started. With no port left it blocks, and makes no MPI call.
static SERVED: Mutex<Option<Vec<Weak<Port>>>> = Mutex::new(None);
static PORT_ADDED: Condvar = Condvar::new();
/// The thread holds this while it may call MPI, which it does to drop a port too.
static POLLING: Mutex<()> = Mutex::new(());

/// Has the thread answer on `port` for as long as that exists.
pub fn serve(port: &Arc<Port>) -> Result<()> {
    let mut served = SERVED.lock().unwrap_or_else(PoisonError::into_inner);
    if served.is_none() {
        let started = thread::Builder::new().name("sharedfp".into()).spawn(run);
        started.map_err(|error| Error::os(error).cure("that was starting the progress thread"))?;
    }
    let (list, port) = (served.get_or_insert_default(), Arc::downgrade(port));
    if !list.iter().any(|listed| listed.ptr_eq(&port)) {
        list.push(port);
    }
    PORT_ADDED.notify_one();
    Ok(())
}

/// Keeps the thread out of MPI for as long as the guard lives.
pub fn pause() -> MutexGuard<'static, ()> {
    POLLING.lock().unwrap_or_else(PoisonError::into_inner)
}

fn run() {
    let mut server = Server::new();
    let mut ports = Vec::new();
    loop {
        await_ports();
        let mut busy = false;
        let polling = pause();
        let served = SERVED.lock().unwrap_or_else(PoisonError::into_inner);
        ports.extend(served.iter().flatten().filter_map(Weak::upgrade));
        drop(served);
        for port in ports.drain(..) {
            match server.poll(&port.comm, &port.desk) {
                Ok(served) => busy |= served,
                Err(_) if sharedfp_rma::check_thread().is_err() => return,
                Err(error) => tracing::error!(%error, "a request was not served"),
            }
        }
        drop(polling);
        if !busy {
            server.idle();
        }
    }
}

fn await_ports() {
    let mut served = SERVED.lock().unwrap_or_else(PoisonError::into_inner);
    loop {
        let list = served.get_or_insert_default();
        list.retain(|port| port.strong_count() > 0);
        if !list.is_empty() {
            return;
        }
        served = PORT_ADDED.wait(served).unwrap_or_else(PoisonError::into_inner);
    }
}
