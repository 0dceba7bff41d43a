//! Keeps sibling communicators from making windows on one node at the same moment.
//!
//! Open MPI 4 names a window's backing file after the node and the communicator's number, which
//! siblings share. Two such windows then become one, silently.

use std::io::ErrorKind;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::thread;
use std::time::Duration;

use crate::{Comm, Error, Result};

/// Held by a node's first rank. An abstract socket's name is a lock that leaves no file, and that
/// the kernel releases. Nothing is ever sent to it.
pub(super) struct NodeLocks(
    #[expect(dead_code, reason = "held until dropped")] Option<UnixDatagram>,
);

impl NodeLocks {
    /// Takes the lock on every node of `comm` that needs it. Collective.
    pub(super) fn take(comm: &Comm) -> Result<Self> {
        if !mpi::environment::library_version().is_ok_and(|name| name.starts_with("Open MPI v4")) {
            return Ok(Self(None));
        }
        let (rank_on_node, ranks_on_node) = comm.place_on_node()?;
        loop {
            let held = (rank_on_node == 0 && ranks_on_node > 1).then(|| {
                UnixDatagram::bind_addr(&SocketAddr::from_abstract_name("sharedfp-window")?)
            });
            let is_taken =
                matches!(&held, Some(Err(error)) if error.kind() == ErrorKind::AddrInUse);
            if !comm.all_gather(u8::from(is_taken))?.contains(&1) {
                return comm.agree(held.transpose().map(Self).map_err(Error::SharedMemory));
            }
            // All or none, since a sibling may hold one of these nodes and want another. The
            // pauses differ, so that the two don't meet again.
            drop(held);
            thread::sleep(Duration::from_micros(200 + u64::from(std::process::id()) * 137 % 1000));
        }
    }
}
