//! The kernel's write-back cache for FUSE, with which hosts cannot share a file. It sends whole pages,
//! and it never takes a file's length from the server again.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::Write;

use std::path::{self, Path};
use std::sync::Mutex;

use sharedfp_rma::sync::lock;

use super::FileSystem;
use crate::hash::unique_number;
use crate::store::check_size_limit;
use crate::{Error, Result};

/// For each device that has been tried, whether it has the cache.
static KNOWN: Mutex<BTreeMap<u64, bool>> = Mutex::new(BTreeMap::new());

/// Fails if the file at `path` is, or would be, on a mount with that cache. If it is `open`, that is known
/// with no look-up.
pub fn refuse_write_back(path: &Path, open: Option<(FileSystem, u64)>) -> Result<()> {
    let path = path::absolute(path).map_err(Error::os)?;
    let (file_system, _, device) =
        open.map_or_else(|| FileSystem::nearest(&path), |it| (it.0, &*path, it.1));
    if !file_system.may_have_write_back || has_write_back(&path, device) != Some(true) {
        return Ok(());
    }
    let cause = "this FUSE mount has the kernel's write-back cache, with which hosts overwrite each \
                 other's bytes";
    Err(Error::unsupported(cause).hint("mount it without that option"))
}

/// No table of the kernel's tells. But only with that cache does a write leave a dirty page, and the
/// kernel counts the dirty pages that each thread cuts off.
fn has_write_back(path: &Path, device: u64) -> Option<bool> {
    if let Some(&known) = lock(&KNOWN).get(&device) {
        return Some(known);
    }
    check_size_limit(1).ok()?;
    let path = fs::canonicalize(path).unwrap_or_else(|_| path.into());
    let probe = path.with_file_name(format!(".sharedfp-{:x}.probe", unique_number()));
    let dirties = |mut file: File| {
        let before = cancelled_bytes()?;
        file.write_all(b"?").and_then(|()| file.set_len(0)).ok()?;
        Some(cancelled_bytes()? > before)
    };
    let found = dirties(File::create_new(&probe).ok()?);
    let _ = fs::remove_file(probe);
    found.inspect(|&found| _ = lock(&KNOWN).insert(device, found))
}

fn cancelled_bytes() -> Option<u64> {
    let counts = fs::read_to_string("/proc/thread-self/io").ok()?;
    counts.lines().find_map(|line| line.strip_prefix("cancelled_write_bytes: ")?.parse().ok())
}
