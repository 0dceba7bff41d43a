//! Which driver a file has.

use std::fs::{self, File, Metadata};
use std::ops::Deref;
use std::os::unix::fs::MetadataExt;
use std::path::{self, Path};

use rustix::fs::{StatFs, fstatfs, major, minor, statfs};

use super::coherent::{CEPH, GFS2, GPFS, LOCAL, LOCAL_MAPPABLE, LUSTRE};
use super::driver::{Driver, GENERIC};
use super::fuse::FUSE;
use super::gluster::GLUSTER;
use super::nfs::NFS;
use crate::store::Coherence;
use crate::{Error, Result};

/// Those that need more care come later.
static DRIVERS: &[Driver] =
    &[LOCAL_MAPPABLE, LOCAL, LUSTRE, GPFS, CEPH, GFS2, NFS, GLUSTER, FUSE, GENERIC];

/// A kind of file system, by the place of its driver. Ranks exchange that number.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct FileSystem(pub u64);

impl FileSystem {
    const UNKNOWN: Self = Self(u64::MAX);

    pub fn of(file: &File, metadata: &Metadata) -> Result<Self> {
        Ok(Self::identify(&fstatfs(file).map_err(Error::os)?, || Some(metadata.dev())))
    }

    /// The file system of `path`, or of the nearest folder above it that exists.
    pub fn holding(path: &Path) -> Self {
        let identify = |path: &Path| {
            let device = || fs::metadata(path).ok().map(|metadata| metadata.dev());
            Some(Self::identify(&statfs(path).ok()?, device))
        };
        let path = path::absolute(path).ok();
        path.and_then(|path| path.ancestors().find_map(identify)).unwrap_or(Self::UNKNOWN)
    }

    fn identify(status: &StatFs, device: impl FnOnce() -> Option<u64>) -> Self {
        let magic = magic(status);
        let mount = FUSE.magic.contains(&magic).then(device).flatten().and_then(mount);
        let by_type =
            |[kind, _]: [String; 2]| DRIVERS.iter().position(|it| it.mount_types.contains(&&*kind));
        let by_magic = || DRIVERS.iter().position(|it| it.magic.contains(&magic));
        mount.and_then(by_type).or_else(by_magic).map_or(Self::UNKNOWN, |it| Self(it as u64))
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
            && fs::metadata(path).is_ok_and(|it| !has_local_locks(it.dev()))
}

#[expect(clippy::cast_sign_loss, reason = "a magic number, whose C type varies")]
fn magic(status: &StatFs) -> u32 {
    status.f_type as u32
}

/// Whether `device` is mounted so that its locks bind this host only.
pub fn has_local_locks(device: u64) -> bool {
    let is_local =
        |option: &str| matches!(option, "local_lock=all" | "local_lock=posix" | "localflock");
    mount(device).is_some_and(|[_, options]| options.split(',').any(is_local))
}

/// The type and the file system's own options that the mount table gives for `device`.
fn mount(device: u64) -> Option<[String; 2]> {
    let device = format!("{}:{}", major(device), minor(device));
    let table = fs::read("/proc/self/mountinfo").ok()?;
    String::from_utf8_lossy(&table).lines().find_map(|line| {
        line.split(' ').nth(2).filter(|&field| field == device)?;
        let mut fields = line.split_once(" - ")?.1.split(' ');
        Some([fields.next()?, fields.nth(1)?].map(String::from))
    })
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
    fn a_missing_file_is_on_its_folders_file_system() {
        assert_eq!(FileSystem::holding("/dev/shm/no/such/file".as_ref()).name, LOCAL.name);
        assert_eq!(FileSystem::holding("/proc/no/such/file".as_ref()), FileSystem::UNKNOWN);
        assert_eq!(mount(fs::metadata("/proc").unwrap().dev()).unwrap()[0], "proc");
    }
}
