//! The file system of `scripts/cluster`, of which each test host has its own client.

use std::env;
use std::path::{Path, PathBuf};

use tempfile::TempDir;

fn root() -> Option<PathBuf> {
    env::var_os("CLUSTER_DIR").map(PathBuf::from)
}

/// Whether the tests run under `scripts/cluster`.
pub fn is_running() -> bool {
    root().is_some()
}

/// What `scripts/cluster` calls the file system that it runs.
pub fn file_system() -> Option<String> {
    env::var("CLUSTER_FILE_SYSTEM").ok()
}

/// A fresh folder for a job's files. In a cluster, this process sees it as rank 0's host does.
pub fn shared_dir() -> TempDir {
    tempfile::tempdir_in(root().map_or_else(env::temp_dir, |root| root.join("shared"))).unwrap()
}

/// Where the server keeps `path`, to be read past all caches and never written. A path that is not
/// on a cluster's file system stays as it is.
pub fn stored(path: impl AsRef<Path>) -> PathBuf {
    through("stored", path.as_ref())
}

/// The same for the second host's client, through which any process can act as that host.
pub fn on_second_host(path: impl AsRef<Path>) -> PathBuf {
    through("clients/host2", path.as_ref())
}

fn through(mount: &str, path: &Path) -> PathBuf {
    let moved =
        |root: PathBuf| Some(root.join(mount).join(path.strip_prefix(root.join("shared")).ok()?));
    root().and_then(moved).unwrap_or_else(|| path.to_owned())
}
