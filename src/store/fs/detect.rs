//! Which driver a file has.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File, Metadata};
use std::ops::Deref;
use std::os::unix::fs::MetadataExt;
use std::path::{self, Path};
use std::sync::Mutex;

use rustix::fs::{StatFs, fstatfs, major, statfs};
use sharedfp_rma::sync::lock;

use super::beegfs::BEEGFS;
use super::coherent::{CEPH, GFS2, GPFS, LOCAL, LOCAL_MAPPABLE};
use super::driver::{Driver, GENERIC};
use super::fuse::FUSE;
use super::gluster::GLUSTER;
use super::lustre::LUSTRE;
use super::mounts;
use super::nfs::NFS;
use crate::store::Coherence;
use crate::{Error, Result};

/// It reports the number of its server's file system.
const PLAN_9: Driver = Driver { name: "9p", mount_types: &["9p"], has_layouts: false, ..GENERIC };

/// Those that need more care come later.
static DRIVERS: &[Driver] =
    &[LOCAL_MAPPABLE, LOCAL, LUSTRE, GPFS, CEPH, GFS2, NFS, GLUSTER, BEEGFS, FUSE, PLAN_9, GENERIC];

/// A kind of file system, by the place of its driver. Ranks exchange that number.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct FileSystem(pub u64);

impl FileSystem {
    const UNKNOWN: Self = Self(u64::MAX);

    pub fn of(file: &File, metadata: &Metadata) -> Result<Self> {
        Self::on(metadata.dev(), || fstatfs(file)).map_err(Error::os)
    }

    /// The file system of `path`, or of the nearest folder above it that exists.
    pub fn holding(path: &Path) -> Self {
        path::absolute(path).map_or(Self::UNKNOWN, |path| Self::nearest(&path).0)
    }

    /// The same for an absolute `path`, with that file or folder, and its device.
    pub(super) fn nearest(path: &Path) -> (Self, &Path, u64) {
        let identify = |path| {
            let device = fs::metadata(path).ok()?.dev();
            Some((Self::on(device, || statfs(path)).ok()?, path, device))
        };
        path.ancestors().find_map(identify).unwrap_or((Self::UNKNOWN, path, 0))
    }

    fn on(
        device: u64,
        status: impl FnOnce() -> rustix::io::Result<StatFs>,
    ) -> rustix::io::Result<Self> {
        // Asking takes a request to the server. A device's number may pass to another mount, so only
        // the kinds that get all care are remembered.
        static KNOWN: Mutex<BTreeMap<u64, FileSystem>> = Mutex::new(BTreeMap::new());
        if let Some(&known) = lock(&KNOWN).get(&device) {
            return Ok(known);
        }
        let found = Self::with(magic(&status()?), device, mounts::type_of);
        lock(&KNOWN).extend((!found.is_coherent).then_some((device, found)));
        Ok(found)
    }

    /// The one that has this `magic` number on `device`, whose type the mount table gives.
    fn with(magic: u32, device: u64, type_of: impl FnOnce(u64) -> Option<String>) -> Self {
        // The table can be long. A disk needs no look at it, and a number that has held needs no second.
        static CONFIRMED: Mutex<BTreeSet<(u64, u32)>> = Mutex::new(BTreeSet::new());
        let is_fuse = FUSE.magic.contains(&magic);
        let may_mislead =
            is_fuse || major(device) == 0 && !lock(&CONFIRMED).contains(&(device, magic));
        let by_type = |kind: String| DRIVERS.iter().position(|it| it.mount_types.contains(&&*kind));
        let by_magic = || {
            lock(&CONFIRMED).extend((!is_fuse).then_some((device, magic)));
            DRIVERS.iter().position(|it| it.magic.contains(&magic))
        };
        let found =
            may_mislead.then(|| type_of(device)).flatten().and_then(by_type).or_else(by_magic);
        found.map_or(Self::UNKNOWN, |it| Self(it as u64))
    }

    /// Whether one request shows that an open `file` still has this absolute `path`.
    pub fn confirms(self, file: &File, path: &Path) -> bool {
        (self.confirms_name)(Some(file), path)
    }

    /// Whether no host can have anything cached of a new file.
    pub fn tells_files_apart(self) -> bool {
        self.has_common_inodes
    }

    /// Whether all its users have one page cache.
    pub fn has_one_cache(self) -> bool {
        self.is_local
    }

    /// Whether an MPI library may know how to lay a new file out over its servers.
    #[cfg(feature = "drop-in")]
    pub fn takes_layout_hints(self) -> bool {
        self.has_layouts
    }

    /// Whether its clients' caches must be published and refreshed.
    pub fn is_incoherent(self, coherence: Coherence) -> bool {
        match coherence {
            Coherence::AssumeCoherent => false,
            Coherence::Detect => !self.is_coherent,
            Coherence::AssumeCached => true,
        }
    }

    /// Whether a rename over an open file takes two steps, between which nothing has the name.
    pub fn hides_open_files(self) -> bool {
        self.hidden_prefix.is_some()
    }
}

impl Deref for FileSystem {
    type Target = Driver;

    fn deref(&self) -> &Driver {
        DRIVERS.get(self.0 as usize).unwrap_or(&GENERIC)
    }
}

/// Whether a word in a file beside `path` stays right between hosts that only lock it.
#[cfg(feature = "drop-in")]
pub fn is_coherent_under_locks(path: &Path) -> bool {
    let file_system = FileSystem::holding(path);
    file_system.is_coherent
        || file_system.locks_order_data
            && fs::metadata(path).is_ok_and(|it| !mounts::has_local_locks(it.dev()))
}

#[expect(clippy::cast_sign_loss, reason = "a magic number, whose C type varies")]
fn magic(status: &StatFs) -> u32 {
    status.f_type as u32
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_known_file_systems_are_trusted() {
        let trusted = |coherence| {
            let all = (0..DRIVERS.len() as u64).map(FileSystem).chain([FileSystem::UNKNOWN]);
            all.filter(move |it| !it.is_incoherent(coherence)).map(|it| it.name)
        };
        let known = [LOCAL.name, LOCAL.name, "Lustre", "GPFS", "CephFS", "GFS2"];
        assert!(trusted(Coherence::Detect).eq(known));
        assert_eq!(trusted(Coherence::AssumeCoherent).count(), DRIVERS.len() + 1);
        assert_eq!(trusted(Coherence::AssumeCached).count(), 0);
    }

    #[test]
    fn a_mount_is_known_by_its_type_where_its_number_misleads() {
        let with = |magic, minor, kind: &str| {
            FileSystem::with(magic, rustix::fs::makedev(0, minor), |_| Some(kind.into()))
        };
        let shared_disk = with(0xef53, 90_001, "9p");
        assert!(shared_disk.is_incoherent(Coherence::Detect) && !shared_disk.has_one_cache());
        assert!(with(0x0102_1994, 90_002, "tmpfs").has_one_cache());
        let [lustre, beegfs] =
            [(0x0bd0_0bd0, "lustre"), (0x1983_0326, "beegfs")].map(|it| with(it.0, 90_003, it.1));
        assert_eq!(
            [lustre, beegfs].map(|it| (it.name, it.preallocates)),
            [("Lustre", false), ("BeeGFS", false)]
        );
    }

    #[test]
    fn a_missing_file_is_on_its_folders_file_system() {
        assert_eq!(FileSystem::holding("/dev/shm/no/such/file".as_ref()).name, LOCAL.name);
        assert_eq!(FileSystem::holding("/proc/no/such/file".as_ref()), FileSystem::UNKNOWN);
        assert_eq!(mounts::type_of(fs::metadata("/proc").unwrap().dev()).unwrap(), "proc");
    }
}
