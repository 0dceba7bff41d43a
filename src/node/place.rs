use std::fs;
use std::sync::OnceLock;

use bytemuck::{Pod, Zeroable};

use crate::hash::{fingerprint, unique_number};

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
    pub fn here() -> Self {
        static HERE: OnceLock<Place> = OnceLock::new();
        *HERE.get_or_init(|| {
            let host = nix::sys::utsname::uname().ok().map(|names| names.nodename().to_owned());
            let boot = fs::read("/proc/sys/kernel/random/boot_id").ok();
            let ipc = fs::read_link("/proc/self/ns/ipc").ok();
            let kernel = boot.map_or_else(|| fingerprint(&host), fingerprint);
            Self { node: fingerprint((kernel, host, ipc)), kernel, process: unique_number() }
        })
    }
}
