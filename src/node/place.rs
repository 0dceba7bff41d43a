use std::sync::OnceLock;
use std::{fs, io};

use bytemuck::{Pod, Zeroable};

use crate::hash::{fingerprint, unique_number};
use crate::{Error, Result};

/// Where a process runs.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Pod, Zeroable)]
#[repr(C)]
pub struct Place {
    /// Equal for processes that can share memory.
    ///
    /// `MPI_Comm_split_type` would tell the same, but it cannot give its core away while it waits.
    pub node: u64,
    /// Equal for processes under one running kernel, such as containers on one machine.
    pub kernel: u64,
    /// Different for every process.
    pub process: u64,
}

impl Place {
    pub fn here() -> Result<Self> {
        static HERE: OnceLock<Place> = OnceLock::new();
        if let Some(here) = HERE.get() {
            return Ok(*here);
        }
        let host = nix::sys::utsname::uname().map_err(Error::os)?.nodename().to_owned();
        let boot = if_present(fs::read("/proc/sys/kernel/random/boot_id"))?;
        let ipc = if_present(fs::read_link("/proc/self/ns/ipc"))?;
        let kernel = boot.map_or_else(|| fingerprint(&host), fingerprint);
        Ok(*HERE.get_or_init(|| Self {
            node: fingerprint((kernel, host, ipc)),
            kernel,
            process: unique_number(),
        }))
    }
}

/// Some kernels and containers lack these files.
fn if_present<T>(read: io::Result<T>) -> Result<Option<T>> {
    match read {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        read => read.map(Some).map_err(Error::os),
    }
}
