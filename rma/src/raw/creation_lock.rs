//! Keeps windows from being made at the same moment, where a library cannot bear that.
//!
//! Open MPI 5 crashes when two threads of a process make windows at once. Open MPI 4 names an
//! allocated window's backing file after the node and the communicator's number, which sibling
//! communicators share, so that two such windows silently become one.

use std::hash::{BuildHasher, RandomState};
use std::io::ErrorKind;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::sync::{Mutex, MutexGuard, TryLockError};
use std::thread;
use std::time::Duration;

use crate::collective::Collective;
use crate::runtime::library_is;
use crate::{Error, Result};

static MAKING: Mutex<()> = Mutex::new(());

/// The right to make a window, until it is dropped.
pub(super) struct CreationLock {
    _in_process: Option<MutexGuard<'static, ()>>,
    /// Held by a node's first rank. An abstract socket's name is a lock that leaves no file, and
    /// that the kernel releases. Nothing is ever sent to it.
    _on_node: Option<UnixDatagram>,
}

impl CreationLock {
    /// Takes the locks in every process and on every node of the call.
    pub(super) fn take(call: &Collective<'_>, is_allocated: bool) -> Result<Self> {
        let names_collide = is_allocated && library_is("Open MPI v4");
        let locks_node = names_collide && matches!(call.rank_on_node()?, (0, 2..));
        loop {
            // Wait for all ranks with no lock held, since a late rank may need that lock first.
            call.agree(Ok(()))?;
            let in_process = MAKING.try_lock();
            let on_node = locks_node.then(|| {
                UnixDatagram::bind_addr(&SocketAddr::from_abstract_name("sharedfp-window")?)
            });
            let is_taken = matches!(in_process, Err(TryLockError::WouldBlock))
                || matches!(&on_node, Some(Err(error)) if error.kind() == ErrorKind::AddrInUse);
            if !call.all_gather(u8::from(is_taken))?.contains(&1) {
                let on_node = call.agree(on_node.transpose().map_err(Error::SharedMemory))?;
                return Ok(Self { _in_process: in_process.ok(), _on_node: on_node });
            }
            // Release both, since another communicator may hold one lock and wait for the other.
            // The pause is random, so that the two do not collide again.
            drop((in_process, on_node));
            thread::sleep(Duration::from_micros(200 + RandomState::new().hash_one(()) % 1000));
        }
    }
}
